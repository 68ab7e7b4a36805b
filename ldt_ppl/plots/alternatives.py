"""Rival segmentations, side by side."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

from ldt_ppl.errors import InputError
from ldt_ppl.labels import pictures

COLUMNS = 4


def side_by_side(video: np.ndarray, rivals: xr.DataArray, axes: object = None) -> np.ndarray:
    """Each of the `rivals` over one frame, with its weight. Given `axes` take the likeliest."""
    count = rivals.sizes["alternative"]
    if axes is None:
        rows, cols = -(-count // COLUMNS), min(count, COLUMNS)
        height = 0.4 + 3 * np.clip(video.shape[1] / video.shape[2], 0.3, 2)
        size = (3 * cols, height * rows)
        axes = plt.subplots(rows, cols, figsize=size, layout="constrained")[1]
    panels = np.ravel(np.array(axes, dtype=object))
    if not len(panels) or not all(isinstance(ax, plt.Axes) for ax in panels):
        raise InputError("axes must hold Matplotlib axes. Pass those of plt.subplots, or None.")
    frame = video[pictures.fullest_frame(video)]
    for ax in panels:
        ax.set_axis_off()
    for i, (ax, rival) in enumerate(zip(panels, rivals, strict=False)):
        ax.imshow(pictures.overlay(frame, rival.values))
        ax.set_title(f"Alternative {i}: weight {float(rival.weight):.3f}")
    return panels[:count]
