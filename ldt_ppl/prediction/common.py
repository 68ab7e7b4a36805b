"""From a fit to its predictor, and from the predictor's series back to the source's frames."""

from typing import Any

import numpy as np
import xarray as xr
from scipy import ndimage

from ldt_ppl import models
from ldt_ppl.camera.corrections import HOT, applied_to_fit
from ldt_ppl.camera.statistics import average
from ldt_ppl.errors import InputError
from ldt_ppl.models.predict import PointEstimate, Predictor
from ldt_ppl.record import FitRecord, fitted_footage, response_of
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.video.inputs import Response
from ldt_ppl.video.series import Series


def estimates_of(result: FitRecord) -> tuple[PointEstimate, Series]:
    """The fitted model, and the clip that it learned from."""
    model, series = models.named(result.model), Series.of(fitted_footage(result))
    none = Paths.none(result.n_layers, series.n_frames)
    paths = none if result.states is None else Paths(np.array(result.states))
    theta = model.theta.of(vars(result.params))
    return model.fitted(series, theta, result.labels.values.ravel(), paths), series


def predictor_of(result: FitRecord) -> Predictor:
    return models.named(result.model).predictor(*estimates_of(result))


def response_ahead(
    result: FitRecord, ahead: int, inputs: Any
) -> tuple[Response, np.ndarray] | None:
    """The fit's response, with its stages in the frames `ahead` or, with 0, in the fitted ones."""
    if response := response_of(result):
        return response, response.stages(ahead, inputs)
    if inputs is not None:
        raise InputError("This fit had no inputs. Pass them to fit too, or leave them out here.")
    return None


def unknown_level(result: FitRecord, series: Series) -> np.ndarray:
    """(M,): the variance of the mean of a series that was never seen, and 0 for the others."""
    return (series.count == 0) * result.params.pixel_mean.values.ravel()[series.count > 0].var()


def as_video(result: FitRecord, frames: np.ndarray, shown: np.ndarray) -> xr.DataArray:
    """Shape `frames` like the fit's, and fill in the pixels that were taken as missing.

    Those take the values of `shown`, or their own mean where that is NaN. In fits of file format 2
    a hot pixel takes its nearest neighbour's. `frames` is overwritten.
    """
    frames = frames.reshape(-1, *result.video.shape[1:])
    if result.corrections is not None:
        flaws = applied_to_fit(result.corrections)["ignored"].values
        given = np.broadcast_to(shown, frames.shape)[:, flaws > 0]
        usual = np.nan_to_num(average(result.video.values[:, flaws > 0].astype(float), 0))
        frames[:, flaws > 0] = np.where(np.isnan(given), usual, given)
        if (hot := flaws == HOT).any() and "missing" not in result.corrections:
            rows, cols = ndimage.distance_transform_edt(
                (flaws > 0) | (result.labels.values < 0),
                return_distances=False,
                return_indices=True,
            )
            frames[:, hot] = frames[:, rows[hot], cols[hot]]
    return xr.DataArray(frames, dims=result.video.dims)
