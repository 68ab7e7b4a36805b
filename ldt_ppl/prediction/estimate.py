"""A fit with its labels, loadings and scales fixed at their estimates. What is left is linear and
Gaussian, with one state path for each layer or one for each pixel."""

from collections.abc import Iterator

import numpy as np

from ldt_ppl.inference.driver import make_problem
from ldt_ppl.inference.families import FAMILIES, with_states
from ldt_ppl.inference.problem import State, Theta
from ldt_ppl.kernels import kalman, layered, pixelwise, predict, spectrum
from ldt_ppl.kernels.chain import Evidence
from ldt_ppl.kernels.dynamics import Dynamics, Paths, add_up, simulate
from ldt_ppl.kernels.linalg import floored, outer
from ldt_ppl.labels import potts
from ldt_ppl.result import Result
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.series import Series

type Moments = tuple[np.ndarray, np.ndarray, np.ndarray]  # some series, and their mean and variance

BLOCK = 512  # pixels


def _starting_at(last: np.ndarray, dynamics: Dynamics) -> Dynamics:
    """Paths that go on from the fitted ones, and so inherit the amplitude of each oscillation."""
    a, q = dynamics.transition, dynamics.state_cov
    return Dynamics(a, q, np.matvec(a, last), q)


class Estimate:
    spread: np.ndarray  # (K, n, n): the mean of E[xₜxₜᵀ] over the fitted frames

    def __init__(self, result: Result) -> None:
        self.labels = result.labels.values.ravel()
        mean, inside = result.params.pixel_mean.values, result.labels.values >= 0
        footage = Footage(result.video.values, inside, mean, variance=np.nan)
        problem = make_problem(footage, result.label_prior, result.n_layers)
        paths = None if result.states is None else Paths(np.array(result.states))
        self.series, self.member = problem.series, potts.one_hot(self.labels, result.n_layers)
        self.state = State(Theta.of(result.params), self.member, paths)
        self.theta = self.state.theta
        self.loadings, self.scales = FAMILIES[result.model].pixel_models(problem, self.state)
        self.noise_var = self.series.per_series(self.scales * self.theta.noise_var[self.labels])

    def blocks(self) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """A layer, some of its pixels, and their series."""
        channels = self.series.channels
        for j in range(len(self.member)):
            members = np.flatnonzero(self.labels == j)
            for start in range(0, len(members), BLOCK):
                pixels = members[start : start + BLOCK]
                yield j, pixels, (pixels[:, None] * channels + np.arange(channels)).ravel()

    def loading_spread(self) -> np.ndarray:
        """(K, n, n): the mean of c cᵀ/s over each layer's series that were seen."""
        member = self.series.per_series(self.member) * (self.series.count > 0)
        weights = member / self.series.per_series(self.scales)
        gram = np.stack([(self.loadings.T * w) @ self.loadings for w in weights])
        return gram / np.maximum(member.sum(axis=1), 1)[:, None, None]

    def sustained(self) -> Dynamics:
        return spectrum.sustained(self.theta.dynamics, self.spread, self.loading_spread())

    def signal(self, ahead: int) -> Iterator[Moments]:
        """(series, time) moments of c·xₜ in the next frames or, with 0, in the fitted ones."""
        raise NotImplementedError

    def log_predictive(self, following: Series) -> np.ndarray:
        """(K, T): the log density of each following frame, given all earlier ones."""
        raise NotImplementedError

    def simulate(
        self, frames: int, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some series, and new values of c·xₜ for them."""
        raise NotImplementedError


class _LayerPaths(Estimate):
    def __init__(self, result: Result) -> None:
        super().__init__(result)
        paths = with_states(self.state, self.member, self._evidence(self.series)).paths
        assert paths is not None and paths.cov is not None
        self.paths, self.last = paths, (paths.mean[:, -1], paths.cov[:, -1])
        self.spread = paths.second[:, self.series.present].mean(axis=1)

    def _evidence(self, series: Series) -> Evidence:
        loadings = [self.loadings] * len(self.member)
        return layered.evidence(series, self.member / self.scales, loadings)[0]

    def signal(self, ahead: int) -> Iterator[Moments]:
        """Thousands of pixels pin the states, so most of the variance is that of the loadings:
        a regression's, with the layer's own spread of loadings as its prior."""
        dynamics = spectrum.stabilized(self.theta.dynamics, self.spread)
        paths = predict.propagate(dynamics, *self.last, ahead) if ahead else self.paths
        assert paths.cov is not None
        gram = self.loading_spread()
        prior = np.linalg.inv(floored(gram, 1e-12 * self.theta.noise_var / self.spread.max((1, 2))))
        for j, _, rows in self.blocks():
            c, r = self.loadings[rows], self.theta.noise_var[j]
            unsure = np.linalg.pinv(
                self.series.own_grams(rows, self.paths.second[j]) + r * prior[j], hermitian=True
            )
            variance = (
                np.tensordot(unsure, paths.second[j], ((1, 2), (1, 2))) * self.noise_var[rows, None]
            )
            variance += np.tensordot(outer(c, c), paths.cov[j], ((1, 2), (1, 2)))
            yield rows, c @ paths.mean[j].T, variance

    def log_predictive(self, following: Series) -> np.ndarray:
        evidence = self._evidence(following).over(self.theta.noise_var)
        result = predict.log_normalizers(self.theta.dynamics, *self.last, evidence)
        for j, _, rows in self.blocks():
            r = self.noise_var[rows]
            squares = (1 / r) @ following.values[rows] ** 2
            result[j] -= 0.5 * (squares + np.log(2 * np.pi * r) @ following.seen[rows])
        return result

    def simulate(
        self, frames: int, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        k, n = self.spread.shape[:2]
        dynamics = _starting_at(self.last[0], self.sustained())
        x = simulate(dynamics, rng.standard_normal((k, frames, n)))
        for j, _, rows in self.blocks():
            yield rows, self.loadings[rows] @ x[j].T


class _PixelPaths(Estimate):
    def __init__(self, result: Result) -> None:
        super().__init__(result)
        self.spread = self.theta.dynamics.initial_cov.copy()
        sums: dict[int, list] = {}
        for j, pixels, _ in self.blocks():
            more = pixelwise.path_sums(
                self._model(j), self._smooth(j, pixels), np.ones(len(pixels))
            )
            sums.setdefault(j, []).append(more)
        for j, parts in sums.items():
            total = add_up(parts)
            self.spread[j] = total.after / total.steps

    def _model(self, j: int) -> tuple:
        return pixelwise.layer_model(self.theta.dynamics, self.theta.noise_var, j)

    def _smooth(self, j: int, pixels: np.ndarray) -> kalman.Smoothed:
        return kalman.smooth(
            self._model(j), *pixelwise.block_of(self.series, self.loadings, pixels)
        )

    def signal(self, ahead: int) -> Iterator[Moments]:
        dynamics = spectrum.stabilized(self.theta.dynamics, self.spread)
        unseen = np.einsum("kab,kab->k", self.loading_spread(), self.spread)
        for j, pixels, rows in self.blocks():
            smoothed = self._smooth(j, pixels)
            c = self.loadings[rows].reshape(len(pixels), self.series.channels, -1)
            x, variance = smoothed.mean, smoothed.signal_var
            if ahead:
                paths = predict.propagate(dynamics.take([j]), x[:, -1], smoothed.covs[:, 1], ahead)
                x, variance = (
                    paths.mean,
                    np.einsum("pda,ptab,pdb->pdt", c, np.asarray(paths.cov), c),
                )
            variance = variance.reshape(len(rows), -1) + unseen[j] * (
                self.series.count[rows, None] == 0
            )
            yield rows, (c @ x.mT).reshape(len(rows), -1), variance

    def log_predictive(self, following: Series) -> np.ndarray:
        result = np.zeros((len(self.member), following.n_frames))
        for j, pixels, _ in self.blocks():
            past, new = (
                pixelwise.block_of(s, self.loadings, pixels) for s in (self.series, following)
            )
            y, seen = (np.concatenate([past[i], new[i]], axis=-1) for i in (0, 1))
            densities = kalman.log_densities(self._model(j), y, seen, past[2])
            result[j] += densities[:, self.series.n_frames :].sum(axis=0)
        return result

    def simulate(
        self, frames: int, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        dynamics, n = self.sustained(), self.spread.shape[-1]
        for j, pixels, rows in self.blocks():
            own = _starting_at(self._smooth(j, pixels).mean[:, -1], dynamics.take([j]))
            x = simulate(own, rng.standard_normal((len(pixels), frames, n)))
            c = self.loadings[rows].reshape(len(pixels), -1, n)
            yield rows, (c @ x.mT).reshape(len(rows), -1)


def estimate_of(result: Result) -> Estimate:
    return (_LayerPaths if FAMILIES[result.model].has_paths else _PixelPaths)(result)
