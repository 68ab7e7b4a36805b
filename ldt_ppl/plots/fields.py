"""Pictures of the maps of rhythm and flow, and of the modes' shapes."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr

from ldt_ppl import diagnostics
from ldt_ppl.checks import whole_number
from ldt_ppl.errors import InputError
from ldt_ppl.export.map_picture import arrows, panels
from ldt_ppl.plots.axes import check_fit, colorbar, scale_bar, show, video_scale_bar
from ldt_ppl.record import FitRecord


def maps(found: Any, *, axes: Any = None) -> np.ndarray:
    """Plot each pixel's frequency, amplitude and phase in colour, and the flow as arrows.

    The scene shows in grey wherever a map is NaN.

    Parameters
    ----------
    found : xarray.Dataset or Fit
        A result of `diagnostics.maps`, or a fit to map.
    axes : array_like of four matplotlib.axes.Axes, optional
        Where to draw. By default, a new figure.

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes, shape (4,)
        Those of the frequency, the flow, the amplitude and the phase.

    Raises
    ------
    InputError
        If `axes` are not four.

    Examples
    --------
    >>> ldt.plots.maps(ldt.diagnostics.maps(fit))
    """
    found = found if isinstance(found, xr.Dataset) and "flow" in found else diagnostics.maps(found)
    if axes is None:
        height = 1.2 + 8 * np.clip(found.sizes["row"] / found.sizes["col"], 0.3, 1)
        axes = plt.subplots(2, 2, figsize=(11, height), layout="constrained")[1]
    if len(axes := np.ravel(axes)) != 4:
        raise InputError(f"axes holds {len(axes)}. Pass four, such as those of plt.subplots(2, 2).")
    scene, sides = found["mean_frame"].values, found.attrs["pixel_sides"]
    for ax, (title, values, colors, limits) in zip(axes, panels(found), strict=True):
        show(ax, scene, scene.shape, title, cmap="gray")
        if values.notnull().any():
            image = ax.imshow(values.values, interpolation="nearest", cmap=colors, clim=limits)
            colorbar(ax, image, values.attrs["units"])
        scale_bar(ax, sides[1], found.attrs["length_unit"])
    places, steps = arrows(found)
    if len(places):
        style = {"angles": "xy", "scale_units": "xy", "scale": 1, "pivot": "mid", "width": 0.006}
        axes[1].quiver(*places.T, *steps.T, fc="w", ec="k", lw=0.3, **style)
    return axes


def modes(fit: FitRecord, layer: int = 0, *, axes: Any = None) -> np.ndarray:
    """Plot the shapes of a layer's strongest modes, each at the moment when it is largest.

    Parameters
    ----------
    fit : Fit
        What `fit` returned.
    layer : int, default 0
        Whose modes to show.
    axes : array_like of matplotlib.axes.Axes, optional
        Where to draw, one for each mode. By default, a new figure with up to four.

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes
        Those drawn into. A title gives the frequency, the time in which the mode falls to 1/e, and
        a travelling wave's length and direction.

    Raises
    ------
    InputError
        If there is no such layer, or it has no modes.

    Examples
    --------
    >>> ldt.plots.modes(fit, layer=1)
    """
    check_fit(fit)
    if whole_number(layer, "layer", 0) >= fit.n_layers:
        raise InputError(f"layer is {layer}. Choose one from 0 to {fit.n_layers - 1}.")
    found = diagnostics.dynamics(fit).sel(layer=layer)
    count = int(found["mode_frequency"].count()) * bool((fit.labels == layer).any())
    if "mode_shape" not in found or not count:
        raise InputError(
            f"Layer {layer} has no modes that its pixels share. Choose another, or fit with states."
        )
    if axes is None:
        count = min(count, 4)
        axes = plt.subplots(1, count, figsize=(4.2 * count, 3.6), layout="constrained")[1]
    rows, cols = ((x.min(), x.max()) for x in np.nonzero(fit.labels.values == layer))
    for index, ax in enumerate(axes := np.ravel(axes)[:count]):
        mode = found.isel(mode=index)
        shape = mode["mode_shape"].where(fit.labels == layer).values
        picture = (shape * np.exp(-0.5j * np.angle(np.nansum(shape**2)))).real
        title = f"{mode['mode_frequency']:.3g} {found.frequency_unit}"
        if (damping := mode["mode_damping"].item()) > 0:
            title += f", fades in {1 / damping:.2g} {found.time_unit}"
        if (length := mode["mode_wavelength"]).notnull():
            title += f"\nwaves of {length:.3g} {length.units}, to {mode['mode_direction']:.0f}°"
        top = np.nanpercentile(np.abs(picture), 99)
        colors = plt.get_cmap("RdBu_r").with_extremes(bad="0.6")
        image = show(ax, picture, picture.shape, title, cmap=colors, clim=(-top, top))
        ax.set(xlim=np.add(cols, [-1.5, 1.5]), ylim=np.add(rows, [-1.5, 1.5])[::-1])
        colorbar(ax, image, "video units")
        video_scale_bar(ax, fit.video)
    return axes
