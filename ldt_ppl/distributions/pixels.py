"""The hierarchical model's priors on each pixel's scale and loadings."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous

from ldt_ppl.distributions.base import Tensor, WholeRV, make_variable, tensor


class PixelScalesRV(WholeRV):
    name = "PixelScales"
    dtype = "float64"
    parameters = ("dof",)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        return args[0] / 2 / rng.standard_gamma(args[0] / 2, shape)


class PixelScales(Continuous):
    """sᵢ ~ InverseGamma(dof/2, dof/2), (row, col). Give it `dims` or `shape`.

    Example:
        >>> s = ldt.PixelScales("scales", dof=4, shape=(24, 24))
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
    parameters = ("scales",)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        return (rng.standard_normal(shape).T * np.sqrt(args[0]).T).T


class PixelLoadings(Continuous):
    """cᵢ ~ Normal(0, sᵢ I), (row, col[, channel], state). Give it `dims` or `shape`.

    Example:
        >>> c = ldt.PixelLoadings("loadings", s, shape=(24, 24, 4))
    """

    rv_type = PixelLoadingsRV

    @classmethod
    def dist(cls, scales: Tensor, *, shape: Any = None, **kwargs: Any) -> Tensor:  # type: ignore[override]
        color = shape is not None and len(tuple(shape)) == 4
        axes = "row, col, channel, state" if color else "row, col, state"
        return make_variable(PixelLoadingsRV, [tensor(scales, "scales", (2,))], axes, shape, kwargs)

    def support_point(rv: Tensor, size: Tensor, scales: Tensor, shape: Tensor) -> Tensor:
        return pt.zeros([shape[axis] for axis in range(rv.ndim)])

    def logp(value: Tensor, scales: Tensor, shape: Tensor) -> Tensor:
        variance = pt.shape_padright(scales, value.ndim - 2)
        return -0.5 * (value**2 / variance + pt.log(2 * np.pi * variance)).sum()
