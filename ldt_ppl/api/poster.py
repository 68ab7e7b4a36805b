"""The demo's picture: a frame, its layers, their spectra and a frame that the model made up."""

from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure

from ldt_ppl import plots
from ldt_ppl.files.atomic import replacing
from ldt_ppl.records.result import Result


def write_poster(result: Result, made: xr.DataArray, path: Path) -> None:
    figure = Figure(figsize=(11, 6.2), layout="constrained")
    (source, layers, new), (history, *dynamics) = figure.subplots(2, 3)
    for ax, video, title in ((source, result.video, "The video"), (new, made, "Synthesized")):
        ax.imshow(video[len(video) // 2], cmap="gray", vmin=0, vmax=255)
        ax.set(title=title, xlabel="col", ylabel="row")
    plots.segmentation(result, ax=layers)
    plots.history(result, ax=history)
    plots.dynamics(result, axes=dynamics)
    with replacing(path) as scratch:
        figure.savefig(scratch, dpi=90)
