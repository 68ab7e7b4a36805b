"""What the local model predicts. Forecasts and new video run its terms and its states forwards."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np

from ldt_ppl.models import layered
from ldt_ppl.models.local import gaps, stencil, tails, waves
from ldt_ppl.models.local.gap_field import GapField
from ldt_ppl.models.local.recursion import Recursion
from ldt_ppl.models.local.score import log_densities
from ldt_ppl.models.local.state import Filled, LocalTheta, pixel_signal
from ldt_ppl.models.predict import Moments, PointEstimate, Predictor, Rng, SharedPredictor, Values
from ldt_ppl.statespace import chain, stationary
from ldt_ppl.statespace.dynamics import Dynamics, Paths, simulate
from ldt_ppl.video.grid import OPENING
from ldt_ppl.video.series import Series

ROUNDS = 2  # of the states and the gaps in turn
DRAWS = 16  # of the gaps, for their variance
PATHS = 64  # from which a forecast's variance is taken
SETTLED = 100  # frames after which that variance stays as it is
SHAPE_FRAMES = 10  # over which the shape of the forecast's errors is taken


class LocalPredictor(Predictor):
    needs_backtest = False
    theta: LocalTheta

    def __init__(self, fitted: PointEstimate, series: Series) -> None:
        super().__init__(fitted, series)
        self.fitted, self.variance = fitted, series.energy.sum() / series.count.sum()
        self.floor = series.least_noise
        self.shape = (*series.frame_shape[:2], series.channels)
        self.rows = np.flatnonzero(series.per_series(self.labels) >= 0)
        self.last_frames = min(series.n_frames - series.edges[-2], OPENING)

    def _paths(self, errors: Series) -> Paths:
        return SharedPredictor(self.fitted, errors).paths

    def _field(self, filled: Filled) -> GapField:
        """The posterior of the gaps, given the states that `filled` implies.

        The errors of each pixel's mean and loadings count as more noise.
        """
        series, theta, errors = self.series, self.theta, filled.own(self.theta, self.labels)
        x, unexplained = self._paths(errors).mean, errors.values.copy()
        for j, _, rows in self.blocks():
            unexplained[rows] -= self.loadings[rows] @ x[j].T
        layers, known = series.per_series(self.labels), np.maximum(series.count, 1)[:, None]
        factor = (
            theta.channel_var[self.labels].reshape(-1, 1) * theta.frame_var(series.edges)[layers]
        )
        variance = factor * self.noise_var[:, None] * (1 + (1 + x.shape[-1]) / known)
        sds = np.where(series.count[:, None] > 0, np.sqrt(np.maximum(variance, self.floor)), np.inf)
        return GapField(filled, theta, self.labels, unexplained * np.sqrt(factor), sds)

    @cached_property
    def _gaps(self) -> GapField:
        bridged = gaps.Holes.of(self.series).bridged(self.series)
        field = self._field(Filled(self.series, self.theta.mix, bridged))
        for _ in range(ROUNDS if self.loadings.size else 0):
            field = self._field(Filled(self.series, self.theta.mix, field.mean()))
        return field

    def _of_states(self, rng: Rng) -> np.ndarray | float:
        """(G,): the variance that the gaps owe to the states' uncertainty.

        Only errors that read no gap of their own series count as evidence, so the states of a blank
        frame are known only from the frames around it. A first state is taken to vary as the others
        do: its own parameters were fitted to the frame as it was filled in.
        """
        if not self.loadings.size:
            return 0.0
        series, theta, seen = self.series, self.theta, self.series.seen.copy()
        for lag in range(1, OPENING + 1):
            seen[:, lag:] &= series.seen[:, :-lag]
        seen = seen.T.reshape(-1, *series.frame_shape)
        blank = Series.from_video(np.zeros(seen.shape), 0.0, seen)
        loadings, first = [self.loadings] * len(self.member), self._states.second.mean(axis=1)
        dynamics = replace(theta.dynamics, initial_cov=theta.dynamics.initial_cov + first)
        evidence = layered.evidence(blank, self.member / self.scales, loadings)[0]
        conditional = chain.condition(dynamics, evidence.over(theta.noise_var), series.edges)
        conditional = conditional._replace(offset=0 * conditional.offset)
        rho = np.sqrt(theta.factors[..., stencil.ages(series.edges)])[self.labels]
        noise = rng.standard_normal((DRAWS, *conditional.offset.shape))
        noise /= np.sqrt(np.mean(noise**2, axis=0))  # or luck would set a whole frame's variance
        draws = (chain.sample(conditional, x) for x in noise)
        return self._gaps.squared_changes(
            rho * pixel_signal(self.labels, self.loadings, x) for x in draws
        )

    @cached_property
    def _values(self) -> np.ndarray:
        """(M, T): the clip with its gaps' posterior mean."""
        values = self.series.values
        if len(self.series.holes[0]):
            values = values.copy()
            values[self.series.holes[:2]] = self._gaps.mean()
        return values

    @cached_property
    def _states(self) -> Paths:
        filled = Filled(self.series, self.theta.mix, self._values[self.series.holes[:2]])
        return self._paths(filled.own(self.theta, self.labels))

    @cached_property
    def _dynamics(self) -> Dynamics:
        """Of the states after the clip's last one."""
        states = self._states
        if not states.mean.size:
            return self.theta.dynamics
        steady = stationary.stabilized(self.theta.dynamics, states.second.mean(axis=1))
        mean, cov = chain.advance(steady, states.mean[:, -1], np.asarray(states.cov)[:, -1])
        return replace(steady, initial_mean=mean, initial_cov=cov)

    @cached_property
    def _terms(self) -> np.ndarray:
        """EM leaves the terms stable. Any that are not, such as edited ones, are damped."""
        u = self.theta.mix[self.labels] @ self._values.reshape(len(self.labels), self.shape[2], -1)
        noise = (self.member @ self.scales * self.theta.noise_var)[:, None] * self.theta.channel_var
        gains = self.member @ np.mean(u**2, axis=2) / (noise + 1e-300)
        terms = self.theta.terms.copy()
        for at in np.ndindex(gains.shape):
            terms[at] = waves.stabilized(terms[at], max(gains[at], 1))
        return terms

    def _recursion(self, paths: int = 1, dtype: type = np.float64) -> Recursion:
        labels, alive = self.labels.reshape(self.shape[:2]), self.series.count > 0
        alive = alive.reshape(self.shape) & (labels >= 0)[..., None]
        return Recursion(self._terms, self.theta.mix, labels, alive, paths, dtype)

    def _after_the_clip(self) -> Recursion:
        recursion, last = self._recursion(), self._values[:, -self.last_frames :]
        recursion.restart(*last.T.reshape(-1, *self.shape, 1))
        return recursion

    def _drive(self, ahead: int, x: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
        """Compute ρ (c·x + noise) in the frame `ahead` of the next.

        The states are (K, n, path), and the noise is (M, path).
        """
        rho = np.sqrt(self.theta.factors[self.labels, :, min(self.last_frames + ahead, OPENING)])
        drive = np.zeros((len(self.loadings), x.shape[-1]), x.dtype) + noise
        for j, _, rows in self.blocks() if x.size else ():
            drive[rows] += self.loadings[rows] @ x[j]
        drive *= rho.reshape(-1, 1)
        return drive.reshape(*self.shape, -1)

    def _noise(self, paths: int, rng: Rng) -> np.ndarray:
        dof = self.series.per_series(self.theta.dofs[self.labels])[:, None]
        return np.sqrt(self.noise_var)[:, None] * tails.draw(dof, (len(dof), paths), rng)

    def _errors(self, frames: int, paths: int, rng: Rng, heavy: bool) -> Iterator[np.ndarray]:
        """Draw a forecast's error in each frame, (M, path), in units of the video's sd.

        Unless the tails are `heavy`, the noise is uniform: quick to draw, and of the right
        variance.

        A clip is drawn first. Its mean is the error of the pixels' means, on which the forecast
        starts too low by as much, and to which it settles.
        """
        k, n, unit = *self.theta.dynamics.initial_mean.shape, self.variance**0.5
        dynamics = replace(self._dynamics, initial_mean=np.zeros((k, n)))
        # The loadings' errors count as more noise, and each scale is its posterior mean.
        known = np.maximum(self.series.count, 1)
        wider = np.sqrt((1 + n / known) * (1 + 2 / np.maximum(known + self.theta.dof - 3, 1)))[
            :, None
        ]
        width = (wider * np.sqrt(12 * self.noise_var[:, None]) / unit).astype(np.float32)

        def run(recursion: Recursion, frames: int, heavy: bool) -> Iterator[np.ndarray]:
            count = recursion.paths
            x = [simulate(dynamics, rng.standard_normal((k, frames, n))) for _ in range(count)]
            for t, now in enumerate(np.array(np.transpose(x, (2, 1, 3, 0)) / unit, np.float32)):
                if heavy:
                    noise = wider * self._noise(count, rng) / unit
                else:
                    noise = width * (rng.random((len(width), count), np.float32) - 0.5)
                yield recursion.step(self._drive(t, now, noise))

        length, few = min(self.series.n_frames, SETTLED), max(paths // 4, 1)
        clip = islice(run(self._recursion(few, np.float32), 2 * length, False), length, None)
        level = np.tile(sum(clip) / np.sqrt(length * self.series.n_frames), paths // few)
        recursion = self._recursion(paths, np.float32)
        recursion.restart(*[level] * self.last_frames)
        for frame in run(recursion, frames, heavy):
            yield (frame - level).reshape(-1, paths)

    @cached_property
    def _variances(self) -> dict[int, np.ndarray]:
        return {}

    def _forecast_variance(self, ahead: int) -> np.ndarray:
        if ahead not in self._variances:
            errors = self._errors(min(ahead, SETTLED), PATHS, np.random.default_rng(0), False)
            squares = np.transpose([np.vecdot(e, e) for e in errors]) / PATHS
            squares = np.pad(squares.astype(float), [(0, 0), (0, ahead - squares.shape[1])], "edge")
            variance = np.maximum(squares * self.variance, self.floor)
            self._variances[ahead] = np.where(self.series.count[:, None], variance, self.variance)
        return self._variances[ahead]

    def half_width(self, prob: float, ahead: int) -> float:
        """For a forecast, the quantile of errors that are drawn with the noise's own tails."""
        if not ahead:
            return super().half_width(prob, ahead)
        rows = self.rows[self.series.count[self.rows] > 0]
        paths, frames = int(np.clip(20_000 // len(rows), 1, 16)) * 4, min(ahead, SHAPE_FRAMES)
        errors = np.stack(list(self._errors(frames, paths, np.random.default_rng(1), True)), 1)
        sds = np.sqrt(self._forecast_variance(ahead)[rows, :frames, None] / self.variance)
        return float(np.quantile(np.abs(errors[rows]) / sds, prob))

    def moments(self, ahead: int) -> Iterator[Moments]:
        """The model has no noise to remove from a value that was seen, beyond its rounding."""
        if not ahead:
            variance = np.where(self.series.seen, self.floor, self.variance)
            if len(self.series.holes[0]):
                rng = np.random.default_rng(0)
                variance[self.series.holes[:2]] = self._gaps.variance(DRAWS, rng) + self._of_states(
                    rng
                )
            yield self.rows, self._values[self.rows], variance[self.rows]
            return
        recursion, dynamics = self._after_the_clip(), self._dynamics
        x = simulate(dynamics, np.zeros((len(self.member), ahead, self.loadings.shape[1])))
        mean = [recursion.step(self._drive(t, x[:, t, :, None], 0.0)) for t in range(ahead)]
        variance = self._forecast_variance(ahead)
        yield self.rows, np.reshape(mean, (ahead, -1)).T[self.rows], variance[self.rows]

    def log_predictive(self, following: Series) -> np.ndarray:
        states = self._states
        last = states.mean[:, -1], np.asarray(states.cov)[:, -1]
        given = self._values[:, -self.last_frames :], last, self.floor
        frames = log_densities(self.fitted, self.theta, self.series, following, *given)
        return np.stack([self.member @ frame.sum(axis=0).ravel() for frame in frames], axis=1)

    def simulate(self, frames: int, noise: bool, rng: Rng) -> Iterator[Values]:
        """Draw new frames from the model.

        Noise is what keeps the texture moving, so it is always drawn. Without `noise`, a frame is
        what the ones before it predict.
        """
        recursion, shape = (
            self._after_the_clip(),
            (len(self.member), frames, self.loadings.shape[1]),
        )
        x = simulate(self._dynamics, rng.standard_normal(shape))[..., None]
        for t in range(frames):
            expected = None if noise else recursion.following(self._drive(t, x[:, t], 0.0))
            frame = recursion.step(self._drive(t, x[:, t], self._noise(1, rng)))
            shown = frame if expected is None else expected
            yield slice(t, t + 1), self.rows, shown.reshape(-1, 1)[self.rows]
