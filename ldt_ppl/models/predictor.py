"""A model with its labels, loadings and scales fixed at their estimates. What is left is linear
and Gaussian, and can be applied to any clip of the scene."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ldt_ppl.kernels import spectrum
from ldt_ppl.kernels.dynamics import Dynamics
from ldt_ppl.kernels.linalg import mean_outer
from ldt_ppl.labels import potts
from ldt_ppl.models.state import Theta
from ldt_ppl.video.series import Series

type Values = tuple[np.ndarray, np.ndarray]  # some series, and their (series, time) values
type Moments = tuple[np.ndarray, np.ndarray, np.ndarray]  # some series, their mean and variance

BLOCK = 512  # pixels


class Fitted(NamedTuple):
    """All that was learned, and nothing of the clip."""

    theta: Theta
    labels: np.ndarray  # (N,)
    loadings: np.ndarray  # (M, n): each series' own
    scales: np.ndarray  # (N,)


def starting_at(last: np.ndarray, dynamics: Dynamics) -> Dynamics:
    """Paths that go on from the fitted ones, and so inherit the amplitude of each oscillation."""
    a, q = dynamics.transition, dynamics.state_cov
    return Dynamics(a, q, np.matvec(a, last), q)


class Predictor(ABC):
    spread: np.ndarray  # (K, n, n): the mean of E[xₜxₜᵀ] over the clip's frames

    def __init__(self, fitted: Fitted, series: Series) -> None:
        self.theta, self.labels, self.loadings, self.scales = fitted
        self.series, self.member = series, potts.one_hot(self.labels, len(self.theta.noise_var))
        self.noise_var = series.per_series(self.scales * self.theta.noise_var[self.labels])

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
        whitened = self.loadings / np.sqrt(self.series.per_series(self.scales))[:, None]
        return mean_outer(member, [whitened] * len(member))

    def sustained(self) -> Dynamics:
        return spectrum.sustained(self.theta.dynamics, self.spread, self.loading_spread())

    @abstractmethod
    def signal(self, ahead: int) -> Iterator[Moments]:
        """Moments of the values without their noise in the next frames or, with 0, in the clip."""

    @abstractmethod
    def log_predictive(self, following: Series) -> np.ndarray:
        """(K, T): the log density of each following frame, given all earlier ones."""

    @abstractmethod
    def simulate(self, frames: int, rng: np.random.Generator) -> Iterator[Values]:
        """New values without their noise."""
