"""`ldt-ppl segment`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Option

import ldt_ppl
from ldt_ppl.cli import options as opt
from ldt_ppl.cli.console import exit_code, say
from ldt_ppl.errors import InputError
from ldt_ppl.models import NAMES

if TYPE_CHECKING:
    from ldt_ppl.cli.segment_job import Segmenting

LABEL_FILES = (".npy", ".png", ".jpg", ".jpeg", ".gif", ".bmp", ".webp", ".tif", ".tiff")
ModelName = StrEnum("ModelName", NAMES)  # type: ignore[misc]
Layers = Annotated[Any, opt.option("K", "A number. Default: auto.", parser=opt.number_or_auto(1))]
StateDim = Annotated[Any, opt.option("N", "A number, or auto.", parser=opt.number_or_auto(0))]


def segment(
    videos: opt.Videos,
    layers: Layers = None,
    out: opt.Out = None,
    frames: opt.Frames = None,
    max_side: opt.MaxSide = 256,
    color: opt.Color = False,
    mask: opt.Mask = None,
    parts: opt.Parts = False,
    clips: Annotated[bool, Option("--clips", help="Make one fit of all the videos.")] = False,
    select: opt.Select = None,
    fps: opt.Fps = None,
    pixel_size: Annotated[
        str | None, opt.option("SIZE", "The side of the source's pixels, such as 0.65um.")
    ] = None,
    drop_repeats: opt.DropRepeats = True,
    stabilize: opt.Stabilize = None,
    correct: Annotated[bool, Option(help="Allow for the camera's other flaws.")] = True,
    model: Annotated[ModelName | None, Option(help=f"Default: {NAMES[0]}.")] = None,
    inference: Annotated[
        Literal["gibbs", "variational"] | None, Option(help="Default: gibbs.")
    ] = None,
    state_dim: StateDim = None,
    max_iter: opt.MaxIter = None,
    known: Annotated[Path | None, opt.option("IMAGE", "Scribbles, a colour a layer.")] = None,
    init: Annotated[Path | None, opt.option("FILE", "Start from a fit.nc, or labels.")] = None,
    inputs: opt.Inputs = None,
    full_size: Annotated[
        bool, Option("--full-size", help="Also write labels-full.png and overlay.mp4.")
    ] = False,
    workers: opt.Workers = None,
    scheduler: opt.Scheduler = None,
    seed: opt.Seed = 0,
    force: opt.Force = False,
) -> int:
    """Find layers, and measure their area, rhythm and motion."""
    from ldt_ppl.cli.reading import Reading
    from ldt_ppl.cli.runner import run_and_report
    from ldt_ppl.cli.segment_job import BATCH_FOLDER, Segmenting
    from ldt_ppl.cli.workers import executor_for
    from ldt_ppl.files.fitfile import read_fit

    if clips and parts:
        raise InputError("--parts follow on without a break, and --clips need not. Give one.")
    sources = [videos] if parts else [[video] for video in videos]
    several = len(sources) > 1 and not clips
    options = opt.given(model=model and model.value, inference=inference, state_dim=state_dim)
    options |= opt.given(max_iter=max_iter, known=known, init=init, inputs=inputs, correct=correct)
    if init and init.suffix.lower() not in LABEL_FILES:
        if several:
            raise InputError("--init continues the fit of one video. Pass only that video.")
        options["init"] = read_fit(init)
    chosen = opt.selection(select)
    reading = Reading(
        frames or "auto", max_side, color, fps, drop_repeats, chosen, stabilize, mask, pixel_size
    )
    job = Segmenting(layers or "auto", reading, options | {"random_seed": seed}, full_size)
    with executor_for(workers, scheduler) as executor:
        if several:
            return run_and_report(sources, job, out or Path(BATCH_FOLDER), executor, force)
        out = out or opt.new_folder("layers", force, videos)
        result = _segment_scene(sources, job, out, executor, force)
    if layers == "auto" and result.criterion is not None:
        say("Criterion for each number of layers (the lowest wins):")
        for k, value in result.criterion.to_series().items():
            say(f"  {k}: {value:.5g}" + "  <- chosen" * (k == result.n_layers))
    say(f"Wrote {', '.join(job.files)} to {out}")
    return exit_code(result)


def _segment_scene(
    sources: list[list[Path]], job: "Segmenting", out: Path, executor: Any, force: bool
) -> Any:
    """Make one fit of the clips, and say what is read and what is found."""
    from ldt_ppl.cli.job import writing_into

    with writing_into(out, job.files, sum(sources, []), force, job.stale) as stage:
        clips = []
        for parts in sources:
            clips.append(job.reading.read(parts, share=1 / len(sources)))
            say(*clips[-1].notes)
        video = ldt_ppl.join_clips(c.video for c in clips) if len(clips) > 1 else clips[0].video
        drawn = job.read_drawings(video)
        for name, labels in drawn.items():
            for layer, color in labels.attrs.get("colors", {}).items():
                say(f"In --{name}, {color} is layer {layer}.")
        options = job.options | drawn
        result = ldt_ppl.fit(video, job.n_layers, mask=clips[0].mask, executor=executor, **options)
        lines = job.write(result, clips, stage)
    say(*lines)
    return result
