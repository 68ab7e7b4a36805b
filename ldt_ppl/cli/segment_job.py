"""`segment_many`, and the job that it runs."""

import inspect
import os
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
from ldt_ppl.checks import check_executor, generator, one_of, yes_or_no
from ldt_ppl.cli.console import exit_code
from ldt_ppl.cli.job import Job, Row, Source
from ldt_ppl.cli.reading import Clip, Reading
from ldt_ppl.cli.runner import run_batch
from ldt_ppl.files.clip import existing
from ldt_ppl.files.drawings import read_labels, write_labels
from ldt_ppl.files.inputs import read_inputs
from ldt_ppl.files.outputs import FULL_SIZE_FILES, RESULT_FILES, Stage
from ldt_ppl.files.write import write_frames
from ldt_ppl.record import FitRecord
from ldt_ppl.video.coordinates import frame_rate

BATCH_FOLDER = "ldt-layers"


def segment_many(
    videos: Iterable[Any],
    n_layers: int | Literal["auto"] = "auto",
    out: str | os.PathLike[str] = BATCH_FOLDER,
    *,
    executor: Executor | None = None,
    force: bool = False,
    frames: slice | Literal["auto"] | None = "auto",
    max_side: int | None = 256,
    color: bool = False,
    fps: float | None = None,
    drop_repeats: bool = True,
    select: Mapping[str, Any] | None = None,
    stabilize: bool | None = None,
    mask: Any = None,
    full_size: bool = False,
    pixel_size: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Segment each video file into a folder of its own, as `ldt-ppl segment` does.

    Parameters
    ----------
    videos : iterable of paths
        A list in place of a path holds the parts of one recording.
    n_layers : int or "auto", default "auto"
        As in `fit`.
    out : path, default "ldt-layers"
        Gets a folder named after each clip, and `summary.csv`.
    executor : concurrent.futures.Executor, optional
        By default, a local process for each core. For Dask, pass `client.get_executor()`.
    force : bool, default False
        Fit every clip again, and overwrite its results.
    frames : slice, None or "auto", default "auto"
        None reads all. "auto" reads as many as hold five million values, from 120 to 2,000.
    max_side, color, fps, drop_repeats, select, pixel_size
        As in `read_video`, but by default frames are shrunk to 256 pixels and repeats dropped.
    stabilize : bool, optional
        Whether to remove camera shake. By default it is removed from the clips that have it.
    mask : path or (row, col) array, optional
        White or True where pixels are left out, at the source's size or the shrunk video's.
    full_size : bool, default False
        Also write `labels-full.png` and `overlay.mp4`, at the source's size.
    **options
        Other keywords of `fit`. `known` and `init` may be files that `read_labels` reads, and
        `inputs` a CSV file. Each clip gets its own copy of a Generator.

    Returns
    -------
    pandas.DataFrame
        A row for each clip, as added to `summary.csv`. Its `status` is "done", "skipped" (finished
        earlier, with the same file and options), "failed" or "interrupted".

    Raises
    ------
    InputError, MissingFileError, OutputError
        If an option or `out` is of no use for any clip. A bad clip only fails its own row.

    Examples
    --------
    >>> ldt.segment_many(["river.mp4"], 2, out="results")["status"].tolist()
    ['done']
    """
    check_executor(executor)
    for name in options:
        one_of(name, "An option", _fit_defaults())
    if (fixed := options.get("fixed")) is not None:
        options["fixed"] = [fixed] if isinstance(fixed, str) else sorted(fixed)
    reading = Reading(
        frames, max_side, color, fps, drop_repeats, select, stabilize, mask, pixel_size
    )
    job = Segmenting(n_layers, reading, options, yes_or_no(full_size, "full_size"))
    return run_batch(videos, job, Path(out), executor, force)


@dataclass(eq=False)
class Segmenting(Job):
    n_layers: int | Literal["auto"]
    reading: Reading
    options: dict[str, Any]  # of `fit`, but `known`, `init` and `inputs` may be files
    full_size: bool = False

    receipt: ClassVar = "clip.json"
    stale: ClassVar = (receipt, *FULL_SIZE_FILES)
    columns: ClassVar = dict.fromkeys(["frames", "rows", "cols", "layers", "iterations"], int) | {
        "converged": bool
    }
    headline: ClassVar = "{frames} frames at {rows}×{cols}, layers: {layers}"

    def __post_init__(self) -> None:
        self.files = RESULT_FILES + FULL_SIZE_FILES * self.full_size
        for name in ("known", "init", "inputs"):
            if isinstance(path := self.options.get(name), str | os.PathLike):
                self.options[name] = existing(path).absolute()

    def read_drawings(self, video: xr.DataArray) -> dict[str, Any]:
        """The options that are files, as labels or inputs for this video."""
        k = None if self.n_layers == "auto" else self.n_layers
        paths = {name: x for name, x in self.options.items() if isinstance(x, Path)}
        return {
            name: read_inputs(path, video) if name == "inputs" else read_labels(path, video, k)
            for name, path in paths.items()
        }

    def write(self, result: FitRecord, clips: Sequence[Clip], stage: Stage) -> list[str]:
        """Write the files of a fit of `clips`, and return the lines that describe its layers."""
        from ldt_ppl.cli.results import write_results
        from ldt_ppl.export.full_size import full_labels, source_frames, tinted

        def frames() -> Iterator[np.ndarray]:
            for clip in clips:
                yield from source_frames(clip.path, clip.video)

        if self.full_size:
            labels = full_labels(result, frames()).values
            write_labels(labels, stage("labels-full.png"))
            pictures = tinted(result, labels, frames())
            write_frames(pictures, stage("overlay.mp4"), frame_rate(result.video))
        return write_results(result, stage)

    def run(self, source: Source, stage: Stage) -> Row:
        clip = self.reading.read(source)
        options: dict[str, Any] = self.options | self.read_drawings(clip.video)
        options["progressbar"] = False
        options["random_seed"] = deepcopy(options.get("random_seed"))
        result = ldt_ppl.fit(clip.video, self.n_layers, mask=clip.mask, **options)
        self.write(result, [clip], stage)
        values = *clip.video.shape[:3], result.n_layers, result.history.sizes["iteration"]
        row = dict(zip(self.columns, (*values, result.converged), strict=True))
        status = "interrupted" if exit_code(result) else "done"
        return row | {"status": status, "message": " ".join(clip.notes)}

    def settings(self) -> dict[str, Any]:
        """With `fit`'s defaults filled in, so that giving one of them changes nothing."""
        options = _fit_defaults() | self.options | {"progressbar": False}
        if not isinstance(options["init"], FitRecord):
            options["model"] = options["model"] or models.NAMES[0]
            options["inference"] = options["inference"] or "gibbs"
        if options["random_seed"] is not None:
            options["random_seed"] = generator(options["random_seed"])
        return vars(self) | {"options": options}


def _fit_defaults() -> dict[str, Any]:
    parameters = inspect.signature(ldt_ppl.fit).parameters.values()
    return {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
