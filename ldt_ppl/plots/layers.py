"""Plots of labels, of their doubt, and of how EM found them."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ldt_ppl import diagnostics
from ldt_ppl.checks import label_image, whole_number
from ldt_ppl.errors import InputError
from ldt_ppl.labels import pictures
from ldt_ppl.plots.parts import check_fit, legend, new_axes, show
from ldt_ppl.result import Result, layers_over, typical_frame


def labels(image: Any, *, ax: Axes | None = None) -> Axes:
    """Any (row, col) label image, in the layers' colours.

    Example:
        >>> ldt.plots.labels(fit.alternatives[0])
    """
    z, ax = label_image(image, "image"), new_axes(ax)
    show(ax, pictures.PALETTE[z], z.shape, "Labels", interpolation="nearest")
    legend(ax, np.unique(z[z >= 0]))
    return ax


def segmentation(fit: Result, *, frame: int | None = None, ax: Axes | None = None) -> Axes:
    """The layers over one frame, by default from the middle of the video.

    Example:
        >>> ldt.plots.segmentation(fit, frame=0)
    """
    check_fit(fit)
    video, z = fit.video.values, fit.labels.values
    frame = typical_frame(fit) if frame is None else whole_number(frame, "frame", 0)
    if frame >= len(video):
        raise InputError(f"frame is {frame}. Choose one from 0 to {len(video) - 1}.")
    ax = new_axes(ax)
    show(ax, layers_over(fit, frame), z.shape, f"Layers over frame {frame}")
    legend(ax, range(fit.n_layers))
    return ax


def _heat(ax: Axes | None, values: np.ndarray, title: str, unit: str) -> Axes:
    ax, colors = new_axes(ax), plt.get_cmap("Greys").with_extremes(bad="lightblue")
    top = max(1.0, float(np.nanmax(values)))
    image = show(ax, values, values.shape, title, cmap=colors, vmin=0, vmax=top)
    ax.figure.colorbar(image, cax=ax.inset_axes((1.04, 0, 0.05, 1)), label=unit)
    return ax


def uncertainty(source: Any, *, ax: Axes | None = None) -> Axes:
    """`diagnostics.entropy` of a `Fit` or of a `pm.sample` result.

    Example:
        >>> ldt.plots.uncertainty(fit)
    """
    return _heat(ax, diagnostics.entropy(source).values, "Label uncertainty", "entropy (bits)")


def disagreement(source: Any, *, ax: Axes | None = None) -> Axes:
    """`diagnostics.disagreement` of a `Fit` or of a `pm.sample` result.

    Example:
        >>> ldt.plots.disagreement(idata)
    """
    values = diagnostics.disagreement(source).values
    return _heat(ax, values, "Disagreement between chains", "gap in label frequency")


def history(fit: Result, *, ax: Axes | None = None) -> Axes:
    """The bound, or the data's log-likelihood with its spread over the sweeps and the log joint.
    Neither of those two has to rise, and EM stops by `history["drift"]` instead.

    Example:
        >>> ldt.plots.history(fit)
    """
    check_fit(fit)
    ax, record = new_axes(ax), fit.history
    name = "bound" if "bound" in record else "data_log_likelihood"
    at, change = record["iteration"], {key: x.values - x.values[:1] for key, x in record.items()}
    ax.errorbar(at, change[name], 2 * record["standard_error"], fmt="k.-", label=name)
    if "log_joint" in record:
        ax.plot(at, change["log_joint"], ".--", color="0.6", label="log_joint")
    ax.legend(frameon=False)
    ax.set(xlabel="iteration", ylabel="change since the first iteration (nats)")
    ax.set_title(f"EM history ({'converged' if fit.converged else 'not converged'})")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return ax
