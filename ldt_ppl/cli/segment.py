"""`ldt-ppl segment`."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING

import ldt_ppl
from ldt_ppl.cli import many
from ldt_ppl.cli.arguments import Add, add_reading, given, reading, sources, whole
from ldt_ppl.cli.console import exit_code, say, say_what_is_used
from ldt_ppl.errors import InputError
from ldt_ppl.models import NAMES

if TYPE_CHECKING:
    from ldt_ppl.batch.segmenting import Segmenting

SUMMARY = "Segment videos into labels, pictures, tables and a saved fit."
LABEL_FILES = (".npy", ".png", ".jpg", ".jpeg", ".gif", ".bmp", ".webp", ".tif", ".tiff")


def add_arguments(add: Add) -> None:
    add("--layers", required=True, type=whole(1, "auto"), metavar="K", help="a number, or auto")
    add("--out", required=True, type=Path, metavar="DIR", help="several videos get a folder each")
    add_reading(add)
    add("--clips", action="store_true", help="the videos are clips of one scene: make one fit")
    add("--model", choices=NAMES, help=f"default: {NAMES[0]}")
    add("--inference", choices=["gibbs", "variational"], help="default: gibbs")
    add("--state-dim", type=whole(0, "auto"), metavar="N", help="of each layer's state, or auto")
    add("--max-iter", type=whole(0), metavar="N", help="the most EM iterations to run")
    add("--no-correct", action="store_true", help="leave bars, flashes and flicker as they are")
    add("--known", type=Path, metavar="IMAGE", help="scribbles, in a colour for each layer")
    add("--init", type=Path, metavar="FILE", help="start from a fit.nc, labels.png or labels.npy")
    add("--full-size", action="store_true", help="also write labels-full.png and overlay.mp4")
    many.add_workers(add)


def run(args: Namespace) -> int:
    from ldt_ppl.batch.segmenting import Segmenting
    from ldt_ppl.files.fitfile import read_fit

    many.check_workers(args)
    if args.clips and args.parts:
        raise InputError("--parts follow on without a break, and --clips need not. Give one.")
    several = len(sources(args)) > 1 and not args.clips
    options = given(args, "model", "inference", "state_dim", "max_iter", "known", "init")
    if args.no_correct:
        options["correct"] = False
    if args.init and args.init.suffix.lower() not in LABEL_FILES:
        if several:
            raise InputError("--init continues the fit of one video. Pass only that video.")
        options["init"] = read_fit(args.init)
    options["random_seed"] = args.seed
    job = Segmenting(args.layers, reading(args), options, args.full_size)
    if several:
        return many.run_many(args, job, "{frames} frames at {rows}×{cols}, {layers} layers")
    return _segment_one(args, job)


def _segment_one(args: Namespace, job: "Segmenting") -> int:
    from ldt_ppl.files.atomic import staging
    from ldt_ppl.files.outputs import claiming

    with claiming(args.out, [*job.files, *job.optional], args.force):
        clips = []
        for parts in sources(args):
            video, mask = job.reading.read(parts)
            say_what_is_used(video, mask)
            clips.append((parts, video))
        if len(clips) > 1:
            video = ldt_ppl.join_clips(clip for _, clip in clips)
        drawn = job.drawn(video)
        for name, labels in drawn.items():
            for layer, color in labels.attrs["colors"].items():
                say(f"In --{name}, {color} is layer {layer}.")
        options = job.options | drawn
        with many.executor(args) as pool:
            result = ldt_ppl.fit(video, job.n_layers, mask=mask, executor=pool, **options)
        with staging(args.out, stale=[job.receipt, *job.optional]) as stage:
            job.write(result, clips, stage)
    if result.criterion is not None:
        say("Criterion for each number of layers (the lowest wins):")
        for k, value in result.criterion.to_series().items():
            say(f"  {k}: {value:.5g}" + "  <- chosen" * (k == result.n_layers))
    written = job.needed(job.settings())
    say(*str(result).splitlines(), f"Wrote {', '.join(written)} to {args.out}")
    return exit_code(result.history)
