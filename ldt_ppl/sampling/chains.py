"""`Fit.sample`: `pm.sample` on a fit's graph with priors, and its draws as a fit."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pymc.backends.ndarray import NDArray

from ldt_ppl.checks import Seed, generator, one_of, whole_number, yes_or_no
from ldt_ppl.errors import InputError
from ldt_ppl.labels.matching import frequencies
from ldt_ppl.labels.prior import binds
from ldt_ppl.models.state import Point
from ldt_ppl.params import DIMS, Params
from ldt_ppl.record import FitRecord
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.sampling.lines import step_methods
from ldt_ppl.sampling.priors import Priors, graph_and_start
from ldt_ppl.sampling.start import dispersed
from ldt_ppl.sampling.steps import Conjugate
from ldt_ppl.video.coordinates import pixel_steps
from ldt_ppl.video.reach import Reach

LARGE = ("loadings", "scales", "pixel_mean", "gaps")
OURS = {"step", "initvals", "trace", "var_names", "model", "return_inferencedata"}
ROAM = 1  # pixels that a border may move from the fit's, where the label prior binds
MOST_ROUNDS = 3
# A layer's terms and means adapt to its patches of border, and then hold them by tens of nats.
# Annealing lets a patch find its likelier side.
HOT_COUPLING = 2.5  # nats: regions still hold together
WARM = 2.0  # the temperature that disperses each chain's labels


class _Trace(NDArray):
    """Brings its own function, which PyMC would spend seconds on compiling."""

    def __copy__(self) -> NDArray:  # one for each chain
        shapes = {"var_shapes": self.var_shapes, "var_dtypes": self.var_dtypes}
        return NDArray(model=self.model, vars=self.vars, fn=self.fn, **shapes)


def _trace(graph: pm.Model, names: list[str], point: Point) -> _Trace:
    kept = graph.replace_rvs_by_values([graph[name] for name in names])
    for variable, name in zip(kept, names, strict=True):
        variable.name = name
    inputs = [pytensor.In(x, borrow=True) for x in graph.value_vars]
    outputs = [pytensor.Out(x, borrow=True) for x in kept]
    options = {"on_unused_input": "ignore", "mode": "FAST_COMPILE", "trust_input": True}
    record = pytensor.function(inputs, outputs, **options)  # type: ignore[arg-type]
    return _Trace(model=graph, vars=kept, fn=record, test_point=point)


def _initvals(graph: pm.Model, point: Point) -> Point:
    """Leave out a start for any variable that has one on its transformed scale too."""
    moved = {
        rv.name for rv, x in graph.rvs_to_values.items() if x.name != rv.name and x.name in point
    }
    return {name: x for name, x in point.items() if name not in moved}


def _climbed(run: Callable[..., Any], start: Point, sweeps: int) -> Point:
    """Run one chain, in rounds of `sweeps`, until a round gains little more than its jitter.

    On real footage EM stops short of a mode, which would cost every chain a long tuning.
    """
    point, heights = dict(start), []

    def note(trace: Any, draw: Any) -> None:
        point.update({name: np.array(x) for name, x in draw.point.items()})
        heights.append(draw.stats[0]["log_joint"])

    for _ in range(MOST_ROUNDS if sweeps else 0):
        heights.clear()
        run([point], draws=1, tune=sweeps, callback=note)
        if len(heights) <= sweeps:
            raise KeyboardInterrupt  # which PyMC has caught
        first, last = (np.array(x[: sweeps // 8 + 2]) for x in (heights, heights[::-1]))
        if last.mean() - first.mean() < 3 * last.std():
            break
    return point


def _hottest(fit: FitRecord) -> float:
    """The temperature at which the labels' coupling is `HOT_COUPLING`, if that is above 1."""
    return max(float(np.mean(fit.label_prior.coupling)) / HOT_COUPLING, 1.0)


