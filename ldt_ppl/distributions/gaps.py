"""The missing values of a video whose values are each other's regressors."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous

from ldt_ppl.distributions.base import Tensor, WholeRV, make_variable, parameters_of, value_of
from ldt_ppl.distributions.labels import PottsRV


class GapsRV(WholeRV):
    name = "Gaps"
    dtype = "float64"
    parameters = ()

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        return np.full(shape, np.nan)


class Gaps(Continuous):
    """Missing values less their pixel's mean, in (row, col, channel, time) order. Their density
    is part of the video's, so they have none of their own, and a draw from the prior is NaN: a
    draw of the video has every value."""

    rv_type = GapsRV

    @classmethod
    def dist(cls, *, shape: Any = None, **kwargs: Any) -> Tensor:  # type: ignore[override]
        return make_variable(GapsRV, [], "gap", shape, kwargs)

    def support_point(rv: Tensor, size: Tensor, shape: Tensor) -> Tensor:
        return pt.zeros([shape[0]], "float64")

    def logp(value: Tensor, shape: Tensor) -> Tensor:
        return 0.0 * value.sum()


def declare_gaps(name: str, labels: Tensor, seen: Tensor) -> Tensor:
    """The variable for the gaps in the series that are seen at all, or None if they have none."""
    if seen is None or (seen := value_of(seen).astype(bool, copy=False)).all():
        return None
    drawn = getattr(labels, "owner", None) and isinstance(labels.owner.op, PottsRV)
    left_out = value_of(parameters_of(labels)["mask"]) if drawn else value_of(labels) < 0
    missing = np.where(seen.any(axis=0), len(seen) - seen.sum(axis=0), 0)
    count = int(np.sum(missing.T * (left_out == 0).T))
    return Gaps(name, shape=(count,)) if count else None
