"""Conjugate priors for the parameters.

`pm.sample` gives them to our `Conjugate` step, and leaves PyMC's own distributions to NUTS. Each is
one whole array: give it `dims` or `shape`.
"""

from typing import Any, ClassVar

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Continuous
from pytensor.gradient import disconnected_grad

from ldt_ppl.distributions.base import Tensor, WholeRV, make_variable, tensor
from ldt_ppl.errors import InputError
from ldt_ppl.statespace import conjugate
from ldt_ppl.statespace.stable import radius

PRIOR_STEPS = 100
_ANY = range(6)


class PriorRV(WholeRV):
    dtype = "float64"
    kind: ClassVar[Any]  # the kernels' form of it
    roles: ClassVar[tuple[str, ...]]  # the parameters for which it is conjugate
    positive: ClassVar[tuple[str, ...]] = ()

    def prior(self, shape: tuple[int, ...], *args: np.ndarray) -> Any:
        """The kernels' form of this prior, for a parameter of this shape."""
        arrays = []
        for name, value in zip(self.parameters, args, strict=True):
            if not np.isfinite(value).all() or (name in self.positive and np.any(value <= 0)):
                wanted = "above 0" if name in self.positive else "finite"
                raise InputError(f"{self.name} has an invalid {name}. Make it {wanted}.")
            try:
                arrays.append(np.broadcast_to(value, shape[:1] if name == "nu" else shape))
            except ValueError as error:
                raise InputError(
                    f"{self.name} has the shape {shape}, but its {name} has {np.shape(value)}. "
                    "Pass one that broadcasts to it."
                ) from error
        return self.kind(*arrays)


def _make(op: type[PriorRV], values: list[Tensor], shape: Any, options: dict[str, Any]) -> Tensor:
    ndim = 1 if shape is None or np.isscalar(shape) else len(tuple(shape))
    inputs = [tensor(x, name, _ANY) for name, x in zip(op.parameters, values, strict=True)]
    shape = (shape,) if np.isscalar(shape) else shape
    return make_variable(op, inputs, ", ".join(f"axis{i}" for i in range(ndim)), shape, options)


def _full(rv: Tensor, value: Tensor, shape: Tensor) -> Tensor:
    return pt.zeros([shape[axis] for axis in range(rv.ndim)], "float64") + value


class ConjugateNormalRV(PriorRV):
    name = "ConjugateNormal"
    kind = conjugate.Normal
    parameters = ("mu", "sigma")
    positive = ("sigma",)
    roles = ("transition", "initial_mean", "loadings", "local_terms", "line_frequency")

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        return rng.normal(*self.prior(shape, *args))


class ConjugateNormal(Continuous):
    """A normal prior on each entry of a parameter, which the `Conjugate` step draws.

    It serves for `transition`, `initial_mean`, `local_terms` and `line_frequency`, and for the
    `loadings` of the LDT and the ALDT. Loadings need `mu=0` and one `sigma`.

    Parameters
    ----------
    name : str
        The variable's name in the model.
    mu : tensor_like, default 0.0
        The mean. It broadcasts to the variable's shape.
    sigma : tensor_like, default 1.0
        The standard deviation, above 0. It broadcasts likewise.
    **kwargs
        PyMC's own keywords. One of `dims` and `shape` is needed.

    Raises
    ------
    InputError
        If an argument has the wrong number of axes, or the variable's shape is not given.

    Examples
    --------
    >>> with pm.Model():
    ...     terms = ldt.ConjugateNormal("local_terms", 0, 1, shape=(2, 78))
    """

    rv_type = ConjugateNormalRV

    @classmethod
    def dist(cls, mu: Tensor = 0.0, sigma: Tensor = 1.0, *, shape: Any = None, **kw: Any) -> Tensor:  # type: ignore[override]
        return _make(ConjugateNormalRV, [mu, sigma], shape, kw)

    def support_point(rv: Tensor, size: Tensor, mu: Tensor, sigma: Tensor, shape: Tensor) -> Tensor:
        return _full(rv, mu, shape)

    def logp(value: Tensor, mu: Tensor, sigma: Tensor, shape: Tensor) -> Tensor:
        return pm.logp(pm.Normal.dist(mu, sigma), value).sum()


class ConjugateStudentRV(PriorRV):
    name, kind, roles = "ConjugateStudent", conjugate.Student, ("local_terms",)
    parameters = positive = ("nu", "sigma")

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        return rng.normal(*self.prior(shape, *args).given(None, rng))


