"""The demo's picture: a frame, its layers, their spectra and a frame that the model made up."""

from pathlib import Path

import xarray as xr
from matplotlib.figure import Figure

from ldt_ppl import plots
from ldt_ppl.result import Result

_MARGINS = {
    "left": 0.08,
    "right": 0.92,
    "bottom": 0.08,
    "top": 0.95,
    "wspace": 0.35,
    "hspace": 0.35,
}


def write_poster(result: Result, truth: xr.DataArray, made: xr.DataArray, path: Path) -> None:
    figure = Figure(figsize=(12, 6.4))  # laid out by hand, which saves a second
    (source, layers, new), (known, *dynamics) = figure.subplots(2, 3, gridspec_kw=_MARGINS)
    for ax, video, title in ((source, result.video, "The video"), (new, made, "Synthesized")):
        ax.imshow(video[len(video) // 2], cmap="gray", vmin=0, vmax=255)
        ax.set(title=title, xlabel="col", ylabel="row")
    plots.segmentation(result, ax=layers)
    plots.labels(truth, ax=known).set_title("The true layers")
    known.legend([]).remove()  # the same as the other two
    plots.dynamics(result, axes=dynamics)
    figure.savefig(path, dpi=90)
