"""The local model's parameters, its unknowns, and its view of a clip."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import ndimage

from ldt_ppl.models import layered
from ldt_ppl.models.local import gaps, stencil
from ldt_ppl.models.state import ABSENT, Point, State, Theta
from ldt_ppl.runtime.memo import Memo
from ldt_ppl.video.grid import OPENING
from ldt_ppl.video.series import Series


def _absent() -> Any:
    return field(default_factory=lambda: ABSENT)


@dataclass(frozen=True)
class LocalTheta(Theta):
    terms: np.ndarray = _absent()  # θ (K, D, offset)
    channel_var: np.ndarray = _absent()  # ρ² (K, D)
    mix: np.ndarray = _absent()  # M (K, D, D)
    opening_var: np.ndarray = _absent()  # (K, OPENING)
    noise_dof: np.ndarray = _absent()  # ν (K,); absent for Gaussian noise

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        theta = Theta.of(values)
        terms = np.array(values["local_terms"], float)
        terms = terms.reshape(len(theta.noise_var), -1, terms.shape[-1])
        k, d = terms.shape[:2]
        unset = {
            "channel_var": np.ones((k, d)),
            "color_mix": np.eye(d),
            "opening_var": np.ones((k, OPENING)),
            "noise_dof": ABSENT,
        }
        channel_var, mix, *rest = (
            x if values.get(name) is None else np.array(values[name], float, order="C")
            for name, x in unset.items()
        )
        shared = theta.dynamics, theta.noise_var, theta.loadings, theta.dof
        return cls(*shared, terms, channel_var, mix * np.ones((k, 1, 1)), *rest, lines=theta.lines)

    def arrays(self, frame_shape: tuple[int, ...]) -> Point:
        own = {"local_terms": self.terms, "channel_var": self.channel_var, "color_mix": self.mix}
        own = {"local_terms": self.terms[:, 0]} if len(frame_shape) == 2 else own
        own |= {"noise_dof": self.noise_dof} if self.noise_dof.size else {}
        return super().arrays(frame_shape) | own | {"opening_var": self.opening_var}

    @property
    def dofs(self) -> np.ndarray:
        """(K,): ν, which is infinite for Gaussian noise."""
        return self.noise_dof if self.noise_dof.size else np.full(len(self.terms), np.inf)

    @property
    def factors(self) -> np.ndarray:
        """(K, D, age): ρ²."""
        by_age = np.c_[self.opening_var, np.ones(len(self.terms))]
        return self.channel_var[..., None] * by_age[:, None]

    def frame_var(self, edges: np.ndarray) -> np.ndarray:
        """(K, T): the factor on each frame's variance."""
        return np.c_[self.opening_var, np.ones(len(self.terms))][:, stencil.ages(edges)]

    def log_jacobian(self, errors: Series) -> np.ndarray:
        """(K, N): of dividing the errors by each channel's and each frame's factor."""
        logs = errors.n_frames * np.log(self.channel_var) + np.log(
            self.frame_var(errors.edges)
        ).sum(axis=1, keepdims=True)
        if errors.count.all():
            return np.broadcast_to(-0.5 * logs.sum(axis=1)[:, None], (len(logs), errors.n_pixels))
        return -0.5 * logs @ (errors.count > 0).reshape(errors.n_pixels, -1).T


@dataclass(frozen=True)
class LocalState(State):
    gaps: np.ndarray = _absent()  # (G,): the last draw, or the mean of q
    gap_variances: np.ndarray = _absent()  # (G,) under q, along the directions of `gaps.sweep`
    typical_scale: np.ndarray | float = 1.0  # (K,): of each layer's pixels, at the last M-step
    resting: np.ndarray | int = 0  # (K,): the M-steps that are still to skip each layer's terms
    gaps_stay: bool = False  # in mean-field steps


