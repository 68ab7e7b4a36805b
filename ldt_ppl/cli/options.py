"""The options that several commands share, and the folder that a command writes into."""

import math
import os
import re
from collections.abc import Callable, Sequence
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from ldt_ppl.errors import InputError


def option(metavar: str, help: str, **more: Any) -> Any:
    """An option with a value. Paths are checked where they are read, so only their clip fails."""
    return Option(metavar=metavar, help=help, readable=False, **more)


def number_or_auto(lowest: int) -> Callable[[str], int | str]:
    def parse(text: str) -> int | str:
        if text != "auto" and not (text.isdecimal() and int(text) >= lowest):
            raise BadParameter(f"{text!r} is not a whole number of at least {lowest} or auto.")
        return text if text == "auto" else int(text)

    return parse


def positive(value: float | None) -> float | None:
    if value is not None and not 0 < value < math.inf:
        raise BadParameter(f"{value} is not a number above 0.")
    return value


def frame_range(text: str) -> slice:
    if not (match := re.fullmatch(r"(\d*):(\d*)", text)):
        raise BadParameter(f"{text!r} is not a range of frames, such as 0:200 or 50:.")
    return slice(*(int(bound) if bound else None for bound in match.groups()))


def selection(texts: Sequence[str] | None) -> dict[str, Any]:
    """The `select` of `read_video`: a name for `dataset`, and a number for the others."""
    chosen: dict[str, Any] = {}
    for text in texts or ():
        if not re.fullmatch(r"dataset=.+|\w+=\d+", text):
            hint = f"{text!r} is not a choice, such as channel=0 or dataset=mov."
            raise BadParameter(hint, param_hint="'--select'")
        name, word = text.split("=", 1)
        value = word if name == "dataset" else int(word)
        if chosen.setdefault(name, value) != value:
            raise InputError(f"--select gives {name} two values. Choose one.")
    return chosen


Videos = Annotated[
    list[Path], Argument(metavar="VIDEO", readable=False, help="Files, or folders of images.")
]
FitFile = Annotated[Path, Argument(metavar="FIT.nc", readable=False, help="As segment writes it.")]
Out = Annotated[Path | None, option("DIR", "Default: a new folder, named after the clip.")]
Parts = Annotated[bool, Option("--parts", help="The paths are the parts of one recording.")]
Fps = Annotated[
    float | None, option("N", "The true frame rate, if the file's is not.", callback=positive)
]
Select = Annotated[
    list[str] | None, option("NAME=N", "Choose in a file: channel=0, series=1, z=4, dataset=NAME.")
]
Frames = Annotated[
    Any, option("A:B", "From A up to but not B. Default: 120 or more.", parser=frame_range)
]
MaxSide = Annotated[int, option("PX", "Shrink to this size.", min=1)]
Color = Annotated[bool, Option("--color", help="Fit the colours, not only the brightness.")]
DropRepeats = Annotated[
    bool, Option("--drop-repeats/--keep-repeats", help="Drop frames that repeat the one before.")
]
Stabilize = Annotated[
    bool | None, Option(help="Remove camera shake. Default: if the video is found to shake.")
]
Mask = Annotated[Path | None, option("IMAGE", "White where a region is to be left out.")]
Inputs = Annotated[Path | None, option("FILE.csv", "A stimulus: a row for each frame.")]
MaxIter = Annotated[int | None, option("N", "The most EM iterations to run.", min=0)]
Workers = Annotated[int | None, option("N", "Local processes. Default: one a core.", min=1)]
Scheduler = Annotated[str | None, option("ADDRESS", "Run on this Dask cluster instead.")]
Seed = Annotated[int, option("N", "Random seed.", min=0)]
Force = Annotated[bool, Option("--force", help="Overwrite earlier results.")]


def given(**options: Any) -> dict[str, Any]:
    """Those of the options that were typed, so that the others keep the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}


def new_folder(kind: str, force: bool, videos: Sequence[Path] = ()) -> Path:
    """The first of CLIP-KIND, CLIP-KIND-2, ... that is new or, with `force`, may be written to."""
    stem = Path(os.path.abspath(videos[0])).stem if videos else "ldt"
    inputs = [video.resolve() for video in videos]
    return next(
        path
        for path in (Path(f"{stem}-{kind}" + f"-{n}" * (n > 1)) for n in count(1))
        if not os.path.lexists(path) or (force and path.is_dir() and path.resolve() not in inputs)
    )
