"""The pictures of a fit's modes, and the travelling waves that they show."""

import numpy as np
import xarray as xr
from scipy import ndimage

from ldt_ppl.diagnostics.fields import ONE_WAY
from ldt_ppl.record import FitRecord, fitted_video
from ldt_ppl.statespace.rhythms import without
from ldt_ppl.video.coordinates import pixel_steps
from ldt_ppl.video.lengths import pixel_size

TRAVELLING = 0.5  # a wave stands, or is noise, if a smaller share of its power travels one way


def mode_shapes(fit: FitRecord, poles: np.ndarray) -> xr.Dataset:
    """Compute `mode_shape`, `mode_wavelength` and `mode_direction` for (layer, mode) poles.

    A shape is the regression of each pixel's first channel on its layer's modes.
    """
    labels, video = fit.labels.values, fitted_video(fit).values
    video = video.reshape(*video.shape[:3], -1)[..., 0]
    shapes = np.full((poles.shape[1], *labels.shape), np.nan, complex)
    numbers = np.full((*poles.shape, 2), np.nan)
    for layer, own in enumerate(poles):
        inside, own = labels == layer, own[np.isfinite(own)]
        if not (len(own) and inside.any()):
            continue
        y = video[:, inside].T.astype(float)
        seen, courses = np.isfinite(y), _courses(fit, layer, own)
        y -= (np.nansum(y, axis=1) / np.maximum(seen.sum(axis=1), 1))[:, None]
        loadings = without(np.nan_to_num(y), seen, np.c_[courses.real, -courses.imag])[1].T
        shapes[: len(own), inside] = loadings[: len(own)] + 1j * loadings[len(own) :]
        for mode in np.flatnonzero(own.imag):
            numbers[layer, mode] = _wave_number(np.where(inside, shapes[mode], 0))
    side, unit = pixel_size(fit.video.attrs)
    down, right = np.moveaxis(numbers / (side * pixel_steps(fit.video)), 2, 0)
    dims = "layer", "mode"
    return xr.Dataset(
        {
            "mode_shape": (("mode", "row", "col"), shapes),
            "mode_wavelength": (dims, 2 * np.pi / np.hypot(down, right), {"units": unit}),
            "mode_direction": (dims, np.degrees(np.arctan2(-down, right))),
        }
    )


def _courses(fit: FitRecord, layer: int, poles: np.ndarray) -> np.ndarray:
    """(time, mode): each mode's complex course, with a mean square of 1. Only lines are steady."""
    frames = len(fit.video)
    courses = np.exp(1j * np.outer(np.arange(frames) - (frames - 1) / 2, np.angle(poles)))
    if fit.states is not None:
        values, vectors = np.linalg.eig(fit.params.transition.values[layer])
        free = np.abs(np.abs(poles) - 1) > 1e-13
        nearest = np.abs(values - poles[free, None]).argmin(axis=1)
        courses[:, free] = fit.states.values[layer] @ np.linalg.pinv(vectors)[nearest].T
    return courses / (courses.std(axis=0) + 1e-300)


def _wave_number(shape: np.ndarray) -> np.ndarray:
    """The radians by which the phase lags for each row and column, or NaN if no wave travels.

    In a standing wave all pixels are in step or opposed, so the squares of the shape add up. Waves
    that go opposite ways in different places have no one length either.
    """
    products = shape[:-1, :-1] * np.conj([shape[1:, :-1], shape[:-1, 1:]])
    steps, least = products.sum(axis=(1, 2)), TRAVELLING * np.vdot(shape, shape).real
    along = ndimage.gaussian_filter(np.tensordot(np.angle(steps), products.imag, 1), 2)
    one_way = along.clip(0).sum() > ONE_WAY * np.abs(along).sum()
    travels = one_way and np.abs(np.sum(shape**2)) < least < np.abs(steps).min()
    return np.angle(steps) if travels else np.full(2, np.nan)
