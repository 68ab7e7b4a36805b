"""The inputs from which every PyMC graph is declared.

Each is data with named dims, so `pm.set_data` can change it: `frames`, `seen`, `mask`, `weights`,
`coupling` and the fields of `Params`.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
import pymc as pm
import pytensor

from ldt_ppl.distributions.base import Tensor
from ldt_ppl.distributions.labels import Potts
from ldt_ppl.distributions.pixels import PixelLoadings
from ldt_ppl.distributions.refusals import refuse_drawn
from ldt_ppl.distributions.states import StatePaths
from ldt_ppl.labels.prior import LabelPrior, prior_arrays
from ldt_ppl.models.base import Model
from ldt_ppl.models.state import Theta
from ldt_ppl.params import DYNAMICS, OF_LINES, Params, check_params
from ldt_ppl.runtime.hooks import in_float64
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.video.footage import (
    VIDEO_DIMS,
    check_values,
    clip_edges,
    inside_of,
    seen_values,
    video_array,
)

type Declare = Callable[[Inputs], None]
type Parameter = Callable[[str, np.ndarray, tuple[str, ...]], Tensor]  # from name, value and dims


class Inputs:
    """Declares a graph's inputs in the enclosing model, without copying the arrays.

    `footage` holds `frames`, `seen`, `mask`, `pixel_mean` and, for joined clips, `clip`. With
    `parameter`, the parameters are variables of that kind. `renamed` frees some names.
    """

    def __init__(
        self,
        footage: dict,
        theta: Theta,
        prior: LabelPrior,
        parameter: Parameter | None = None,
        renamed: dict[str, str] | None = None,
    ) -> None:
        self.prior, self.dof, shape = prior, theta.dof, footage["frames"].shape
        self.video_dims = video = VIDEO_DIMS[: len(shape)]
        self.site_dims = sites = VIDEO_DIMS[3 - footage["mask"].ndim : 3]
        weights, _ = prior_arrays(prior, len(theta.noise_var), footage["mask"].shape)
        estimated = {name: x for name, x in theta.arrays(shape[1:]).items() if x.size}
        dims = {"clip": ("time",), "frames": video, "seen": video, "mask": sites}
        dims |= {"weights": ("layer", "row", "col")[: weights.ndim], "known": ("row", "col")}
        dims["coupling"] = ("direction", *sites) if np.ndim(prior.coupling) else ()
        for name, own in theta.dims.items():
            dims[name] = tuple(dim for dim in own if dim != "channel" or dim in video)
        of_labels = {"weights": weights, "coupling": prior.coupling, "known": prior.known}
        given = (
            footage | estimated | {k: np.array(x) for k, x in of_labels.items() if x is not None}
        )
        self.data: dict[str, Tensor] = {}
        for name, value in sorted(given.items()):
            for dim, length in zip(dims[name], value.shape, strict=True):
                if dim not in pm.modelcontext(None).dim_lengths:
                    pm.modelcontext(None).add_coord(dim, length=length)
            make = (parameter or self.held) if name in (*estimated, "pixel_mean") else self.constant
            self.data[name] = make((renamed or {}).get(name, name), value, dims[name])
        refuse_drawn(self.data["mask"])
        self.clip = self.data.get("clip")
        self.dynamics = [self.data.get(name) for name in DYNAMICS]
        self.design = {name: self.data[name] for name in OF_LINES if name in self.data}
        self.n_loadings = theta.dynamics.transition.shape[-1] + theta.n_waves
        self.flat = 0

    def add_covariates(self, covariates: np.ndarray) -> None:
        self.flat, self.n_loadings = covariates.shape[1], self.n_loadings + covariates.shape[1]
        self.design["covariates"] = self.constant("covariates", covariates)

    @staticmethod
    def constant(name: str, value: Any, dims: tuple[str, ...] = ()) -> Tensor:
        """As `pm.Data`, without its passes over the video."""
        data = pytensor.shared(np.asarray(value), name, borrow=True)
        pm.modelcontext(None).register_data_var(data, dims=dims or None)
        return data

    @classmethod
    def held(cls, name: str, value: np.ndarray, dims: tuple[str, ...]) -> Tensor:
        """A parameter that is constant."""
        return refuse_drawn(cls.constant(name, value, dims))

    def labels(self) -> Tensor:
        weights, coupling, mask = (self.data[name] for name in ("weights", "coupling", "mask"))
        more = {"neighbors": self.prior.neighbors, "known": self.data.get("known")}
        more |= {name: self.data[name] for name in ("least", "strength") if name in self.data}
        return Potts("labels", weights, coupling, mask=mask, dims=self.site_dims, **more)

    def paths(self) -> Tensor:
        return StatePaths("states", *self.dynamics, clip=self.clip, dims=("layer", "time", "state"))

    def loadings(self, scales: Tensor) -> Tensor:
        """Their last dim is `state` or, where waves or covariates follow the states, `loading`."""
        if self.design:
            pm.modelcontext(None).add_coord("loading", length=self.n_loadings)
        dims = (*self.video_dims[1:], "loading" if self.design else "state")
        return PixelLoadings("loadings", scales, flat=self.flat, dims=dims)

    def observe(self, distribution: Any, *parents: Tensor, **more: Tensor) -> None:
        more |= {name: self.data[name] for name in ("noise_var", "pixel_mean", "seen")}
        distribution("video", *parents, **more, observed=self.data["frames"], dims=self.video_dims)


def _clip(edges: np.ndarray) -> dict[str, np.ndarray]:
    return {"clip": np.arange(len(edges) - 1).repeat(np.diff(edges))} if len(edges) > 2 else {}


def declaration(model: Model) -> Declare:
    return import_module(f"{__package__}.{model.name}.graph").declare


def build(
    model: Model,
    declare: Declare,
    video: Any,
    params: Params,
    prior: LabelPrior | None,
    mask: Any,
    parameter: Parameter | None = None,
    renamed: dict[str, str] | None = None,
) -> pm.Model:
    """The graph of a caller's video and parameters, once they are checked."""
    array = video_array(video)
    check_params(params, array.shape[1:], model.parameters)
    require_memory(32.0 * array.size, "This model", "Use fewer frames or a smaller video.")
    inside = inside_of(mask, array.shape[1:3])
    check_values(array, seen_values(array, inside))
    seen = np.isfinite(array)  # whatever the mask, which pm.set_data may change
    mean = np.zeros(array.shape[1:]) if params.pixel_mean is None else np.array(params.pixel_mean)
    frames = np.where(seen, array, 0).astype(float, copy=False)
    footage = {"frames": frames, "seen": seen, "mask": ~inside, "pixel_mean": mean}
    footage |= _clip(clip_edges(video))
    with in_float64(), pm.Model(model=None) as graph:
        prior = LabelPrior() if prior is None else prior
        declare(Inputs(footage, model.theta.of(vars(params)), prior, parameter, renamed))
    return graph
