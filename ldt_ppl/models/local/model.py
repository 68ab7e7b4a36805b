"""The local model: the hierarchical one, on what each value's surroundings leave unexplained.

With d = y - mean, j the pixel's layer and u = M[j] d the channels as that layer mixes them,

    u[i, t] = Σₖ θ[j, k] u[(i, t) - k] + ρ[j] (cᵢ·xₜ + √(sᵢ r[j]) w)      in each channel.

ρ is 1 in the first channel, but larger in a clip's two opening frames, which lack regressors.
The noise w has variance 1, and is Student t with ν[j] degrees of freedom (`tails`). EM takes it as
Gaussian, which estimates the same means and variances and costs far less; ν is fitted last.
Every offset points backwards and M is unit triangular, so the Jacobian is Π 1/ρ. The offsets read
values whatever their labels, so the (layer, pixel) table stays exact.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from ldt_ppl.labels import potts
from ldt_ppl.models.base import SETTLING, Model, Update
from ldt_ppl.models.hierarchical import collapsed
from ldt_ppl.models.hierarchical.collapsed import PixelSums
from ldt_ppl.models.hierarchical.model import Hierarchical, collapse, mean_of
from ldt_ppl.models.local import estimates, gaps, stencil, tails
from ldt_ppl.models.local.predict import LocalPredictor
from ldt_ppl.models.local.state import Filled, LocalState, LocalTheta
from ldt_ppl.models.local.sweep import LocalSweep
from ldt_ppl.models.predict import PointEstimate, Predictor, WithLines
from ldt_ppl.models.start import layer_rhythms, steady_lines
from ldt_ppl.models.state import ABSENT, Point, Problem, State, Statistics, Theta
from ldt_ppl.params import DYNAMICS, OF_LINES
from ldt_ppl.statespace.dynamics import Dynamics, Paths
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.grid import NEAR, OPENING, STENCIL
from ldt_ppl.video.series import Series

GAP_SWEEPS = 2  # in one mean-field step
SETTLED, REST = 0.004, 3  # terms that change their squared errors by less skip so many M-steps
QUIET = 0.1  # of a layer's mean variance
FILL_ROUNDS = 8  # before a fit's pixels are estimated from a clip with gaps


class _OnErrors(Hierarchical):
    def noise_floor(self, problem: Problem) -> float:
        return max(super().noise_floor(problem), problem.series.rounding)


class Local(_OnErrors):
    name, theta, sweep = "local", LocalTheta, LocalSweep
    parameters = ("local_terms", "noise_dof", "opening_var", "channel_var", "color_mix", *OF_LINES)
    latents = Hierarchical.latents | {"gaps": ("gap",)}
    state_dim, state_dims, sweeps = None, (0, 4, 12), 1
    worthwhile = 0.05  # weak states add little to the terms, which magnify their errors
    strength = 1.0  # at a border the terms read the other layer, so the table there says little

    def floats_per_series(self, k: int, n: int, frames: int) -> float:
        return super().floats_per_series(k, n, frames) + (k + 2) * frames

    def floats_for_gaps(self, k: int, frames: int) -> float:
        return (3 * k + 4) * frames

    def pixel_mean(self, footage: Footage) -> np.ndarray:
        """Each pixel's mean, with its gaps bridged.

        The error of the seen values' mean differs from one pixel to the next, and in a smooth
        texture it would outweigh the innovations.
        """
        seen, mean = footage.seen(), footage.pixel_mean.copy()
        if (some := seen.any(axis=0) & ~seen.all(axis=0)).any():
            video, seen = footage.video[:, None, some], seen[:, None, some]
            series = Series.from_video(video, mean[some], seen)
            holes = gaps.Holes.of(series)
            mean[some] += np.bincount(holes.series, holes.bridged(series)) / footage.n_frames
        return mean

    def for_states(
        self, problem: Problem, labels: np.ndarray, k: int, pixels: np.ndarray
    ) -> tuple[Model, Series]:
        """What the local terms alone leave unexplained, where it was seen and past the opening."""
        state, series = _state(self.start(problem, labels, k, 0)), problem.series
        theta, own = _local(state.theta), labels.ravel()[pixels]
        errors = _filled(problem, state).each(theta).within(own, pixels)
        usual = series.seen[series.per_series(pixels)] & (stencil.ages(series.edges) == OPENING)
        if theta.n_waves:
            fitted = _OnErrors().fitted(errors, theta, own, state.paths)
            errors = errors.minus(fitted.line_signal(errors))
        video, seen = (x.T.reshape(-1, *errors.frame_shape) for x in (errors.values, usual))
        return _OnErrors(), Series.from_video(video, 0.0, seen, series.rounding, series.edges)

    def start(self, problem: Problem, labels: np.ndarray, k: int, n: int) -> State:
        given = problem.series, labels, n
        return problem.memo("start", given, lambda: self._start(problem, labels, k, n))

    def _start(self, problem: Problem, labels: np.ndarray, k: int, n: int) -> State:
        """Start θ by least squares on what the principal components leave.

        Each pixel is taken at one contrast, with next to no weight on the opening frames. The
        variances and the states, by PCA of the errors, follow.
        """
        series, flat, floor = problem.series, labels.ravel(), self.noise_floor(problem)
        mix, ones = estimates.color_mix(series, flat, k), np.ones((k, series.channels))
        filled = Filled.kept(problem.memo, series, mix, gaps.Holes.of(series).bridged(series))
        variance = series.per_pixel(series.energy) / series.n_frames
        member = potts.one_hot(flat, k)
        weights = (
            _thinned(problem, member) * member / (variance + 0.1 * np.median(variance) + floor)
        )
        rhythms = layer_rhythms(problem, labels, k)
        lines = steady_lines(series, labels, rhythms)
        ages, raw = stencil.ages(series.edges), self.start_with(problem, labels, rhythms, n)
        away = lines.after(raw.paths).mean * (ages == OPENING)[:, None]
        away = np.linalg.qr(away).Q * away.any(axis=1, keepdims=True)
        grams = filled.grams(
            weights, np.tile(np.where(ages < OPENING, 1e4, 1.0), (k, 1)), away, len(STENCIL)
        )
        terms, opening = estimates.least_squares(grams), np.ones((k, OPENING))
        theta = LocalTheta(
            Dynamics.none(k), ones[:, 0], ABSENT, Theta.dof, terms, ones, mix, opening, lines=lines
        )
        some = weights.any(axis=0)
        errors = filled.own(theta, np.where(some, flat, -1)).values.reshape(len(some), -1)[some]
        power = (
            weights[:, some] @ errors**2 / np.maximum(weights.sum(axis=1), 1e-300)[:, None]
        ).reshape(*ones.shape, -1) + floor
        usual = power[..., ages == ages.max()].mean(axis=2)
        by_age = [(power[..., ages == a].mean(axis=2) / usual).mean(axis=1) for a in range(OPENING)]
        theta = replace(
            theta, channel_var=usual / usual[:, :1], opening_var=np.maximum(by_age, 1).T
        )
        first = self.start_with(replace(problem, series=filled.each(theta)), labels, rhythms, n)
        theta = replace(theta, dynamics=first.theta.dynamics, noise_var=first.theta.noise_var)
        return LocalState(theta, first.probs, first.paths, gaps=filled.gaps)

    def settle(
        self, problem: Problem, state: State, learn: bool, rounds: int = SETTLING
    ) -> tuple[Problem, State]:
        """A few gaps keep their first guess meanwhile."""
        state = replace(_state(state), gaps_stay=problem.series.few_gaps)
        problem, state = super().settle(problem, state, learn, rounds)
        return problem, replace(_state(state), gaps_stay=False)

    def signature(self, theta: Theta) -> np.ndarray:
        return _local(theta).terms[..., : len(NEAR)].reshape(len(theta.noise_var), -1)

    def point(self, problem: Problem, state: State) -> Point:
        return super().point(problem, state) | {"gaps": _state(state).gaps}

    def state_at(self, point: Point, state: State) -> State:
        new = super().state_at(point, state)
        return replace(_state(state), **vars(new), gaps=point["gaps"], gap_variances=ABSENT)

    def from_draws(self, problem: Problem, theta: Theta, draws: Iterable[Point]) -> Statistics:
        local, k, parts, openings = _local(theta), len(theta.noise_var), [], []
        for point in draws:
            labels = point["labels"].ravel()
            filled = Filled.kept(problem.memo, problem.series, local.mix, point["gaps"])
            errors, none = filled.each(local), Paths.none(k, problem.series.n_frames)
            point = {"states": none.mean} | point
            parts.append(self.of_draw(errors, theta, point))
            weights = potts.one_hot(labels, k) / point["scales"].ravel()
            openings.append(
                _opening_sums(
                    errors, weights, parts[-1].own, _design(theta, point, errors.n_frames)
                )
            )
        stats = mean_of(parts)
        return stats._replace(own=(stats.own, np.mean(openings, axis=0), weights))

    def mean_field(self, problem: Problem, state: State) -> tuple[np.ndarray, Update]:
        now, theta = _state(state), _local(state.theta)
        filled = _filled(problem, now)
        first = collapse(filled.each(theta), theta, state.paths)
        table = first.table + theta.log_jacobian(first.series)

        def update(probs: np.ndarray) -> tuple[State, Statistics]:
            pixels, clip, reach = first, filled, filled.source.reach_of(len(probs))
            if len(clip.gaps) and not now.gaps_stay:
                # A pixel with no label yet takes its likeliest, or nothing would hold its gaps.
                every = np.where(probs.any(axis=0), probs, table == table.max(axis=0))
                given = reach.layers, reach.by_slot(every * first.shape / first.rate)
                loadings, still = map(first.mean_loadings, reach.layers), 0 * clip.gaps
                clip = clip.swept(theta, *given, loadings, first.paths.mean, [still] * GAP_SWEEPS)
                pixels = collapse(clip.each(theta), theta, state.paths)
            new, stats = self.updated(pixels, state, probs)
            entropy = new.entropy + 0.5 * (1 + np.log(2 * np.pi * clip.variances)).sum()
            new = replace(
                _state(new), gaps=clip.gaps, gap_variances=clip.variances, entropy=entropy
            )
            weights = probs * pixels.shape / pixels.rate
            more = clip.error_variances(theta, reach.layers) if len(clip.variances) else None
            opening = _opening_sums(
                pixels.series, weights, stats.own, theta.lines.after(new.paths).mean, more
            )
            return new, stats._replace(own=(stats.own, opening, weights))

        return table, update

    def maximize(self, problem: Problem, state: State, stats: Statistics) -> State:
        """Run the M-step, as a sequence of conditional maxima.

        First come the opening frames' factors, then the hierarchical M-step, and then the terms and
        the channels' factors.
        """
        theta, (sums, (own, shared), weights) = _local(state.theta), stats.own
        if "opening_var" not in problem.fixed:
            frames = np.bincount(stencil.ages(problem.series.edges), minlength=OPENING)[:OPENING]
            expected = (sums.series * theta.noise_var)[:, None] * frames
            by = np.maximum(estimates.best_divisor(own, shared, expected), theta.opening_var**-0.5)
            by[np.broadcast_to(_state(state).resting, len(by)) > 0] = 1.0
            saved = own * (1 - by**-2) - 2 * shared * (1 - 1 / by)
            stats = stats._replace(squares=stats.squares - saved.sum(axis=1))
            state = replace(state, theta=replace(theta, opening_var=theta.opening_var * by**2))
        plain = Model.maximize(self, problem, state, stats)
        state = self.expanded(problem, plain, sums)
        alpha = state.theta.noise_var / plain.theta.noise_var  # by which the scales were divided
        weights = weights * alpha[:, None]
        state = replace(_state(state), typical_scale=_typical_scale(state.probs, weights))
        return self.maximize_terms(problem, state, weights)

    def maximize_terms(self, problem: Problem, state: LocalState, weights: np.ndarray) -> State:
        """Update θ and ρ, given (K, N) `weights` q(z)/s, with the loadings integrated out.

        The loadings and θ can both explain a rhythm, so updating them in turn would take hundreds
        of steps. Terms that have settled rest for a few M-steps, with their factors, so the video
        need not be filtered again.
        """
        theta, floor = _local(state.theta), self.noise_floor(problem)
        filled, design = _filled(problem, state), theta.lines.after(state.paths)
        away = collapsed.whitening(design, theta.noise_var, slice(None))[0]
        resting, away = np.broadcast_to(state.resting, len(weights)), design.mean @ away.mT
        some = _thinned(problem, state.probs) & (resting == 0)[:, None]
        grams = filled.grams(
            some * weights, theta.frame_var(filled.edges), away, theta.terms.shape[2]
        )
        counts, terms, r = filled.counts(some * state.probs), theta.terms, theta.noise_var[:, None]
        if "local_terms" not in problem.fixed:
            terms = estimates.best_terms(
                problem, state, filled, weights, grams, counts, away, floor
            )
        # The noise has just been fitted to all pixels, so a sample of them only says what changes.
        before = np.sum(estimates.squares(grams, theta.terms) / theta.channel_var, axis=1)
        sampled = (counts.sum(axis=1) < filled.counts(state.probs).sum(axis=1)) & (before > 0)
        after = np.sum(estimates.squares(grams, terms) / theta.channel_var, axis=1)
        resting = np.where(resting, resting - 1, REST * (np.abs(after - before) < SETTLED * before))
        luck = np.divide(before, r[:, 0] * counts.sum(axis=1), np.ones(len(r)), where=sampled)
        best = estimates.squares(grams, terms) / np.maximum(counts * luck[:, None], 1e-6)
        best = np.maximum(best, floor) / r
        held = problem.fixed & {*DYNAMICS, "noise_var", "channel_var"}
        free = (counts > 1e-6) & ("channel_var" not in held)
        free[:, 0] &= not held
        factors = np.where(free, best, theta.channel_var)
        first = factors[:, 0]  # it stays 1: the states and the noise take its change instead
        theta = replace(theta, terms=terms, channel_var=factors / first[:, None])
        state = replace(state, theta=theta, resting=resting)
        turn = np.sqrt(first)[:, None, None] * np.eye(state.paths.mean.shape[-1])
        return state if held else self.rescaled(problem, state, turn, first)

    def for_em(self, theta: Theta) -> Theta:
        return replace(_local(theta), noise_dof=ABSENT)

    def concluded(self, problem: Problem, state: State) -> Theta:
        """Add each layer's likeliest ν, given its errors in the first channel.

        The later ones may have next to no errors of their own, as in grey video that was saved in
        colour.
        """
        theta, series = _local(state.theta), problem.series
        labels = state.labels(problem.lattice).ravel()
        some = _thinned(problem, potts.one_hot(labels, len(theta.terms))).any(axis=0)
        filled, labels = (
            Filled.kept(problem.memo, series, theta.mix, _state(state).gaps),
            labels[some],
        )
        errors = filled.each(theta).within(labels, some)
        fitted = Hierarchical.pixels(self, errors, theta, labels, state.paths)
        sds, dofs = np.sqrt(fitted.scales * theta.noise_var[labels])[:, None], []
        usual = series.seen[:: series.channels][some] & (stencil.ages(series.edges) == OPENING)
        for j, x in enumerate(theta.lines.after(state.paths).mean):
            rows = (own := np.flatnonzero(labels == j)) * series.channels
            left = (errors.values[rows] - fitted.loadings[rows] @ x.T) / sds[own]
            dofs.append(tails.likeliest_dof(left[usual[own]]))
        return replace(theta, noise_dof=np.array(dofs))

    def forecast_entropy(self, problem: Problem, state: State) -> np.ndarray:
        """The entropy of a typical pixel's next value, over the clip, which `score` measures.

        It hardly changes while the terms and the states trade a rhythm, as they can for dozens of
        iterations.
        """
        theta, frames = _local(state.theta), problem.series.n_frames
        loadings = collapsed.whitening(state.paths, theta.noise_var, slice(None))[1] / frames
        noise = theta.noise_var * _state(state).typical_scale
        return (np.log(noise) + np.log(theta.channel_var).mean(axis=1) + loadings) / 2

    def pixels(
        self, series: Series, theta: Theta, labels: np.ndarray, paths: Paths
    ) -> PointEstimate:
        """A fit does not keep its gaps, so they are estimated again, in turn with the pixels."""
        local = _local(theta)
        filled = Filled(series, local.mix, gaps.Holes.of(series).bridged(series))
        fitted = super().pixels(filled.own(local, labels), theta, labels, paths)
        for _ in range(min(len(filled.gaps), 1) * (1 if series.few_gaps else FILL_ROUNDS)):
            given = labels[None], 1 / fitted.scales[None], [fitted.loadings], paths.mean
            filled = filled.swept(local, *given, [0 * filled.gaps] * GAP_SWEEPS)
            fitted = super().pixels(filled.own(local, labels), theta, labels, paths)
        return fitted

    def predictor(self, fitted: PointEstimate, series: Series) -> Predictor:
        return WithLines.around(LocalPredictor, fitted, series)


def _local(theta: Theta) -> LocalTheta:
    assert isinstance(theta, LocalTheta)
    return theta


def _state(state: State) -> LocalState:
    assert isinstance(state, LocalState)
    return state


def _filled(problem: Problem, state: LocalState) -> Filled:
    given = problem.series, _local(state.theta).mix, state.gaps
    if len(state.gap_variances):
        return Filled(*given, state.gap_variances)
    return Filled.kept(problem.memo, *given)


def _thinned(problem: Problem, probs: np.ndarray) -> np.ndarray:
    """(K, N): the pixels from which each layer's terms are estimated."""
    seen = problem.series.per_pixel(problem.series.count) > 0
    return np.array([stencil.thinned(q * seen, problem.series.n_frames) for q in probs])


