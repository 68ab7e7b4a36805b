"""What a model's methods take and return: the data, the parameters and the unknowns."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from ldt_ppl.checks import label_dtype
from ldt_ppl.labels import potts
from ldt_ppl.labels.prior import LabelPrior, prior_arrays
from ldt_ppl.params import DIMS, DYNAMICS, OF_LINES, Params
from ldt_ppl.runtime.memo import Memo
from ldt_ppl.statespace.dynamics import Dynamics, Paths, PathSums
from ldt_ppl.statespace.rhythms import Lines
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.grid import Lattice
from ldt_ppl.video.series import Series

type Point = dict[str, np.ndarray]  # values by name, in the shapes that they have in the graph

ABSENT = np.empty(0)  # stands for a parameter that a model, or a graph, does not have
# The floor under S, as a share of the states' variance: one video says nothing of S.
INITIAL_FLOOR = 1e-2


@dataclass(frozen=True)
class Problem:
    """What stays the same during EM."""

    series: Series
    lattice: Lattice
    prior: LabelPrior
    field: potts.Field
    variance: float
    fixed: frozenset[str] = frozenset()
    state_variance: float = 1.0
    memo: Memo = dataclasses.field(default_factory=Memo)

    @classmethod
    def of(
        cls,
        footage: Footage,
        lattice: Lattice,
        prior: LabelPrior,
        n_layers: int,
        series: Series | None = None,
    ) -> Self:
        series, known = series or Series.of(footage), -1 if prior.known is None else prior.known
        field = potts.make_field(
            *prior_arrays(prior, n_layers, lattice.inside.shape), lattice, known
        )
        return cls(series, lattice, prior, field, footage.variance)

    @classmethod
    def without_prior(cls, series: Series, n_layers: int) -> Self:
        """For work in which the labels stay."""
        lattice, prior = Lattice(np.ones(series.frame_shape[:2], bool)), LabelPrior(0.0)
        field = potts.make_field(*prior_arrays(prior, n_layers, lattice.inside.shape), lattice)
        return cls(series, lattice, prior, field, series.energy.sum() / series.count.sum())

    def values(self, probs: np.ndarray) -> np.ndarray:
        """(K,): the expected number of observed values in each layer."""
        return probs @ self.series.per_pixel(self.series.count)


@dataclass(frozen=True)
class Theta:
    """`Params` in the kernels' layout: the one form of the parameters inside the package."""

    dynamics: Dynamics
    noise_var: np.ndarray
    loadings: np.ndarray  # (K, M, n)
    dof: float = Params.dof
    lines: Lines = field(default=Lines(ABSENT, ABSENT), kw_only=True)
    dims: ClassVar = DIMS

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """From values under the names of the fields of `Params`."""

        def array(name: str) -> np.ndarray:
            given = values.get(name)
            return ABSENT if given is None else np.require(given, float, ["C", "W", "E"])

        c, r = array("loadings"), array("noise_var")
        return cls(
            Dynamics(*map(array, DYNAMICS)) if "transition" in values else Dynamics.none(len(r)),
            r,
            c.reshape(len(c), -1, c.shape[-1]) if c.size else c,
            float(values.get("dof", Params.dof)),
            lines=Lines(*map(array, OF_LINES)),
        )

    def arrays(self, frame_shape: tuple[int, ...]) -> Point:
        """The estimated fields of `Params`, by name."""
        arrays = dict(zip(DYNAMICS, self.dynamics.arrays(), strict=True), noise_var=self.noise_var)
        if self.loadings.size:
            arrays["loadings"] = self.loadings.reshape(len(self.loadings), *frame_shape, -1)
        return arrays | dict(zip(OF_LINES, self.lines, strict=True) if self.n_waves else ())

    @property
    def n_waves(self) -> int:
        """How many loadings a series has on the lines."""
        return 2 * self.lines.frequency.size // len(self.noise_var)


@dataclass(frozen=True)
class State:
    """Everything that EM carries from one iteration to the next."""

    theta: Theta
    probs: np.ndarray  # (K, N): q(z), or the last draw of the labels as ones and zeros
    paths: Paths  # q(X), or the last draw. Where layers share no path, it has no width
    entropy: float = 0.0  # of q(X)

    def labels(self, lattice: Lattice) -> np.ndarray:
        likeliest = self.probs.argmax(axis=0).reshape(lattice.inside.shape)
        return np.where(lattice.inside, likeliest, -1).astype(label_dtype(len(self.probs)))


class Statistics(NamedTuple):
    """What an E-step hands to the M-step, for each layer."""

    paths: PathSums
    squares: np.ndarray  # expected sum of squared residuals, at `loadings`
    values: np.ndarray  # expected number of observed values
    loadings: np.ndarray = ABSENT  # already at their maximum, unless they are fixed
    own: Any = None  # whatever else the model's own M-step needs
