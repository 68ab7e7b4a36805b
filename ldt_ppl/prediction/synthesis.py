"""New video from a fit, at any speed and as a loop."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy
import xarray as xr

from ldt_ppl.checks import Seed, generator, positive_number, whole_number, yes_or_no
from ldt_ppl.errors import InputError
from ldt_ppl.models.predict import Values
from ldt_ppl.prediction.common import as_video, predictor_of, response_ahead
from ldt_ppl.record import FitRecord, typical_frame
from ldt_ppl.runtime.hooks import holding_interrupts
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.video.footage import like, seen_values


def value_range(result: FitRecord) -> tuple[float, float]:
    """The lowest and highest value that the fit has seen."""
    video = result.video.values
    values = video[seen_values(video, result.labels.values >= 0)]
    return float(values.min()), float(values.max())


def _frozen(freeze: int | Iterable[int], n_layers: int) -> list[int]:
    listed: Any = np.ravel(np.asarray(freeze)) if hasattr(freeze, "shape") else freeze
    listed = listed if isinstance(listed, Iterable) else [listed]
    layers = [whole_number(layer, "a layer in freeze", 0) for layer in listed]
    if max(layers, default=0) >= n_layers:
        raise InputError(
            f"freeze names layer {max(layers)}. Pass layers of this fit, 0 to {n_layers - 1}."
        )
    return layers


@holding_interrupts()
def synthesize(
    result: FitRecord,
    n_frames: int,
    noise: bool,
    random_seed: Seed,
    loop: bool = False,
    speed: float = 1.0,
    freeze: int | Iterable[int] = (),
    inputs: Any = None,
) -> xr.DataArray:
    frames, rng = whole_number(n_frames, "n_frames"), generator(random_seed)
    timing = Timing(frames, positive_number(speed, "speed"), yes_or_no(loop, "loop"))
    frozen = _frozen(freeze, result.n_layers)
    source, mean = result.video.values, result.params.pixel_mean.values.ravel()
    each = source.itemsize + (4 if timing.plain else 40)  # bytes a value
    size = max(frames, timing.needed) * (mean.size * each + 100_000.0)
    require_memory(
        size,
        f"Synthesizing {frames} frames",
        "Ask for fewer" + ", or for a lower speed" * (speed > 1) + ".",
    )
    if inputs is not None and not timing.plain:
        raise InputError(
            "inputs belong to frames at the clip's own pace. Leave out loop and speed."
        )
    driven, (low, high) = response_ahead(result, int(timing.needed), inputs), value_range(result)
    predictor, video = predictor_of(result), np.empty((frames, mean.size), source.dtype)

    def stored(values: np.ndarray) -> np.ndarray:
        return np.clip(values if source.dtype.kind == "f" else np.rint(values), low, high)

    dropped = result.corrections is not None and result.corrections["dropped"].values[0]
    first = source[typical_frame(result) if dropped else 0].ravel()
    video[:] = still = stored(np.where(np.isfinite(first), first, mean))  # for what was left out
    layers = predictor.series.per_series(predictor.labels)
    drawn = predictor.simulate(int(timing.needed), noise, rng)
    if driven:
        weights, stages = driven[0].weights.reshape(mean.size, -1), driven[1]
        drawn = ((t, rows, values + weights[rows] @ stages[t].T) for t, rows, values in drawn)
    for times, rows, values in timing.applied(drawn, layers):
        video[times, rows] = stored(values.T + mean[rows])
    held = np.isin(layers, frozen)
    video[:, held] = still[held]
    made = as_video(result, video, first.reshape(source.shape[1:]))
    return like(result.video, made)


FADE = 40  # frames


def _looped(values: np.ndarray, fade: int) -> np.ndarray:
    """Make centred (series, time) values loop, by fading the last `fade` frames into the first.

    The first ones are then dropped. Both parts run forwards, and the step back to the start is an
    ordinary one. The weights keep the variance, unless the two parts nearly cancel.
    """
    head, tail = values[:, :fade], values[:, -fade:]
    alike = np.sum(head * tail) / max(np.linalg.norm(head) * np.linalg.norm(tail), 1e-300)
    angle = np.pi / 2 * np.sin(np.pi / 2 * np.arange(1, fade + 1) / fade) ** 2
    gain = (1 + max(alike, -0.6) * np.sin(2 * angle)) ** -0.5
    tail[:] = gain * (np.cos(angle) * tail + np.sin(angle) * head)
    return values[:, fade:]


class Timing(NamedTuple):
    frames: int
    speed: float
    loop: bool

    @property
    def fade(self) -> int:
        return min(self.frames, FADE) * self.loop

    @property
    def plain(self) -> bool:
        return self.speed == 1 and not self.loop

    @property
    def needed(self) -> float:
        """How many frames to draw, at the clip's own speed."""
        last = (self.frames + self.fade - 1) * self.speed
        return last + 1 if self.speed == 1 else max(np.ceil(last) + 1, 4)

    def applied(self, drawn: Iterable[Values], layers: np.ndarray) -> Iterator[Values]:
        """`layers` is the layer of each series."""
        if self.plain:
            yield from drawn
            return
        video = np.zeros((len(layers), int(self.needed)))
        for times, rows, values in drawn:
            video[rows, times] = values
        for layer in np.unique(layers[layers >= 0]):
            values = video[rows := np.flatnonzero(layers == layer)]
            if self.speed != 1:
                spline = scipy.interpolate.make_interp_spline(
                    np.arange(video.shape[1]), values, axis=1
                )
                values = spline(np.arange(self.frames + self.fade) * self.speed)
            yield slice(None), rows, _looped(values, self.fade) if self.loop else values
