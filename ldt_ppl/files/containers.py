"""Notice that a video file was cut short.

FFmpeg stops quietly at such a cut, and frame counts prove nothing: whole files have wrong ones.
Its index shows the cut in an mp4 or mov, and it marks the last packet of an mpg. A cut AVI or
Matroska file has lost its index, so there the size that the file states is read here.
"""

import io
import os
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer

MPEG_TAIL = 2**18  # bytes: several of the longest packets, to find their starts in


def _avi_end(file: BinaryIO) -> int:
    end = 0
    while (head := file.read(8))[:4] == b"RIFF":
        size = int.from_bytes(head[4:], "little")
        if size in (0, 0xFFFFFFFF):  # written to a pipe
            break
        end = file.seek(size, os.SEEK_CUR)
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


def _mpeg_ends_within_a_packet(file: BinaryIO, size: int) -> bool:
    file.seek(max(0, size - MPEG_TAIL))
    unparsed = {"fflags": "+noparse+nofillin"}  # joining packets into frames loses the mark
    with av.open(io.BytesIO(file.read()), "r", "mpeg", container_options=unparsed) as tail:
        return any(packet.is_corrupt for packet in tail.demux())


def is_cut_short(path: Path, container: InputContainer, stream: av.VideoStream) -> bool:
    """A format that states no size passes."""
    size, index = path.stat().st_size, stream.index_entries
    with path.open("rb") as file:
        match container.format.name.split(",")[0]:
            case "mov":
                return _runs_past(stream, size)
            case "avi":  # some writers overstate the size, so a full index outweighs it
                indexed = len(index) >= stream.frames > 0 and not _runs_past(stream, size)
                return not indexed and _avi_end(file) > size
            case "matroska":
                return _matroska_end(file) > size
            case "mpeg":
                return _mpeg_ends_within_a_packet(file, size)
    return False


def _runs_past(stream: av.VideoStream, size: int) -> bool:
    return any(entry.pos + entry.size > size for entry in stream.index_entries[-64:])