class ConjugateStudent(Continuous):
    """A multivariate t about 0 for each layer's `local_terms`, with a diagonal scale `sigma`."""

    rv_type = ConjugateStudentRV

    @classmethod
    def dist(cls, nu: Tensor, sigma: Tensor, *, shape: Any = None, **kw: Any) -> Tensor:  # type: ignore[override]
        return _make(ConjugateStudentRV, [nu, sigma], shape, kw)

    def support_point(rv: Tensor, size: Tensor, nu: Tensor, sigma: Tensor, shape: Tensor) -> Tensor:
        return _full(rv, 0.0, shape)

    def logp(value: Tensor, nu: Tensor, sigma: Tensor, shape: Tensor) -> Tensor:
        z, sigma = (x.flatten(2) for x in (value / sigma, sigma * pt.ones_like(value)))
        half = (nu + z.shape[1]) / 2
        peak = pt.gammaln(half) - pt.gammaln(nu / 2) - z.shape[1] / 2 * pt.log(nu * np.pi)
        return (peak - half * pt.log1p((z**2).sum(axis=1) / nu)).sum() - pt.log(sigma).sum()


class StableTransitionRV(PriorRV):
    name = "StableTransition"
    kind = conjugate.Stable
    parameters = ("mu", "sigma")
    positive = ("sigma",)
    roles = ("transition",)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        prior, a = self.prior(shape, *args), np.zeros(shape)
        for _ in range(PRIOR_STEPS):
            if radius(trial := rng.normal(*prior)).max() < 1:
                return trial
        no_data = np.zeros((len(a), a[0].size, a[0].size))
        for _ in range(PRIOR_STEPS):
            a = prior.draw(no_data, no_data[:, 0], a, rng)
        return a


class StableTransition(Continuous):
    """A normal prior on the transition matrices, restricted to stable ones.

    It has the shape (layer, state, state_bis). Every eigenvalue lies inside the unit circle, so
    each draw has a spectrum. The logp lacks its constant, so `mu` and `sigma` cannot be random. If
    100 tries find no stable matrix, a draw is the end of 100 steps of the sampler.

    Parameters
    ----------
    name : str
        The variable's name in the model.
    mu : tensor_like, default 0.0
        The entries' mean before the restriction. It broadcasts to the variable's shape.
    sigma : tensor_like, default 1.0
        Their standard deviation. With 1/√n for n states, the eigenvalues fill the circle.
    **kwargs
        PyMC's own keywords. One of `dims` and `shape` is needed.

    Raises
    ------
    InputError
        If an argument has the wrong number of axes, or the variable's shape is not given.

    Examples
    --------
    >>> with pm.Model():
    ...     A = ldt.StableTransition("transition", 0, 0.5, shape=(2, 4, 4))
    """

    rv_type = StableTransitionRV

    @classmethod
    def dist(cls, mu: Tensor = 0.0, sigma: Tensor = 1.0, *, shape: Any = None, **kw: Any) -> Tensor:  # type: ignore[override]
        return _make(StableTransitionRV, [mu, sigma], shape, kw)

    def support_point(rv: Tensor, size: Tensor, mu: Tensor, sigma: Tensor, shape: Tensor) -> Tensor:
        return _full(rv, 0.0, shape)

    def logp(value: Tensor, mu: Tensor, sigma: Tensor, shape: Tensor) -> Tensor:
        values = pt.linalg.eig(disconnected_grad(value))[0]
        density = pm.logp(pm.Normal.dist(mu, sigma), value).sum()
        return pt.where((pt.abs(values) < 1).all(), density, -np.inf)


class ConjugateInverseGammaRV(PriorRV):
    name, kind, roles = "ConjugateInverseGamma", conjugate.InverseGamma, ("noise_var",)
    parameters, positive = ("alpha", "beta", "lower"), ("alpha", "beta")

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        return self.prior(shape, *args).draw(0.0, 0.0, rng)


class ConjugateInverseGamma(Continuous):
    """An inverse gamma prior on `noise_var`, above a floor.

    It has the shape (layer,). Without a floor, pixels that never change drive the variance to 0.

    Parameters
    ----------
    name : str
        The variable's name in the model.
    alpha : tensor_like, shape () or (layer,)
        The shape parameter, above 0.
    beta : tensor_like, shape () or (layer,)
        The scale, above 0, in the video's units squared.
    lower : tensor_like, shape () or (layer,), default 0.0
        The floor, in the same units. Rounding to whole numbers has a variance of 1/12.
    **kwargs
        PyMC's own keywords. One of `dims` and `shape` is needed.

    Raises
    ------
    InputError
        If an argument has the wrong number of axes, or the variable's shape is not given.

    Examples
    --------
    >>> with pm.Model():
    ...     r = ldt.ConjugateInverseGamma("noise_var", 1, 10.0, lower=1 / 12, shape=(2,))
    """

    rv_type = ConjugateInverseGammaRV

    @classmethod
    def dist(  # type: ignore[override]
        cls, alpha: Tensor, beta: Tensor, lower: Tensor = 0.0, *, shape: Any = None, **kw: Any
    ) -> Tensor:
        return _make(ConjugateInverseGammaRV, [alpha, beta, lower], shape, kw)

    def support_point(rv: Tensor, size: Tensor, *inputs: Tensor) -> Tensor:
        alpha, beta, lower, shape = inputs
        return _full(rv, beta / alpha + lower, shape)

    def logp(value: Tensor, alpha: Tensor, beta: Tensor, lower: Tensor, shape: Tensor) -> Tensor:
        mass = pt.where(lower > 0, pt.gammainc(alpha, beta / pt.where(lower > 0, lower, 1.0)), 1.0)
        density = pm.logp(pm.InverseGamma.dist(alpha, beta), value) - pt.log(mass)
        return pt.where(value >= lower, density, -np.inf).sum()


