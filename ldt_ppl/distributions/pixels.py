"""What belongs to single pixels: their scales, their loadings and their missing values."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous

from ldt_ppl.distributions.base import (
    Tensor,
    WholeRV,
    make_variable,
    parameters_of,
    tensor,
    value_of,
)
from ldt_ppl.distributions.labels import PottsRV


class PixelScalesRV(WholeRV):
    name = "PixelScales"
    dtype = "float64"
    parameters = ("dof",)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        return args[0] / 2 / rng.standard_gamma(args[0] / 2, shape)


class PixelScales(Continuous):
    """The prior of each pixel's contrast: sᵢ ~ InverseGamma(dof/2, dof/2).

    It has the shape (row, col).

    Parameters
    ----------
    name : str
        The variable's name in the model.
    dof : float, default 4.0
        The degrees of freedom. The larger they are, the more alike are the pixels.
    **kwargs
        PyMC's own keywords. One of `dims` and `shape` is needed.

    Raises
    ------
    InputError
        If an argument has the wrong number of axes, or the variable's shape is not given.

    Examples
    --------
    >>> with pm.Model():
    ...     s = ldt.PixelScales("scales", dof=4, shape=(24, 24))
    """

    rv_type = PixelScalesRV

    @classmethod
    def dist(cls, dof: Tensor = 4.0, *, shape: Any = None, **kwargs: Any) -> Tensor:  # type: ignore[override]
        return make_variable(PixelScalesRV, [tensor(dof, "dof", (0,))], "row, col", shape, kwargs)

    def support_point(rv: Tensor, size: Tensor, dof: Tensor, shape: Tensor) -> Tensor:
        return pt.ones([shape[0], shape[1]])

    def logp(value: Tensor, dof: Tensor, shape: Tensor) -> Tensor:
        return pm.logp(pm.InverseGamma.dist(dof / 2, dof / 2), value).sum()


class PixelLoadingsRV(WholeRV):
    name = "PixelLoadings"
    dtype = "float64"
    parameters = ("scales", "flat")

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        normal = np.arange(shape[-1]) < shape[-1] - args[1]
        return (rng.standard_normal(shape).T * np.sqrt(args[0]).T).T * normal


class PixelLoadings(Continuous):
    """The prior of each pixel's weights on its layer's state: cᵢ ~ Normal(0, sᵢ I).

    It has the shape (row, col[, channel], state).

    Parameters
    ----------
    name : str
        The variable's name in the model.
    scales : tensor_like, shape (row, col)
        s, a `PixelScales` variable.
    flat : int, default 0
        The number of the video's `covariates`. The last loadings are on those, and have a flat
        prior. They are 0 in a draw from it.
    **kwargs
        PyMC's own keywords. One of `dims` and `shape` is needed.

    Raises
    ------
    InputError
        If an argument has the wrong number of axes, or the variable's shape is not given.

    Examples
    --------
    >>> with pm.Model():
    ...     s = ldt.PixelScales("scales", shape=(24, 24))
    ...     c = ldt.PixelLoadings("loadings", s, shape=(24, 24, 4))
    """

    rv_type = PixelLoadingsRV

    @classmethod
    def dist(cls, scales: Tensor, *, flat: int = 0, shape: Any = None, **kwargs: Any) -> Tensor:  # type: ignore[override]
        color = shape is not None and len(tuple(shape)) == 4
        axes = "row, col, channel, state" if color else "row, col, state"
        inputs = [tensor(scales, "scales", (2,)), tensor(flat, "flat", (0,), "int64")]
        return make_variable(PixelLoadingsRV, inputs, axes, shape, kwargs)

    def support_point(
        rv: Tensor, size: Tensor, scales: Tensor, flat: Tensor, shape: Tensor
    ) -> Tensor:
        return pt.zeros([shape[axis] for axis in range(rv.ndim)])

    def logp(value: Tensor, scales: Tensor, flat: Tensor, shape: Tensor) -> Tensor:
        value = value[..., : value.shape[-1] - flat]
        variance = pt.shape_padright(scales, value.ndim - 2)
        return -0.5 * (value**2 / variance + pt.log(2 * np.pi * variance)).sum()


class GapsRV(WholeRV):
    name = "Gaps"
    dtype = "float64"
    parameters = ()

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        return np.full(shape, np.nan)


class Gaps(Continuous):
    """The missing values less their pixel's mean, in (row, col, channel, time) order.

    Their density is part of the video's, so they have none of their own. A draw from the prior is
    NaN, because a draw of the video has every value.
    """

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
