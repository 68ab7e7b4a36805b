"""`ldt-ppl monitor`."""

from argparse import Namespace
from pathlib import Path

from ldt_ppl.cli import many
from ldt_ppl.cli.arguments import Add, add_sources, frame_range, given, positive, selection, sources
from ldt_ppl.cli.console import INTERRUPTED, say
from ldt_ppl.errors import InputError

SUMMARY = "Watch videos of a fitted scene, and write events.csv, overlay.mp4 and surprise.png."
FOUND = "frames: {frames:,}, events: {events}, foreground: {foreground:.2%}"


def add_arguments(add: Add) -> None:
    add("fit", type=Path, metavar="FIT.nc", help="a fit of the same camera's usual footage")
    add_sources(add)
    add("--out", required=True, type=Path, metavar="DIR", help="several videos get a folder each")
    add("--frames", type=frame_range, metavar="A:B", help="from A up to but not B (default: all)")
    add(
        "--false-alarm-rate",
        type=positive,
        metavar="P",
        help="about the most of an ordinary scene's values to flag (default: 0.001)",
    )
    add("--stabilize", action="store_true", help="follow camera moves of up to 10%%, not only 3%%")
    many.add_workers(add)


def run(args: Namespace) -> int:
    from ldt_ppl.files.atomic import staging
    from ldt_ppl.files.fitfile import read_fit
    from ldt_ppl.files.outputs import claiming

    many.check_workers(args)
    several = len(sources(args)) > 1
    if not several and (args.workers or args.scheduler):
        raise InputError(
            "One video is watched in order, by one process. Drop --workers or --scheduler."
        )
    if (args.false_alarm_rate or 0) >= 1:
        raise InputError("--false-alarm-rate is a share of the values. Give one below 1.")
    read_fit(args.fit)  # a bad one is refused once, and not for every video
    from ldt_ppl.batch.monitoring import Monitoring

    options = given(args, "false_alarm_rate", "stabilize", "frames", "fps")
    job = Monitoring(args.fit.absolute(), select=selection(args), **options)
    if several:
        return many.run_many(args, job, FOUND)
    with claiming(args.out, job.files, args.force), staging(args.out, stale=job.receipt) as stage:
        row = job.run(tuple(args.videos), stage, progressbar=True)
    stopped = row["status"] == "interrupted"
    say(f"{'Stopped early' if stopped else 'Done'}; {FOUND.format(**row)}")
    say(f"Wrote {', '.join(job.files)} to {args.out}")
    return INTERRUPTED if stopped else 0
