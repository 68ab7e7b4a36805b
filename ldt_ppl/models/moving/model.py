"""Layers that move: a label for each frame and pixel, under local terms alone.

With j = z[t, i],

    d[t, i] ~ StudentT(ν, b[j] + Σₖ θ[j, k] d[(t, i) - k], scale² = r[j]).

A layer may also have several looks at each pixel, which shift that centre and multiply that scale².
Its density is then their mixture. `track` estimates terms and no looks, and `monitor` the reverse.

The terms read values whatever their labels, so the (layer, site) table is exact. As a regressor, a
missing value is the last one seen at its pixel. Where a regressor is still lacking, in a clip's
first frames and along the edges of the frame and the mask, it is 0 and the scale² is `rim_var`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy.special import betaln

from ldt_ppl.errors import UnsupportedModelError
from ldt_ppl.labels import potts
from ldt_ppl.labels.matching import frequencies
from ldt_ppl.models.base import Model, Update
from ldt_ppl.models.local import stencil
from ldt_ppl.models.predict import PointEstimate, Predictor
from ldt_ppl.models.state import ABSENT, Point, Problem, State, Statistics, Theta
from ldt_ppl.models.sweep import Sweep
from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.runtime.memo import Memo
from ldt_ppl.runtime.threads import map_blocks
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.grid import NEAR, OPENING
from ldt_ppl.video.series import Series

DOF = 4.0
RIM = 10.0  # `rim_var`, in variances of all values: so wide that the rim follows its neighbours
RIDGE = 1e-3  # pulls a coefficient that the data leave open towards its last value
BLOCK = 2000  # values whose regressors are gathered at once
LOOKS = ("look_weights", "look_means", "look_vars")
FIRST_ROUNDS = 4  # of reweighted least squares, in the start


@dataclass(frozen=True)
class MovingTheta(Theta):
    terms: np.ndarray = field(kw_only=True)  # θ (K, D, offset)
    intercept: np.ndarray = field(kw_only=True)  # b (K, D)
    channel_var: np.ndarray = field(kw_only=True)  # (K, D): factors on `noise_var`
    rim_var: np.ndarray = field(kw_only=True)  # (K,)
    looks: tuple[np.ndarray, ...] = field(kw_only=True)  # `LOOKS`, (K, look, N or 1, D or 1, 1)
    dims: ClassVar = {
        "look_weights": ("layer", "look", "row", "col"),
        **dict.fromkeys(LOOKS[1:], ("layer", "look", "row", "col", "channel")),
        "local_terms": ("layer", "channel", "offset"),
        "intercept": ("layer", "channel"),
        "channel_var": ("layer", "channel"),
        "noise_var": ("layer",),
        "rim_var": ("layer",),
        "pixel_mean": ("row", "col", "channel"),
    }

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        theta = Theta.of(values)
        terms, intercept, channel_var, rim_var = (
            np.array(values[name], float).reshape(len(theta.noise_var), -1)
            for name in ("local_terms", "intercept", "channel_var", "rim_var")
        )
        own: dict = {"intercept": intercept, "channel_var": channel_var, "rim_var": rim_var[:, 0]}
        plain = np.ones((len(terms), 1, 1, 1))
        looks = (
            [values[name] for name in LOOKS]
            if np.size(values.get(LOOKS[0], ()))
            else [plain, 0 * plain, plain]
        )
        own["looks"] = tuple(x.reshape(*x.shape[:2], looks[0][0, 0].size, -1, 1) for x in looks)
        return cls(**vars(theta), terms=terms.reshape(*intercept.shape, -1), **own)

    def arrays(self, frame_shape: tuple[int, ...]) -> Point:
        shape = (len(self.terms), *frame_shape[2:])
        return {
            "local_terms": self.terms.reshape(*shape, -1),
            "intercept": self.intercept.reshape(shape),
            "channel_var": self.channel_var.reshape(shape),
            "noise_var": self.noise_var,
            "rim_var": self.rim_var,
        }

    @property
    def variances(self) -> np.ndarray:
        return self.noise_var[:, None] * self.channel_var


class Held(NamedTuple):
    """A clip as the terms read it."""

    u: np.ndarray  # (row, col, channel, time), with each gap holding the last value seen
    seen: np.ndarray  # (pixel, channel, time)
    whole: np.ndarray  # likewise: no regressor is lacking
    edges: np.ndarray

    @classmethod
    def of(cls, series: Series) -> Self:
        shape, values = (*series.frame_shape[:2], series.channels, -1), series.values
        if not series.seen.all():
            last = np.maximum.accumulate(series.seen * np.arange(series.n_frames), axis=1)
            values = np.take_along_axis(values, last, axis=1)
        flat = series.n_pixels, *shape[2:]
        whole = complete(series.seen.reshape(shape), series.edges).reshape(flat)
        return cls(values.reshape(shape), series.seen.reshape(flat), whole, series.edges)


def complete(seen: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Mark the values that have all their regressors, (row, col, channel, time).

    Each regressor must lie in the frame and the clip, and have been seen by then.
    """
    (rows, cols, _, frames), reach = seen.shape, np.abs(NEAR).max()
    first = np.where(seen.any(axis=-1), seen.argmax(axis=-1), frames)
    first = np.pad(first, [(reach, reach), (reach, reach), (0, 0)], constant_values=frames)
    since = np.max([first[reach + r :, reach + c :][:rows, :cols] + lag for lag, r, c in NEAR], 0)
    return (np.arange(frames) >= since[..., None]) & (stencil.ages(edges) == OPENING)


