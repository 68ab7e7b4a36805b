"""`ldt-ppl demo`."""

from argparse import Namespace
from itertools import count
from pathlib import Path

import ldt_ppl
from ldt_ppl.cli.arguments import Add
from ldt_ppl.cli.console import exit_code, say

SUMMARY = "Make a video of turning rings, segment it and write the pictures."


def add_arguments(add: Add) -> None:
    add("--out", type=Path, metavar="DIR", help="default: a new folder, ldt-demo, ldt-demo-2, ...")


def run(args: Namespace) -> int:
    from ldt_ppl.files.atomic import staging
    from ldt_ppl.files.outputs import RESULT_FILES, claiming
    from ldt_ppl.files.write import write_video

    fresh = (Path("ldt-demo" + f"-{n}" * (n > 1)) for n in count(1))
    out = args.out or next(path for path in fresh if args.force or not path.exists())
    names = ("video.gif", "synthesized.gif", "demo.png", *RESULT_FILES)
    with claiming(out, names, args.force):
        say("Fitting three rings. A first run also compiles, which takes a while.")
        from ldt_ppl.cli.poster import write_poster
        from ldt_ppl.diagnostics import align, rand_index
        from ldt_ppl.export.folder import write_results

        scene = ldt_ppl.datasets.rings(3, random_seed=args.seed)
        result = align(
            ldt_ppl.fit(scene["video"], 3, model="local", random_seed=args.seed), scene["labels"]
        )
        made = result.synthesize(len(scene["video"]), random_seed=args.seed)
        with staging(out) as stage:
            write_results(result, stage)
            write_video(scene["video"], stage("video.gif"))
            write_video(made, stage("synthesized.gif"))
            write_poster(result, scene["labels"], made, stage("demo.png"))
    say(*str(result).splitlines(), f"Rand index: {rand_index(result.labels, scene['labels']):.3f}")
    say(f"Wrote {', '.join(names)} to {out}")
    return exit_code(result.history)
