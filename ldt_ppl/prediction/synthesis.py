"""New video from a fit."""

import numpy as np
import xarray as xr

from ldt_ppl.checks import Seed, generator, whole_number
from ldt_ppl.prediction.of_fit import as_video, predictor_of
from ldt_ppl.result import Result, typical_frame
from ldt_ppl.runtime.hooks import holding_interrupts
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.video.footage import seen_values


def value_range(result: Result) -> tuple[float, float]:
    """The lowest and highest value that the fit has seen."""
    video = result.video.values
    values = video[seen_values(video, result.labels.values >= 0)]
    return float(values.min()), float(values.max())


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

    dropped = result.corrections is not None and result.corrections["dropped"].values[0]
    first = source[typical_frame(result) if dropped else 0].ravel()
    video[:] = still = stored(np.where(np.isfinite(first), first, mean))  # for what was left out
    for times, rows, values in predictor.simulate(frames, noise, rng):
        video[times, rows] = stored(values.T + mean[rows])
    made = as_video(result, video, still.reshape(source.shape[1:]))
    return made.rename("video").assign_attrs(result.video.attrs)
