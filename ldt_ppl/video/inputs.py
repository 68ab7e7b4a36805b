"""A stimulus or other covariates, and the part of a video that follows them.

A linear system's response to its inputs adds to whatever else it does. So a video is that response
plus a layered texture. Each input passes twice through a first-order lag, and each pixel weights
the input and those two stages as it likes. A lasting unit of input raises every stage by 1, so the
sum of a pixel's weights is its lasting change. The second stage lets a pixel's time constant differ
from the lag's.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from ldt_ppl.checks import finite_array
from ldt_ppl.errors import InputError
from ldt_ppl.video.footage import VIDEO_DIMS, Footage
from ldt_ppl.video.series import Series

STAGES = 3
FRAMES_FOR_EACH = 10  # input, at least
SAMPLE = 4000  # series from which the lags are estimated


def checked_inputs(given: Any, frames: int, names: Sequence[str] | None = None) -> pd.DataFrame:
    """(time, input) floats. Named columns are put in the order of a fit's `names`."""
    if isinstance(given, xr.DataArray) and given.ndim in (1, 2):
        given = (given.transpose("time", ...) if "time" in given.dims else given).to_pandas()
    table = given.to_frame() if isinstance(given, pd.Series) else given
    values = finite_array(np.asarray(table) if table is not given else given, "inputs")
    if values.ndim not in (1, 2) or len(values) != frames or not values.size:
        raise InputError(
            f"inputs has shape {values.shape}. Pass (time,) or (time, input), with a row for each "
            f"of the {frames} frames."
        )
    values = values.reshape(frames, -1)
    own = list(getattr(table, "columns", ()))
    named = bool(own) and all(isinstance(name, str) for name in own)
    own = own if named else [str(i) for i in range(values.shape[1])]
    if len({*own}) < len(own):
        raise InputError(f"inputs has the columns {own}. Give each a name of its own.")
    if names is None:
        return pd.DataFrame(values, columns=own)
    by_name = named and not all(map(str.isdecimal, names))
    if len(own) != len(names) or (by_name and {*own} != {*names}):
        raise InputError(f"inputs has the columns {own}. Pass those of the fit, {list(names)}.")
    return pd.DataFrame(values, columns=own if by_name else list(names))[list(names)]


def require_identified(inputs: pd.DataFrame) -> None:
    if len(inputs) < FRAMES_FOR_EACH * inputs.shape[1]:
        raise InputError(
            f"{len(inputs)} frames are too few for {inputs.shape[1]} inputs. Pass at least "
            f"{FRAMES_FOR_EACH} frames for each."
        )
    changes = inputs.to_numpy() - inputs.to_numpy()[0]
    if orthonormal(changes).shape[1] < inputs.shape[1]:
        raise InputError(
            "One of the inputs never changes, or is a combination of the others, so no recording "
            "can show its effect. Leave it out."
        )


def stages(values: np.ndarray, lags: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(time, input × stage), for (time, input) values that were at rest before each clip."""
    found = np.empty((*values.shape, STAGES))
    for i, lag in enumerate(lags):
        kept = np.exp(-1 / lag) if lag else 0.0
        for start, end in pairwise(edges):
            change = values[start:end, i] - values[start, i]
            for stage in range(STAGES):
                found[start:end, i, stage] = values[start, i] + change
                change = scipy.signal.lfilter([0, 1 - kept], [1, -kept], change)
    return found.reshape(len(values), -1)


def orthonormal(columns: np.ndarray) -> np.ndarray:
    """A basis of the (time, m) columns less their means."""
    sizes = np.abs(columns - columns[0]).max(axis=0)
    left, values, _ = np.linalg.svd(
        (columns - columns.mean(axis=0))[:, sizes > 0] / sizes[sizes > 0], False
    )
    return left[:, values > 1e-6]


def regress(series: Series, columns: np.ndarray) -> np.ndarray:
    """(M, m): each series' least-squares weights on the (time, m) columns and a constant."""
    sizes = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), np.inf)
    x = np.c_[(columns - columns.mean(axis=0)) / sizes, np.ones(len(columns))]
    ridge, targets = 1e-6 * np.eye(x.shape[1]), series.values @ x
    weights = targets @ np.linalg.inv(x[series.present].T @ x[series.present] + ridge)
    grams = series.own_grams(series.gappy, x[:, :, None] * x[:, None]) + 1e3 * ridge
    weights[series.gappy] = np.linalg.solve(grams, targets[series.gappy, :, None])[..., 0]
    return weights[:, :-1] / sizes


