"""The density of frames that a fit has not seen."""

from typing import Any

import numpy as np
import xarray as xr

from ldt_ppl.camera.corrections import corrected, for_new_frames, restored
from ldt_ppl.errors import InputError, VideoWarning
from ldt_ppl.prediction.common import predictor_of, response_ahead, unknown_level
from ldt_ppl.record import FitRecord
from ldt_ppl.runtime.hooks import holding_interrupts, warn
from ldt_ppl.video.footage import check_values, seen_values, video_array
from ldt_ppl.video.series import Series


def _baseline(result: FitRecord, series: Series, new: Series) -> float:
    """The log density of the new frames under each pixel's own mean and variance."""
    usual = series.energy.sum() / series.count.sum()
    variance = np.where(series.count > 0, series.energy / np.maximum(series.count, 1), usual)
    variance += unknown_level(result, series)
    variance = np.maximum(variance, series.least_noise)
    return -0.5 * float(np.sum(new.energy / variance + new.count * np.log(2 * np.pi * variance)))


@holding_interrupts()
def score(result: FitRecord, next_frames: Any, inputs: Any = None) -> xr.DataArray:
    frames, inside = video_array(next_frames, "next_frames"), result.labels.values >= 0
    if frames.shape[1:] != result.video.shape[1:]:
        raise InputError(
            f"next_frames has shape {frames.shape}. Pass frames like the fitted ones, "
            f"(time, {', '.join(map(str, result.video.shape[1:]))})."
        )
    check_values(frames, seen_values(frames, inside), "next_frames")
    gains = np.ones(frames.shape)
    if result.corrections is not None:
        corrections = for_new_frames(frames, result.video.values, result.corrections)
        if lost := int(corrections["dropped"].sum()):
            warn(f"{lost} of next_frames are blank, and were not scored.", VideoWarning)
        frames, gains = corrected(frames, corrections), restored(gains, corrections, spread=True)
    seen = seen_values(frames, inside)
    if not (values := int(seen.sum())):
        raise InputError(
            "Every value of next_frames is missing, masked or blank. Pass frames with data."
        )
    new = raw = Series.from_video(frames, result.params.pixel_mean.values, seen)
    driven, predictor = response_ahead(result, len(frames), inputs), predictor_of(result)
    past = predictor.series
    if driven:  # the baseline knows no inputs
        response, stages = driven
        new = new.minus(response.signal(stages).reshape(len(frames), -1).T)
        past = past.minus(-response.signal(response.stages()).reshape(past.n_frames, -1).T)
    jacobian = -new.per_pixel((seen * np.log(gains)).reshape(len(frames), -1)) @ predictor.member.T
    density = predictor.log_predictive(new).T + jacobian
    baseline = _baseline(result, past, raw) + jacobian.sum()
    return xr.DataArray(
        density,
        dims=("time", "layer"),
        coords={"time": len(result.video) + np.arange(len(frames))},
        name="log_predictive",
        attrs={
            "n_values": values,
            "nats_per_value": float(density.sum() / values),
            "baseline_nats_per_value": float(baseline / values),
        },
    )
