"""Notice that a video file was cut short, from the sizes that its container states.

FFmpeg stops quietly at such a cut, and frame counts prove nothing: whole files have wrong ones.
"""

import os
import re
from collections.abc import Callable
from typing import BinaryIO


def _avi_end(file: BinaryIO) -> int:
    end = 0
    while (head := file.read(8))[:4] == b"RIFF":
        size = int.from_bytes(head[4:], "little")
        if size in (0, 0xFFFFFFFF):  # written to a pipe
            break
        end = file.seek(size, os.SEEK_CUR)
    return end


def _mov_end(file: BinaryIO) -> int:
    start = end = 0
    while len(head := file.read(16)) >= 8:
        size = int.from_bytes(head[:4])
        if size == 1:
            size = int.from_bytes(head[8:])
        if not 8 <= size < 2**42:
            break
        start = file.seek(start + size)
        if head[4:8] in (b"mdat", b"moov", b"moof"):  # cameras append data that is in no box
            end = start
    return end


def _matroska_end(file: BinaryIO) -> int:
    end = 0
    for _ in ("header", "segment"):
        head = file.read(12).ljust(12, b"\0")
        width = 9 - head[4].bit_length()
        unknown = 2 ** (7 * width) - 1
        size = int.from_bytes(head[4 : 4 + width]) & unknown
        if size == unknown:  # recorded live
            break
        file.seek(end := end + 4 + width + size)
    return end


def _mpeg_end(file: BinaryIO) -> int:
    """Only packets state a size. Sound can look like the start of one, so a packet that ends with
    the file outweighs any that would run past it."""
    size = file.seek(0, os.SEEK_END)
    start = file.seek(max(0, size - 2**16 - 10))
    tail = file.read().removesuffix(b"\0\0\1\xb9")
    heads = re.finditer(rb"\x00\x00\x01[\xbb-\xef](..)", tail, re.DOTALL)
    ends = [head.end() + int.from_bytes(head[1]) for head in heads]
    return size if len(tail) in ends else start + max(ends, default=0)


_ENDS: dict[str, Callable[[BinaryIO], int]] = {
    "avi": _avi_end,
    "mov": _mov_end,
    "mpeg": _mpeg_end,
    "matroska": _matroska_end,
}


def is_cut_short(file: BinaryIO, demuxer: str) -> bool:
    """`demuxer` is FFmpeg's name for the format. One that states no size passes."""
    stated_end = _ENDS.get(demuxer.split(",")[0])
    file.seek(0)
    return stated_end is not None and stated_end(file) > os.fstat(file.fileno()).st_size
