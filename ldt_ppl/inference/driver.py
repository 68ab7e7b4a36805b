"""From a checked video and a plan to a result: search, start, EM."""

import warnings
from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import xarray as xr

from ldt_ppl.errors import ConvergenceWarning
from ldt_ppl.inference import defaults, em, start
from ldt_ppl.inference.families import Family
from ldt_ppl.inference.plan import Plan
from ldt_ppl.inference.problem import Problem, State, Theta
from ldt_ppl.inference.schemes import Scheme
from ldt_ppl.kernels.dynamics import Paths
from ldt_ppl.labels import potts
from ldt_ppl.labels.prior import LabelPrior, prior_arrays
from ldt_ppl.params import Params
from ldt_ppl.result import Result
from ldt_ppl.runtime.threads import serial_blas
from ldt_ppl.search.restarts import find_labels
from ldt_ppl.video.footage import VIDEO_DIMS, Footage
from ldt_ppl.video.series import Series


def make_problem(footage: Footage, prior: LabelPrior, n_layers: int) -> Problem:
    series = Series.from_video(footage.video, footage.pixel_mean, footage.seen())
    field = potts.make_field(*prior_arrays(prior, n_layers, footage.inside.shape), footage.inside)
    return Problem(series, footage.frame_shape, prior, field, footage.variance)


def _first_state(
    family: Family, problem: Problem, plan: Plan, labels: np.ndarray | None, k: int
) -> State:
    if plan.params is None:
        assert labels is not None
        return start.from_labels(family, problem, labels, k, plan.state_dim)
    theta = Theta.of(plan.params)
    if plan.labels is None and labels is not None:
        labels = start.match_layers(family, problem, theta, labels)
    state = start.from_params(family, problem, theta, labels)
    return state if plan.states is None else replace(state, paths=Paths(plan.states))


@serial_blas()
def solve(
    footage: Footage,
    family: Family,
    scheme: type[Scheme],
    plan: Plan,
    limits: em.Limits,
    label_update: str,
    rng: np.random.Generator,
    executor: Executor | None,
    report: em.Report,
) -> Result:
    report("Finding a start", 0, None)
    search_rng, em_rng = (np.random.default_rng(seed) for seed in rng.integers(2**63, size=2))
    labels, k, criterion = plan.labels, plan.n_layers, None
    if k is None or (labels is None and not (plan.params and family.has_loadings)):
        labels, k, criterion = find_labels(footage, k, search_rng, executor)
    prior = plan.prior or defaults.label_prior(footage, family.name)
    if plan.params and "pixel_mean" in plan.fixed:
        given = plan.params.pixel_mean
        mean = np.zeros(footage.frame_shape) if given is None else given.values
        footage = replace(footage, pixel_mean=mean)
    problem = replace(make_problem(footage, prior, k), fixed=plan.fixed)
    state = _first_state(family, problem, plan, labels, k)
    problem = replace(problem, state_variance=start.state_variance(state.theta))
    state = start.settle(family, problem, state, learn=plan.params is None)
    state, history, idata = em.run(
        scheme(family, problem, state, label_update), state, limits, em_rng, report
    )
    image, arrays = footage.inside.shape, state.theta.arrays(footage.frame_shape)
    labels = state.labels(problem.field).reshape(image)
    states = None
    if state.paths is not None:
        states = xr.DataArray(state.paths.mean, dims=("layer", "time", "state"), name="states")
    probs = state.probs.reshape(k, *image)
    return Result(
        video=xr.DataArray(footage.video, dims=VIDEO_DIMS[: footage.video.ndim], name="video"),
        model=family.name,
        inference=scheme.name,
        params=Params(**arrays, pixel_mean=footage.pixel_mean, dof=state.theta.dof),
        label_prior=prior,
        labels=xr.DataArray(labels, dims=("row", "col"), name="labels"),
        label_probs=xr.DataArray(probs, dims=("layer", "row", "col"), name="label_probs"),
        states=states,
        history=history,
        criterion=criterion,
        idata=idata,
    )


def warn_of_trouble(result: Result) -> None:
    done, stop = result.history.sizes["iteration"], result.history.attrs["stop"]
    messages = []
    if not result.converged:
        cause = "was interrupted" if stop == "interrupted" else "reached max_iter"
        messages.append(
            f"EM {cause} after {done} iterations and has not converged. "
            "Pass this fit as init= to continue."
        )
    if (empty := np.setdiff1d(np.arange(result.n_layers), result.labels)).size:
        messages.append(
            f"Layer {', '.join(map(str, empty))} ended with no pixels. "
            "Ask for fewer layers, or lower the coupling."
        )
    for message in messages:
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
