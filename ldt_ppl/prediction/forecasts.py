"""Future and denoised frames of a fit, with their uncertainty."""

from typing import Any

import numpy as np
import xarray as xr

from ldt_ppl import models
from ldt_ppl.camera.corrections import applied_to_fit, restored
from ldt_ppl.checks import positive_number
from ldt_ppl.models.backtest import least_shares, own_variance
from ldt_ppl.prediction.common import as_video, predictor_of, response_ahead, unknown_level
from ldt_ppl.record import FitRecord, fitted_video, typical_frame
from ldt_ppl.runtime.hooks import holding_interrupts
from ldt_ppl.runtime.memory import require_memory


def _camera_variance(result: FitRecord) -> np.ndarray:
    """(M,): the mean square of the corrections of light, which the parameters don't hold."""
    source = np.nan_to_num(result.video.values, nan=np.nan, posinf=np.nan, neginf=np.nan)
    change = source - np.asarray(fitted_video(result), float)
    count = np.maximum(np.isfinite(change).sum(axis=0), 1)
    return (np.nansum(change**2, axis=0) / count).ravel()


@holding_interrupts()
def predictions(result: FitRecord, ahead: int, prob: float, inputs: Any = None) -> xr.Dataset:
    """The next frames or, with `ahead` = 0, the fitted ones. NaN where a pixel is left out."""
    prob = positive_number(prob, "prob", below=1)
    source, centre = result.video.values, result.params.pixel_mean.values.ravel()
    frames = ahead or len(source)
    size = 8.0 * (centre.size * (5 * frames + len(source)) + 30_000 * frames)
    require_memory(size, f"Predicting {frames} frames", "Use fewer or smaller frames.")
    driven = response_ahead(result, ahead, inputs)
    predictor, shares = predictor_of(result), np.zeros((result.n_layers, 1))
    if ahead:
        shares = least_shares(models.named(result.model), predictor)[:, :frames]
    shares = shares[:, np.minimum(np.arange(frames), shares.shape[1] - 1)]  # later ones: the last
    layers = predictor.series.per_series(predictor.labels)
    level, own = unknown_level(result, predictor.series), own_variance(predictor)
    if ahead and result.corrections is not None:
        level = level + _camera_variance(result)
    mean, sd = np.full((2, frames, centre.size), np.nan)
    for rows, signal, variance in predictor.moments(ahead):
        variance = np.maximum(variance, shares[layers[rows]] * own[rows]) + level[rows, None]
        mean[:, rows], sd[:, rows] = signal.T + centre[rows], np.sqrt(variance.T)
    if driven:
        response, stages = driven
        mean += response.signal(stages).reshape(frames, -1)
        if ahead:
            sd = np.sqrt(sd**2 + response.variance(stages, predictor.series))
    mean, sd = (x.reshape(frames, *source.shape[1:]) for x in (mean, sd))
    if result.corrections is not None and not ahead:
        applied = applied_to_fit(result.corrections)
        mean, sd = restored(mean, applied), restored(sd, applied, spread=True)
    centres = as_video(result, mean, source[typical_frame(result)] if ahead else source)
    sds, half_width = as_video(result, sd, np.zeros(1)), predictor.half_width(prob, ahead)
    return xr.Dataset(
        {
            "mean": centres,
            "sd": sds,
            "lower": centres - half_width * sds,
            "upper": centres + half_width * sds,
        },
        coords={"time": np.arange(frames) + (len(source) if ahead else 0)},
        attrs={"prob": prob},
    )