def likeliest_lags(series: Series, values: np.ndarray) -> np.ndarray:
    """Each input's time constant in frames, from a grid, as the pixels that answer most show it."""
    rows = np.flatnonzero(series.energy > 0)
    y = series.values[rows[:: len(rows) // SAMPLE + 1]]
    y = y / np.linalg.norm(y, axis=1, keepdims=True)
    memory = max(
        np.median(np.vecdot(y[:, 1:], y[:, :-1])), 0.0
    )  # slow noise would favour slow lags
    y, lags = y[:, 1:] - memory * y[:, :-1], np.zeros(values.shape[1])
    grid = np.r_[0, np.geomspace(0.5, max(series.n_frames / 6, 1), 24)]

    def explained(i: int, lag: float) -> float:
        lags[i] = lag
        x = np.delete(stages(values, lags, series.edges), np.s_[STAGES - 1 :: STAGES], axis=1)
        along = y @ orthonormal(x[1:] - memory * x[:-1])
        return np.sum(np.vecdot(along, along) ** 2)

    for i in [*range(len(lags))] * min(len(lags), 2):
        lags[i] = grid[np.argmax([explained(i, lag) for lag in grid])]
    return lags


@dataclass(frozen=True)
class Response:
    """What the inputs add to each pixel. Over the fitted frames its mean is 0."""

    inputs: pd.DataFrame  # (time, input)
    lags: np.ndarray  # (input,)
    weights: np.ndarray  # (row, col[, channel], input × stage)
    edges: np.ndarray

    @classmethod
    def estimate(cls, footage: Footage, inputs: pd.DataFrame) -> Self:
        series, values = Series.of(footage), inputs.to_numpy()
        lags = likeliest_lags(series, values)
        weights = regress(series, stages(values, lags, footage.edges))
        return cls(inputs, lags, weights.reshape(*footage.frame_shape, -1), footage.edges)

    @classmethod
    def of(cls, saved: xr.Dataset, edges: np.ndarray) -> Self:
        inputs = pd.DataFrame(saved["inputs"].values, columns=[*map(str, saved["input"].values)])
        weights = saved["weights"].values
        return cls(inputs, saved["lag"].values, weights.reshape(*weights.shape[:-2], -1), edges)

    def to_dataset(self) -> xr.Dataset:
        weights = self.weights.reshape(*self.weights.shape[:-1], -1, STAGES)
        arrays = {
            "inputs": (("time", "input"), self.inputs.to_numpy()),
            "lag": ("input", self.lags),
            "weights": ((*VIDEO_DIMS[1 : weights.ndim - 1], "input", "stage"), weights),
        }
        return xr.Dataset(arrays, {"input": list(self.inputs.columns)})

    def stages(self, ahead: int = 0, later: Any = None) -> np.ndarray:
        """Those of the fitted frames or of the frames `ahead`, less the fitted frames' mean.

        Without `later` inputs, the last ones hold.
        """
        values, frames = self.inputs.to_numpy(), len(self.inputs)
        if later is None:
            later = values[-1:].repeat(ahead, axis=0)
        else:
            later = checked_inputs(later, ahead, list(self.inputs.columns)).to_numpy()
        found = stages(np.r_[values, later], self.lags, np.r_[self.edges[:-1], frames + ahead])
        return found[frames * bool(ahead) :] - found[:frames].mean(axis=0)

    def signal(self, stages: np.ndarray) -> np.ndarray:
        """(time, row, col[, channel])."""
        return np.tensordot(stages, self.weights, (1, -1))

    def removed(self, footage: Footage) -> Footage:
        video = footage.video - self.signal(self.stages())
        seen = footage.seen()
        count = seen.sum(axis=0)
        mean = np.sum(video, axis=0, where=seen) / np.maximum(count, 1)
        return replace(footage, video=video, pixel_mean=np.where(count, mean, footage.pixel_mean))

    def variance(self, stages: np.ndarray, rest: Series) -> np.ndarray:
        """(time, M): of the `signal`'s error, with the `rest` as an autoregression of order 1."""
        leverage = np.sum((stages @ np.linalg.pinv(self.stages(), 1e-6)) ** 2, axis=1)
        memory = np.vecdot(rest.values[:, 1:], rest.values[:, :-1]) / (rest.energy + 1e-300)
        memory = np.clip(memory, 0, 0.8)
        spread = rest.energy / np.maximum(rest.count, 1) * (1 + memory) / (1 - memory)
        return np.outer(leverage, spread)

    def lasting(self, labels: np.ndarray, n_layers: int) -> np.ndarray:
        """(layer, input): the lasting change of each layer's mean signal for one unit of input."""
        sums = (
            self.weights.reshape(labels.size, -1, len(self.lags), STAGES).sum(axis=3).mean(axis=1)
        )
        member = labels.ravel() == np.arange(n_layers)[:, None]
        return member @ sums / np.maximum(member.sum(axis=1, keepdims=True), 1)

    def label_weights(self, labels: np.ndarray, n_layers: int) -> np.ndarray:
        """(layer, row, col): how well each pixel's response suits those in each layer of `labels`.

        The response is taken out of the video, so this is how it still tells the layers apart. It
        is a t density of the pixel's place along the responses' main directions.
        """
        x = self.stages()
        along = (self.weights @ (x.T @ orthonormal(x))).reshape(labels.size, -1)
        along = along @ np.linalg.eigh(along.T @ along)[1][:, -len(self.lags) :]
        member = (labels.ravel() == np.arange(n_layers)[:, None]) * 1.0
        count = member.sum(axis=1)[:, None, None]
        squares = (along - (member @ along)[:, None] / np.maximum(count, 1)) ** 2
        within = member[:, None] @ squares
        variance = (within + within.sum(axis=0) / count.sum()) / (count + 1) + 1e-300
        logs = -np.sum(2.5 * np.log1p(squares / (4 * variance)) + np.log(variance) / 2, axis=2)
        return np.exp(np.maximum(logs - logs.max(axis=0), -100)).reshape(-1, *labels.shape)
