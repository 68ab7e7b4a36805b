"""The step for parameters that have conjugate priors."""

from typing import Any

import numpy as np
import pymc as pm

from ldt_ppl.distributions.base import Tensor
from ldt_ppl.distributions.priors import PriorRV
from ldt_ppl.errors import InputError, UnsupportedModelError
from ldt_ppl.kernels.conjugate import Stable
from ldt_ppl.kernels.stable import radius
from ldt_ppl.labels import potts
from ldt_ppl.labels.windows import window_sweep
from ldt_ppl.models.state import Point
from ldt_ppl.steps.graph import ROLES
from ldt_ppl.steps.methods import LabelStep, Stats
from ldt_ppl.steps.reader import Reader


class Conjugate(LabelStep[Reader]):
    """Draws each parameter that has one of our priors from its conditional.

    Parameters and unknowns pin each other, so the step is a whole sweep: it draws the labels too,
    with each pixel's own parameters integrated out, and moves states, loadings and dynamics
    together. So it may be given those variables as well, which saves `MRF`'s and `FFBS`'s turns.

    Example:
        >>> with graph:
        ...     idata = pm.sample(step=ldt.Conjugate(graph.free_RVs))
    """

    name = "conjugate"
    _draws = (PriorRV,)
    _takes = tuple(kind for kinds in ROLES.values() for kind in kinds)

    def __init__(self, vars: Any = None, **kwargs: Any) -> None:
        super().__init__(vars, **kwargs)
        if not isinstance(self._reader, Reader):
            raise UnsupportedModelError("No video takes these labels. Give them to MRF.")
        self._sweep = self._reader.model.sweep()

    @classmethod
    def everything(cls, model: pm.Model) -> list[Tensor]:
        """All the variables that it may be given."""
        return [rv for rv in model.free_RVs if isinstance(rv.owner.op, cls._draws + cls._takes)]

    def _check(self, point: Point) -> None:
        super()._check(point)
        priors = self._reader.priors(point)
        for role in priors.keys() - set(self._sweep.parameters):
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
        return potts.site_sweep(field, table, window_sweep(field, table, image, self.rng), self.rng)

    def _draw(self, point: Point) -> tuple[dict[str, np.ndarray], Stats]:
        read, stats = self._reader, {}
        series, theta, latents = read.series(point), read.theta(point), read.latents(point)
        log_prior, priors = read.path_log_prior(series, theta, latents), read.priors(point)

        def relabel(table: np.ndarray) -> np.ndarray:
            labels, described = self._relabel(point, table, log_prior)
            stats.update(described)
            return labels

        if flat := priors.get("pixel_mean"):
            latents["offsets"] = (point[read.free["pixel_mean"]] - flat.center).ravel()
        sweep = self._sweep(
            read.model, series, theta, latents, priors, read.free, relabel, self.rng
        )
        sweep.run()
        arrays = sweep.theta.arrays(series.frame_shape)
        if flat:
            arrays["pixel_mean"] = flat.center.ravel() + sweep.point["offsets"]
        return sweep.point | {role: arrays[role] for role in priors}, stats
