"""The files that `segment` writes for one video."""

from collections.abc import Callable, Iterator

import numpy as np
from PIL import Image

from ldt_ppl.export import tables
from ldt_ppl.export.full_size import full_labels, tinted
from ldt_ppl.files.atomic import Stage
from ldt_ppl.files.drawings import write_labels
from ldt_ppl.files.fitfile import write_fit
from ldt_ppl.files.write import write_frames
from ldt_ppl.result import Result, layers_over, typical_frame


def write_results(result: Result, stage: Stage) -> None:
    write_fit(result, stage("fit.nc"))
    for name in ("labels.npy", "labels.png"):
        write_labels(result.labels.values, stage(name))
    Image.fromarray(layers_over(result, typical_frame(result))).save(stage("overlay.png"))
    for name, table in (("layers.csv", tables.layers), ("traces.csv", tables.traces)):
        table(result).to_csv(stage(name), float_format="%.8g", lineterminator="\n")


def write_full_size(
    result: Result, frames: Callable[[], Iterator[np.ndarray]], stage: Stage
) -> None:
    """Each call of `frames` starts on the source again."""
    labels = full_labels(result, frames()).values
    write_labels(labels, stage("labels-full.png"))
    pictures = tinted(result, labels, frames())
    write_frames(pictures, stage("overlay.mp4"), result.video.attrs.get("fps"))