class Filled:
    """A clip whose gaps are filled in.

    `video` is (row, col, channel, time), and `mix` is each layer's. With `variances` the gaps are
    uncertain, and all sums are expected ones.
    """

    def __init__(
        self, series: Series, mix: np.ndarray, values: np.ndarray, variances: np.ndarray = ABSENT
    ) -> None:
        self.source, self.mix, self.gaps, self.variances = series, mix, values, variances
        self.edges, self.alive = series.edges, (series.count > 0).reshape(series.n_pixels, -1)
        self.shape = (*series.frame_shape[:2], series.channels, series.n_frames)
        self._last: tuple[np.ndarray, Series] | None = None

    @classmethod
    def kept(cls, memo: Memo, series: Series, mix: np.ndarray, values: np.ndarray) -> "Filled":
        """The one that `memo` holds, if it is of the same clip. Its errors are then known."""
        same = series, memo.steady("mix", mix), memo.steady("gaps", values)
        return memo("filled", same, lambda: cls(*same))

    @cached_property
    def video(self) -> np.ndarray:
        video = self.source.values
        if len(self.gaps):
            video = video.copy()
            video[self.holes[:2]] = self.gaps
        return video.reshape(self.shape)

    @cached_property
    def holes(self) -> gaps.Holes:
        return gaps.Holes.of(self.source)

    def mixed(self, layer: int) -> np.ndarray:
        """The video as a layer's terms read it."""
        return self.video if self.source.channels == 1 else self.mix[layer] @ self.video

    def _spread(self, layer: int) -> np.ndarray:
        """The variance of `mixed`."""
        return gaps.spread(self.holes, self.variances, gaps.slopes(self.mix)[layer], self.shape)

    def _filtered(
        self,
        read: Callable[[int], np.ndarray],
        terms: np.ndarray,
        layers: np.ndarray,
        gains: np.ndarray | float = 1.0,
        out: np.ndarray | None = None,
    ) -> np.ndarray:
        """`stencil.filtered`, of what each layer `read`s."""
        shape = len(layers), *self.alive.shape, self.shape[-1]
        out = np.zeros(shape) if out is None else out.reshape(shape)
        if self.source.channels == 1:
            stencil.filtered(read(0), terms, self.edges, layers, gains, out)
        for j in range(len(terms) if self.source.channels > 1 else 0):
            if (layers == j).any():
                own = np.where(layers == j, j, -1)
                stencil.filtered(read(j), terms, self.edges, own, gains, out)
        out[:, ~self.alive] = 0.0
        return out

    def _described(self, errors: np.ndarray, theta: LocalTheta, layers: np.ndarray) -> Series:
        """The series of the errors in (J, N) `layers`."""
        series, copies = self.source.completed(errors), self._copies(theta)
        if not (len(self.variances) or copies.any()):
            return series
        energy = np.vecdot(errors, errors).astype(float)
        if len(self.variances):
            energy += self.error_variances(theta, layers).sum(axis=-1)
        energy = np.where(copies[layers] & self.alive, energy[..., :1], energy)
        energy = energy.reshape(series.values.shape[:-1])
        return replace(series, energy=series.by_layer(energy, series.values))

    def _copies(self, theta: LocalTheta) -> np.ndarray:
        """Mark the later channels that have no noise of their own, (K, D).

        Grey video that was saved in colour has them. Their errors of 0 would shrink each pixel's
        scale, so the first channel's sum of squares stands for theirs.
        """
        later = np.arange(self.source.channels) > 0
        return later & (theta.noise_var[:, None] * theta.channel_var < 2 * self.source.least_noise)

    def error_variances(self, theta: LocalTheta, layers: np.ndarray) -> np.ndarray:
        """(J, pixel, channel, time): what uncertain gaps add to the squares of those errors."""
        return self._filtered(self._spread, -(theta.terms**2), layers, 1 / theta.factors)

    def each(self, theta: LocalTheta) -> Series:
        """What each layer's terms leave unexplained, over the factors: values (J, M, T), by slot.

        A later call filters only the layers that have changed, and overwrites their values.
        """
        layers = self.source.reach_of(len(theta.terms)).layers
        given = np.dstack([theta.terms, theta.factors, self._copies(theta)])
        if self._last is None:
            some = layers
            out: np.ndarray = np.zeros((len(layers), *self.shape), stencil.precision(self.video))
        else:
            before, kept = self._last
            if not (changed := np.any(given != before, axis=(1, 2))).any():
                return kept
            some, out = np.where(changed[layers], layers, -1), kept.values
        errors = self._filtered(self.mixed, theta.terms, some, theta.factors**-0.5, out)
        self._last = given, self._described(errors, theta, layers)
        return self._last[1]

    def own(self, theta: LocalTheta, labels: np.ndarray) -> Series:
        """The same for each pixel's own layer, always in float64."""
        layers = labels.astype(np.int16)[None]
        errors = self._filtered(self.mixed, theta.terms, layers, theta.factors**-0.5)
        return self._described(errors, theta, layers)

    def counts(self, weights: np.ndarray) -> np.ndarray:
        """(K, D): the values of each channel, summed with (K, N) weights."""
        return weights @ self.alive * float(self.shape[-1])

    def grams(
        self,
        weights: np.ndarray,
        frame_var: np.ndarray,
        away: np.ndarray,
        n_terms: int,
        tau: np.ndarray | None = None,
    ) -> np.ndarray:
        """Compute `stencil.gram` for each layer and channel, (K, D, ...).

        `weights` are (K, N), the directions to leave out (K, T, n), and the values' weights `tau`
        (M, T).
        """
        channels = self.source.channels
        grams = np.empty((len(weights), channels, n_terms + 1, n_terms + 1))
        for j, own in enumerate(grams):
            u, spread = self.mixed(j), self._spread(j) if len(self.variances) else None
            for d in range(channels):
                given, gains = (self.edges, d, weights[j] * self.alive[:, d]), frame_var[j] ** -0.5
                of_values = None if tau is None else tau[d::channels]
                own[d] = stencil.gram(u, *given, gains, away[j], n_terms, of_values)
                if spread is not None:
                    own[d] += np.diag(stencil.shifted_sums(spread, *given, n_terms) @ gains**2)
        return grams

    def swept(
        self,
        theta: LocalTheta,
        layers: np.ndarray,
        weights: np.ndarray,
        loadings: Iterable[np.ndarray],
        design: np.ndarray,
        noises: Sequence[np.ndarray],
        tau: np.ndarray | None = None,
    ) -> "Filled":
        """Return the clip after a sweep of the gaps for each of `noises`.

        `layers` and `weights`, q(z)/s, are (J, N). Each of the J `loadings` is (M, n), on the
        (K, T, n) `design`. Only the pixels that read a gap are filtered.
        """
        tau, frame_var = ABSENT if tau is None else tau.ravel(), theta.frame_var(self.edges)
        holed = np.zeros(self.shape[:2], bool)
        holed.flat[self.holes.series // self.shape[2]] = True
        near = ndimage.maximum_filter(holed, 2 * stencil.reach_of(theta.terms.shape[2]) + 1)
        layers = np.where(near.ravel(), layers, -1).astype(np.int16)
        errors = self._filtered(self.mixed, theta.terms, layers)
        for error, own, c in zip(errors, layers, loadings, strict=True):
            for j in np.unique(own[own >= 0]) if design.size else ():
                signal = (
                    c.reshape(*self.alive.shape, -1)[own == j]
                    * theta.channel_var[j, :, None] ** 0.5
                )
                error[own == j] -= np.tensordot(signal, design[j].T * frame_var[j] ** 0.5, 1)
        layers = np.maximum(layers, 0)
        weights = (
            weights[..., None] * self.alive / (theta.noise_var[:, None] * theta.channel_var)[layers]
        )
        moved, moves = np.zeros(self.shape), (gaps.directions(self.mix), gaps.slopes(self.mix))
        given = weights, 1 / frame_var.copy(), tau, layers, theta.terms, moves, self.edges
        for noise in noises:
            variances = gaps.sweep(self.holes, moved, errors, *given, noise)
        values = self.gaps + moved.reshape(self.alive.size, -1)[self.holes[:2]]
        return Filled(self.source, self.mix, values, variances)


def pixel_signal(
    labels: np.ndarray, loadings: np.ndarray, states: np.ndarray
) -> np.ndarray | float:
    """(pixel, channel, time): c·xₜ in the layers of the flat `labels`."""
    if not states.size:
        return 0.0
    by_pixel = loadings.reshape(1, len(labels), -1, states.shape[-1])
    return np.moveaxis(layered.signal(labels[None], states, by_pixel)[:, 0], 0, -1)
