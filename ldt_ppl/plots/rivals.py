"""Rival segmentations, side by side."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np

from ldt_ppl.errors import InputError
from ldt_ppl.plots.parts import check_fit
from ldt_ppl.result import Result, layers_over, typical_frame

COLUMNS = 4


def alternatives(fit: Result, *, axes: object = None) -> np.ndarray:
    """Each of the fit's rival segmentations over one frame, with its weight. If there are fewer
    `axes` than rivals, they take the likeliest.

    Example:
        >>> ldt.plots.alternatives(fit)
        >>> other = ldt.fit(video, 3, init=fit.alternatives[1])
    """
    check_fit(fit)
    video, rivals = fit.video.values, fit.alternatives
    assert rivals is not None
    count = rivals.sizes["alternative"]
    if axes is None:
        rows, cols = -(-count // COLUMNS), min(count, COLUMNS)
        height = 0.4 + 3 * np.clip(video.shape[1] / video.shape[2], 0.3, 2)
        size = (3 * cols, height * rows)
        axes = plt.subplots(rows, cols, figsize=size, layout="constrained")[1]
    panels = np.ravel(np.array(axes, dtype=object))
    if not len(panels) or not all(isinstance(ax, plt.Axes) for ax in panels):
        raise InputError("axes must hold Matplotlib axes. Pass those of plt.subplots, or None.")
    frame = typical_frame(fit)
    for ax in panels:
        ax.set_axis_off()
    for i, (ax, rival) in enumerate(zip(panels, rivals, strict=False)):
        ax.imshow(layers_over(replace(fit, labels=rival), frame))
        ax.set_title(f"Alternative {i}: weight {float(rival.weight):.3f}")
    return panels[:count]
