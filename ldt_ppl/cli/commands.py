"""What each command does, and prints. Paths are checked before PyMC is imported."""

import sys
from argparse import Namespace
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import ldt_ppl
from ldt_ppl.batch import runner as batch
from ldt_ppl.batch.recipe import FRAMES, MAX_SIDE, Recipe
from ldt_ppl.cli.parser import INTERRUPTED
from ldt_ppl.errors import InputError, MissingFileError
from ldt_ppl.files.fitfile import read_fit
from ldt_ppl.files.outputs import RESULT_FILES, check_folder, write_results
from ldt_ppl.files.write import check_video_path, write_video
from ldt_ppl.labels.agreement import rand_index
from ldt_ppl.result import Result


def _exit_code(result: Result) -> int:
    return INTERRUPTED if result.history.attrs["stop"] == "interrupted" else 0


@contextmanager
def _executor(args: Namespace) -> Iterator[Executor | None]:
    if args.workers and len(args.videos) == 1:
        with batch.local_processes(args.workers) as pool:
            yield pool
    elif args.scheduler:
        try:
            from distributed import Client

            client = Client(args.scheduler, timeout=10)
        except ImportError as error:
            raise InputError("--scheduler needs Dask: pip install 'ldt-ppl[dask]'.") from error
        except (OSError, ValueError) as error:
            raise InputError(
                f"No Dask scheduler answers at {args.scheduler}. Check its address, tcp://HOST:PORT."
            ) from error
        with client:
            yield client.get_executor(pure=False)
    else:
        yield None


def segment(args: Namespace) -> int:
    given = {name: getattr(args, name) for name in ("model", "inference", "state_dim", "max_iter")}
    options = {name: value for name, value in given.items() if value is not None}
    if args.scheduler and args.workers:
        raise InputError("--workers starts local processes, which --scheduler replaces. Give one.")
    if args.mask and not args.mask.is_file():
        raise MissingFileError(f"There is no mask at {args.mask}. Check the path.")
    if args.init:
        options["init"] = read_fit(args.init)
    recipe = Recipe(
        n_layers=args.layers,
        frames=args.frames or FRAMES,
        max_side=args.max_side or MAX_SIDE,
        color=args.color,
        mask=args.mask and args.mask.absolute(),
        options=options | {"random_seed": args.seed},
    )
    return _segment_many(args, recipe) if len(args.videos) > 1 else _segment_one(args, recipe)


def _segment_one(args: Namespace, recipe: Recipe) -> int:
    check_folder(args.out, RESULT_FILES, args.force)
    video, mask = recipe.read(args.videos[0])
    (frames, rows, cols), source = video.shape[:3], tuple(video.attrs["source_shape"])
    first = (args.frames or FRAMES).start or 0
    shrunk = "" if source == (rows, cols) else f", shrunk from {source[0]}×{source[1]}"
    colour = "colour" if video.ndim == 4 else "grey"
    print(
        f"Using frames {first}:{first + frames} at {rows}×{cols} pixels{shrunk}, in {colour}.",
        flush=True,
    )
    with _executor(args) as executor:
        result = recipe.fit(video, mask, executor=executor)
    write_results(result, args.out)
    if result.criterion is not None:
        print("Criterion for each number of layers (the lowest wins):")
        for k, value in result.criterion.to_series().items():
            print(f"  {k}: {value:.5g}" + "  <- chosen" * (k == result.n_layers))
    print(f"{result}\nWrote {', '.join(RESULT_FILES)} to {args.out}")
    return _exit_code(result)


def _segment_many(args: Namespace, recipe: Recipe) -> int:
    if args.init:
        raise InputError("--init continues the fit of one video. Pass only that video.")

    def show(row: batch.Row) -> None:
        used = " ({frames} frames at {rows}×{cols}, {layers} layers)" * ("frames" in row)
        line = f"{row['status']}: {row['video']}{used.format(**row)} {row['message']}"
        print(
            line.rstrip(), file=sys.stderr if row["status"] == "failed" else sys.stdout, flush=True
        )

    with _executor(args) as executor:
        table = batch.run_batch(
            args.videos, recipe, args.out, executor or args.workers, args.force, show
        )
    finished = table["status"].isin(["done", "skipped"])
    print(f"{finished.sum()} of {len(table)} clips are finished. Wrote {args.out / batch.SUMMARY}")
    return 0 if finished.all() else 1


def synthesize(args: Namespace) -> int:
    check_video_path(args.out)
    check_folder(args.out.parent, [args.out.name], args.force)
    result = read_fit(args.fit)
    from ldt_ppl.prediction import frames as prediction

    video = prediction.synthesize(result, args.frames, not args.no_noise, args.seed)
    eight_bit = video.attrs.get("source_dtype", video.dtype) == "uint8"
    shown = (0, 255) if eight_bit else prediction.value_range(result)
    write_video(video, args.out, fps=video.attrs.get("fps", 25.0), value_range=shown)
    print(f"Wrote {args.frames} frames to {args.out}")
    return 0


def demo(args: Namespace) -> int:
    fresh = (Path("ldt-demo" + f"-{n}" * (n > 1)) for n in count(1))
    out = args.out or next(path for path in fresh if args.force or not path.exists())
    extras = ("video.gif", "synthesized.gif", "demo.png")
    check_folder(out, [*RESULT_FILES, *extras], args.force)
    print(
        "Fitting three rings. A first run also compiles, for a minute.",
        flush=True,
    )
    from ldt_ppl.cli.poster import write_poster
    from ldt_ppl.diagnostics import align

    scene = ldt_ppl.datasets.rings(3, random_seed=args.seed)
    result = align(ldt_ppl.fit(scene["video"], 3, random_seed=args.seed), scene["labels"])
    write_results(result, out)
    made = result.synthesize(len(scene["video"]), random_seed=args.seed)
    for name, video in zip(extras, (scene["video"], made), strict=False):
        write_video(video, out / name, value_range=(0, 255))
    write_poster(result, scene["labels"], made, out / extras[2])
    print(f"{result}\nRand index: {rand_index(result.labels, scene['labels']):.3f}")
    print(f"Wrote {', '.join(extras + RESULT_FILES)} to {out}")
    return _exit_code(result)
