"""What every source of frames hands to `read_video`, and the errors that they share."""

import os
import struct
import zlib
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import av
import numpy as np
from PIL.Image import DecompressionBombError, UnidentifiedImageError

from ldt_ppl.errors import InputError, LDTError, MissingFileError, VideoFileError

type Frames = Generator[tuple[str, np.ndarray]]

# What the decoders raise on bytes that they cannot follow.
DECODER_ERRORS = (
    ArithmeticError,
    AssertionError,
    av.FFmpegError,
    BadZipFile,
    DecompressionBombError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
    struct.error,
    zlib.error,
)


@dataclass(frozen=True)
class Clip:
    """The selected frames of a source, not yet decoded."""

    frames: Frames  # each a name, and upright (row, col, channel) pixels
    length: int  # how many there are, at most
    fps: float | None = None  # the rate that the file states
    times: Sequence[float] = ()  # seconds, of skipped frames too; filled while `frames` is read


def existing(path: str | os.PathLike[str]) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path is a {type(path).__name__}. Pass the name of a file.")
    if not os.path.exists(path):
        raise MissingFileError(f"{path} does not exist. Check its name and the working folder.")
    if os.path.isfile(path) and not os.path.getsize(path):
        raise VideoFileError(f"{path} is empty. Copy or export it again.")
    return Path(path)


@contextmanager
def decoding(path: Path, kind: str) -> Iterator[None]:
    """Turn a decoder's failure into one line. `kind` is what the file should be: "a video"."""
    try:
        yield
    except LDTError:
        raise
    except PermissionError as error:
        raise VideoFileError(f"{path} may not be read. Change its permissions.") from error
    except DECODER_ERRORS as error:
        reason = " ".join(str(getattr(error, "strerror", None) or error).split())
        detail = "" if isinstance(error, UnidentifiedImageError) or not reason else f" ({reason})"
        raise VideoFileError(
            f"{path} is truncated, damaged or not {kind}{detail}. "
            "Check that it opens elsewhere, and copy or export it again."
        ) from error


def truncated(path: Path) -> VideoFileError:
    return VideoFileError(f"{path} is truncated: its end is missing. Copy or export it again.")


def one_image(path: Path) -> VideoFileError:
    return VideoFileError(f"{path} holds one image. Pass a video, or a folder of its frames.")


def select(path: Path, frames: slice, count: int) -> range:
    """The indices that `frames` picks out of `count`."""
    if count == 0:
        raise VideoFileError(f"{path} holds no frames. Copy or export it again.")
    if count == 1:
        raise one_image(path)
    if not (chosen := range(count)[frames]):
        bounds = ":".join("" if end is None else str(end) for end in (frames.start, frames.stop))
        raise InputError(
            f"frames {bounds} selects nothing from {path}, which has {count} frames. "
            f"Choose a range within 0:{count}."
        )
    return chosen
