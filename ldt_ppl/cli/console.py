"""What the commands print, and how they end."""

import sys
from typing import TYPE_CHECKING, TextIO

from ldt_ppl.runtime.text import printable

if TYPE_CHECKING:
    import numpy as np
    import xarray as xr

INTERRUPTED = 130  # the exit code after Ctrl-C
_PLAINER = {"×": "x", "…": "...", "−": "-", "–": "-", "±": "+/-"}


def say(*lines: object, file: TextIO | None = None) -> None:
    """Print each as one line, in the characters that the console has."""
    file = file or sys.stdout
    encoding = getattr(file, "encoding", None) or "utf-8"
    text = "\n".join(map(printable, lines))
    for sign, plainer in _PLAINER.items():
        if not sign.encode(encoding, "ignore"):
            text = text.replace(sign, plainer)
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=file, flush=True)


def complain(kind: str, message: object) -> None:
    say(f"ldt-ppl: {kind}: {message}", file=sys.stderr)


def say_what_is_used(video: "xr.DataArray", mask: "np.ndarray | None") -> None:
    (frames, rows, cols), source = video.shape[:3], tuple(video.attrs["source_shape"])
    first = video.attrs["first_frame"]
    span = int(video["frame"][-1]) + 1 - first if "frame" in video.coords else frames
    total = f" of {video.attrs['source_frames']:,}" if "source_frames" in video.attrs else ""
    repeats = f", less {span - frames:,} that repeat," * (span > frames)
    shrunk = f", shrunk from {source[0]}×{source[1]}" * (source != (rows, cols))
    say(
        f"Using frames {first}:{first + span}{total}{repeats} at {rows}×{cols} pixels{shrunk}, "
        f"in {'colour' if video.ndim == 4 else 'grey'}."
    )
    if mask is not None:
        say(f"The mask leaves out {mask.mean():.1%} of the pixels.")


def exit_code(history: "xr.Dataset") -> int:
    return INTERRUPTED if history.attrs["stop"] == "interrupted" else 0
