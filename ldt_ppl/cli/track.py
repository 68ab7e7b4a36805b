"""`ldt-ppl track`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

import ldt_ppl
from ldt_ppl.cli import options as opt
from ldt_ppl.cli.console import exit_code, say
from ldt_ppl.cli.segment import Layers
from ldt_ppl.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

FILES = ("track.nc", "labels.npy", "areas.csv", "overlay.mp4")


def track(
    videos: opt.Videos,
    layers: Layers = None,
    out: opt.Out = None,
    frames: opt.Frames = None,
    max_side: opt.MaxSide = 256,
    color: opt.Color = False,
    mask: opt.Mask = None,
    parts: opt.Parts = False,
    select: opt.Select = None,
    fps: opt.Fps = None,
    drop_repeats: opt.DropRepeats = True,
    stabilize: opt.Stabilize = None,
    correct: Annotated[bool, Option(help="Allow for the camera's other flaws.")] = True,
    max_iter: opt.MaxIter = None,
    init: Annotated[Path | None, opt.option("FILE.nc", "Start from this fit or track.")] = None,
    seed: opt.Seed = 0,
    force: opt.Force = False,
) -> int:
    """Follow layers that move, with labels for each frame."""
    from ldt_ppl.cli.job import writing_into
    from ldt_ppl.cli.reading import Reading
    from ldt_ppl.files.drawings import write_labels

    if len(videos) > 1 and not parts:
        raise InputError("track follows one recording. Pass one video, or its parts with --parts.")
    chosen, out = opt.selection(select), out or opt.new_folder("track", force, videos)
    reading = Reading(frames or "auto", max_side, color, fps, drop_repeats, chosen, stabilize, mask)
    with writing_into(out, FILES, videos, force) as stage:
        clip = reading.read(videos)
        say(*clip.notes)
        options = opt.given(max_iter=max_iter, init=init and ldt_ppl.load(init), mask=clip.mask)
        result = ldt_ppl.track(
            clip.video, layers or "auto", random_seed=seed, correct=correct, **options
        )
        result.save(stage("track.nc"))
        write_labels(result.labels.values, stage("labels.npy"))
        _areas(result).to_csv(stage("areas.csv"), index=False)
        result.write_overlay(stage("overlay.mp4"))
    say(*str(result).splitlines(), f"Wrote {', '.join(FILES)} to {out}")
    return exit_code(result)


def _areas(result: "ldt_ppl.Track") -> "pd.DataFrame":
    from ldt_ppl.export.recordings import clock

    table, when = result.to_dataframe().reset_index(), clock(result.video)
    table["share"] = table["area"] / table.groupby("time")["area"].transform("sum")
    table = table.assign(**{name: x.repeat(result.n_layers) for name, x in when.items()})
    columns = [*when, "layer", "area", "share", "row", "col"]
    return table[columns].round({"time": 4, "share": 6, "row": 2, "col": 2})
