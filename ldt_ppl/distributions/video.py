"""What the distributions of the video share. It is (time, row, col[, channel]).

All take `pixel_mean`, (row, col[, channel]), and `seen`, which is False for each missing value.
NaN in an `observed` array becomes `seen` by itself. A draw fills in every value, seen or not;
a pixel that is left out stays at its mean.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous
from pytensor.graph.basic import Variable

from ldt_ppl.distributions.base import Tensor, WholeRV, make_variable, tensor
from ldt_ppl.errors import InputError
from ldt_ppl.params import OF_LINES
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.statespace.rhythms import Lines
from ldt_ppl.video.footage import check_values, video_array

OF_DESIGN = (*OF_LINES, "covariates")


class VideoRV(WholeRV):
    dtype = "float64"

    def model(self, inputs: dict[str, Tensor]) -> Any:
        """The `models.base.Model`, the object that holds the mathematics of this video."""
        raise NotImplementedError

    def moments(self, rng: np.random.Generator, frames: int, *args: Any) -> tuple[Any, Any]:
        """The signal, drawn if it is random, and each pixel's noise variance."""
        raise NotImplementedError

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        *inputs, mean, _ = args
        video, variance = self.moments(rng, shape[0], *inputs)
        sd = np.sqrt(variance * (inputs[0] >= 0)).reshape(shape[1:3] + (1,) * (len(shape) - 3))
        return mean + video + sd * rng.standard_normal(shape)


class Video(Continuous):
    def __new__(cls, name: str, *args: Any, observed: Any = None, **kwargs: Any) -> Tensor:  # type: ignore[misc]
        if observed is not None and not isinstance(observed, Variable):
            observed = video_array(observed, "observed").astype(float)
            present, given = ~np.isnan(observed), kwargs.get("seen")
            check_values(observed, present, "observed")
            if not present.all():
                kwargs["seen"] = present if given is None else given & present
                observed[~present] = 0.0
        labels = args[0] if args else kwargs.get("labels")
        if observed is not None and "gaps" not in kwargs:
            kwargs |= cls.unknowns(name, labels, kwargs.get("seen"))
        return super().__new__(cls, name, *args, observed=observed, **kwargs)

    @classmethod
    def unknowns(cls, name: str, labels: Tensor, seen: Tensor) -> dict[str, Tensor]:
        """Declare the free variables that missing values call for; return them as arguments."""
        return {}


def make_video(
    op: type[VideoRV],
    labels: Tensor,
    inputs: list[Tensor],
    color: bool,
    rest: tuple[Tensor, Tensor, Tensor, Any],
    kwargs: dict[str, Any],
) -> Tensor:
    noise_var, pixel_mean, seen, shape = rest
    inputs = [
        tensor(labels, "labels", (2,), "int16"),
        *inputs,
        tensor(noise_var, "noise_var", (1,)),
        tensor(0.0 if pixel_mean is None else pixel_mean, "pixel_mean", (0, 2 + color)),
        tensor(True if seen is None else seen, "seen", (0, 3 + color), "bool"),
    ]
    return make_variable(op, inputs, "time, row, col" + ", channel" * color, shape, kwargs)


def flatten(value: Tensor, labels: Tensor, r: Tensor, mean: Tensor, seen: Tensor) -> list[Tensor]:
    """The centred video and which values count, as (pixel, channel, time); each pixel's layer."""
    counted = pt.ones_like(value) * seen * pt.shape_padright(labels >= 0, value.ndim - 3)
    shape, z = (value.shape[0], labels.size, -1), pt.clip(labels.ravel(), 0, r.shape[0] - 1)
    return [*(x.reshape(shape).transpose(1, 2, 0) for x in (value - mean, counted)), z]


def own_loadings_of(loadings: Tensor, z: Tensor) -> Tensor:
    """(pixel, channel, state): each pixel's loadings in its own layer."""
    return loadings.reshape((loadings.shape[0], z.size, -1, loadings.shape[-1]))[
        z, pt.arange(z.size)
    ]


def signal_of(z: Tensor, states: Tensor, c: Tensor) -> Tensor:
    """(pixel, channel, time), from the pixel's own path or, in one product, from its layer's."""
    if states.ndim == 4:
        return c @ states.reshape((z.size, states.shape[2], states.shape[3])).mT
    member = pt.eq(z[:, None], pt.arange(states.shape[0]))
    spread = c[:, :, None, :] * member[:, None, :, None]
    return pt.tensordot(spread, states, axes=[[2, 3], [0, 2]])


def noise_logp(errors: Tensor, counted: Tensor, variance: Tensor) -> Tensor:
    squares, count = (counted * errors**2).sum(axis=(1, 2)), counted.sum(axis=(1, 2))
    return -0.5 * (squares / variance + count * pt.log(2 * np.pi * variance)).sum()


def design_tensors(frequency: Tensor, amplitude: Tensor, covariates: Tensor) -> list[Tensor]:
    if (frequency is None) != (amplitude is None):
        raise InputError("A line needs a line_frequency and a line_amplitude. Give both or none.")
    given = zip((frequency, amplitude, covariates), OF_DESIGN, strict=True)
    return [tensor(np.empty((0, 0)) if x is None else x, name, (2,)) for x, name in given]


def design(states: Tensor, inputs: Sequence[Tensor], layers: Tensor, frames: Tensor) -> Tensor:
    """All that the pixels load on: any states, the waves of any `Lines`, and any covariates."""
    (frequency, amplitude, covariates), parts = inputs, [states] * (states.type.shape[-1] != 0)
    if frequency.type.shape != (0, 0):
        angles = 2 * np.pi * frequency[:, None] * (pt.arange(frames) - (frames - 1) / 2)[:, None]
        waves = [f(angles) * amplitude[:, None] / np.sqrt(2) for f in (pt.cos, pt.sin)]
        parts += [x - x.mean(axis=1, keepdims=True) for x in waves]
    if covariates.type.shape != (0, 0):
        parts += [pt.broadcast_to(covariates, (layers, *covariates.shape))]
    return pt.concatenate(parts, axis=2) if parts else states


def drawn_design(paths: Paths, lines: Lines, covariates: np.ndarray) -> np.ndarray:
    """`design`, of arrays."""
    x = lines.after(paths).mean
    return np.dstack([x, np.tile(covariates, (len(x), 1, 1))]) if covariates.size else x
