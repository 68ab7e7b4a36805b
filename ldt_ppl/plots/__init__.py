"""Matplotlib plots of a fit. Each draws into the axes given, or a new figure, and returns them."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, Patch
from matplotlib.ticker import MaxNLocator

from ldt_ppl import diagnostics
from ldt_ppl.checks import label_image, whole_number
from ldt_ppl.errors import InputError
from ldt_ppl.kernels import spectrum
from ldt_ppl.labels import pictures
from ldt_ppl.prediction.frames import predictor_of
from ldt_ppl.result import Result

__all__ = ["disagreement", "dynamics", "history", "labels", "segmentation", "uncertainty"]

_COLORS = pictures.PALETTE / 255


def _axes(ax: Axes | None) -> Axes:
    return ax or plt.subplots(figsize=(5, 3.8), layout="constrained")[1]


def _check(fit: Result) -> None:
    if not isinstance(fit, Result):
        raise InputError(
            f"This plot needs a Fit, not a {type(fit).__name__}. Pass what fit returned."
        )


def _show(ax: Axes, image: np.ndarray, shape: tuple[int, ...], title: str, **style: Any) -> Any:
    ax.set(title=title, xlabel="col", ylabel="row")
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5]))
    return ax.imshow(image, extent=(-0.5, shape[1] - 0.5, shape[0] - 0.5, -0.5), **style)


def _legend(ax: Axes, layers: Any) -> None:
    handles = [Patch(color=_COLORS[j], label=str(j)) for j in layers]
    ax.legend(
        handles=handles, title="layer", loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )


def labels(image: Any, *, ax: Axes | None = None) -> Axes:
    """Any (row, col) label image, in the layers' colours."""
    z, ax = label_image(image, "image"), _axes(ax)
    _show(ax, pictures.PALETTE[z], z.shape, "Labels", interpolation="nearest")
    _legend(ax, np.unique(z[z >= 0]))
    return ax


def segmentation(fit: Result, *, frame: int | None = None, ax: Axes | None = None) -> Axes:
    """The layers over one frame, by default from the middle of the video."""
    _check(fit)
    video, z = fit.video.values, fit.labels.values
    frame = pictures.fullest_frame(video) if frame is None else whole_number(frame, "frame", 0)
    if frame >= len(video):
        raise InputError(f"frame is {frame}. Choose one from 0 to {len(video) - 1}.")
    ax = _axes(ax)
    _show(ax, pictures.overlay(video[frame], z), z.shape, f"Layers over frame {frame}")
    _legend(ax, range(fit.n_layers))
    return ax


def _heat(ax: Axes | None, values: np.ndarray, title: str, unit: str) -> Axes:
    ax, colors = _axes(ax), plt.get_cmap("Greys").with_extremes(bad="lightblue")
    top = max(1.0, float(np.nanmax(values)))
    image = _show(ax, values, values.shape, title, cmap=colors, vmin=0, vmax=top)
    ax.figure.colorbar(image, cax=ax.inset_axes((1.04, 0, 0.05, 1)), label=unit)
    return ax


def uncertainty(source: Any, *, ax: Axes | None = None) -> Axes:
    """`diagnostics.entropy` of a `Fit` or of a `pm.sample` result."""
    return _heat(ax, diagnostics.entropy(source).values, "Label uncertainty", "entropy (bits)")


def disagreement(source: Any, *, ax: Axes | None = None) -> Axes:
    """`diagnostics.disagreement` of a `Fit` or of a `pm.sample` result."""
    values = diagnostics.disagreement(source).values
    return _heat(ax, values, "Disagreement between chains", "gap in label frequency")


def history(fit: Result, *, ax: Axes | None = None) -> Axes:
    """The bound, or the data's log-likelihood with its spread over the sweeps and the log joint.
    Neither of those two has to rise, and EM stops by `history["drift"]` instead."""
    _check(fit)
    ax, record = _axes(ax), fit.history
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


def dynamics(fit: Result, *, axes: Any = None) -> tuple[Axes, Axes]:
    """Each layer's eigenvalues of A, and the spectrum of its typical pixel, noise included."""
    _check(fit)
    left, right = (
        plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")[1] if axes is None else axes
    )
    predictor, frequencies = predictor_of(fit), np.linspace(0, 0.5, 201)[1:]
    theta = predictor.theta
    power = spectrum.power(theta.dynamics, predictor.loading_spread(), frequencies)
    left.add_patch(Circle((0, 0), 1, fill=False, color="0.7"))
    for j, values in enumerate(np.linalg.eigvals(theta.dynamics.transition)):
        left.scatter(values.real, values.imag, s=18, color=_COLORS[j])
        right.semilogy(frequencies, power[j] + theta.noise_var[j], color=_COLORS[j])
    left.set(title="Eigenvalues of A", xlabel="real part", ylabel="imaginary part", aspect="equal")
    right.set(title="Spectrum", xlabel="frequency (cycles per frame)", ylabel="power (value²)")
    _legend(right, range(fit.n_layers))
    return left, right
