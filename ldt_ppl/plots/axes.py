"""Axes, colours, legends and argument checks that the plots share."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from ldt_ppl.errors import InputError
from ldt_ppl.export.map_picture import bar_length
from ldt_ppl.labels import pictures
from ldt_ppl.record import FitRecord
from ldt_ppl.video.coordinates import pixel_steps
from ldt_ppl.video.lengths import PIXELS, pixel_size

COLORS = pictures.PALETTE / 255


def new_axes(ax: Axes | None) -> Axes:
    return ax or plt.subplots(figsize=(5, 3.8), layout="constrained")[1]


def check_fit(fit: FitRecord) -> None:
    if not isinstance(fit, FitRecord):
        raise InputError(
            f"This plot needs a Fit, not a {type(fit).__name__}. Pass what fit returned."
        )


def show(ax: Axes, image: np.ndarray, shape: tuple[int, ...], title: str, **style: Any) -> Any:
    ax.set(title=title, xlabel="col", ylabel="row")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5]))
    return ax.imshow(image, extent=(-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5), **style)


def colorbar(ax: Axes, image: Any, unit: str) -> None:
    ax.figure.colorbar(image, cax=ax.inset_axes((1.04, 0, 0.05, 1)), label=unit)


def scale_bar(ax: Axes, width: float, unit: str) -> None:
    """For a picture whose pixels have this `width`, if that is a physical length."""
    if unit != PIXELS:
        length = bar_length(width * np.ptp(ax.get_xlim()))
        text, thick = f"{length:g} {unit}", np.ptp(ax.get_ylim()) / 100
        style = {"pad": 0.3, "borderpad": 0.4, "sep": 3, "size_vertical": thick}
        style["fontproperties"] = {"size": "small"}
        ax.add_artist(AnchoredSizeBar(ax.transData, length / width, text, "lower right", **style))


def video_scale_bar(ax: Axes, video: xr.DataArray) -> None:
    side, unit = pixel_size(video.attrs)
    scale_bar(ax, side * pixel_steps(video)[1], unit)


def legend(ax: Axes, layers: Any) -> None:
    handles = [Patch(color=COLORS[j], label=str(j)) for j in layers]
    ax.legend(
        handles=handles, title="layer", loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )
