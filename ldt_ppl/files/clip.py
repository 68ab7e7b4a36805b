"""What every source of frames hands to `read_video`, and the errors that they share."""

import os
import struct
import zlib
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from zipfile import BadZipFile

import av
import numpy as np
from PIL.Image import DecompressionBombError, DecompressionBombWarning, UnidentifiedImageError

from ldt_ppl.errors import (
    InputError,
    LDTError,
    MissingFileError,
    TooLargeError,
    VideoFileError,
    VideoWarning,
)
from ldt_ppl.runtime import hooks
from ldt_ppl.runtime.memory import require_memory

# Each a name, and upright (row, col, channel) pixels. A clip that had only an estimate of its
# count returns the true one, if it gets to its end.
type Frames = Generator[tuple[str, np.ndarray], None, int | None]

WORKING_BYTES = 24  # for each value of a frame: its decoded copies, and float64 ones to convert it

# What the decoders raise on bytes that they cannot follow.
DECODER_ERRORS = (
    ArithmeticError,
    AssertionError,
    AttributeError,
    av.FFmpegError,
    BadZipFile,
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
    """A source that has been looked at, but not yet decoded. It keeps no file open."""

    decode: Callable[[range], Frames]  # the frames at these indices, as far as there are any
    count: int
    exact: bool = True  # False if `count` is of packets, which may not each hold one frame
    whole: bool = True  # False if counting stopped soon after the last frame that is wanted
    fps: float | None = None  # the rate that the file states
    # Seconds at which the frames of a range of step 1 are shown. NaN where the file doesn't say.
    times: Callable[[range], np.ndarray] = lambda span: np.empty(0)
    rgb: bool = True  # False if three channels are not red, green and blue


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
    except (MemoryError, DecompressionBombError, DecompressionBombWarning) as error:
        raise TooLargeError(
            f"{path} states a size that is too large to decode. "
            "Check that it opens elsewhere, and export it again at a smaller size."
        ) from error
    except NotImplementedError as error:
        raise unsupported(path, f"a feature that can't be read ({error})") from error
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


def unsupported(path: Path, what: str) -> VideoFileError:
    return VideoFileError(f"{path} uses {what}. Export it as an mp4 or a plain TIFF stack.")


def require_frame(path: Path, rows: int, cols: int, channels: int) -> None:
    """Call this with what a header states, before a decoder allocates it."""
    if (n_bytes := rows * cols * channels * WORKING_BYTES) > 1e8:
        require_memory(
            n_bytes,
            f"Decoding one frame of {rows}×{cols} from {path}",
            "If its frames really are that large, export them at a smaller size.",
        )


def warn(message: str) -> None:
    hooks.warn(message, VideoWarning)
