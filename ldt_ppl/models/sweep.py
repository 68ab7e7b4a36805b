"""The one Gibbs sweep. Each model supplies its conditionals, and `Sweep.run` takes them in turn.

`MRF`, `FFBS` and the step for gaps each run their own part of it. `Conjugate`, which `Fit.sample`
uses, and EM's E-step run all of it.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from ldt_ppl.errors import UnsupportedModelError
from ldt_ppl.models import ridges
from ldt_ppl.models.state import Point, Theta
from ldt_ppl.params import DYNAMICS
from ldt_ppl.runtime.memo import Memo
from ldt_ppl.statespace import conjugate
from ldt_ppl.statespace.dynamics import PathSums
from ldt_ppl.video.series import Series

type Relabel = Callable[[np.ndarray], np.ndarray]  # from a (K, N) table to new flat labels


@dataclass
class Sweep(ABC):
    """One Gibbs sweep, over the unknowns that are `free` and the parameters that have `priors`.

    The draws replace `theta` and the entries of `point`.
    """

    series: Series
    theta: Theta
    point: Point  # the model's latents, and the (M,) "offsets" of the means from the series' zero
    rng: np.random.Generator
    free: Collection[str] = ()
    priors: conjugate.Priors = field(default_factory=dict)
    memo: Memo = field(default_factory=Memo)  # belongs to one chain, and only saves work
    tuning: int = 0  # sweeps that are left, this one included, in which moves may adapt
    state_factor: Callable[[np.ndarray], float] | None = None  # the log of any further likelihood
    parameters: ClassVar[tuple[str, ...]] = (*DYNAMICS, "noise_var", "pixel_mean")  # it can draw

    def run(self, relabel: Relabel | None = None) -> None:
        self.prepare()
        if relabel:
            self.point["labels"] = relabel(self.table())
            if self.priors or {*self.free} - {"labels"}:
                self.draw_pixels()
        if "states" in self.free:
            self.draw_states()
        if self.priors:
            self.draw_parameters()
        self.follow_ridges()
        if "gaps" in self.free:
            self.draw_gaps()

    def prepare(self) -> None:  # noqa: B027
        """Draw whatever has to come before the labels."""

    @abstractmethod
    def table(self) -> np.ndarray:
        """(K, N): the pixels' log-likelihoods, with their own unknowns integrated out."""

    def draw_pixels(self) -> None:  # noqa: B027
        """Each pixel's own unknowns, given its new label."""

    def draw_states(self) -> None:  # noqa: B027
        """The layers' state paths."""

    def draw_parameters(self) -> None:  # noqa: B027
        """The parameters that have priors."""

    def follow_ridges(self) -> None:  # noqa: B027
        """Move unknowns together that pin each other."""

    def draw_gaps(self) -> None:  # noqa: B027
        """The missing values, in a model that doesn't integrate them out."""

    @property
    def n_layers(self) -> int:
        return len(self.theta.noise_var)

    @property
    def turns_states(self) -> bool:
        """Whether the ridge moves may change the states. A further likelihood would see that."""
        return "states" in self.free and self.state_factor is None

    def centred(self) -> Series:
        """The series about their present means."""
        if "pixel_mean" not in self.priors:
            return self.series
        return self.series.minus(self.point["offsets"][:, None])

    def draw_layers(self, paths: PathSums, count: np.ndarray, squares: np.ndarray) -> None:
        """The dynamics given the paths, and r given the weighted squares of `count` residuals."""
        self.draw_dynamics(paths)
        if prior := self.priors.get("noise_var"):
            self.theta = replace(self.theta, noise_var=prior.draw(count, squares, self.rng))

    def draw_dynamics(self, paths: PathSums) -> None:
        dynamics = conjugate.draw_dynamics(self.theta.dynamics, paths, self.priors, self.rng)
        self.theta = replace(self.theta, dynamics=dynamics)

    def draw_bases(self, paths: PathSums, gram: np.ndarray, n_series: np.ndarray) -> np.ndarray:
        """`gram` is Σ c cᵀ over `n_series` loadings, in units of their prior's variance."""
        proposal = ridges.propose_bases(self.theta.dynamics, self.priors, gram, n_series, self.rng)
        return self.try_bases(paths, *proposal)[1]

    def try_bases(
        self, paths: PathSums, bases: np.ndarray, gain: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Accept or reject each layer's new basis, by Metropolis's rule.

        All else adds `gain` to the log of the ratio. Returns which layers accept, and the bases
        that result. The dynamics follow; the states and loadings are left to the caller.
        """
        dynamics = self.theta.dynamics
        if bases.size:
            gain = gain + ridges.log_ratio(dynamics, paths, bases, self.priors)
        accepted = -self.rng.standard_exponential(len(bases)) < gain
        bases = np.where(accepted[:, None, None], bases, np.eye(bases.shape[-1]))
        self.theta = replace(self.theta, dynamics=ridges.carried(dynamics, bases, self.priors))
        return accepted, bases

    def loading_sd(self) -> float:
        """Of the prior on loadings that are parameters."""
        mu, sigma = self.priors["loadings"]
        if np.any(mu.flat[0]) or _varies(mu) or _varies(sigma):
            raise UnsupportedModelError(
                "The conjugate prior of the loadings needs mu=0 and one number as sigma. "
                "For any other, use pm.Normal."
            )
        return float(sigma.flat[0])

    def own_loadings(self) -> np.ndarray:
        """(M, n): of loadings that are parameters, those in each series' own layer."""
        layers = self.series.per_series(self.point["labels"].ravel())
        return self.theta.loadings[layers, np.arange(len(layers))]

    def keep_loadings(self, own: np.ndarray) -> None:
        """Those in the other layers see no data, and are drawn from their prior."""
        layers = self.series.per_series(self.point["labels"].ravel())
        loadings = self.rng.normal(0.0, self.loading_sd(), self.theta.loadings.shape)
        loadings[layers, np.arange(len(layers))] = own
        self.theta = replace(self.theta, loadings=loadings)


def _varies(array: np.ndarray) -> bool:
    return any(array.strides) and bool(np.ptp(array))
