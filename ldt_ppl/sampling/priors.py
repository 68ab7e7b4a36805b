"""A fit's graph with priors on its parameters."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from ldt_ppl.checks import one_of
from ldt_ppl.distributions import priors as conjugate
from ldt_ppl.distributions.base import Tensor, parameters_of
from ldt_ppl.errors import InputError
from ldt_ppl.models.graph import Inputs, build, declaration
from ldt_ppl.models.state import Point
from ldt_ppl.params import DYNAMICS, OF_LINES
from ldt_ppl.record import FitRecord, response_of, texture_video
from ldt_ppl.sampling.frequency import (
    FrequencyPrior,
    apparent_lines,
    declared,
    default_lines,
    median,
    rhythm_prior,
    supported,
)
from ldt_ppl.sampling.response import covariates, declare_response
from ldt_ppl.sampling.start import Start
from ldt_ppl.video.grid import NEAR, STENCIL, Lattice

type Priors = Mapping[str, Callable[..., Tensor]]  # each is called as prior(name, dims=dims)

OF_RHYTHM = ("frequency", "damping")
LEAST_SHARE = 0.25  # of a layer's fitted area, or of an equal share if that is less
QUIET = 0.01  # of the noise variance: the scale of Q's prior, far below any state that matters
# The prior of the local terms. At this scale they are stable, and its heavy tail lets the data
# raise it tenfold. The far ones are smaller in fits, and a small frame hardly shows them.
TERMS_DOF, NEAR_TERMS, FAR_TERMS = 8.0, 0.03, 0.006


def weak_priors(start: Start) -> Priors:
    """Loadings have no units, so the states have the video's. Every scale comes from the fit."""
    params, n = start.params, start.params.state_dim
    r, eye, wishart = params.noise_var.values, np.eye(n), conjugate.ConjugateInverseWishart
    offsets = STENCIL[: np.shape(params.local_terms)[-1] if np.ndim(params.local_terms) else 0]
    far = np.abs(offsets).max(axis=1) > np.abs(NEAR).max()
    return {
        "transition": partial(conjugate.StableTransition, sigma=max(n, 1) ** -0.5),
        "state_cov": partial(wishart, nu=n + 1, scale=QUIET * r[:, None, None] * eye),
        "initial_cov": partial(wishart, nu=n + 1, scale=start.state_var[:, None, None] * eye),
        "noise_var": partial(
            conjugate.ConjugateInverseGamma, alpha=1, beta=r, lower=start.noise_floor
        ),
        "pixel_mean": partial(conjugate.PixelMeans, center=params.pixel_mean.values),
        "loadings": conjugate.ConjugateNormal,
        "local_terms": partial(
            conjugate.ConjugateStudent, nu=TERMS_DOF, sigma=np.where(far, FAR_TERMS, NEAR_TERMS)
        ),
        "line_frequency": partial(default_lines, start),
    }


def with_priors(
    fit: FitRecord, priors: Priors | None = None, fixed: Iterable[str] = ()
) -> pm.Model:
    """The graph that `sample` runs."""
    return graph_and_start(fit, priors, fixed)[0]


