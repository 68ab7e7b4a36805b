"""Frames of an .npy or .npz file. Nothing is unpickled."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO
from zipfile import ZipFile

import numpy as np
from numpy.lib import format as npy

from ldt_ppl.errors import VideoFileError
from ldt_ppl.files.clip import Clip, Frames, one_image, require_frame, truncated
from ldt_ppl.runtime.memory import require_memory


@contextmanager
def _open(path: Path, packed: bool) -> Iterator[tuple[IO[bytes], int]]:
    """The array's bytes, and their number. `np.load` would unpack a whole member of an archive."""
    if not packed:
        with path.open("rb") as file:
            yield file, path.stat().st_size
        return
    with ZipFile(path) as archive:
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        if "video" not in names and len(names) != 1:
            raise VideoFileError(
                f"{path} holds the arrays {names}, and none is named 'video'. "
                "Save it with np.savez(path, video=frames)."
            )
        member = archive.getinfo("video.npy" if "video" in names else f"{names[0]}.npy")
        with archive.open(member) as unpacking:
            yield unpacking, member.file_size


def _check_layout(path: Path, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.kind not in "biuf":
        raise VideoFileError(f"{path} holds {dtype} values. Save one array of real numbers.")
    if len(shape) == 2 or (len(shape) == 3 and shape[2] in (3, 4) and min(shape[:2]) > 16):
        raise one_image(path)
    if len(shape) not in (3, 4) or min(shape) < 1 or math.prod(shape[3:]) > 4:
        raise VideoFileError(
            f"{path} holds an array of shape {shape}. "
            "Save one with axes (time, row, col[, channel]) and at most 4 channels."
        )


def array_clip(path: Path, packed: bool) -> Clip:
    with _open(path, packed) as (file, size):
        short = npy.read_magic(file) == (1, 0)
        header = npy.read_array_header_1_0 if short else npy.read_array_header_2_0
        shape, fortran, dtype = header(file)
        start = file.tell()
    _check_layout(path, shape, dtype)
    frame_bytes = math.prod(shape[1:]) * dtype.itemsize
    if size < start + shape[0] * frame_bytes:
        raise truncated(path)
    require_frame(path, shape[1], shape[2], math.prod(shape[3:]))

    def decode(chosen: range) -> Frames:
        with _open(path, packed) as (file, _):
            if fortran:  # every frame is spread over the whole file
                require_memory(size, f"Reading {path}", "Save it in C order, or save fewer frames.")
                whole = npy.read_array(file)
            for index in chosen:
                if fortran:
                    frame = whole[index]
                else:
                    file.seek(start + index * frame_bytes)
                    frame = np.frombuffer(file.read(frame_bytes), dtype).reshape(shape[1:])
                yield f"frame {index}", np.atleast_3d(frame)[..., :3]  # a fourth is alpha
        return None

    return Clip(decode, shape[0])
