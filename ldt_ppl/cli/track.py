"""`ldt-ppl track`."""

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
    from ldt_ppl.files.atomic import staging
    from ldt_ppl.files.drawings import write_labels
    from ldt_ppl.files.outputs import claiming

    if len(sources(args)) > 1:
        raise InputError("track follows one recording. Pass one video, or its parts with --parts.")
    with claiming(args.out, FILES, args.force):
        video, mask = reading(args).read(args.videos)
        say_what_is_used(video, mask)
        options, init = given(args, "max_iter"), args.init and ldt_ppl.load(args.init)
        result = ldt_ppl.track(
            video, args.layers, mask=mask, init=init, random_seed=args.seed, **options
        )
        with staging(args.out) as stage:
            result.save(stage("track.nc"))
            write_labels(result.labels.values, stage("labels.npy"))
            _areas(result).to_csv(stage("areas.csv"), index=False)
            result.write_overlay(stage("overlay.mp4"))
    say(*str(result).splitlines(), f"Wrote {', '.join(FILES)} to {args.out}")
    return exit_code(result.history)


def _areas(result: "Track") -> "pd.DataFrame":
    from ldt_ppl.export.tables import clock

    table, when = result.to_dataframe().reset_index(), clock(result.video)
    table["share"] = table["area"] / table.groupby("time")["area"].transform("sum")
    table = table.assign(**{name: x.repeat(result.n_layers) for name, x in when.items()})
    columns = [*when, "layer", "area", "share", "row", "col"]
    return table[columns].round({"time": 4, "share": 6, "row": 2, "col": 2})
