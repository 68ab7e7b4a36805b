"""`ldt-ppl synthesize`."""

from argparse import Namespace
from pathlib import Path

from ldt_ppl.cli.arguments import Add, positive, whole
from ldt_ppl.cli.console import say

SUMMARY = "Write new video from a fit."


def add_arguments(add: Add) -> None:
    add("fit", type=Path, metavar="FIT.nc")
    add("--frames", required=True, type=whole(1), metavar="N", help="how many frames")
    add("--out", required=True, type=Path, metavar="FILE", help="an .mp4 or .gif file")
    add("--no-noise", action="store_true", help="leave out the pixels' own noise")
    add("--loop", action="store_true", help="let the last frame lead back to the first")
    add("--speed", type=positive, default=1.0, metavar="X", help="0.5 is slow motion (default: 1)")
    add("--freeze", type=whole(0), nargs="+", action="extend", metavar="LAYER", help="keep still")


def run(args: Namespace) -> int:
    from ldt_ppl.files.fitfile import read_fit
    from ldt_ppl.files.outputs import check_folder
    from ldt_ppl.files.shades import shading, some_frames
    from ldt_ppl.files.write import check_video_path, write_frames

    check_video_path(args.out)
    check_folder(args.out.parent, [args.out.name], args.force)
    result = read_fit(args.fit)
    from ldt_ppl.prediction import synthesis

    video = synthesis.synthesize(
        result, args.frames, not args.no_noise, args.seed, args.loop, args.speed, args.freeze or ()
    )
    eight_bit = video.attrs.get("source_dtype", video.dtype) == "uint8"
    shade = shading(video, (0, 255) if eight_bit else synthesis.value_range(result))
    frames, sample = map(shade, video.values), map(shade, some_frames(video.values))
    write_frames(frames, args.out, video.attrs.get("fps"), pad=False, sample=sample)
    say(f"Wrote {args.frames} frames to {args.out}")
    return 0
