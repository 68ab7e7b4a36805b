"""The kinds of value that options take, and the options by which commands read a video."""

import math
import re
from argparse import ArgumentTypeError, Namespace
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ldt_ppl.errors import InputError

if TYPE_CHECKING:
    from ldt_ppl.batch.reading import Reading

type Add = Callable[..., object]  # a parser's `add_argument`


def whole(lowest: int, *words: str) -> Callable[[str], int | str]:
    def parse(text: str) -> int | str:
        if text in words:
            return text
        if not text.isdecimal() or int(text) < lowest:
            wanted = " or ".join([f"a whole number of at least {lowest}", *words])
            raise ArgumentTypeError(f"{text!r} is not {wanted}")
        return int(text)

    return parse


def positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a number above 0")


def frame_range(text: str) -> slice:
    if not (match := re.fullmatch(r"(\d*):(\d*)", text)):
        raise ArgumentTypeError(f"{text!r} is not a range of frames, such as 0:200 or 50:")
    return slice(*(int(bound) if bound else None for bound in match.groups()))


def choice(text: str) -> tuple[str, int]:
    if not (match := re.fullmatch(r"(\w+)=(\d+)", text)):
        raise ArgumentTypeError(f"{text!r} is not a choice, such as channel=0 or series=1")
    return match[1], int(match[2])


def given(args: Namespace, *names: str) -> dict[str, Any]:
    """Those of the options that were typed, so that the others keep the library's defaults."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def add_sources(add: Add) -> None:
    """The videos, and what their files cannot tell."""
    add("videos", nargs="+", type=Path, metavar="VIDEO", help="a file, or a folder of images")
    add("--parts", action="store_true", help="the paths are the parts of one recording, in order")
    add("--fps", type=positive, metavar="N", help="the true frame rate, if the file's is not")
    add(
        "--select",
        type=choice,
        action="append",
        metavar="NAME=N",
        help="choose in a file that holds several videos: channel=0, series=1, z=4",
    )


def sources(args: Namespace) -> list[list[Path]]:
    """The parts of each recording."""
    return [args.videos] if args.parts else [[path] for path in args.videos]


def selection(args: Namespace) -> dict[str, int] | None:
    if args.select and len(dict(args.select)) < len(set(args.select)):
        raise InputError("--select gives one name two values. Choose one.")
    return args.select and dict(args.select)


def add_reading(add: Add) -> None:
    """`add_sources`, and how a clip is taken from each to be fitted."""
    add_sources(add)
    add("--frames", type=frame_range, metavar="A:B", help="from A up to but not B (default: 0:120)")
    add("--max-side", type=whole(1), metavar="PX", help="shrink to this size (default: 256)")
    add("--color", action="store_true", help="fit the colours, not only the brightness")
    add("--drop-repeats", action="store_true", help="drop frames that repeat the one before")
    add("--stabilize", action="store_true", help="remove camera shake first")
    add("--mask", type=Path, metavar="IMAGE", help="white where a region is to be left out")


def reading(args: Namespace) -> "Reading":
    from ldt_ppl.batch.reading import Reading

    names = "frames", "max_side", "color", "fps", "drop_repeats", "stabilize", "mask"
    return Reading(select=selection(args), **given(args, *names))