def _typical_scale(probs: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(K,): the geometric mean of s in each layer, from q(z) and q(z)/s.

    Pixels that stand quite still count as `QUIET`. Their scales fall for dozens of iterations,
    which changes no forecast.
    """
    typical = np.ones(len(probs))
    for j in np.flatnonzero(weights.any(axis=1)):
        own = np.flatnonzero(weights[j])
        q, s = probs[j, own] + 1e-300, (probs[j, own] + 1e-300) / weights[j, own]
        typical[j] = np.exp(np.average(np.log(s + QUIET * np.average(s, weights=q)), weights=q))
    return typical


def _design(theta: Theta, point: Point, frames: int) -> np.ndarray:
    """(K, T, n + 2L): the states of a point, if it has any, and the lines' waves."""
    x = point.get("states", ABSENT)
    return theta.lines.after(Paths(x) if x.size else Paths.none(len(theta.noise_var), frames)).mean


def _opening_sums(
    errors: Series,
    weights: np.ndarray,
    sums: PixelSums,
    x: np.ndarray,
    more: np.ndarray | None = None,
) -> np.ndarray:
    """(2, K, OPENING): Σ w e² and Σ w e c·x in the frames of each age. `more` adds to e²."""
    ages = stencil.ages(errors.edges)
    early = np.flatnonzero(ages < OPENING)
    squares = errors.values[..., early].astype(float) ** 2
    if more is not None:
        squares = squares + more[..., early].reshape(squares.shape)
    own = np.vecmat(errors.per_series(weights), errors.by_layer(squares, errors.values))
    return np.array([own, np.vecdot(sums.shift, x)[:, early]]) @ np.eye(OPENING)[ages[early]]


MODEL = Local()
