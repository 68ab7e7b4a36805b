"""The local model's video and its graph."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ldt_ppl.distributions import video as parts
from ldt_ppl.distributions.base import Tensor, tensor
from ldt_ppl.distributions.pixels import PixelScales, declare_gaps
from ldt_ppl.distributions.states import begins_of, clip_tensor
from ldt_ppl.errors import InputError
from ldt_ppl.labels.prior import LabelPrior
from ldt_ppl.models.base import Model
from ldt_ppl.models.graph import Inputs, build
from ldt_ppl.models.layered import signal
from ldt_ppl.models.local import model as local
from ldt_ppl.models.local import stencil, tails
from ldt_ppl.models.local.recursion import Recursion
from ldt_ppl.models.local.state import LocalTheta
from ldt_ppl.params import Params
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.video.footage import edges_of
from ldt_ppl.video.grid import OPENING, STENCIL

REACH = int(np.abs(STENCIL).max())


class LocalVideoRV(parts.VideoRV):
    name = "LocalVideo"
    parameters = (
        *("labels", "states", "loadings", "scales", "local_terms", "channel_var", "color_mix"),
        *(
            "opening_var",
            "gaps",
            "clip",
            *parts.OF_DESIGN,
            "noise_dof",
            "noise_var",
            "pixel_mean",
            "seen",
        ),
    )

    def model(self, inputs: dict[str, Tensor]) -> Model:
        return local.MODEL

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        given = dict(zip(self.parameters, args, strict=True))
        labels, states, theta = given["labels"], given["states"], LocalTheta.of(given)
        full, edges = (*shape[:3], theta.mix.shape[1]), edges_of(given["clip"], shape[0])
        paths = Paths(states) if states.size else Paths.none(len(theta.terms), shape[0])
        sds = np.sqrt(given["scales"] * theta.noise_var[labels])[..., None]
        drives = sds * tails.draw(theta.dofs[labels, None], full, rng)
        if (design := parts.drawn_design(paths, theta.lines, given["covariates"])).size:
            drives += signal(labels, design, given["loadings"]).reshape(full)
        alive = np.broadcast_to(given["seen"], shape).any(axis=0).reshape(full[1:])
        recursion = Recursion(theta.terms, theta.mix, labels, alive & (labels >= 0)[..., None])
        rho = np.sqrt(theta.factors[labels])
        for drive, age in zip(drives, stencil.ages(edges), strict=True):
            if not age:
                recursion.restart()
            drive[:] = recursion.step((rho[..., age] * drive)[..., None])[..., 0]
        return given["pixel_mean"] + drives.reshape(shape)


class LocalVideo(parts.Video):
    """The video of the local model, in which each value is regressed on those around it.

    With d = y - mean, j = zᵢ and u = M[j] d,

        u[i, t] = Σₖ θ[j, k] u[(i, t) - k] + ρ[j] (cᵢ·xₜ[j] + √(sᵢ r[j]) w),

    where the noise w has variance 1. It has the shape (time, row, col[, channel]).

    Missing values are regressors too, so if there are any, a free variable `NAME_gaps` is added
    for them. A series that is never seen stays at its mean.

    Parameters
    ----------
    name : str
        The variable's name in the model.
    labels : tensor_like of int, shape (row, col)
        z, usually a `Potts` variable.
    states : tensor_like, shape (layer, time, state), or None
        x, a `StatePaths` variable.
    loadings : tensor_like, shape (row, col[, channel], state), or None
        c, a `PixelLoadings` variable. It is None if there are no states, lines or covariates.
    scales : tensor_like, shape (row, col)
        s, a `PixelScales` variable.
    local_terms : tensor_like, shape (layer[, channel], offset)
        θ, as in `Params`.
    noise_var : tensor_like, shape (layer,)
        r, in the video's units squared.
    noise_dof : tensor_like, shape (layer,), optional
        The degrees of freedom of w, which is then Student t. By default it is normal.
    opening_var, channel_var : tensor_like, optional
        The two factors of ρ², as in `Params`. By default, 1.
    color_mix : tensor_like, shape ([layer, ]channel, channel_bis), optional
        M, as in `Params`. By default, the identity.
    line_frequency, line_amplitude : tensor_like, shape (layer, line), optional
        Steady rhythms, as in `Params`, but the amplitude is that in the errors. The pixels have
        loadings on the states, then on a cosine for each line, and then on a sine for each.
    covariates : tensor_like, shape (time, covariate), optional
        Known signals, on which the pixels' last loadings lie. Pass their number to
        `PixelLoadings` as `flat`.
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
        If an argument has the wrong number of axes, or loadings are missing or have nothing to
        weight.

    Examples
    --------
    >>> terms = np.zeros((2, 78))
    >>> with pm.Model():
    ...     z = ldt.Potts("labels", [1, 1], 2.0, shape=(24, 24))
    ...     s = ldt.PixelScales("scales", shape=(24, 24))
    ...     y = ldt.LocalVideo("video", z, None, None, s, terms, [9, 9], observed=video)
    """

    rv_type = LocalVideoRV

    @classmethod
    def unknowns(cls, name: str, labels: Tensor, seen: Tensor) -> dict[str, Tensor]:
        return {"gaps": declare_gaps(f"{name}_gaps", labels, seen)}

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        labels: Tensor,
        states: Tensor,
        loadings: Tensor,
        scales: Tensor,
        local_terms: Tensor,
        noise_var: Tensor,
        *,
        noise_dof: Tensor = None,
        opening_var: Tensor = None,
        channel_var: Tensor = None,
        color_mix: Tensor = None,
        line_frequency: Tensor = None,
        line_amplitude: Tensor = None,
        covariates: Tensor = None,
        gaps: Tensor = None,
        clip: Tensor = None,
        pixel_mean: Tensor = None,
        seen: Tensor = None,
        shape: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        if all(x is None for x in (states, line_frequency, covariates)) != (loadings is None):
            raise InputError("LocalVideo has only one of states and loadings. Give both or none.")
        terms = tensor(local_terms, "local_terms", (2, 3))
        color = terms.ndim == 3
        ones = pt.ones((terms.shape[0], terms.shape[1] if color else 1), "float64")
        none = np.empty((0, 0, 0))
        inputs = [
            tensor(none if states is None else states, "states", (3,)),
            tensor(none if loadings is None else loadings, "loadings", (3, 4)),
            tensor(scales, "scales", (2,)),
            terms,
            tensor(ones if channel_var is None else channel_var, "channel_var", (2,)),
            tensor(pt.eye(ones.shape[1]) if color_mix is None else color_mix, "color_mix", (2, 3)),
            tensor(
                pt.ones((ones.shape[0], OPENING), "float64")
                if opening_var is None
                else opening_var,
                "opening_var",
                (2,),
            ),
            tensor(none.ravel() if gaps is None else gaps, "gaps", (1,)),
            clip_tensor(clip),
            *parts.design_tensors(line_frequency, line_amplitude, covariates),
            tensor(none.ravel() if noise_dof is None else noise_dof, "noise_dof", (1,)),
        ]
        rest = (noise_var, pixel_mean, seen, shape)
        return parts.make_video(LocalVideoRV, labels, inputs, color, rest, kwargs)

    def logp(value: Tensor, *inputs: Tensor) -> Tensor:
        labels, states, loadings, scales, terms, channel_var, mix, opening_var = inputs[:8]
        gaps, clip, *more, dof, r, mean, seen, _ = inputs[8:]
        states = parts.design(states, more, r.shape[0], value.shape[0])
        d, counted, z = parts.flatten(value, labels, r, mean, seen)
        alive = pt.ones_like(counted) * counted.max(axis=2, keepdims=True)
        d = d * counted
        if gaps.type.shape != (0,):
            d = d[pt.nonzero(alive - counted)].set(gaps)
        rows, cols, frames = labels.shape[0], labels.shape[1], value.shape[0]
        u = d.reshape((rows, cols, -1, frames))
        padded = pt.zeros((rows + 2 * REACH, cols + 2 * REACH, u.shape[2], frames + REACH), u.dtype)
        padded = padded[REACH:-REACH, REACH:-REACH, :, REACH:].set(u)
        own = terms.reshape((terms.shape[0], -1, terms.shape[-1]))[z]
        own = pt.zeros((*own.shape[:2], len(STENCIL)), own.dtype)[..., : terms.shape[-1]].set(own)
        own = own.reshape((rows, cols, -1, len(STENCIL), 1))
        mix = mix if mix.ndim == 2 else mix[z].reshape((rows, cols, u.shape[2], u.shape[2]))

        def mixed(x: Tensor) -> Tensor:
            return mix @ x if value.ndim == 4 else x

        u = mixed(u)
        begins = begins_of(clip, frames)
        ages = pt.where(begins, 0, pt.where(pt.concatenate([[True], begins[:-1]]), 1, OPENING))
        for k, (lag, down, right) in enumerate(STENCIL.tolist()):
            top, left, first = REACH + down, REACH + right, REACH - lag
            u -= (
                own[:, :, :, k]
                * (ages >= lag)
                * mixed(padded[top : top + rows, left : left + cols, :, first : first + frames])
            )
        by_age = pt.concatenate([opening_var, pt.ones_like(opening_var[:, :1])], axis=1)
        frame_var = by_age[:, ages]
        variance = (channel_var[:, :, None] * frame_var[:, None])[z]
        errors = u.reshape(d.shape) / pt.sqrt(variance)
        if states.type.shape[-1] != 0:
            errors -= parts.signal_of(z, states, loadings.reshape((z.size, -1, loadings.shape[-1])))
        jacobian = -0.5 * (alive * pt.log(variance)).sum()
        noise = scales.ravel() * r[z]
        if dof.type.shape == (0,):
            return jacobian + parts.noise_logp(errors, alive, noise)
        nu, scale = (x[:, None, None] for x in (dof[z], pt.sqrt(noise * (1 - 2 / dof[z]))))
        return jacobian + (alive * pm.StudentT.logp(errors, nu, 0.0, scale)).sum()


def declare(given: Inputs) -> None:
    labels, data, loadings, states = given.labels(), given.data, None, None
    scales = PixelScales("scales", given.constant("dof", given.dof), dims=("row", "col"))
    if given.n_loadings:
        loadings = given.loadings(scales)
    if "transition" in data:
        states = given.paths()
    more: dict[str, Tensor] = {
        name: data[name]
        for name in ("noise_dof", "opening_var", "channel_var", "color_mix")
        if name in data
    }
    more["clip"], more["gaps"] = given.clip, declare_gaps("gaps", labels, data["seen"])
    given.observe(
        LocalVideo, labels, states, loadings, scales, data["local_terms"], **more, **given.design
    )


def local_model(
    video: Any, params: Params, label_prior: LabelPrior | None = None, *, mask: Any = None
) -> pm.Model:
    """Build the PyMC model in which each value is also regressed on those around it.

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
        Its free variables are `labels` and `scales`; `states` unless their dimension is 0;
        `loadings` if there are states or lines; and `gaps` if values are missing.

    Raises
    ------
    InputError
        If `params` belong to another model, or to frames of another shape.

    Examples
    --------
    >>> with ldt.local_model(video, fit.params, fit.label_prior):
    ...     idata = pm.sample(20, tune=20, chains=1, initvals={"labels": fit.labels})
    """
    return build(local.MODEL, declare, video, params, label_prior, mask)
