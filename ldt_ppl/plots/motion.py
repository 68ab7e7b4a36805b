"""Plots of each layer's motion, and of how well the model reproduces it."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Circle

from ldt_ppl import diagnostics
from ldt_ppl.diagnostics.checks import AXES, PredictiveCheck
from ldt_ppl.plots.axes import COLORS, legend

BAND = (0.05, 0.95)
SHOWN_DRAWS = 100


def dynamics(fit: Any, *, axes: Any = None) -> tuple[Axes, Axes]:
    """Plot each layer's eigenvalues and spectrum.

    The left axes show the eigenvalues of A, or the drift if there are no states. The right axes
    show the spectrum of each layer's typical pixel, with any rhythm marked.

    Parameters
    ----------
    fit : Fit, xarray.DataTree or xarray.Dataset
        A fit, draws from `Fit.sample`, or a result of `diagnostics.dynamics`. Draws give a 90%
        band.
    axes : pair of matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    tuple of matplotlib.axes.Axes
        The left and the right axes.

    Examples
    --------
    >>> left, right = ldt.plots.dynamics(fit)
    """
    found = fit if isinstance(fit, xr.Dataset) and "spectrum" in fit else diagnostics.dynamics(fit)
    left, right = (
        plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")[1] if axes is None else axes
    )
    drawn = [dim for dim in ("chain", "draw") if dim in found.dims]
    if found["eigenvalues"].count():
        points = found["eigenvalues"]
        left.add_patch(Circle((0, 0), 1, fill=False, color="0.7"))
        left.set(
            title="Eigenvalues of A", xlabel="real part", ylabel="imaginary part", aspect="equal"
        )
    else:
        points = found["drift"].sel(axis="col", drop=True) - 1j * found["drift"].sel(
            axis="row", drop=True
        )
        unit = f"({found['drift'].units})"
        reach = 1.2 * float(abs(points).fillna(0).max()) or 1.0
        left.set(title="Drift", xlabel=f"rightward {unit}", ylabel=f"upward {unit}", aspect="equal")
        left.set(xlim=(-reach, reach), ylim=(-reach, reach))
        left.grid()
    for j in found["layer"].values:
        own, color = found.sel(layer=j), COLORS[j]
        some = points.sel(layer=j).values.reshape(own["peak_frequency"].size, -1)
        some = some[:: len(some) // SHOWN_DRAWS + 1]
        left.scatter(
            some.real, some.imag, s=4 if drawn else 24, color=color, alpha=0.4 if drawn else 1
        )
        curve = own["spectrum"].median(drawn)
        right.semilogy(found["frequency"], curve, color=color)
        if drawn:
            right.fill_between(
                found["frequency"],
                *own["spectrum"].quantile(BAND, drawn),
                color=color,
                alpha=0.25,
                lw=0,
            )
        if own["rhythm_probability"] > 0.5:
            peak = float(own["peak_frequency"].where(own["peak_frequency"] > 0).median())
            corner = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "right"}
            below = -5, -13 * (len(right.texts) + 1)
            right.annotate(f"peak at {peak:.3g}", (1, 1), below, color=color, **corner)
    right.set(
        title="Spectrum", xlabel=f"frequency ({found.frequency_unit})", ylabel="power density"
    )
    legend(right, found["layer"].values)
    return left, right


def predictive_check(check: Any, *, axes: Any = None) -> np.ndarray:
    """Plot the video's statistics, in black, over the range of the model's replicates.

    Parameters
    ----------
    check : PredictiveCheck or Fit
        A result of `diagnostics.predictive_check`, or a fit to check.
    axes : array_like of matplotlib.axes.Axes, shape (layer, 3), optional
        Where to draw. By default, a new figure.

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes, shape (layer, 3)
        Each layer's spectrum, spatial correlation and tails.

    Examples
    --------
    >>> axes = ldt.plots.predictive_check(ldt.diagnostics.predictive_check(fit, random_seed=0))
    """
    check = check if isinstance(check, PredictiveCheck) else diagnostics.predictive_check(check)
    real, made, k = check.observed, check.replicated, check.observed.sizes["layer"]
    if axes is None:
        axes = plt.subplots(k, 3, figsize=(10, 2.6 * k), layout="constrained")[1]
    axes = np.reshape(axes, (k, 3))
    labels = {
        "spectrum": (f"frequency ({real['frequency'].units})", "power / variance"),
        "spatial_correlation": ("distance (pixels)", "correlation of changes"),
        "tails": ("quantile", "size of change / rms"),
    }
    for j, row in enumerate(axes):
        for ax, (name, (xlabel, ylabel)) in zip(row, labels.items(), strict=True):
            x, curves = real[AXES[name]].values, made[name].values[:, j]
            x = x if name == "spectrum" else x.astype(str)
            ax.fill_between(
                x,
                curves.min(axis=0),
                curves.max(axis=0),
                color=COLORS[j],
                alpha=0.5,
                lw=2,
                label="model",
            )
            ax.plot(x, real[name][j], "k.-", label="video")
            status = "misfit" if check.table["misfit"][j, name] else "ok"
            ax.set(
                title=f"Layer {j}, {name.replace('_', ' ')}: {status}",
                xlabel=xlabel,
                ylabel=ylabel,
            )
        row[0].set_yscale("log" if real["spectrum"][j].notnull().any() else "linear")
    axes[0, 0].legend(frameon=False)
    return axes
