"""The PyMC step methods.

Each reads a point, runs a part of the model's sweep on it, and returns a new point.
"""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.step_methods.state import dataclass_state
from pymc.util import get_random_generator, get_value_vars_from_user_vars

from ldt_ppl.checks import one_of
from ldt_ppl.distributions.base import Tensor
from ldt_ppl.distributions.labels import PottsRV
from ldt_ppl.distributions.pixels import GapsRV, PixelLoadingsRV, PixelScalesRV
from ldt_ppl.distributions.priors import PriorRV
from ldt_ppl.distributions.states import PixelStatesRV, StatePathsRV
from ldt_ppl.errors import InputError, UnsupportedModelError
from ldt_ppl.labels import potts
from ldt_ppl.labels.potts import LABEL_UPDATES, draw_stats, stat_dtypes
from ldt_ppl.labels.windows import window_sweep
from ldt_ppl.models.state import Point
from ldt_ppl.runtime.hooks import holding_interrupts
from ldt_ppl.runtime.memo import Memo
from ldt_ppl.runtime.threads import serial_blas
from ldt_ppl.sampling.reader import LabelReader, Reader
from ldt_ppl.sampling.texture import ROLES, find_texture, lone_labels
from ldt_ppl.statespace.conjugate import Stable
from ldt_ppl.statespace.stable import radius
from ldt_ppl.video.reach import Reach

type Stats = dict[str, Any]

SETTLING = 20  # steps of tuning, at most, for which the labels stay
COLD = 0.2  # the last share of tuning, in which the labels are not heated


