"""Distributions of the video, (time, row, col[, channel]).

All take `pixel_mean`, (row, col[, channel]), and `seen`, which is False for each missing value.
NaN in an `observed` array becomes `seen` by itself. A draw fills in every value, seen or not;
a pixel that is left out stays at its mean.
"""

from typing import Any

import numpy as np
import pytensor
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous
from pytensor.graph.basic import Variable

from ldt_ppl.distributions.base import Tensor, WholeRV, make_variable, tensor
from ldt_ppl.distributions.states import DYNAMICS, draw_pixel_states, dynamics_tensors
from ldt_ppl.kernels.dynamics import Dynamics
from ldt_ppl.kernels.render import own_loadings, signal
from ldt_ppl.video.footage import check_values, video_array


class VideoRV(WholeRV):
    dtype = "float64"

    def signal_and_variance(
        self, rng: np.random.Generator, frames: int, *args: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        *inputs, mean, _ = args
        video, variance = self.signal_and_variance(rng, shape[0], *inputs)
        sd = np.sqrt(variance * (inputs[0] >= 0)).reshape(shape[1:3] + (1,) * (len(shape) - 3))
        return mean + video + sd * rng.standard_normal(shape)


class _Video(Continuous):
    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Tensor:  # type: ignore[misc]
        if observed is not None and not isinstance(observed, Variable):
            observed = video_array(observed, "observed").astype(float)
            present, given = ~np.isnan(observed), kwargs.get("seen")
            check_values(observed, present, "observed")
            if not present.all():
                kwargs["seen"] = present if given is None else given & present
                observed[~present] = 0.0
        return super().__new__(cls, name, *args, observed=observed, **kwargs)


def _make(
    op: type[VideoRV],
    labels: Tensor,
    inputs: list[Tensor],
    color: bool,
    rest: tuple[Tensor, Tensor, Tensor, Any],
    kwargs: dict[str, Any],
) -> Tensor:
    noise_var, pixel_mean, seen, shape = rest
    inputs = [
        tensor(labels, "labels", (2,), "int8"),
        *inputs,
        tensor(noise_var, "noise_var", (1,)),
        tensor(0.0 if pixel_mean is None else pixel_mean, "pixel_mean", (0, 2 + color)),
        tensor(True if seen is None else seen, "seen", (0, 3 + color), "bool"),
    ]
    return make_variable(op, inputs, "time, row, col" + ", channel" * color, shape, kwargs)


def _flatten(value: Tensor, labels: Tensor, mean: Tensor, seen: Tensor) -> tuple[Tensor, Tensor]:
    """The centred video and which of its values count, both as (pixel, channel, time)."""
    counted = pt.ones_like(value) * seen * pt.shape_padright(labels >= 0, value.ndim - 3)
    shape = (value.shape[0], labels.size, -1)
    return tuple(x.reshape(shape).transpose(1, 2, 0) for x in (value - mean, counted))


def _layers(labels: Tensor, noise_var: Tensor) -> Tensor:
    return pt.clip(labels.ravel(), 0, noise_var.shape[0] - 1)


def _own_loadings(loadings: Tensor, z: Tensor) -> Tensor:
    """(pixel, channel, state): each pixel's loadings in its own layer."""
    return loadings.reshape((loadings.shape[0], z.size, -1, loadings.shape[-1]))[
        z, pt.arange(z.size)
    ]


def _signal(z: Tensor, states: Tensor, c: Tensor) -> Tensor:
    """(pixel, channel, time), from the pixel's own path or, in one product, from its layer's."""
    if states.ndim == 4:
        return c @ states.reshape((z.size, states.shape[2], states.shape[3])).mT
    member = pt.eq(z[:, None], pt.arange(states.shape[0]))
    spread = c[:, :, None, :] * member[:, None, :, None]
    return pt.tensordot(spread, states, axes=[[2, 3], [0, 2]])


def _noise_logp(errors: Tensor, counted: Tensor, variance: Tensor) -> Tensor:
    squares, count = (counted * errors**2).sum(axis=(1, 2)), counted.sum(axis=(1, 2))
    return -0.5 * (squares / variance + count * pt.log(2 * np.pi * variance)).sum()


class LayeredVideoRV(VideoRV):
    name = "LayeredVideo"
    parameters = ("labels", "states", "loadings", "noise_var", "pixel_mean", "seen")

    def signal_and_variance(
        self, rng: np.random.Generator, frames: int, *args: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        labels, states, loadings, noise_var = args
        return signal(labels, states, own_loadings(labels, loadings)), noise_var[labels]


class LayeredVideo(_Video):
    """yᵢₜ ~ Normal(meanᵢ + Cᵢ[zᵢ]·xₜ, r[zᵢ]), the observation of (1) and (37).

    `states` are `StatePaths` in the LDT, and `PixelStates` in the ALDT. `loadings` are
    (layer, row, col[, channel], state).
    """

    rv_type = LayeredVideoRV

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        labels: Tensor,
        states: Tensor,
        loadings: Tensor,
        noise_var: Tensor,
        *,
        pixel_mean: Tensor = None,
        seen: Tensor = None,
        shape: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        inputs = [tensor(states, "states", (3, 4)), tensor(loadings, "loadings", (4, 5))]
        rest = (noise_var, pixel_mean, seen, shape)
        return _make(LayeredVideoRV, labels, inputs, inputs[1].ndim == 5, rest, kwargs)

    def logp(value: Tensor, *inputs: Tensor) -> Tensor:
        labels, states, loadings, noise_var, mean, seen, _ = inputs
        (y, counted), z = _flatten(value, labels, mean, seen), _layers(labels, noise_var)
        errors = y - _signal(z, states, _own_loadings(loadings, z))
        return _noise_logp(errors, counted, noise_var[z])


class HierarchicalVideoRV(VideoRV):
    name = "HierarchicalVideo"
    parameters = ("labels", "states", "loadings", "scales", "noise_var", "pixel_mean", "seen")

    def signal_and_variance(
        self, rng: np.random.Generator, frames: int, *args: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        labels, states, loadings, scales, noise_var = args
        return signal(labels, states, loadings), scales * noise_var[labels]


class HierarchicalVideo(_Video):
    """yᵢₜ ~ Normal(meanᵢ + cᵢ·xₜ[zᵢ], sᵢ r[zᵢ]), with `PixelLoadings` c and `PixelScales` s."""

    rv_type = HierarchicalVideoRV

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        labels: Tensor,
        states: Tensor,
        loadings: Tensor,
        scales: Tensor,
        noise_var: Tensor,
        *,
        pixel_mean: Tensor = None,
        seen: Tensor = None,
        shape: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        inputs = [
            tensor(states, "states", (3,)),
            tensor(loadings, "loadings", (3, 4)),
            tensor(scales, "scales", (2,)),
        ]
        rest = (noise_var, pixel_mean, seen, shape)
        return _make(HierarchicalVideoRV, labels, inputs, inputs[1].ndim == 4, rest, kwargs)

    def logp(value: Tensor, *inputs: Tensor) -> Tensor:
        labels, states, loadings, scales, noise_var, mean, seen, _ = inputs
        (y, counted), z = _flatten(value, labels, mean, seen), _layers(labels, noise_var)
        errors = y - _signal(z, states, loadings.reshape((z.size, -1, loadings.shape[-1])))
        return _noise_logp(errors, counted, scales.ravel() * noise_var[z])


class MarginalVideoRV(VideoRV):
    name = "MarginalVideo"
    parameters = ("labels", *DYNAMICS, "loadings", "noise_var", "pixel_mean", "seen")

    def signal_and_variance(
        self, rng: np.random.Generator, frames: int, *args: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        labels, *dynamics, loadings, noise_var = args
        states = draw_pixel_states(rng, labels, Dynamics(*dynamics), frames)
        return signal(labels, states, own_loadings(labels, loadings)), noise_var[labels]


def _filter_step(*inputs: Tensor) -> list[Tensor]:
    """One frame of every pixel's Kalman filter. A missing value has no loading and no error."""
    y, counted, mean, cov, a, q, c, r = inputs
    c = c * counted[:, :, None]
    error = (y * counted)[:, :, None] - c @ mean
    noise = pt.where(counted, r[:, None], 1 / (2 * np.pi))  # whose density at 0 is 1
    lower = pt.linalg.cholesky(c @ cov @ c.mT + noise[:, :, None] * pt.eye(c.shape[1]))
    error, pull = (pt.linalg.solve_triangular(lower, x, lower=True) for x in (error, c @ cov))
    log_sd = pt.log(pt.diagonal(lower, axis1=1, axis2=2)) + 0.5 * np.log(2 * np.pi)
    next_mean, next_cov = a @ (mean + pull.mT @ error), a @ (cov - pull.mT @ pull) @ a.mT + q
    return [
        mean.type.filter_variable(next_mean),
        cov.type.filter_variable(next_cov),
        -0.5 * (error**2).sum() - log_sd.sum(),
    ]


class MarginalVideo(_Video):
    """The ALDT's video given the labels, with each pixel's states integrated out by the Kalman
    filter. The arguments after `labels` are those of `Params`."""

    rv_type = MarginalVideoRV

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        labels: Tensor,
        transition: Tensor,
        state_cov: Tensor,
        initial_mean: Tensor,
        initial_cov: Tensor,
        loadings: Tensor,
        noise_var: Tensor,
        *,
        pixel_mean: Tensor = None,
        seen: Tensor = None,
        shape: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        inputs = dynamics_tensors(transition, state_cov, initial_mean, initial_cov)
        inputs.append(tensor(loadings, "loadings", (4, 5)))
        rest = (noise_var, pixel_mean, seen, shape)
        return _make(MarginalVideoRV, labels, inputs, inputs[-1].ndim == 5, rest, kwargs)

    def logp(value: Tensor, *inputs: Tensor) -> Tensor:
        labels, a, q, mu, s, loadings, noise_var, mean, seen, _ = inputs
        (y, counted), z = _flatten(value, labels, mean, seen), _layers(labels, noise_var)
        *_, terms = pytensor.scan(
            _filter_step,
            sequences=[y.transpose(2, 0, 1), counted.transpose(2, 0, 1)],
            outputs_info=[mu[z][:, :, None], s[z], None],
            non_sequences=[a[z], q[z], _own_loadings(loadings, z), noise_var[z]],
            return_updates=False,
        )
        return terms.sum()