class ConjugateInverseWishartRV(PriorRV):
    name, kind = "ConjugateInverseWishart", conjugate.InverseWishart
    parameters, roles = ("nu", "scale"), ("state_cov", "initial_cov")

    def prior(self, shape: tuple[int, ...], *args: np.ndarray) -> Any:
        prior = super().prior(shape, *args)
        if prior.nu.min() <= shape[-1] - 1 or np.linalg.eigvalsh(prior.scale).min() <= 0:
            raise InputError(
                f"{self.name} is improper. Pass nu above {shape[-1] - 1}, the state dimension "
                "less 1, and a positive definite matrix as scale."
            )
        return prior

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        return self.prior(shape, *args).draw(0.0, 0.0, rng)


class ConjugateInverseWishart(Continuous):
    """An inverse Wishart prior on `state_cov` or `initial_cov`.

    It has the shape (layer, state, state_bis).

    Parameters
    ----------
    name : str
        The variable's name in the model.
    nu : tensor_like, shape () or (layer,)
        How many observations the prior is worth. It is above the state's dimension less 1.
    scale : tensor_like, shape ([layer, ]state, state_bis)
        The sum of those observations' outer products, a positive definite matrix.
    **kwargs
        PyMC's own keywords. One of `dims` and `shape` is needed.

    Raises
    ------
    InputError
        If an argument has the wrong number of axes, or the variable's shape is not given.

    Examples
    --------
    >>> with pm.Model():
    ...     Q = ldt.ConjugateInverseWishart("state_cov", 5, 0.1 * np.eye(4), shape=(2, 4, 4))
    """

    rv_type = ConjugateInverseWishartRV

    @classmethod
    def dist(cls, nu: Tensor, scale: Tensor, *, shape: Any = None, **kw: Any) -> Tensor:  # type: ignore[override]
        return _make(ConjugateInverseWishartRV, [nu, tensor(scale, "scale", (2, 3))], shape, kw)

    def support_point(rv: Tensor, size: Tensor, nu: Tensor, scale: Tensor, shape: Tensor) -> Tensor:
        return _full(rv, scale / pt.shape_padright(nu, 2), shape)

    def logp(value: Tensor, nu: Tensor, scale: Tensor, shape: Tensor) -> Tensor:
        n, scale = value.shape[-1], scale + pt.zeros_like(value)
        own, given = (pt.linalg.cholesky(matrix) for matrix in (value, scale))
        halves = [pt.log(pt.diagonal(x, axis1=1, axis2=2)).sum(axis=1) for x in (own, given)]
        trace = (pt.linalg.solve_triangular(own, given, lower=True) ** 2).sum(axis=(1, 2))
        gammas = pt.gammaln((nu[..., None] - pt.arange(n)) / 2).sum(axis=-1)
        constant = gammas + n * (n - 1) / 4 * np.log(np.pi) + nu * n / 2 * np.log(2.0)
        density = nu * halves[1] - (nu + n + 1) * halves[0] - trace / 2 - constant
        return check_parameters(density.sum(), (nu > n - 1).all(), msg="nu > n - 1")


class PixelMeansRV(PriorRV):
    name, kind, parameters, roles = "PixelMeans", conjugate.Flat, ("center",), ("pixel_mean",)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        return np.array(self.prior(shape, *args).center, float)


class PixelMeans(Continuous):
    """A flat prior on `pixel_mean`.

    It has the shape (row, col[, channel]).

    Parameters
    ----------
    name : str
        The variable's name in the model.
    center : tensor_like, default 0.0
        Where the means start, in the video's units. They stay there in a draw from the prior, and
        at a pixel that is never seen.
    **kwargs
        PyMC's own keywords. One of `dims` and `shape` is needed.

    Raises
    ------
    InputError
        If an argument has the wrong number of axes, or the variable's shape is not given.

    Examples
    --------
    >>> with pm.Model():
    ...     mean = ldt.PixelMeans("pixel_mean", video.mean("time").values, shape=(24, 24))
    """

    rv_type = PixelMeansRV

    @classmethod
    def dist(cls, center: Tensor = 0.0, *, shape: Any = None, **kw: Any) -> Tensor:  # type: ignore[override]
        return _make(PixelMeansRV, [center], shape, kw)

    def support_point(rv: Tensor, size: Tensor, center: Tensor, shape: Tensor) -> Tensor:
        return _full(rv, center, shape)

    def logp(value: Tensor, center: Tensor, shape: Tensor) -> Tensor:
        return 0.0 * value.sum()