def sample(
    fit: FitRecord,
    draws: int = 250,
    *,
    tune: int = 40,
    chains: int = 4,
    priors: Priors | None = None,
    fixed: Iterable[str] = (),
    keep: Iterable[str] | bool = (),
    random_seed: Seed = None,
    progressbar: bool = True,
    **options: Any,
) -> xr.DataTree:
    """See `Fit.sample`."""
    draws, tune = whole_number(draws, "draws"), whole_number(tune, "tune", 0)
    chains, rng = whole_number(chains, "chains"), generator(random_seed)
    if taken := sorted(options.keys() & OURS):
        raise InputError(f"sample sets {taken[0]} itself. Use pm.sample on fit.with_priors().")
    graph, start = graph_and_start(fit, priors, fixed)
    names = [str(variable.name) for variable in graph.unobserved_RVs]
    large = [name for name in names if name in LARGE]
    progressbar = yes_or_no(progressbar, "progressbar")
    if isinstance(keep, bool):
        keep = large if keep else ()
    kept = {one_of(x, "A name in keep", large) for x in ([keep] if isinstance(keep, str) else keep)}
    point = graph.initial_point()
    trace = _trace(graph, [name for name in names if name not in large or name in kept], point)
    size = sum(np.prod(x) * trace.var_dtypes[name].itemsize for name, x in trace.var_shapes.items())
    require_memory(2.0 * size * chains * (tune + draws), "This trace", "Take or keep fewer draws.")
    step = step_methods(graph)
    assert isinstance(sweep := step[0], Conjugate)
    margin = ROAM if binds(fit.label_prior, fit.video[:, 0, 0].size) else None
    reach = Reach.around(fit.labels.values, fit.n_layers, margin) if "scales" in names else None
    sweep.confine(reach)
    options = {"quiet": not progressbar, "compute_convergence_checks": False} | options

    def run(starts: list[Point], **settings: Any) -> Any:
        given = {"model": graph, "step": step, "chains": len(starts)}
        given["initvals"] = [_initvals(graph, point) for point in starts]
        return pm.sample(**given, random_seed=rng.spawn(1)[0], **options | settings)

    free = {rv.name for rv in graph.free_RVs}
    centre = {name: x for name, x in start.values().items() if name in free}
    unrecorded = partial(run, trace=_trace(graph, ["labels"], point), quiet=True)
    sweep.heat = _hottest(fit)
    centre = _climbed(unrecorded, centre, 2 * tune if tune >= 4 else 0)
    sweep.heat = min(sweep.heat, WARM)
    starts = [dispersed(centre, rng) for _ in range(chains)]
    idata = run(starts, draws=draws, tune=tune, trace=trace)
    attrs = {"model": fit.model, "inference": "bayes", "frames": len(fit.video)}
    attrs["pixel_steps"] = pixel_steps(fit.video)
    idata["posterior"].attrs |= fit.video.attrs | attrs
    constants = idata["constant_data"].to_dataset()
    drawn = [name for name in DIMS if name in free and getattr(fit.params, name) is not None]
    small = [name for name in DIMS if name in constants and name not in LARGE]
    idata["constant_data"] = xr.DataTree(constants[small].assign(dict.fromkeys(drawn, np.nan)))
    return idata.drop_nodes("observed_data")


AVERAGED = 50  # draws; over many more, the states' basis would have turned


def by_sampling[R: FitRecord](fit: R, draws: int = 500, **options: Any) -> R:
    """Return `fit` with the draws of `sample` as its `idata`, and labels from all of them.

    Its parameters and states, which belong to one basis, are their means over the first chain's
    first draws.
    """
    left = count = min(draws, AVERAGED)
    means: dict[str, Any] = {}
    names = [name for name, x in vars(fit.params).items() if np.ndim(x)] + ["states"]

    def note(trace: Any, draw: Any) -> None:
        nonlocal left
        if left and not (draw.chain or draw.tuning):
            left -= 1
            for name in draw.point.keys() & names:
                means[name] = means.get(name, 0.0) + draw.point[name] / count

    idata = sample(fit, draws, callback=note, **options)
    states = None if fit.states is None else fit.states.copy(data=means.pop("states"))
    held: dict[str, Any] = {
        str(name): x.values for name, x in idata["constant_data"].data_vars.items() if x.ndim
    }
    labels = np.asarray(idata["posterior"]["labels"])
    probs = frequencies(labels.reshape(-1, *fit.labels.shape), fit.n_layers)
    likeliest = np.where(fit.labels < 0, -1, probs.argmax(axis=0)).astype(fit.labels.dtype)
    return replace(
        fit,
        params=Params(**vars(fit.params) | held | means),
        labels=fit.labels.copy(data=likeliest),
        label_probs=fit.label_probs.copy(data=probs),
        states=states,
        idata=idata,
    )