class _GibbsStep(BlockedStep):
    """Runs the part of a model's sweep that draws the step's own variables."""

    default_tune_steps = 200
    _state_class = StepMethodState
    _draws: ClassVar[tuple[type, ...]]  # the variables that it claims
    _takes: ClassVar[tuple[type, ...]] = ()  # others that it may be given

    def __init__(
        self,
        vars: Sequence[Tensor] | Tensor = None,
        *,
        model: pm.Model | None = None,
        rng: Any = None,
        initial_point: Point | None = None,
        compile_kwargs: dict[str, Any] | None = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        self.vars = get_value_vars_from_user_vars(
            self.claims(model) if vars is None else vars, model
        )
        self.var_names = [str(value.name) for value in self.vars]
        variables = [model.values_to_rvs[value] for value in self.vars]
        allowed = self._draws + self._takes
        if not variables or not all(isinstance(rv.owner.op, allowed) for rv in variables):
            kinds = ", ".join(kind.__name__.removesuffix("RV") for kind in allowed)
            raise UnsupportedModelError(
                f"{type(self).__name__} was given {self.var_names}. It draws only {kinds}."
            )
        lone = lone_labels(model, variables)
        self._reader = LabelReader(lone) if lone else Reader(find_texture(model, variables))
        self._roles = [role for role, name in self._reader.free.items() if name in self.var_names]
        self.rng = get_random_generator(rng)
        self._memo, self._checked = Memo(), False

    @classmethod
    def competence(cls, var: Tensor, has_grad: bool) -> Competence:  # type: ignore[override]
        ours = var.owner and isinstance(var.owner.op, cls._draws)
        return Competence.IDEAL if ours else Competence.INCOMPATIBLE

    @classmethod
    def claims(cls, model: pm.Model) -> list[Tensor]:
        return [rv for rv in model.free_RVs if cls.competence(rv, False) is Competence.IDEAL]

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._memo, self._checked = Memo(), False

    def step(self, point: Point) -> tuple[Point, list[Stats]]:
        if not self._checked:
            self._check(point)
            self._checked = True
        with holding_interrupts(), serial_blas():
            drawn, stats = self._draw(point)
        names = self._reader.free
        new = {
            name: drawn[role].reshape(point[name].shape)
            for role, name in names.items()
            if role in drawn
        }
        return point | new, [stats]

    def _check(self, point: Point) -> None:
        self._reader.check(point)

    def _draw(self, point: Point) -> tuple[Point, Stats]:
        return self._reader.sweep(point, self._roles, self.rng, self._memo), {}


class FFBS(_GibbsStep):
    """The step method that draws all state paths at once, given the labels and the video.

    It draws from the Gaussian conditional (15)-(21) of the report. In the hierarchical model,
    pixel i has weight 1/sᵢ, and a Metropolis move then turns states and loadings together,
    (X, C) → (XR, CR⁻ᵀ), which neither conditional can do alone.

    Parameters
    ----------
    vars : list of variables, optional
        By default, the model's `StatePaths`.
    model : pymc.Model, optional
        By default, the enclosing model.
    rng : int or numpy.random.Generator, optional
        The seed. `pm.sample` sets it for each chain.
    initial_point, compile_kwargs, blocked
        What `pm.sample` passes to every step. They need not be given.

    Raises
    ------
    UnsupportedModelError
        If the step would sample this model wrongly.

    Examples
    --------
    >>> with ldt.fit(video, 2, model="ldt", state_dim=2, init=fit.labels).to_pymc():
    ...     idata = pm.sample(20, tune=20, chains=1, step=[ldt.FFBS(), ldt.MRF()])
    """

    name = "ffbs"
    _draws = (StatePathsRV,)


class GapSweep(_GibbsStep):
    """Draws the local model's missing values, one at a time, each given all else."""

    name = "gap_sweep"
    _draws = (GapsRV,)


@dataclass_state
class _MRFState(StepMethodState):
    _held: int
    _tuning: int
    _tune: int


class LabelStep(_GibbsStep):
    """A step that moves the labels. It describes each draw of them if they are its own."""

    _state_class = _MRFState

    def __init__(self, vars: Any = None, *, label_update: str = "site", **kwargs: Any) -> None:
        self._updates = LABEL_UPDATES[one_of(label_update, "label_update", LABEL_UPDATES)]
        super().__init__(vars, **kwargs)
        self._held = self._tuning = self._tune = 0
        own = self._reader.free.get("labels") in self.var_names
        stats = stat_dtypes(len(self._reader.inputs["weights"]({}))) if own else {}
        self.stats_dtypes = [stats]
        self.stats_dtypes_shapes = {name: (dtype, ()) for name, dtype in stats.items()}

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._held, self._tuning, self._tune = min(-(-tune // 4), SETTLING), tune, tune

    def _move(self, field: potts.Field, table: np.ndarray, image: np.ndarray) -> np.ndarray:
        """New flat labels."""
        labels = image.ravel()
        for update in self._updates:
            labels = update(field, table, labels, self.rng)
        return labels

    def _draw(self, point: Point) -> tuple[Point, Stats]:
        read, stats = self._reader, {}

        def relabel(table: np.ndarray) -> np.ndarray:
            image = read.labels(point)
            labels = before = image.ravel()
            if "labels" in read.free:
                field = read.field(point)
                labels = before if self._held else self._move(field, table, image)
                self._held = max(self._held - 1, 0)
                if self.stats_dtypes_shapes:
                    log_prior = read.path_log_prior(point)
                    stats.update(draw_stats(field, table, labels, before, log_prior))
            return labels

        drawn = read.sweep(point, self._roles, self.rng, self._memo, relabel, self._tuning)
        self._tuning = max(self._tuning - 1, 0)
        return drawn, stats


class MRF(LabelStep):
    """The step method that draws each pixel's label, given its neighbours' and the video.

    It draws from the conditionals (11)-(14) and (53) of the report. `PixelScales` and
    `PixelLoadings`, or `PixelStates`, belong to the same block. They are integrated out while the
    labels are drawn, and then drawn from their exact conditional. Labels that no video takes are
    drawn from their prior.

    For the first quarter of tuning, up to 20 steps, the labels stay where they started while the
    states settle around them. Otherwise states that fit nothing yet would erase a good start.

    Parameters
    ----------
    vars : list of variables, optional
        By default, the model's `Potts` variable and the rest of its block.
    label_update : {"site", "cluster"}, default "site"
        "cluster" adds a Swendsen-Wang sweep before each sweep. With `pm.sample`, it can also be
        passed as `mrf={"label_update": "cluster"}`.
    **kwargs
        As for `FFBS`.

    Raises
    ------
    UnsupportedModelError
        If the step would sample this model wrongly.

    Examples
    --------
    >>> with fit.to_pymc():
    ...     idata = pm.sample(20, tune=20, chains=1, step=ldt.MRF(label_update="cluster"))
    """

    name = "mrf"
    _draws = (PottsRV, PixelScalesRV, PixelLoadingsRV, PixelStatesRV)

    def __init__(self, vars: Any = None, **kwargs: Any) -> None:
        super().__init__(vars, **kwargs)
        free = self._reader.free
        block = [free[role] for role in ("labels", *self._reader.with_labels) if role in free]
        if set(block) != set(self.var_names):
            raise UnsupportedModelError(
                f"{block} are valid only as one block, but MRF was given {self.var_names}. "
                "Give it all of them, or let pm.sample assign the steps."
            )


class WholeSweep(LabelStep):
    """Draws all of a video's unknowns, in one sweep."""

    name = "whole_sweep"
    _draws: ClassVar[tuple[type, ...]] = tuple(kind for kinds in ROLES.values() for kind in kinds)

    def __init__(self, vars: Any = None, **kwargs: Any) -> None:
        super().__init__(vars, **kwargs)
        if not isinstance(self._reader, Reader):
            raise UnsupportedModelError("No video takes these labels. Give them to MRF.")
        self._roles = list(self._reader.free)

    def confine(self, reach: Reach | None) -> None:
        """Keep each layer within its reach. Call this before the first step."""
        assert isinstance(self._reader, Reader)
        self._reader.reach = reach


class Conjugate(WholeSweep):
    """The step method that draws each parameter with a conjugate prior from its conditional.

    Parameters and unknowns pin each other, so the step is a whole sweep: it draws the labels too,
    with each pixel's own parameters integrated out, and moves states, loadings and dynamics
    together. So it may be given those variables as well, which saves `MRF`'s and `FFBS`'s turns.

    Parameters
    ----------
    vars : list of variables, optional
        By default, those that have one of this package's priors.
    **kwargs
        `label_update` as for `MRF`, and the keywords of `FFBS`.

    Raises
    ------
    UnsupportedModelError
        If the step would sample this model wrongly.

    Examples
    --------
    >>> with fit.with_priors(fixed=["line_frequency"]) as model:
    ...     idata = pm.sample(20, tune=20, chains=1, step=ldt.Conjugate(model.free_RVs))
    """

    name = "conjugate"
    _draws, _takes = (PriorRV,), WholeSweep._draws
    _reader: Reader
    heat = 1.0  # the labels' temperature at the start of tuning, from which it falls to 1

    @classmethod
    def everything(cls, model: pm.Model) -> list[Tensor]:
        """All the variables that it may be given."""
        return [rv for rv in model.free_RVs if isinstance(rv.owner.op, cls._draws + cls._takes)]

    def _check(self, point: Point) -> None:
        super()._check(point)
        priors = self._reader.priors(point)
        for role in priors.keys() - set(self._reader.model.sweep.parameters):
            raise UnsupportedModelError(
                f"This video has no conjugate step for its {role}. Use PyMC's own distributions."
            )
        a = self._reader.theta(point).dynamics.transition
        if isinstance(priors.get("transition"), Stable) and radius(a).max() >= 1:
            raise InputError(
                f"transition starts with an eigenvalue of modulus {radius(a).max():.4g}, but its "
                "prior is a StableTransition. Scale it down."
            )

    def _move(self, field: potts.Field, table: np.ndarray, image: np.ndarray) -> np.ndarray:
        if self._tuning > COLD * self._tune:
            heat = self.heat ** ((self._tuning / self._tune - COLD) / (1 - COLD))
            field, table = field._replace(coupling=field.coupling / heat), table / heat
        return super()._move(field, table, window_sweep(field, table, image, self.rng))
