"""What the distributions of the video share. It is (time, row, col[, channel]).

All take `pixel_mean`, (row, col[, channel]), and `seen`, which is False for each missing value.
NaN in an `observed` array becomes `seen` by itself. A draw fills in every value, seen or not;
a pixel that is left out stays at its mean.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import Continuous
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors

from ldt_ppl.distributions.base import Tensor, WholeRV, make_variable, tensor
from ldt_ppl.distributions.labels import is_random
from ldt_ppl.errors import UnsupportedModelError
from ldt_ppl.models.base import Model
from ldt_ppl.video.footage import check_values, video_array


def _is_drawn(variable: Tensor) -> bool:
    return any(v.owner and isinstance(v.owner.op, WholeRV) for v in ancestors([variable]))


class VideoRV(WholeRV):
    dtype = "float64"

    def model(self, inputs: dict[str, Tensor]) -> Model:
        """The object that holds the mathematics of a video with these parameters."""
        raise NotImplementedError

    def moments(self, rng: np.random.Generator, frames: int, *args: Any) -> tuple[Any, Any]:
        """The signal, drawn if it is random, and each pixel's noise variance."""
        raise NotImplementedError

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        """PyMC draws whatever a trace lacks from its prior. Beside states from the posterior, such
        loadings would make noise. `node` belongs to the compiled graph, and shows where each is from."""
        given = dict(zip(self.parameters, self.dist_params(node), strict=False))
        anchor = given["labels"]
        if "states" in given and 0 not in given["states"].type.shape:
            anchor = given["states"]
        own = [name for name in ("loadings", "scales", "pixel_mean") if name in given]
        lacking = [name for name in own if _is_drawn(given[name])]
        if lacking and not _is_drawn(anchor) and is_random(anchor):
            raise UnsupportedModelError(
                f"These draws lack the pixels' {' and '.join(lacking)}, and taking those from the "
                "prior would give noise. Draw them too: with fit.with_priors(), use "
                "fit.sample(keep=True); with fit.to_pymc(), use pm.sample(initvals={'labels': "
                "fit.labels}). Or call fit.reconstruct() or diagnostics.predictive_check(fit)."
            )
        super().perform(node, inputs, outputs)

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
        tensor(labels, "labels", (2,), "int8"),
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
