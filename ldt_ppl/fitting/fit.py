"""`fit`, as one path: check the options, prepare the video, search, run EM, and make the result."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import xarray as xr

from ldt_ppl import models, search
from ldt_ppl.checks import (
    Seed,
    check_executor,
    generator,
    one_of,
    yes_or_no,
)
from ldt_ppl.errors import InputError
from ldt_ppl.fitting import em
from ldt_ppl.fitting.em import Limits
from ldt_ppl.fitting.plan import (
    Plan,
    check_memory,
    inputs_of,
    is_fit_of,
    layers_of,
    make_plan,
    with_response,
)
from ldt_ppl.fitting.prepare import (
    centred,
    confined,
    find_corrections,
    fitted_and_searched,
    label_prior_of,
    states_for_light,
    steadied,
)
from ldt_ppl.fitting.result import Fit
from ldt_ppl.fitting.schemes import SCHEMES, Gibbs, Scheme
from ldt_ppl.fitting.warnings import warn_of_trouble
from ldt_ppl.labels.potts import LABEL_UPDATES
from ldt_ppl.labels.prior import LabelPrior
from ldt_ppl.models.backtest import choose_state_dim
from ldt_ppl.models.base import Model
from ldt_ppl.models.state import Problem, State
from ldt_ppl.params import OF_LINES, Params
from ldt_ppl.record import FitRecord
from ldt_ppl.runtime.progress import reporting
from ldt_ppl.runtime.threads import serial_blas, together
from ldt_ppl.search.settling import interior
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.video.footage import check_footage, described, video_array
from ldt_ppl.video.grid import Lattice
from ldt_ppl.video.inputs import Response


def fit(
    video: Any,
    n_layers: int | Literal["auto"] = "auto",
    *,
    model: str | None = None,
    inference: str | None = None,
    state_dim: int | Literal["auto"] | None = None,
    label_prior: LabelPrior | None = None,
    label_update: str = "site",
    mask: Any = None,
    init: Any = None,
    fixed: Iterable[str] = (),
    max_iter: int = 100,
    tol: float | None = None,
    draws: int = 25,
    chains: int = 2,
    random_seed: Seed = None,
    progressbar: bool = True,
    executor: Executor | None = None,
    correct: bool = True,
    known: Any = None,
    inputs: Any = None,
) -> Fit:
    """Split a video into layers that move differently, and learn a model of each by EM.

    Ctrl-C ends EM at its last whole iteration and returns that fit, marked as not converged.

    Parameters
    ----------
    video : array_like, shape (time, row, col[, channel])
        Of any real dtype. NaN or masked values are missing. A DataArray may have these dims in any
        order. It is never changed or resized.
    n_layers : int or "auto", default "auto"
        With "auto", `init` or the prior's weights give it if they can, and else it is found: up to
        six regions, and a layer for each small thing that stands out of them.
    model : {"local", "hierarchical", "ldt", "aldt"}, default "local"
        The model of a layer. docs/choosing.md says when to use which.
    inference : {"gibbs", "variational"}, default "gibbs"
        EM's E-step: Gibbs sampling, or mean field.
    state_dim : int or "auto", optional
        The dimension of a layer's state. "auto" chooses it on held-out frames. That is the local
        model's default, and it alone takes 0. The others' default is at most half the frames.
    label_prior : LabelPrior, optional
        By default, a coupling for each edge, like those of `LabelPrior.from_video`.
    label_update : {"site", "cluster"}, default "site"
        "cluster" adds Swendsen-Wang sweeps to Gibbs.
    mask : array_like of bool, shape (row, col), optional
        True for pixels to leave out. Their label is -1.
    init : array_like, Params or Fit, optional
        A label image (-1 where unknown), parameters, or a fit to continue. A fit sets the defaults
        of `model` and `inference` and, on the same video, of `mask` and `label_prior`. Of a fit
        with another model or `state_dim` only the labels are used, unless `fixed` needs more.
    fixed : iterable of str, optional
        Fields of `Params` that keep their values from `init`.
    max_iter : int, default 100
        The most EM iterations to run.
    tol : float, optional
        EM stops when its forecasts and the layers' areas drift by less than this many nats for each
        value and iteration: by default 0.0005, or 0.003 for the ALDT. With 0 it runs `max_iter`.
    draws : int, default 25
        Draws in each chain of the last E-step, which become `Fit.idata`.
    chains : int, default 2
        Chains in the last E-step, at least 2.
    random_seed : int or numpy.random.Generator, optional
        The same seed gives the same fit. The search for the layers does not depend on it.
    progressbar : bool, default True
        Whether to show progress in a terminal or a notebook.
    executor : concurrent.futures.Executor, optional
        Runs the search's restarts. The fit is the same.
    correct : bool, default True
        Take bars and blank frames as missing, and keep hot pixels, a burnt-in clock and changes of
        exposure out of the search. The parameters are still those of the recording. A warning and
        `Fit.corrections` say what was found.
    known : array_like of int, shape (row, col), optional
        Scribbles: labels that are given, and -1 elsewhere. They fix the layers' numbers.
    inputs : array_like, shape (time[, input]), optional
        A stimulus or other covariates, to which each pixel may respond. A DataFrame names them.
        `Fit.sample` then gives each layer's `response`. The LDT and the ALDT take none.

    Returns
    -------
    Fit
        The labels and a model of each layer, with the methods that use them.

    Raises
    ------
    InputError
        If the video or an option can't be used.
    TooLargeError
        If the fit would need more memory than there is.

    Examples
    --------
    >>> video = ldt.read_video("river.mp4", frames=slice(0, 120), max_side=256)
    >>> ldt.fit(video, random_seed=0).labels.dims
    ('row', 'col')
    """
    kind, scheme = _model_and_scheme(model, inference, init, label_update)
    check_executor(executor)
    correct = yes_or_no(correct, "correct")
    limits = Limits.checked(max_iter, kind.tol if tol is None else tol, draws, chains)
    rng = np.random.default_rng(generator(random_seed).integers(2**63, size=2)[1])
    array, n_layers = video_array(video), layers_of(n_layers, init, label_prior)
    check_memory(array.shape, kind, n_layers, state_dim, limits)

    source = check_footage(
        video, init.labels < 0 if mask is None and is_fit_of(init, array) else mask
    )
    plan = make_plan(source, kind, n_layers, state_dim, label_prior, init, fixed, known)
    inputs = inputs_of(inputs, init, array, kind)
    corrections = find_corrections(source, correct, "scales" in kind.latents)
    footage, searched = fitted_and_searched(source, corrections)
    flawed = (searched := steadied(searched, corrections)) is not footage
    if response := None if inputs is None else Response.estimate(footage, inputs):
        footage = response.removed(footage)
    if gaps := footage.video.dtype.kind == "f" and bool(np.isnan(footage.video).any()):
        check_memory(array.shape, kind, n_layers, state_dim, limits, gaps=True)

    with reporting(progressbar) as report, serial_blas():
        report("Finding a start", 0, None)
        explore = partial(search.explore, searched, plan.n_layers, executor, plan.known)
        found, prior, (footage, series) = together(
            explore if plan.needs_search else lambda: None,
            partial(label_prior_of, searched, kind, plan),
            partial(centred, footage, kind, plan),
        )
        k: Any = found.n_layers if found else plan.n_layers
        if found and plan.prior is None and found.n_regions < k:
            prior = search.outlined(prior, found.labels, found.n_regions)
        labels = found.labels if found else plan.labels
        if response:
            prior = with_response(prior, response, found.labels if found else plan.labels, k)
        series = confined(series, labels, k, kind, prior if found else None, flawed)
        if k > search.MOST_REGIONS:
            slots = len(series.reach_of(k).layers)
            check_memory(array.shape, kind, k, state_dim, limits, gaps, slots)
        problem = replace(
            Problem.of(footage, Lattice(footage.inside), prior, k, series), fixed=plan.fixed
        )
        least = max(found.least_states if found else 0, states_for_light(corrections))
        problem, state = _start(kind, problem, plan, found, explore, limits, least)

        stepper = scheme(kind, problem, state, label_update)
        state, history, idata = em.run(stepper, state, limits, rng, report)
        arrays: dict[str, Any] = kind.concluded(problem, state).arrays(footage.frame_shape)

    if plan.params and ("noise_dof" in plan.fixed or not limits.max_iter):
        arrays["noise_dof"] = plan.params.noise_dof
    x, probs = state.paths.mean, state.probs.reshape(k, *footage.inside.shape)
    rivals = found.alternatives if found else plan.alternatives
    probs = probs if rivals is None else search.mixed(rivals, probs)
    labels = replace(state, probs=probs.reshape(k, -1)).labels(problem.lattice)
    result = Fit(
        video=described(video, source.video),
        model=kind.name,
        inference=scheme.name,
        params=Params(**arrays, pixel_mean=footage.pixel_mean, dof=state.theta.dof),
        label_prior=prior,
        labels=xr.DataArray(labels, dims=("row", "col"), name="labels"),
        label_probs=xr.DataArray(probs, dims=("layer", "row", "col"), name="label_probs"),
        states=xr.DataArray(x, dims=("layer", "time", "state"), name="states") if x.size else None,
        history=history,
        criterion=found.criterion if found else None,
        idata=idata,
        corrections=corrections,
        alternatives=rivals,
        inputs=response.to_dataset() if response else None,
    )
    warn_of_trouble(result, footage)
    return result


def _model_and_scheme(
    model: str | None, inference: str | None, init: Any, label_update: str
) -> tuple[Model, type[Scheme]]:
    """Those that were named, or else those of `init`, or else the defaults."""
    usual = models.NAMES[0], "gibbs"
    if isinstance(init, FitRecord):
        usual = init.model, init.inference
    elif isinstance(init, Params) and init.local_terms is None:
        usual = "hierarchical", "gibbs"
    kind = models.named(one_of(usual[0] if model is None else model, "model", models.NAMES))
    scheme = SCHEMES[one_of(usual[1] if inference is None else inference, "inference", SCHEMES)]
    if one_of(label_update, "label_update", LABEL_UPDATES) != "site" and scheme is not Gibbs:
        raise InputError(f"label_update={label_update!r} draws labels. Use inference='gibbs'.")
    return kind, scheme


def _start(
    model: Model,
    problem: Problem,
    plan: Plan,
    found: Any,
    explore: Callable,
    limits: Limits,
    least: int,
) -> tuple[Problem, State]:
    """Where EM begins: at the labels that were `found` or given, and at any given parameters.

    If the number of states is open, it is at least `least`.
    """
    labels, k = found.labels if found else plan.labels, len(problem.field.log_weights)
    theta = None if plan.params is None else model.theta.of(vars(plan.params))
    if labels is None:
        assert theta is not None
        state = model.start_at(problem, theta, lambda: explore().labels)
    else:
        sure = interior(labels) if found else labels
        if (n := plan.state_dim) is None:
            n = max(choose_state_dim(model, problem, sure, k), least)
        state = model.start(problem, sure, k, n)
        if theta and limits.max_iter and plan.states is None and not plan.fixed & {*OF_LINES}:
            theta = replace(theta, lines=state.theta.lines)  # EM itself never moves a line
        paths = state.paths if plan.states is None else Paths(plan.states)
        state = replace(state, theta=theta or state.theta, paths=paths)
    state = replace(state, theta=model.for_em(state.theta))
    problem, state = model.settle(problem, state, learn=theta is None)
    return problem, model.labelled(problem, state, labels)
