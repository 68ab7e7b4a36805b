"""New, future and denoised frames of a fit, and the density of frames that it has not seen."""

from typing import Any

import numpy as np
import xarray as xr

from ldt_ppl import models
from ldt_ppl.checks import Seed, generator, positive_number, whole_number
from ldt_ppl.errors import InputError
from ldt_ppl.kernels.dynamics import Paths
from ldt_ppl.models.backtest import widening
from ldt_ppl.models.predictor import Predictor
from ldt_ppl.models.state import FLOOR
from ldt_ppl.result import Result
from ldt_ppl.runtime.hooks import holding_interrupts
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.video.footage import (
    check_values,
    clip_edges,
    rounding_variance,
    seen_values,
    video_array,
)
from ldt_ppl.video.series import Series


def predictor_of(result: Result) -> Predictor:
    """The fitted model, given the clip that it learned from."""
    model, video, labels = models.named(result.model), result.video.values, result.labels.values
    seen = seen_values(video, labels >= 0)
    series = Series.from_video(
        video,
        result.params.pixel_mean.values,
        seen,
        rounding_variance(video, seen),
        clip_edges(result.video),
    )
    none = Paths.none(result.n_layers, len(video))
    paths = none if result.states is None else Paths(np.array(result.states))
    fitted = model.fitted(series, model.theta.of(vars(result.params)), labels.ravel(), paths)
    return model.predictor(fitted, series)


def value_range(result: Result) -> tuple[float, float]:
    """The lowest and highest value that the fit has seen."""
    video = result.video.values
    values = video[seen_values(video, result.labels.values >= 0)]
    return float(values.min()), float(values.max())


def _as_video(result: Result, by_series: np.ndarray) -> xr.DataArray:
    return xr.DataArray(by_series.reshape(-1, *result.video.shape[1:]), dims=result.video.dims)


def _unknown_level(result: Result, series: Series) -> np.ndarray:
    """(M,): the variance of the mean of a series that was never seen, and 0 for the others."""
    return (series.count == 0) * result.params.pixel_mean.values.ravel()[series.count > 0].var()


@holding_interrupts()
def synthesize(result: Result, n_frames: int, noise: bool, random_seed: Seed) -> xr.DataArray:
    frames, rng = whole_number(n_frames, "n_frames"), generator(random_seed)
    source, mean = result.video.values, result.params.pixel_mean.values.ravel()
    size = frames * (mean.size * (source.itemsize + 4) + 100_000.0)
    require_memory(size, f"Synthesizing {frames} frames", "Ask for fewer.")
    low, high = value_range(result)
    predictor, video = predictor_of(result), np.empty((frames, mean.size), source.dtype)

    def stored(values: np.ndarray) -> np.ndarray:
        return np.clip(values if source.dtype.kind == "f" else np.rint(values), low, high)

    first = source[0].ravel()  # a region that was left out stays as it first appeared
    video[:] = stored(np.where(np.isfinite(first), first, mean))
    for times, rows, values in predictor.simulate(frames, noise, rng):
        video[times, rows] = stored(values.T + mean[rows])
    return _as_video(result, video).rename("video").assign_attrs(result.video.attrs)


@holding_interrupts()
def predictions(result: Result, ahead: int, prob: float) -> xr.Dataset:
    """The next frames or, with `ahead` = 0, the fitted ones. NaN where a pixel is left out."""
    prob = positive_number(prob, "prob", below=1)
    fitted, centre = len(result.video), result.params.pixel_mean.values.ravel()
    frames = ahead or fitted
    size = 8.0 * (centre.size * (5 * frames + fitted) + 30_000 * frames)
    require_memory(size, f"Predicting {frames} frames", "Use fewer or smaller frames.")
    predictor = predictor_of(result)
    layers, level = (
        predictor.series.per_series(predictor.labels),
        _unknown_level(result, predictor.series),
    )
    factors = (
        widening(models.named(result.model), predictor)[:, :frames]
        if ahead
        else np.ones((result.n_layers, 1))
    )
    tested = np.minimum(np.arange(frames), factors.shape[1] - 1)  # later frames add the last excess
    mean, sd = np.full((2, frames, centre.size), np.nan)
    for rows, signal, variance in predictor.moments(ahead):
        excess = (factors[layers[rows]] - 1)[:, tested] * variance[:, tested]
        variance = np.maximum(variance + excess + level[rows, None], 0)
        mean[:, rows], sd[:, rows] = signal.T + centre[rows], np.sqrt(variance.T)
    half_width = predictor.half_width(prob, ahead)
    bounds = {"lower": mean - half_width * sd, "upper": mean + half_width * sd}
    return xr.Dataset(
        {name: _as_video(result, x) for name, x in ({"mean": mean, "sd": sd} | bounds).items()},
        coords={"time": np.arange(frames) + (fitted if ahead else 0)},
        attrs={"prob": prob},
    )


def _baseline(result: Result, series: Series, following: Series) -> float:
    """The log density of the following frames under each pixel's own mean and variance."""
    usual = series.energy.sum() / series.count.sum()
    variance = np.where(series.count > 0, series.energy / np.maximum(series.count, 1), usual)
    variance = np.maximum(
        variance + _unknown_level(result, series), max(series.rounding, FLOOR * usual)
    )
    return -0.5 * float(
        np.sum(following.energy / variance + following.count * np.log(2 * np.pi * variance))
    )


@holding_interrupts()
def score(result: Result, next_frames: Any) -> xr.DataArray:
    frames = video_array(next_frames, "next_frames")
    if frames.shape[1:] != result.video.shape[1:]:
        raise InputError(
            f"next_frames has shape {frames.shape}. Pass frames like the fitted ones, "
            f"(time, {', '.join(map(str, result.video.shape[1:]))})."
        )
    seen = seen_values(frames, result.labels.values >= 0)
    check_values(frames, seen, "next_frames")
    if not (values := int(seen.sum())):
        raise InputError("Every value of next_frames is missing or masked. Pass frames with data.")
    following = Series.from_video(frames, result.params.pixel_mean.values, seen)
    predictor = predictor_of(result)
    density = predictor.log_predictive(following).T
    return xr.DataArray(
        density,
        dims=("time", "layer"),
        coords={"time": len(result.video) + np.arange(len(frames))},
        name="log_predictive",
        attrs={
            "n_values": values,
            "nats_per_value": float(density.sum() / values),
            "baseline_nats_per_value": _baseline(result, predictor.series, following) / values,
        },
    )
