"""The LDT's Gibbs conditionals.

With a normal prior on its loadings, it is a hierarchical model in which every scale is 1.
"""

from functools import cached_property

import numpy as np

from ldt_ppl.labels import potts
from ldt_ppl.models import layered
from ldt_ppl.models.hierarchical.sweep import HierarchicalSweep
from ldt_ppl.models.sweep import Sweep
from ldt_ppl.statespace.dynamics import Paths, add_up

NORMAL_DOF = 1e9  # with so many degrees of freedom, every scale is 1
REFRESH = 256  # incremental sums gather rounding error, so they start afresh this often


class LDTSweep(HierarchicalSweep):
    parameters = (*Sweep.parameters, "loadings")

    @cached_property
    def scales(self) -> np.ndarray:
        return np.ones(self.series.n_pixels)

    def prior_sds(self) -> np.ndarray:
        return np.r_[np.full(self.states.shape[-1], self.loading_sd()), np.ones(self.level.size)]

    def table(self) -> np.ndarray:
        if "loadings" in self.priors:
            return self.integrated(Paths(self.design().mean * self.prior_sds()), NORMAL_DOF)
        theta = self.theta
        return layered.table(self.centred(), Paths(self.states), theta.loadings, theta.noise_var)

    def draw_pixels(self) -> None:
        if "loadings" in self.priors:
            self.loadings = self.pixels.draw(self.point["labels"], self.rng)[1] * self.prior_sds()
        elif self.priors:
            self.loadings = self.own_loadings()
            if self.level.size:
                self.loadings = np.c_[self.loadings, self.draw_offsets() / self.level]

    def draw_offsets(self) -> np.ndarray:
        """Each series' mean, given its loadings."""
        series, layers, count = self.series, self.layers(), np.maximum(self.series.count, 1)
        totals = (series.seen @ self.states)[layers, np.arange(len(layers))]
        left = series.values.sum(axis=1) - np.vecdot(self.loadings, totals)
        return self.rng.normal(left / count, np.sqrt(self.theta.noise_var[layers] / count))

    def draw_states(self) -> None:
        """At constant parameters, only the pixels whose label has changed are summed again."""
        if self.priors:
            return super().draw_states()
        last: dict = self.memo("evidence", (self.series, self.theta, self.rng), dict)
        member = potts.one_hot(self.point["labels"], self.n_layers)
        if not last or last["age"] == REFRESH:
            last.update(age=0, sums=layered.evidence(self.series, member, self.theta.loadings)[0])
        elif (change := member - last["member"]).any():
            more = layered.evidence(self.series, change, self.theta.loadings)[0]
            last.update(age=last["age"] + 1, sums=add_up([last["sums"], more]))
        last["member"] = member
        self.draw_paths(last["sums"])

    def follow_ridges(self) -> None:
        if "loadings" in self.priors:
            if self.turns_states:
                n = self.states.shape[-1]
                self.turn(self.sums.gram[:, :n, :n] / self.loading_sd() ** 2, self.sums.series)
            self.keep_loadings(self.loadings)