def log_densities(clip: Held, theta: MovingTheta) -> np.ndarray:
    """(K, time × pixel)."""
    pixels, _, frames = clip.seen.shape
    table, nu = np.empty((len(theta.terms), frames, pixels)), theta.dof
    for j, row in enumerate(table):
        x = stencil.filtered(clip.u, theta.terms, clip.edges, np.full((1, pixels), j, np.int16))[0]
        x -= theta.intercept[j, :, None]
        scale, each = nu * np.where(clip.whole, theta.variances[j, :, None], theta.rim_var[j]), []
        for weight, mean, var in zip(*(array[j] for array in theta.looks), strict=True):
            logs = -(nu + 1) / 2 * np.log1p((x - mean) ** 2 / (own := scale * var))
            logs -= np.log(own) / 2 + betaln(nu / 2, 0.5)
            each.append(logs.sum(axis=1, where=clip.seen) + np.log(weight[:, 0] + 1e-300))
        row[:] = np.logaddexp.reduce(each).T
    return table.reshape(len(table), -1)


def weighted_gram(clip: Held, theta: MovingTheta, j: int, d: int, probs: np.ndarray) -> np.ndarray:
    """Compute Σ q w v vᵀ over a channel's values.

    v is a value, its regressors and 1; q, which is (pixel, time), its probability of layer j; and w
    its expected inverse scale there. A large layer is thinned.
    """
    pixels = np.flatnonzero(stencil.thinned(probs.mean(axis=1), probs.shape[1]))
    residual = np.r_[1.0, -theta.terms[j, d], -theta.intercept[j, d]]

    def block(part: slice) -> np.ndarray:
        own, q = pixels[part], probs[pixels[part]].ravel()
        v = stencil.regressors(clip.u, clip.edges, own, d, np.ones(len(own)), len(NEAR))
        v = np.vstack([v.reshape(len(v), -1), np.ones(len(q))])
        squares = (residual @ v) ** 2 / theta.variances[j, d]
        v *= np.sqrt(q * (theta.dof + 1) / (theta.dof + squares))
        return v @ v.T

    blocks = map_blocks(block, len(pixels), BLOCK // probs.shape[1] + 1)
    return sum(blocks, np.zeros((len(residual),) * 2))


@kernel()
def recur(
    noise: np.ndarray, terms: np.ndarray, labels: np.ndarray, seen: np.ndarray, ages: np.ndarray
) -> np.ndarray:
    """The (time, row, col, channel) video whose terms leave this `noise` unexplained."""
    frames, rows, cols, channels = noise.shape
    video, held = noise.copy(), np.zeros(noise.shape)
    for t, row, col, d in np.ndindex(frames, rows, cols, channels):
        for k in range(len(NEAR)):
            lag, r, c = NEAR[k, 0], row + NEAR[k, 1], col + NEAR[k, 2]
            if 0 <= r < rows and 0 <= c < cols and lag <= ages[t]:
                video[t, row, col, d] += terms[labels[t, row, col], d, k] * held[t - lag, r, c, d]
        before = held[t - 1, row, col, d] if t else 0.0
        held[t, row, col, d] = video[t, row, col, d] if seen[t, row, col, d] else before
    return video


class MovingSweep(Sweep):
    theta: MovingTheta
    parameters = ()

    def table(self) -> np.ndarray:
        same = (self.series, self.theta)
        return self.memo("table", same, lambda: log_densities(Held.of(self.series), self.theta))


class Moving(Model):
    sweep = MovingSweep
    name, parameters, theta = "moving", (), MovingTheta
    latents = {"labels": ("time", "row", "col")}
    state_dim, state_dims, sweeps = 0, (0,), 1
    tol = 5e-3  # borders go on creeping, with nothing to gain

    def noise_floor(self, problem: Problem) -> float:
        return max(super().noise_floor(problem), problem.series.rounding)

    def pixel_mean(self, footage: Footage) -> np.ndarray:
        """One level for each channel."""
        return np.broadcast_to(footage.pixel_mean[footage.inside].mean(axis=0), footage.frame_shape)

    def start(self, problem: Problem, labels: np.ndarray, k: int, n: int) -> State:
        series = problem.series
        spread, ones = series.energy.sum() / series.count.sum(), np.ones((k, series.channels))
        values = {"local_terms": np.zeros((*ones.shape, len(NEAR))), "intercept": 0 * ones}
        values |= {"channel_var": ones, "noise_var": np.full(k, spread)}
        theta = MovingTheta.of(values | {"rim_var": np.full(k, RIM * spread), "dof": DOF})
        state = State(theta, potts.one_hot(labels, k), Paths.none(k, series.n_frames))
        for _ in range(FIRST_ROUNDS):
            state = self.maximize(problem, *self.update(problem, state))
        return state

    def path_log_prior(self, theta: Theta, paths: Paths, edges: np.ndarray) -> float:
        return 0.0

    def from_draws(self, problem: Problem, theta: Theta, draws: Iterable[Point]) -> Statistics:
        labels = np.stack([point["labels"].ravel() for point in draws])
        return self._statistics(problem, theta, frequencies(labels, len(theta.noise_var)))

    def mean_field(self, problem: Problem, state: State) -> tuple[np.ndarray, Update]:
        table = self.label_table(problem.series, state.theta, {}, Memo())
        return table, lambda probs: self.update(problem, replace(state, probs=probs))

    def update(self, problem: Problem, state: State) -> tuple[State, Statistics]:
        return state, self._statistics(problem, state.theta, state.probs)

    def _statistics(self, problem: Problem, theta: Any, probs: np.ndarray) -> Statistics:
        clip, size = Held.of(problem.series), len(NEAR) + 2
        counts = np.empty(theta.intercept.shape)
        grams = np.empty((*theta.intercept.shape, size, size))
        for j, d in np.ndindex(counts.shape):
            q = probs[j].reshape(problem.series.n_frames, -1).T * (
                clip.seen[:, d] & clip.whole[:, d]
            )
            counts[j, d], grams[j, d] = q.sum(), weighted_gram(clip, theta, j, d, q)
        sums = Paths.none(len(probs), problem.series.n_frames).sums(problem.series.edges)
        return Statistics(sums, ABSENT, counts, own=grams)

    def maximize(self, problem: Problem, state: State, stats: Statistics) -> State:
        """Run the M-step, by weighted least squares.

        Dividing by Σ q w in place of Σ q has the same fixed point, and reaches it sooner (Kent,
        Tyler and Vardi, 1994). A layer with few values stays as it is.
        """
        theta: Any = state.theta
        grams, old = stats.own, np.dstack([theta.terms, theta.intercept])
        ridge = RIDGE * np.append(np.full(len(NEAR), problem.variance), 1.0)
        right = grams[..., 1:, 0] + ridge * old
        new = np.linalg.solve(grams[..., 1:, 1:] + np.diag(ridge), right[..., None])[..., 0]
        enough = stats.values > 2 * old.shape[-1]
        new = np.where(enough[..., None], new, old)
        residual = np.dstack([np.ones(enough.shape), -new])
        squares = np.vecdot(residual, np.matvec(grams, residual))
        variances = np.divide(squares, grams[..., -1, -1], out=theta.variances, where=enough)
        variances = np.maximum(variances, self.noise_floor(problem))
        noise_var = variances.mean(axis=1)
        own = {"terms": new[..., :-1], "intercept": new[..., -1], "noise_var": noise_var}
        theta = replace(theta, channel_var=variances / noise_var[:, None], **own)
        return replace(state, theta=theta)

    def forecast_entropy(self, problem: Problem, state: State) -> np.ndarray:
        theta: Any = state.theta
        return np.log(theta.variances).mean(axis=1) / 2

    def predictor(self, fitted: PointEstimate, series: Series) -> Predictor:
        raise UnsupportedModelError("Labels that move cannot be forecast. Use fit for that.")


MODEL = Moving()
