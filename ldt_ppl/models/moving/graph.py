"""The video of layers that move, and its graph."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ldt_ppl.distributions import video as parts
from ldt_ppl.distributions.base import Tensor, make_variable, tensor
from ldt_ppl.distributions.states import begins_of, clip_tensor
from ldt_ppl.models.base import Model
from ldt_ppl.models.graph import Inputs
from ldt_ppl.models.local import stencil
from ldt_ppl.models.moving import model as moving
from ldt_ppl.video.footage import edges_of
from ldt_ppl.video.grid import NEAR, OPENING


class MovingVideoRV(parts.VideoRV):
    name = "MovingVideo"
    parameters = (
        *("labels", "local_terms", "intercept", "channel_var", "noise_var", "rim_var", "dof"),
        *moving.LOOKS,
        *("clip", "pixel_mean", "seen"),
    )

    def model(self, inputs: dict[str, Tensor]) -> Model:
        return moving.MODEL

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        labels, *_, clip, mean, seen = args
        theta = moving.MovingTheta.of(dict(zip(self.parameters[1:-3], args[1:-3], strict=True)))
        inside, edges = (labels >= 0)[..., None], edges_of(clip, shape[0])
        seen = np.broadcast_to(seen, shape).reshape(*labels.shape, -1) & inside
        whole = np.moveaxis(moving.complete(np.moveaxis(seen, 0, -1), edges), -1, 0)
        scale = np.sqrt(np.where(whole, theta.variances[labels], theta.rim_var[labels, None]))
        pixel = np.arange(labels[0].size).reshape(labels.shape[1:]) % theta.looks[0].shape[2]
        weights, means, variances = (x[labels, :, pixel, :, 0] for x in theta.looks)
        look = np.argmax(weights / rng.standard_exponential(weights.shape), 3, keepdims=True)
        shift, var = (np.take_along_axis(x, look, 3)[..., 0, :] for x in (means, variances))
        noise = shift + np.sqrt(var) * rng.standard_t(theta.dof, seen.shape) * scale
        noise += theta.intercept[labels]
        arrays = (np.array(x, order="C") for x in (noise, theta.terms, labels, seen))
        return mean + (moving.recur(*arrays, stencil.ages(edges)) * inside).reshape(shape)


class MovingVideo(parts.Video):
    """The video of layers that move, given a label for each frame and pixel.

    With d = y - mean and j = z[t, i],

        d[t, i] ~ StudentT(dof, b[j] + Σₖ θ[j, k] d[(t, i) - k], scale² = r[j]).

    It has the shape (time, row, col[, channel]). As a regressor, a missing value is the last one
    seen at its pixel. `Track.params` holds estimates of the parameters.

    Parameters
    ----------
    name : str
        The variable's name in the model.
    labels : tensor_like of int, shape (time, row, col)
        z, usually a `Potts` variable.
    local_terms : tensor_like, shape (layer[, channel], offset)
        θ, the weights on the 40 nearest earlier values.
    intercept : tensor_like, shape (layer[, channel])
        b, in the video's units.
    noise_var : tensor_like, shape (layer,)
        r, in the video's units squared.
    rim_var : tensor_like, shape (layer,), optional
        The scale² of a value that lacks a regressor. By default, r.
    channel_var : tensor_like, shape (layer, channel), optional
        Factors on r. By default, 1.
    dof : float, optional
        The degrees of freedom of the noise. By default, those that `track` uses.
    looks : three tensor_like, optional
        Make each density a mixture: the weights (layer, look, row, col), which sum to 1 over the
        looks, and the shifts of the centre and the factors on the scale², which in colour also
        have the axis channel.
    clip : tensor_like of int, shape (time,), optional
        Each frame's clip, as `join_clips` gives it. The dynamics start again in each.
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
    >>> with pm.Model():
    ...     z = ldt.Potts("labels", [1, 1], 2.0, shape=video.shape)
    ...     y = ldt.MovingVideo("video", z, np.zeros((2, 40)), [0, 0], [9, 9], observed=video)
    """

    rv_type = MovingVideoRV

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        labels: Tensor,
        local_terms: Tensor,
        intercept: Tensor,
        noise_var: Tensor,
        *,
        rim_var: Tensor = None,
        channel_var: Tensor = None,
        dof: Tensor = moving.DOF,
        looks: Any = None,
        clip: Tensor = None,
        pixel_mean: Tensor = None,
        seen: Tensor = None,
        shape: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        terms = tensor(local_terms, "local_terms", (2, 3))
        color = terms.ndim == 3
        ndims = 4, 4 + color, 4 + color
        b, r = tensor(intercept, "intercept", (1 + color,)), tensor(noise_var, "noise_var", (1,))
        inputs = [
            *(tensor(labels, "labels", (3,), "int16"), terms, b),
            tensor(
                pt.ones_like(b) if channel_var is None else channel_var, "channel_var", (b.ndim,)
            ),
            *(r, tensor(r if rim_var is None else rim_var, "rim_var", (1,))),
            tensor(dof, "dof", (0,)),
            *map(tensor, looks or [np.empty((0,) * n) for n in ndims], moving.LOOKS, zip(ndims)),
            clip_tensor(clip),
            tensor(0.0 if pixel_mean is None else pixel_mean, "pixel_mean", (0, 2 + color)),
            tensor(True if seen is None else seen, "seen", (0, 3 + color), "bool"),
        ]
        axes = "time, row, col" + ", channel" * color
        return make_variable(MovingVideoRV, inputs, axes, shape, kwargs)

    def logp(value: Tensor, *inputs: Tensor) -> Tensor:
        labels, terms, intercept, channel_var, r, rim_var, dof, *looks, clip, mean, seen, _ = inputs
        (frames, rows, cols), k = labels.shape, r.shape[0]
        shape, z = (frames, rows, cols, -1), pt.clip(labels, 0, k - 1)
        counted = (pt.ones_like(value, "bool") & seen).reshape(shape) & (labels >= 0)[..., None]
        d, so_far = (value - mean).reshape(shape) * counted, counted.astype("int64").cumsum(axis=0)
        seen_first = pt.argsort(~counted, axis=0, kind="stable")
        last = pt.take_along_axis(seen_first, pt.maximum(so_far - 1, 0), axis=0)
        begins = begins_of(clip, frames)
        ages = pt.where(begins, 0, pt.where(pt.concatenate([[True], begins[:-1]]), 1, OPENING))
        lag, down, right = NEAR.T  # from here on, arrays are (time, row, col, offset, channel)
        t, row, col = (pt.shape_padright(pt.arange(labels.shape[a]), 3 - a) for a in range(3))
        t, row, col = t - lag, row + down, col + right
        source = pt.maximum(t, 0), pt.clip(row, 0, rows - 1), pt.clip(col, 0, cols - 1)
        within = pt.eq(row, source[1]) & pt.eq(col, source[2]) & (ages[:, None, None, None] >= lag)
        present = (so_far[source] > 0) & within[..., None]
        regressors = pt.take_along_axis(d, last, axis=0)[source] * present
        own = terms.reshape((k, -1, len(NEAR))).mT[z]
        centre = intercept.reshape((k, -1))[z] + (own * regressors).sum(axis=3)
        inner = (r[:, None] * channel_var.reshape((k, -1)))[z]
        scale = pt.sqrt(pt.where(present.all(axis=3), inner, rim_var[z][..., None]))
        if 0 in looks[0].type.shape:
            return (counted * pm.StudentT.logp(d, dof, centre, scale)).sum()
        pixel = pt.arange(rows * cols).reshape((rows, cols))
        weight, shift, var = (  # (look, time, row, col, channel)
            x.reshape((k, x.shape[1], rows * cols, -1)).swapaxes(0, 1)[:, z, pixel] for x in looks
        )
        each = counted * pm.StudentT.logp(d, dof, centre + shift, scale * pt.sqrt(var))
        return (
            pt.logsumexp(pt.log(weight[..., 0]) + each.sum(axis=4), axis=0) * (labels >= 0)
        ).sum()


def declare(given: Inputs) -> None:
    names = "local_terms", "intercept", "channel_var", "rim_var"
    own = {name: given.data[name] for name in names}
    dof = given.constant("dof", given.dof)
    given.observe(MovingVideo, given.labels(), **own, dof=dof, clip=given.clip)