def graph_and_start(
    fit: FitRecord, priors: Priors | None, fixed: Iterable[str]
) -> tuple[pm.Model, Start]:
    priors, fixed = _checked(fit, priors, fixed)
    rhythm = rhythm_prior(fit, *map(priors.get, OF_RHYTHM))
    response = response_of(fit)
    columns = covariates(fit, response) if response else np.empty((0, 0))
    start = Start.of(rhythm.fit if rhythm else fit, fixed, columns.shape[1])
    chosen = {**weak_priors(start), **priors, **(rhythm.priors() if rhythm else {})}
    extra: Point = {}

    def parameter(name: str, value: np.ndarray, dims: tuple[str, ...]) -> Tensor:
        if name in chosen and name not in fixed:
            return chosen[name](name, dims=dims)
        about_zero = name == "initial_mean" and not fixed & {name, "initial_cov"}
        return Inputs.held(name, 0 * value if about_zero else value, dims)

    def declare(given: Inputs) -> None:
        if "coupling" in priors:
            mean = _mean_coupling(fit)
            drawn = declared(priors["coupling"], "coupling", ())
            extra["coupling"] = supported(drawn, np.array(mean), median(drawn))
            given.data["strength"] = drawn / mean
        elif fit.label_prior.known is None:
            sizes = np.bincount(fit.labels.values[fit.labels >= 0], minlength=fit.n_layers)
            least = (LEAST_SHARE * np.minimum(sizes, sizes.mean())).astype(np.int64)
            given.data["least"] = given.constant("least", least, ("layer",))
        if isinstance(rhythm, FrequencyPrior):
            start.line_noise.excess[rhythm.new] = 0.0  # the fit shows no pattern of theirs
            given.design["line_frequency"] = apparent_lines(start, given.design["line_frequency"])
        if start.line_gain is not None:
            if isinstance(rhythm, FrequencyPrior):
                start.line_gain[rhythm.new] = 1.0  # their amplitude is drawn
            given.design["line_amplitude"] *= given.constant(
                "line_gain", start.line_gain, ("layer", "line")
            )
        if response:
            given.add_covariates(columns)
        declaration(start.model)(given)
        _describe_pixels(pm.modelcontext(None))
        if response:
            declare_response(pm.modelcontext(None), fit, response)

    inputs = texture_video(fit), start.params, fit.label_prior, fit.labels < 0
    renamed = {"coupling": "edge_coupling"} if "coupling" in priors else {}
    graph = build(start.model, declare, *inputs, parameter, renamed)
    return graph, replace(start, point=start.point | extra | (rhythm.start if rhythm else {}))


def _mean_coupling(fit: FitRecord) -> float:
    coupling, edges = fit.label_prior.coupling, Lattice(fit.labels.values >= 0).edges()
    used = coupling[edges[: len(coupling)]] if np.ndim(coupling) else coupling
    if not np.any(used):
        raise InputError(
            "The fit's coupling is 0, so a prior can't scale it. Fit with one above 0."
        )
    return float(np.mean(used))


def _checked(
    fit: FitRecord, priors: Priors | None, fixed: Iterable[str]
) -> tuple[Priors, set[str]]:
    names: Collection[str] = [name for name, x in vars(fit.params).items() if np.ndim(x) and x.size]
    priors = {} if priors is None else priors
    if not isinstance(priors, Mapping) or not all(map(callable, priors.values())):
        raise InputError(
            "priors must map names to functions that are called as prior(name, dims=dims), such as "
            "{'noise_var': functools.partial(pm.HalfNormal, sigma=10)}."
        )
    for name in priors:
        one_of(name, "A name in priors", [*names, *OF_RHYTHM, "coupling"])
    listed = [fixed] if isinstance(fixed, str) else fixed
    held = {one_of(name, "A name in fixed", names) for name in listed}
    if both := sorted(held & priors.keys()):
        raise InputError(f"{both[0]} has a prior, and is fixed as well. Choose one.")
    for name, sets in (("frequency", OF_LINES), ("damping", (*OF_LINES, *DYNAMICS))):
        if name in priors and (both := sorted({*sets} & {*priors, *held})):
            raise InputError(f"A prior on the {name} sets {both[0]}. Name only one of the two.")
    return priors, held


def _describe_pixels(graph: pm.Model) -> None:
    """Record what summaries of a layer need from its pixels, whose own draws are too large."""
    inputs = parameters_of(graph["video"])
    labels, scales = inputs["labels"].ravel(), inputs.get("scales")
    seen = np.asarray(graph["seen"].get_value(borrow=True).any(axis=0))
    seen = seen.reshape(np.prod(seen.shape[:2]), -1).astype(float)  # (pixel, channel)
    member = pt.eq(labels, pt.arange(graph.dim_lengths["layer"])[:, None])[..., None] * seen
    count = pt.maximum(member.sum(axis=(1, 2)), 1)
    if scales is not None:
        logs = member.sum(axis=2) @ pt.log(scales.ravel())
        pm.Deterministic("pixel_scale", pt.exp(logs / count), dims="layer")
        member = member / scales.reshape((-1, 1))
    if "state" in graph.dim_lengths:
        c = inputs["loadings"][..., : graph.dim_lengths["state"]]
        for_each_layer = graph.named_vars_to_dims["loadings"][0] == "layer"
        c = c.reshape((*[c.shape[0]] * for_each_layer, seen.size, c.shape[-1]))
        spread = (c * member.reshape((-1, seen.size, 1))).mT @ c / count[:, None, None]
        pm.Deterministic("loading_spread", spread, dims=("layer", "state", "state_bis"))
