"""`segment_many`, and the job that it runs. The fitting code loads only when it is needed."""

import inspect
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

import numpy as np
import pandas as pd
import xarray as xr

import ldt_ppl
from ldt_ppl import models
from ldt_ppl.batch.job import Job, Row, Source
from ldt_ppl.batch.reading import FRAMES, MAX_SIDE, Reading
from ldt_ppl.batch.receipts import plain
from ldt_ppl.batch.runner import run_batch
from ldt_ppl.checks import check_executor, generator, one_of, yes_or_no
from ldt_ppl.files.atomic import Stage
from ldt_ppl.files.clip import existing
from ldt_ppl.files.drawings import read_labels
from ldt_ppl.files.outputs import FULL_SIZE_FILES, RESULT_FILES
from ldt_ppl.result import Result


def segment_many(
    videos: Iterable[Any],
    n_layers: int | Literal["auto"],
    out: str | os.PathLike[str],
    *,
    executor: Executor | None = None,
    force: bool = False,
    frames: slice | None = FRAMES,
    max_side: int | None = MAX_SIDE,
    color: bool = False,
    fps: float | None = None,
    drop_repeats: bool = False,
    select: Mapping[str, int] | None = None,
    stabilize: bool = False,
    mask: Any = None,
    full_size: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Segment each video file into a folder of its own under `out`, as `ldt-ppl segment` does.

    Returns a row for each clip, and adds these to `summary.csv`. A clip's `status` is "done",
    "skipped" (finished earlier, with the same file and options), "failed" or "interrupted".

    Args:
        videos: paths. A list in place of a path holds the parts of one recording.
        executor: by default, a local process for each core. For Dask, `client.get_executor()`;
            its workers must see the same paths.
        force: fit every clip again, and overwrite its results.
        frames, max_side, color, fps, drop_repeats, select: as in `read_video`, but the first two
            are bounded by default.
        stabilize: pass each clip through `stabilize` first.
        mask: an image file, white where a region is left out, or an array, True there. It has the
            size of the source or of the shrunk video.
        full_size: also write `labels-full.png` and `overlay.mp4`, at the source's size.
        options: other keywords of `fit`. Every clip gets the same ones; a Generator is copied for
            each, and is not advanced. `known` and `init` may be files that `read_labels` reads.

    Example:
        >>> table = ldt.segment_many(["pond.mp4", ["run_1.tif", "run_2.tif"]], 2, "results")
    """
    check_executor(executor)
    for name in options:
        one_of(name, "An option", _fit_defaults())
    generator(options.get("random_seed"))
    if not isinstance(fixed := options.get("fixed"), str | None):
        options["fixed"] = list(fixed)  # an iterator would serve only one clip
    reading = Reading(frames, max_side, color, fps, drop_repeats, select, stabilize, mask)
    job = Segmenting(n_layers, reading, options, yes_or_no(full_size, "full_size"))
    return run_batch(videos, job, Path(out), executor, force)


@dataclass(frozen=True, eq=False)
class Segmenting(Job):
    n_layers: int | Literal["auto"]
    reading: Reading
    options: dict[str, Any]  # of `fit`, but `known` and `init` may be files
    full_size: bool = False

    files: ClassVar = RESULT_FILES
    optional: ClassVar = FULL_SIZE_FILES
    receipt: ClassVar = "clip.json"
    columns: ClassVar = {
        **dict.fromkeys(["frames", "rows", "cols", "layers", "iterations"], int),
        "converged": bool,
    }

    def __post_init__(self) -> None:
        for name in ("known", "init"):
            if isinstance(path := self.options.get(name), str | os.PathLike):
                self.options[name] = existing(path).absolute()

    def drawn(self, video: xr.DataArray) -> dict[str, Any]:
        """The options that are files, as labels for this video."""
        k = None if self.n_layers == "auto" else self.n_layers
        paths = {name: x for name, x in self.options.items() if isinstance(x, Path)}
        return {name: read_labels(path, video, k) for name, path in paths.items()}

    def write(
        self, result: Result, clips: Sequence[tuple[Sequence[Path], xr.DataArray]], stage: Stage
    ) -> None:
        """`clips` holds each source that was fitted, with what was read from it."""
        from ldt_ppl.export.folder import write_full_size, write_results

        def frames() -> Iterator[np.ndarray]:
            for parts, video in clips:
                yield from self.reading.at_full_size(parts, video)

        write_results(result, stage)
        if self.full_size:
            write_full_size(result, frames, stage)

    def run(self, source: Source, stage: Stage) -> Row:
        video, mask = self.reading.read(source)
        options: dict[str, Any] = self.options | self.drawn(video) | {"progressbar": False}
        options["random_seed"] = deepcopy(options.get("random_seed"))
        result = ldt_ppl.fit(video, self.n_layers, mask=mask, **options)
        self.write(result, [(source, video)], stage)
        values = *video.shape[:3], result.n_layers, result.history.sizes["iteration"]
        row = dict(zip(self.columns, (*values, result.converged), strict=True))
        stopped = result.history.attrs["stop"] == "interrupted"
        return row | {"status": "interrupted" if stopped else "done"}

    def settings(self) -> dict[str, Any]:
        own = {"n_layers": self.n_layers, "full_size": self.full_size, "options": self.options}
        return own | vars(self.reading)

    def needed(self, settings: dict[str, Any]) -> Iterable[str]:
        if "full_size" not in settings:  # the first release, which wrote no tables
            return [name for name in self.files if not name.endswith(".csv")]
        return self.files + self.optional * settings["full_size"]

    def meaning(self, settings: dict[str, Any], row: Row) -> dict[str, Any]:
        """Every option, with its default if it was not given, in one spelling."""
        given = {
            name: _respelled(value) for name, value in (settings | settings["options"]).items()
        }
        asked = plain(vars(Reading()) | _fit_defaults()) | {"full_size": False} | given
        del asked["options"], asked["progressbar"]
        start, stop, step = asked["frames"] or (None, None, None)
        asked["frames"] = start or 0, stop, step or 1
        asked["fixed"] = set(re.findall(r"\w+", str(asked["fixed"] or "")))
        if isinstance(asked["random_seed"], int):
            asked["random_seed"] = plain(generator(asked["random_seed"]))
        return asked | _chosen_by_fit(asked, row["frames"])


def _fit_defaults() -> dict[str, Any]:
    parameters = inspect.signature(ldt_ppl.fit).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}


def _chosen_by_fit(asked: dict[str, Any], n_frames: int) -> dict[str, Any]:
    """What `fit` puts for the options that are None, as far as that is known before it runs."""
    start = asked["init"] if isinstance(asked["init"], dict) else {}  # a fit, or parameters
    model = asked["model"] or start.get("model", models.NAMES[0])
    chosen = {"model": model, "inference": start.get("inference", "gibbs")}
    if model in models.NAMES:
        chosen["tol"] = models.named(model).tol
        if not start:
            n = models.named(model).state_dim
            chosen["state_dim"] = "auto" if n is None else min(n, max(n_frames // 2, 1))
    return {name: value for name, value in chosen.items() if asked[name] is None}


def _respelled(value: Any) -> Any:
    """The first release wrote slices and NumPy's scalars as text."""
    if isinstance(value, str):
        if value.startswith("slice("):
            bounds = re.findall(r"None|(?<!\w)-?\d+", value)
            return [None if bound == "None" else int(bound) for bound in bounds]
        if re.fullmatch(r"True|False|(0|[1-9]\d*)(\.\d+)?(e-\d+)?", value):
            return json.loads(value.lower())
    return value
