"""The three graphs. Every input is a `pm.Data` with named dims, so `pm.set_data` can change it.

The data are `frames`, `seen`, `mask`, `weights`, `coupling` and the fields of `Params`.
"""

from typing import Any

import numpy as np
import pymc as pm

import ldt_ppl.steps.methods  # noqa: F401  (so that pm.sample knows the steps of these graphs)
from ldt_ppl.distributions.base import Tensor
from ldt_ppl.distributions.labels import Potts
from ldt_ppl.distributions.pixels import PixelLoadings, PixelScales
from ldt_ppl.distributions.states import DYNAMICS, PixelStates, StatePaths
from ldt_ppl.distributions.video import HierarchicalVideo, LayeredVideo, MarginalVideo
from ldt_ppl.errors import InputError
from ldt_ppl.labels.prior import LabelPrior, prior_arrays
from ldt_ppl.params import DIMS, Params, check_params
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.video.footage import VIDEO_DIMS, check_values, inside_of, seen_values, video_array


class _Inputs:
    """The checked inputs, declared as data in the enclosing model."""

    def __init__(
        self, video: Any, params: Params, prior: LabelPrior | None, mask: Any, loadings: bool
    ) -> None:
        array = video_array(video)
        check_params(params, array.shape[1:], loadings)
        require_memory(32.0 * array.size, "This model", "Use fewer frames or a smaller video.")
        inside = inside_of(mask, array.shape[1:3])
        check_values(array, seen_values(array, inside))
        seen = np.isfinite(array)  # whatever the mask, which pm.set_data may change
        self.prior = LabelPrior() if prior is None else prior
        weights, _ = prior_arrays(self.prior, params.n_layers, inside.shape)
        self.video_dims = dims = VIDEO_DIMS[: array.ndim]
        per_edge = ("direction", "row", "col") if np.ndim(self.prior.coupling) else None
        mean = np.zeros(array.shape[1:]) if params.pixel_mean is None else params.pixel_mean.values
        data = {
            "frames": (np.where(seen, array, 0).astype(float, copy=False), dims),
            "seen": (seen, dims),
            "mask": (~inside, dims[1:3]),
            "pixel_mean": (mean, dims[1:]),
            "weights": (weights, ("layer",)),
            "coupling": (np.asarray(self.prior.coupling), per_edge),
        }
        for name in DIMS.keys() - data.keys():
            if (field := getattr(params, name)) is not None:
                data[name] = (field.values, field.dims)
        model = pm.modelcontext(None)
        self.data: dict[str, Tensor] = {}
        for name, (value, names) in sorted(data.items()):
            for dim, length in zip(names or (), value.shape, strict=True):
                if dim not in model.dim_lengths:
                    model.add_coord(dim, length=length)
            self.data[name] = pm.Data(name, value, dims=names, borrow=name == "frames")
        self.dynamics = [self.data[name] for name in DYNAMICS]

    def labels(self) -> Tensor:
        weights, coupling, mask = (self.data[name] for name in ("weights", "coupling", "mask"))
        neighbors = self.prior.neighbors
        return Potts(
            "labels", weights, coupling, neighbors=neighbors, mask=mask, dims=("row", "col")
        )

    def paths(self) -> Tensor:
        return StatePaths("states", *self.dynamics, dims=("layer", "time", "state"))

    def observe(self, distribution: Any, *parents: Tensor) -> None:
        distribution(
            "video",
            *parents,
            self.data["noise_var"],
            pixel_mean=self.data["pixel_mean"],
            seen=self.data["seen"],
            observed=self.data["frames"],
            dims=self.video_dims,
        )


def ldt_model(
    video: Any, params: Params, label_prior: LabelPrior | None = None, *, mask: Any = None
) -> pm.Model:
    """The LDT of section 2: free `states` (layer, time, state) and `labels` (row, col).

    `video` is (time, row, col[, channel]), with NaN where a value is missing. `mask` is True for
    pixels to leave out. The default prior is `LabelPrior()`.
    """
    with pm.Model(model=None) as model:
        given = _Inputs(video, params, label_prior, mask, loadings=True)
        states = given.paths()  # declared first, so drawn first: to suit the starting labels
        given.observe(LayeredVideo, given.labels(), states, given.data["loadings"])
    return model


def aldt_model(
    video: Any,
    params: Params,
    label_prior: LabelPrior | None = None,
    *,
    mask: Any = None,
    explicit_states: bool = False,
) -> pm.Model:
    """The ALDT of section 3, with `labels` as its only free variable.

    `explicit_states` adds `states` (row, col, time, state), which suits only small videos. The
    other arguments are as for `ldt_model`.
    """
    if not isinstance(explicit_states, bool):
        raise InputError(f"explicit_states is {explicit_states!r}. Pass True or False.")
    with pm.Model(model=None) as model:
        given = _Inputs(video, params, label_prior, mask, loadings=True)
        labels, loadings = given.labels(), given.data["loadings"]
        if explicit_states:
            dims = ("row", "col", "time", "state")
            states = PixelStates("states", labels, *given.dynamics, dims=dims)
            given.observe(LayeredVideo, labels, states, loadings)
        else:
            given.observe(MarginalVideo, labels, *given.dynamics, loadings)
    return model


def hierarchical_model(
    video: Any, params: Params, label_prior: LabelPrior | None = None, *, mask: Any = None
) -> pm.Model:
    """The hierarchical LDT: free `labels`, `scales`, `loadings` and `states`.

    `params.loadings` must be None. Draws of the loadings are large: leave them out with
    `pm.sample(var_names=["labels", "states"])`, unless you want a posterior predictive, which
    needs them and the scales. The arguments are as for `ldt_model`.
    """
    with pm.Model(model=None) as model:
        given = _Inputs(video, params, label_prior, mask, loadings=False)
        labels = given.labels()  # declared first, so drawn first: loadings to suit the states
        scales = PixelScales("scales", pm.Data("dof", params.dof), dims=("row", "col"))
        loadings = PixelLoadings("loadings", scales, dims=(*given.video_dims[1:], "state"))
        given.observe(HierarchicalVideo, labels, given.paths(), loadings, scales)
    return model
