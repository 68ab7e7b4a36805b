"""`ldt-ppl track`."""

import io
from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import ldt_ppl
from ldt_ppl.cli.arguments import Add, add_reading, given, reading, sources, whole
from ldt_ppl.cli.console import exit_code, say, say_what_is_used
from ldt_ppl.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

    from ldt_ppl.tracking.tracks import Track

SUMMARY = "Follow layers that move, into labels.npy, overlay.mp4, areas.csv and track.nc."
FILES = ("track.nc", "labels.npy", "areas.csv", "overlay.mp4")


def add_arguments(add: Add) -> None:
    add("--layers", required=True, type=whole(1), metavar="K", help="how many, in the whole clip")
    add("--out", required=True, type=Path, metavar="DIR", help="the folder to write into")
    add_reading(add)
    add("--max-iter", type=whole(0), metavar="N", help="the most EM iterations to run")
    add("--init", type=Path, metavar="FILE.nc", help="start from this fit, or continue this track")


def run(args: Namespace) -> int:
    import numpy as np

    from ldt_ppl.files.atomic import staging
    from ldt_ppl.files.outputs import claiming

    if len(sources(args)) > 1:
        raise InputError("track follows one recording. Pass one video, or its parts with --parts.")
    with claiming(args.out, FILES, args.force):
        video, mask = reading(args).read(args.videos)
        say_what_is_used(video, mask)
        options = given(args, "max_iter") | {"init": args.init and ldt_ppl.load(args.init)}
        result = ldt_ppl.track(video, args.layers, mask=mask, random_seed=args.seed, **options)
        np.save(labels := io.BytesIO(), result.labels.values)
        with staging(args.out) as stage:
            result.save(stage("track.nc"))
            stage("labels.npy").write_bytes(labels.getvalue())
            _areas(result).to_csv(stage("areas.csv"), index=False)
            result.write_overlay(stage("overlay.mp4"))
    say(*str(result).splitlines(), f"Wrote {', '.join(FILES)} to {args.out}")
    return exit_code(result.history)


def _areas(result: "Track") -> "pd.DataFrame":
    """With the source's frame numbers, and the seconds since the first if its rate is known."""
    table, attrs = result.to_dataframe().reset_index(), result.video.attrs
    if "frame" not in table:
        table["frame"] = attrs["first_frame"] + table["time"] * attrs.get("frame_step", 1)
    table["seconds"] = table["time"] / attrs.get("fps", float("nan"))
    table["share"] = table["area"] / table.groupby("time")["area"].transform("sum")
    columns = ["frame", "seconds", "layer", "area", "share", "row", "col"]
    return table[columns].round({"seconds": 4, "share": 6, "row": 2, "col": 2})
