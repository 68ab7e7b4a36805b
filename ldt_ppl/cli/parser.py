"""The arguments of `ldt-ppl`."""

import argparse
import re
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

from ldt_ppl.models import NAMES

INTERRUPTED = 130  # the exit code after Ctrl-C


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"ldt-ppl: error: {message}. See '{self.prog} --help'.\n")


def _whole(lowest: int, *words: str) -> Callable[[str], int | str]:
    def parse(text: str) -> int | str:
        if text in words:
            return text
        if not text.isdecimal() or int(text) < lowest:
            wanted = " or ".join([f"a whole number of at least {lowest}", *words])
            raise argparse.ArgumentTypeError(f"{text!r} is not {wanted}")
        return int(text)

    return parse


def _frames(text: str) -> slice:
    if not (match := re.fullmatch(r"(\d*):(\d*)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a range of frames, such as 0:200 or 50:")
    return slice(*(int(bound) if bound else None for bound in match.groups()))


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="ldt-ppl",
        description="Split a fixed-camera video into regions that move differently.",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=version("ldt-ppl"))
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, text: str) -> Callable[..., object]:
        add = commands.add_parser(
            name, help=text, description=text, allow_abbrev=False
        ).add_argument
        add("--seed", type=_whole(0), default=0, metavar="N", help="random seed (default: 0)")
        add("--force", action="store_true", help="overwrite earlier results")
        return add

    add = command("demo", "Make a video of turning rings, segment it and write the pictures.")
    add("--out", type=Path, metavar="DIR", help="default: a new folder, ldt-demo, ldt-demo-2, ...")

    add = command("segment", "Segment videos into labels.npy, labels.png, overlay.png and fit.nc.")
    add("videos", nargs="+", type=Path, metavar="VIDEO", help="a file, or a folder of images")
    add("--layers", required=True, type=_whole(1, "auto"), metavar="K", help="a number, or auto")
    add("--out", required=True, type=Path, metavar="DIR", help="several videos get a folder each")
    add("--model", choices=NAMES, help="default: hierarchical")
    add("--inference", choices=["gibbs", "variational"], help="default: gibbs")
    add("--frames", type=_frames, metavar="A:B", help="from A up to but not B (default: 0:120)")
    add("--max-side", type=_whole(1), metavar="PX", help="shrink to this size (default: 256)")
    add("--color", action="store_true", help="fit the colours, not only the brightness")
    add("--mask", type=Path, metavar="IMAGE", help="white where a region is to be left out")
    add("--state-dim", type=_whole(1), metavar="N", help="dimension of each layer's state")
    add("--max-iter", type=_whole(0), metavar="N", help="the most EM iterations to run")
    add("--init", type=Path, metavar="FIT.nc", help="continue from this fit")
    add("--workers", type=_whole(1), metavar="N", help="local processes (default: one per core)")
    add("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead")

    add = command("synthesize", "Write new video from a fit.")
    add("fit", type=Path, metavar="FIT.nc")
    add("--frames", required=True, type=_whole(1), metavar="N", help="how many frames")
    add("--out", required=True, type=Path, metavar="FILE", help="an .mp4 or .gif file")
    add("--no-noise", action="store_true", help="leave out the pixels' own noise")
    return parser
