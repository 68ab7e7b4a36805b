"""The hierarchical model's video and its graph."""

from typing import Any

import numpy as np
import pymc as pm

from ldt_ppl.distributions import video as parts
from ldt_ppl.distributions.base import Tensor, tensor
from ldt_ppl.distributions.pixels import PixelScales
from ldt_ppl.labels.prior import LabelPrior
from ldt_ppl.models.base import Model
from ldt_ppl.models.graph import Inputs, build
from ldt_ppl.models.hierarchical import model as hierarchical
from ldt_ppl.models.layered import signal
from ldt_ppl.params import Params
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.statespace.rhythms import Lines


class HierarchicalVideoRV(parts.VideoRV):
    name = "HierarchicalVideo"
    parameters = (
        "labels",
        "states",
        "loadings",
        "scales",
        *parts.OF_DESIGN,
        "noise_var",
        "pixel_mean",
        "seen",
    )

    def model(self, inputs: dict[str, Tensor]) -> Model:
        return hierarchical.MODEL

    def moments(self, rng: np.random.Generator, frames: int, *args: Any) -> tuple[Any, Any]:
        labels, states, loadings, scales, *lines, covariates, noise_var = args
        design = parts.drawn_design(Paths(states), Lines(*lines), covariates)
        return signal(labels, design, loadings), scales * noise_var[labels]


class HierarchicalVideo(parts.Video):
    """The video of the hierarchical model, in which each pixel has a contrast of its own.

    yᵢₜ ~ Normal(meanᵢ + cᵢ·xₜ[zᵢ], sᵢ r[zᵢ]). It has the shape (time, row, col[, channel]).

    Parameters
    ----------
    name : str
        The variable's name in the model.
    labels : tensor_like of int, shape (row, col)
        z, usually a `Potts` variable.
    states : tensor_like, shape (layer, time, state)
        x, a `StatePaths` variable.
    loadings : tensor_like, shape (row, col[, channel], state)
        c, a `PixelLoadings` variable.
    scales : tensor_like, shape (row, col)
        s, a `PixelScales` variable.
    noise_var : tensor_like, shape (layer,)
        r, in the video's units squared.
    line_frequency, line_amplitude : tensor_like, shape (layer, line), optional
        Steady rhythms, as in `Params`. The pixels have loadings on the states, then on a cosine
        for each line, and then on a sine for each.
    covariates : tensor_like, shape (time, covariate), optional
        Known signals, on which the pixels' last loadings lie. Pass their number to
        `PixelLoadings` as `flat`.
    pixel_mean : tensor_like, shape (row, col[, channel]), default 0
        Each pixel's mean, in the video's units.
    seen : tensor_like of bool, the video's shape, optional
        False where a value is missing. NaN in `observed` has the same effect.
    **kwargs
        PyMC's own keywords. One of `observed`, `dims` and `shape` is needed.

    Raises
    ------
    InputError
        If an argument has the wrong number of axes, or the variable's shape is not given.

    Examples
    --------
    >>> eye = np.ones((2, 1, 1))
    >>> with pm.Model():
    ...     z = ldt.Potts("labels", [1, 1], shape=(24, 24))
    ...     s = ldt.PixelScales("scales", shape=(24, 24))
    ...     c = ldt.PixelLoadings("loadings", s, shape=(24, 24, 1))
    ...     x = ldt.StatePaths("states", 0.9 * eye, eye, np.zeros((2, 1)), eye, shape=(2, 40, 1))
    ...     y = ldt.HierarchicalVideo("video", z, x, c, s, [9, 9], pixel_mean=128.0, observed=video)
    """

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
        line_frequency: Tensor = None,
        line_amplitude: Tensor = None,
        covariates: Tensor = None,
        pixel_mean: Tensor = None,
        seen: Tensor = None,
        shape: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        inputs = [
            tensor(states, "states", (3,)),
            tensor(loadings, "loadings", (3, 4)),
            tensor(scales, "scales", (2,)),
            *parts.design_tensors(line_frequency, line_amplitude, covariates),
        ]
        rest = (noise_var, pixel_mean, seen, shape)
        return parts.make_video(
            HierarchicalVideoRV, labels, inputs, inputs[1].ndim == 4, rest, kwargs
        )

    def logp(value: Tensor, *inputs: Tensor) -> Tensor:
        labels, states, loadings, scales, *more, noise_var, mean, seen, _ = inputs
        states = parts.design(states, more, noise_var.shape[0], value.shape[0])
        y, counted, z = parts.flatten(value, labels, noise_var, mean, seen)
        errors = y - parts.signal_of(z, states, loadings.reshape((z.size, -1, loadings.shape[-1])))
        return parts.noise_logp(errors, counted, scales.ravel() * noise_var[z])


def declare(given: Inputs) -> None:
    labels = given.labels()  # declared first, so drawn first: loadings to suit the states
    scales = PixelScales("scales", given.constant("dof", given.dof), dims=("row", "col"))
    loadings = given.loadings(scales)
    given.observe(HierarchicalVideo, labels, given.paths(), loadings, scales, **given.design)


def hierarchical_model(
    video: Any, params: Params, label_prior: LabelPrior | None = None, *, mask: Any = None
) -> pm.Model:
    """Build the PyMC model in which each pixel has random loadings and a contrast of its own.

    `params.loadings` must be None. Draws of the loadings are large: leave them out with
    `pm.sample(var_names=["labels", "states"])`, unless you want a posterior predictive, which
    needs them and the scales.

    Parameters
    ----------
    video : array_like, shape (time, row, col[, channel])
        NaN marks a missing value.
    params : Params
        The parameters, which the model holds as `pm.Data`.
    label_prior : LabelPrior, optional
        By default, `LabelPrior()`.
    mask : array_like of bool, shape (row, col), optional
        True for pixels to leave out.

    Returns
    -------
    pymc.Model
        Its free variables are `labels`, `scales`, `loadings` and `states`.

    Raises
    ------
    InputError
        If `params` belong to another model, or to frames of another shape.

    Examples
    --------
    >>> params = ldt.fit(video, 2, model="hierarchical", state_dim=2, init=fit.labels).params
    >>> model = ldt.hierarchical_model(video, params, fit.label_prior)
    """
    return build(hierarchical.MODEL, declare, video, params, label_prior, mask)
