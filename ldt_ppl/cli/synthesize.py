"""`ldt-ppl synthesize`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option
from typer.core import TyperCommand

from ldt_ppl.cli import options as opt
from ldt_ppl.cli.console import say


class Command(TyperCommand):
    """Reads `--freeze 0 1` as `--freeze 0 --freeze 1`: Typer gives an option only one value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            more = word.isdecimal() and words[-2:-1] == ["--freeze"]
            words += ["--freeze", word] if more else [word]
        return super().parse_args(ctx, words)


def synthesize(
    fit: opt.FitFile,
    frames: Annotated[int, opt.option("N", "How many frames.", min=1)],
    out: Annotated[Path, opt.option("FILE", "An .mp4 or .gif file.")],
    noise: Annotated[bool, Option(help="Add the pixels' own noise.")] = True,
    loop: Annotated[bool, Option("--loop", help="Lead the last frame back to the first.")] = False,
    speed: Annotated[float, opt.option("X", "0.5 is slow motion.", callback=opt.positive)] = 1.0,
    freeze: Annotated[list[int] | None, opt.option("LAYER...", "Keep these still.", min=0)] = None,
    inputs: opt.Inputs = None,
    seed: opt.Seed = 0,
    force: opt.Force = False,
) -> int:
    """Write new video from a fit."""
    from ldt_ppl.files.fitfile import read_fit
    from ldt_ppl.files.inputs import read_inputs
    from ldt_ppl.files.outputs import check_folder
    from ldt_ppl.files.write import check_video_path, shading, some_frames, write_frames
    from ldt_ppl.video.coordinates import frame_rate

    check_video_path(out)
    check_folder(out.parent, [out.name], force)
    result = read_fit(fit)
    from ldt_ppl.prediction import synthesis

    later = None if inputs is None else read_inputs(inputs)[:frames]
    video = synthesis.synthesize(result, frames, noise, seed, loop, speed, freeze or (), later)
    eight_bit = video.attrs.get("source_dtype", video.dtype) == "uint8"
    shade = shading(video, (0, 255) if eight_bit else synthesis.value_range(result))
    pictures, sample = map(shade, video.values), map(shade, some_frames(video.values))
    write_frames(pictures, out, frame_rate(video), sample=sample)
    say(f"Wrote {frames} frames to {out}")
    return 0
