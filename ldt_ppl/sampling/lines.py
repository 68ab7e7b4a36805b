"""Draw PyMC's own variables that lie above the lines, the dynamics or the coupling.

NUTS would compile every video's density and evaluate it at each leapfrog. These variables need
only the factors that they appear in, and each layer's likelihood of its lines.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import batched
from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator
from pytensor.graph.traversal import ancestors, explicit_graph_inputs

from ldt_ppl.distributions.base import Tensor, WholeRV, parameters_of
from ldt_ppl.distributions.labels import PottsRV
from ldt_ppl.distributions.pixels import PixelScalesRV
from ldt_ppl.distributions.states import StatePathsRV
from ldt_ppl.distributions.video import VideoRV
from ldt_ppl.errors import InputError
from ldt_ppl.models.hierarchical.sweep import HierarchicalSweep
from ldt_ppl.models.state import Point
from ldt_ppl.params import OF_LINES
from ldt_ppl.runtime.hooks import holding_interrupts
from ldt_ppl.runtime.threads import serial_blas
from ldt_ppl.sampling.reader import Reader
from ldt_ppl.sampling.steps import Conjugate
from ldt_ppl.sampling.texture import find_texture, logp_of, taken_by
from ldt_ppl.statespace.rhythms import Lines

MOST_STEPS = 30  # by which a slice is widened
TUNED = 10  # steps of tuning after which a width is trusted, and slices are no longer widened
FIRST_WIDTH = 0.02  # it is narrow, so that a chain stays on the peak where it starts


def step_methods(model: pm.Model | None = None) -> list[BlockedStep]:
    """Return the steps for a model with any number of videos, to pass to `pm.sample`.

    Each video gets one `Conjugate` sweep. PyMC's own variables that lie above a `line_frequency`
    or a `line_amplitude`, such as a hierarchy over recordings, are drawn by slice sampling, which
    compiles no video's logp. So are scalars and vectors above a `transition` or the labels'
    coupling, or above nothing. `pm.sample` gives all other variables to NUTS.

    Parameters
    ----------
    model : pymc.Model, optional
        By default the enclosing model.

    Returns
    -------
    list of step methods

    Raises
    ------
    UnsupportedModelError
        If the steps would sample the model wrongly.

    Examples
    --------
    >>> steps = ldt.step_methods(fit.with_priors())
    """
    model = pm.modelcontext(model)
    ours, steps = Conjugate.everything(model), []
    for video in _videos(model.observed_RVs):
        if own := [rv for rv in ours if rv in taken_by(model, video)]:
            steps.append(Conjugate(own, model=model))
    above = _sliced(model)
    return [*steps, LineSlice(above, model=model)] if above else [*steps]


def _videos(variables: Sequence[Tensor]) -> list[Tensor]:
    return [x for x in variables if isinstance(x.owner.op, VideoRV)]


def _reaches(model: pm.Model, rv: Tensor, inputs: Sequence[Tensor]) -> bool:
    """Whether the inputs depend on `rv` with no other random variable between."""
    return rv in ancestors(inputs, blockers=model.basic_RVs)


def _children(model: pm.Model, rv: Tensor) -> list[Tensor]:
    """The variables and potentials whose logp depends on `rv`."""
    found = [
        x for x in model.basic_RVs if _reaches(model, rv, [*x.owner.inputs, model.rvs_to_values[x]])
    ]
    return found + [x for x in model.potentials if _reaches(model, rv, [x])]


def _sliced(model: pm.Model) -> list[Tensor]:
    """PyMC's continuous variables that reach the videos directly only through lines, if at all."""
    inputs = [item for x in _videos(model.observed_RVs) for item in parameters_of(x).items()]
    above = set(ancestors([x for name, x in inputs if name in OF_LINES]))
    ours = [
        parameters_of(x) for x in model.free_RVs if isinstance(x.owner.op, StatePathsRV | PottsRV)
    ]
    far: Any = ancestors([x["transition" if "transition" in x else "strength"] for x in ours])
    above |= {x for x in far if x in model.free_RVs and x.ndim <= 1}
    above |= {x for x in model.free_RVs if x.ndim <= 1 and not _children(model, x)}
    others = [x for name, x in inputs if name not in OF_LINES]
    return [
        rv
        for rv in model.free_RVs
        if rv in above
        and rv.dtype.startswith("float")
        and not isinstance(rv.owner.op, WholeRV)
        and not _reaches(model, rv, others)
        and not any(isinstance(x.owner.op, PixelScalesRV) for x in _children(model, rv))
    ]


def slice_step(
    density: Callable[[float], float], x: float, width: float, steps: int, rng: np.random.Generator
) -> float:
    """Neal's slice sampler for a log `density`. A slice spans at most `steps` widths."""
    level = density(x) - rng.standard_exponential()
    if not np.isfinite(level):
        raise InputError("A chain starts where a prior has no mass. Pass other initvals.")
    low = x - width * rng.random()
    high, left = low + width, rng.integers(steps)
    right = steps - 1 - left
    while left and density(low) > level:
        low, left = low - width, left - 1
    while right and density(high) > level:
        high, right = high + width, right - 1
    while not density(trial := rng.uniform(low, high)) >= level:
        low, high = (trial, high) if trial < x else (low, trial)
    return trial


