"""From a fit to its predictor, and from the predictor's series back to the source's frames."""

import numpy as np
import xarray as xr
from scipy import ndimage

from ldt_ppl import models
from ldt_ppl.camera.corrections import HOT
from ldt_ppl.kernels.dynamics import Paths
from ldt_ppl.models.predictor import Fitted, Predictor
from ldt_ppl.result import Result, fitted_footage, ignored
from ldt_ppl.video.series import Series


def fitted_of(result: Result) -> tuple[Fitted, Series]:
    """The fitted model, and the clip that it learned from."""
    model, series = models.named(result.model), Series.of(fitted_footage(result))
    none = Paths.none(result.n_layers, series.n_frames)
    paths = none if result.states is None else Paths(np.array(result.states))
    theta = model.theta.of(vars(result.params))
    return model.fitted(series, theta, result.labels.values.ravel(), paths), series


def predictor_of(result: Result) -> Predictor:
    return models.named(result.model).predictor(*fitted_of(result))


def unknown_level(result: Result, series: Series) -> np.ndarray:
    """(M,): the variance of the mean of a series that was never seen, and 0 for the others."""
    return (series.count == 0) * result.params.pixel_mean.values.ravel()[series.count > 0].var()


def as_video(result: Result, frames: np.ndarray, shown: np.ndarray) -> xr.DataArray:
    """Frames like the fit's. The model knows nothing of ignored pixels, so a hot one takes its
    nearest neighbour's values, and bars and clocks those of `shown`. `frames` is overwritten."""
    frames, flaws = frames.reshape(-1, *result.video.shape[1:]), ignored(result)
    if flaws.any():
        unknown = (flaws > 0) | (result.labels.values < 0)
        rows, cols = ndimage.distance_transform_edt(
            unknown, return_distances=False, return_indices=True
        )
        frames[:, flaws > 0] = np.broadcast_to(shown, frames.shape)[:, flaws > 0]
        frames[:, flaws == HOT] = frames[:, rows[flaws == HOT], cols[flaws == HOT]]
    return xr.DataArray(frames, dims=result.video.dims)
