"""Surprise over time."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ldt_ppl.errors import InputError
from ldt_ppl.plots.parts import COLORS, new_axes

POINTS = 1000  # a longer video shows the highest of each stretch of frames


def surprise(watch: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """Each frame's highest surprise beside the threshold, and the share that is foreground.

    Example:
        >>> ldt.plots.surprise(fit.monitor(new_frames))
    """
    if not (isinstance(watch, xr.Dataset) and "threshold" in watch.attrs and "time" in watch.dims):
        raise InputError("This plot needs the Dataset that fit.monitor returns. Pass that.")
    highest = np.fmax.reduce(watch["surprise"].transpose("time", ...).values, axis=(1, 2))
    shares = watch["foreground"].mean(["row", "col"]).values
    return draw_surprise(new_axes(ax), watch["frame"].values, highest, shares, watch.threshold)


def draw_surprise(
    ax: Axes, frames: np.ndarray, highest: np.ndarray, shares: np.ndarray, threshold: float
) -> Axes:
    starts = np.arange(0, len(frames), -(-len(frames) // POINTS))
    frames, highest, shares = frames[starts], *np.fmax.reduceat([highest, shares], starts, axis=1)
    beside = ax.twinx()
    beside.fill_between(frames, 100 * shares, color=COLORS[1], alpha=0.35, linewidth=0, step="mid")
    beside.set_ylabel("foreground (% of the frame)", color=COLORS[1])
    beside.set_ylim(0, max(300 * shares.max(), 1) if shares.max() < 1 / 3 else 100)
    ax.plot(frames, highest, color=COLORS[0], linewidth=1, marker="." if len(frames) < 30 else "")
    ax.axhline(threshold, color="0.3", linestyle="--", linewidth=1, label="threshold")
    ax.set_ylabel("highest surprise (nats)", color=COLORS[0])
    ax.set(xlabel="frame", title="Surprise", ylim=(0, 1.2 * np.fmax.reduce([threshold, *highest])))
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5]))
    ax.legend(loc="upper left", frameon=False)
    return ax