class _Recording:
    """One video's likelihood of its lines during one step.

    Its pixels' scales and loadings are integrated out, and drawn again at the end.
    """

    def __init__(self, read: Reader, point: Point, rng: np.random.Generator) -> None:
        sweep = read.model.sweep(read.series(point), read.theta(point), read.latents(point), rng)
        assert isinstance(sweep, HierarchicalSweep)
        self.read, self.sweep = read, sweep
        self.layers = [cache(sweep.line_likelihood(j)) for j in range(sweep.n_layers)]

    def lines(self, point: Point) -> Lines:
        return Lines(*(np.array(self.read.inputs[name](point), float) for name in OF_LINES))

    def log_likelihood(self, frequency: np.ndarray, amplitude: np.ndarray) -> float:
        rows = zip(self.layers, frequency.tolist(), amplitude.tolist(), strict=True)
        return sum(
            of(tuple(frequencies), tuple(amplitudes)) for of, frequencies, amplitudes in rows
        )

    def pixels(self, point: Point) -> Point:
        sweep, names = self.sweep, self.read.free
        sweep.theta = replace(sweep.theta, lines=self.lines(point))
        sweep.point["labels"] = sweep.point["labels"].ravel()
        sweep.redraw_pixels()
        drawn = {names[role]: sweep.point[role] for role in self.read.with_labels}
        return {name: x.reshape(point[name].shape) for name, x in drawn.items()}


@dataclass_state
class _SliceState(StepMethodState):
    _tuning: int
    _tuned: int
    _widths: dict[str, np.ndarray]


class LineSlice(BlockedStep):
    """Draws each element of its variables in turn. The widths adapt during tuning only."""

    name = "line_slice"
    default_tune_steps = 200
    _state_class = _SliceState

    def __init__(
        self, vars: Sequence[Tensor], *, model: pm.Model, rng: Any = None, blocked: bool = True
    ) -> None:
        self.vars = [model.rvs_to_values[rv] for rv in vars]
        self.rng, self._tuning, self._tuned = get_random_generator(rng), 0, 0
        self._widths: dict[str, np.ndarray] = {}
        self._readers: dict[str, Reader] = {}
        self._blankets: dict[str, tuple[Callable, list[str], list[str]]] = {}
        for rv, value in zip(vars, self.vars, strict=True):
            children = _children(model, rv)
            videos = _videos([x for x in children if x in model.observed_RVs])
            lines = [parameters_of(video)[name] for video in videos for name in OF_LINES]
            outputs = [logp_of(model, [rv, *(x for x in children if x not in videos)])]
            outputs += model.replace_rvs_by_values(lines)
            inputs = list(explicit_graph_inputs(outputs))
            function = pm.compile(inputs, outputs, mode="FAST_COMPILE", trust_input=True)
            names = [str(x.name) for x in inputs], [str(x.name) for x in videos]
            self._blankets[str(value.name)] = (function, *names)
            for video in (x for x in videos if x.name not in self._readers):
                scales = parameters_of(video)["scales"]
                self._readers[video.name] = Reader(find_texture(model, [scales]))

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._tuning, self._tuned, self._widths = tune, 0, {}

    def step(self, point: Point) -> tuple[Point, list[dict]]:
        point = dict(point)
        factor, steps = (1, MOST_STEPS) if self._tuned < TUNED else (2, 1)
        with holding_interrupts(), serial_blas(), np.errstate(all="ignore"):
            videos = {k: _Recording(read, point, self.rng) for k, read in self._readers.items()}
            for name in self._blankets:
                point[name] = value = np.array(point[name])
                widths = self._widths.setdefault(name, np.full(value.shape, FIRST_WIDTH))
                for at in np.ndindex(value.shape):
                    old = float(value[at])
                    density = partial(self._density, point, videos, name, at)
                    value[at] = slice_step(density, old, factor * widths[at], steps, self.rng)
                    if self._tuning:
                        widths[at] += (0.3 if steps > 1 else 0.1) * (
                            4 * abs(value[at] - old) - widths[at]
                        )
            for video in videos.values():
                point |= video.pixels(point)
        if self._tuning:
            self._tuning, self._tuned = self._tuning - 1, self._tuned + 1
        return point, [{}]

    def _density(
        self, point: Point, videos: dict[str, _Recording], name: str, at: tuple, x: float
    ) -> float:
        """It writes `x` into the point."""
        point[name][at] = x
        function, inputs, own = self._blankets[name]
        prior, *lines = function(*(point[k] for k in inputs))
        if not np.isfinite(prior):
            return -np.inf
        pairs = zip(own, batched(lines, len(OF_LINES)), strict=True)
        return float(prior) + sum(videos[k].log_likelihood(*pair) for k, pair in pairs)
