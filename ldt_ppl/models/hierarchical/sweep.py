"""The hierarchical model's Gibbs conditionals, on which the LDT's and the local model's build.

Whatever belongs to one pixel is integrated out while its label is drawn: held at values that suit
its present layer, it would keep the pixel there. The pixel's mean is one more loading, on a state
that is constant, and so large that the mean's prior is flat. Covariates are enlarged likewise.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import numpy as np

from ldt_ppl.labels import potts
from ldt_ppl.models import paths, ridges
from ldt_ppl.models.hierarchical import basis, collapsed
from ldt_ppl.models.hierarchical.collapsed import Collapsed, PixelSums
from ldt_ppl.models.state import ABSENT
from ldt_ppl.models.sweep import Sweep
from ldt_ppl.params import DYNAMICS
from ldt_ppl.statespace.chain import Evidence
from ldt_ppl.statespace.dynamics import Paths
from ldt_ppl.statespace.rhythms import Lines, draw_frequencies
from ldt_ppl.video.series import Series

ROUNDS = 3  # of the dynamics and the states' levels, which pin each other and cost no pass
VAST = 1e6  # times the noise's sd
LARGE = 1e4  # the same for covariates, whose part is already taken out roughly


class HierarchicalSweep(Sweep):
    parameters = (*Sweep.parameters, "line_frequency")

    @property
    def states(self) -> np.ndarray:
        x = self.point.get("states", ABSENT)
        return x if x.size else Paths.none(self.n_layers, self.series.n_frames).mean

    @cached_property
    def level(self) -> np.ndarray:
        """The constant state on which the means are loadings, if they are drawn."""
        level = VAST * np.sqrt(self.theta.noise_var.max())
        return np.array([level] if "pixel_mean" in self.priors else [])

    @cached_property
    def enlargement(self) -> np.ndarray:
        """The factor on each covariate."""
        sizes = [np.sqrt(np.mean(g**2)) or 1.0 for g in self.point.get("covariates", ABSENT).T]
        return LARGE * np.sqrt(self.theta.noise_var.max()) / np.array(sizes)

    @cached_property
    def flat(self) -> np.ndarray:
        """(T, m): the last regressors, whose loadings have a flat prior."""
        frames = self.series.n_frames
        covariates = (
            self.point.get("covariates", ABSENT).reshape(frames, len(self.enlargement))
            * self.enlargement
        )
        return np.c_[covariates, np.broadcast_to(self.level, (frames, len(self.level)))]

    @cached_property
    def scales(self) -> np.ndarray:
        return self.point["scales"].ravel()

    @cached_property
    def loadings(self) -> np.ndarray:
        """(M, width), on the `design`."""
        width = self.states.shape[-1] + self.theta.n_waves + len(self.enlargement)
        loadings = self.point["loadings"].reshape(len(self.series.count), width)
        return loadings / self.units(width) if self.enlargement.size else loadings

    def units(self, width: int) -> np.ndarray:
        """What turns loadings on the `design` into the graph's."""
        return np.r_[np.ones(width - len(self.enlargement)), self.enlargement]

    def keep_pixels(self) -> None:
        """Put the scales and the loadings into the point."""
        width = self.states.shape[-1] + self.theta.n_waves + len(self.enlargement)
        loadings = self.loadings[:, :width] * self.units(width) if self.flat.size else self.loadings
        self.point |= {"scales": self.scales, "loadings": loadings}

    def explained(self) -> Series:
        """What the states and the loadings explain."""
        return self.series

    def design(self) -> Paths:
        """The pixels' regressors: the states, the lines' waves, and those that are `flat`."""
        lines, same = self.theta.lines, (self.point.get("states"), self.flat)
        return self.memo(
            "design", (lines, *same), lambda: self._before_flat(lines.after(Paths(self.states)))
        )

    def _before_flat(self, x: Paths) -> Paths:
        return Paths(np.concatenate([x.mean, self.flat[None].repeat(len(x.mean), 0)], axis=-1))

    def layers(self) -> np.ndarray:
        return collapsed.series_layers(self.series, self.point["labels"].ravel())

    def table(self) -> np.ndarray:
        return self.integrated(self.design(), self.theta.dof)

    def integrated(self, design: Paths, dof: float) -> np.ndarray:
        self.pixels = Collapsed(self.explained(), design, self.theta.noise_var, dof)
        return self._flattened(self.pixels)

    @cached_property
    def flat_volume(self) -> float:
        """Σ log(2π size²) / 2, over the sizes of the priors that stand for flat ones."""
        return np.log(2 * np.pi * np.r_[self.level, self.enlargement] ** 2).sum() / 2

    def _flattened(self, pixels: Collapsed) -> np.ndarray:
        """The table without the factor (s·size²)^-½ of each flat prior. It mends `pixels` too."""
        if not self.flat.size:
            return pixels.table
        series, m = pixels.series, self.flat.shape[1]
        half = series.per_pixel(np.minimum(series.count, m) / 2)
        pixels.shape = pixels.shape - half
        return pixels.table + half * (np.log(pixels.rate / pixels.shape) + 2 * self.flat_volume / m)

    def line_likelihood(self, j: int) -> Callable[[tuple, tuple], float]:
        """Layer j's log-likelihood, as a function of its lines' frequencies and amplitudes.

        Its pixels' scales and loadings are integrated out, and it lacks a constant.
        """
        own = self.explained().within(j, self.point["labels"].ravel() == j)
        states, r = Paths(self.states[j : j + 1]), self.theta.noise_var[j : j + 1]

        def likelihood(frequency: tuple, amplitude: tuple) -> float:
            if not own.n_pixels:
                return 0.0
            design = Lines(np.array([frequency]), np.array([amplitude])).after(states)
            pixels = Collapsed(own, self._before_flat(design), r, self.theta.dof)
            return float(self._flattened(pixels).sum())

        return likelihood

    def draw_pixels(self) -> None:
        self.scales, self.loadings = self.pixels.draw(self.point["labels"], self.rng)
        self.keep_pixels()

    def redraw_pixels(self) -> None:
        """Draw the scales and the loadings while the labels stay."""
        self.integrated(self.design(), self.theta.dof)
        HierarchicalSweep.draw_pixels(self)

    @cached_property
    def sums(self) -> PixelSums:
        """All that the later stages need of the pixels, from one pass over them."""
        member = potts.one_hot(self.point["labels"], self.n_layers)
        loadings = [self.loadings] * self.n_layers
        return collapsed.pixel_sums(self.explained(), member, 1 / self.scales, loadings)

    def draw_states(self) -> None:
        evidence = self.sums.evidence.given(self.design().mean[..., self.states.shape[-1] :])
        self.draw_paths(evidence)

    def draw_paths(self, evidence: Evidence) -> None:
        conditional = paths.given(self.theta, evidence, self.series)
        if self.state_factor:
            x = paths.slice_paths(conditional, self.states, self.state_factor, self.rng)
        else:
            x = paths.draw_paths(conditional, self.rng)
        self.point["states"] = x

    def draw_parameters(self) -> None:
        sums, n = self.sums, self.states.shape[-1]
        if prior := self.priors.get("line_frequency"):
            given = self.design().mean, n, sums.evidence.over(self.theta.noise_var), prior, self.rng
            self.theta = replace(self.theta, lines=draw_frequencies(self.theta.lines, *given))
        of_paths = Paths(self.states).sums(self.series.edges)
        self.draw_layers(of_paths, sums.values, sums.squares(self.design()))
        if self.level.size:
            self.draw_means()

    def draw_means(self) -> None:
        """Take them from among the loadings, and shift them and the states together."""
        offsets, layers = self.loadings[:, -1] * self.level, self.layers()
        self.loadings = np.ascontiguousarray(self.loadings[:, :-1])
        for again in range(ROUNDS if self.turns_states else 0):
            if again:
                self.draw_dynamics(Paths(self.states).sums(self.series.edges))
            levels = ridges.draw_levels(
                self.theta.dynamics, self.states, self.series.edges, self.rng
            )
            self.point["states"] = self.states + levels[:, None]
            offsets -= np.vecdot(self.loadings[:, : levels.shape[1]], levels[layers])
        self.point["offsets"] = np.where(layers >= 0, offsets, self.point["offsets"])

    def follow_ridges(self) -> None:
        n = self.states.shape[-1]
        if self.turns_states and self.enlargement.size:
            self.shift_states()
        if self.turns_states:
            self.turn(self.sums.gram[:, :n, :n], self.sums.series)
        if "noise_var" in self.priors and (self.turns_states or not n):
            self.rescale(self.sums)
        if "states" in self.free or self.priors:
            self.keep_pixels()

    def shift_states(self) -> None:
        """Along the covariates, against the loadings on those."""
        covariates, n, m = self.point["covariates"], self.states.shape[-1], len(self.enlargement)
        given = self.theta.dynamics, self.states, covariates, self.series.edges, self.rng
        shifts, first = ridges.draw_shifts(*given), n + self.theta.n_waves
        self.point["states"] = self.states + covariates @ shifts
        change = np.matvec(shifts[self.layers()], self.loadings[:, :n])
        self.loadings[:, first : first + m] -= change / self.enlargement

    def turn(self, gram: np.ndarray, n_series: np.ndarray) -> None:
        """Change the states' basis: with the dynamics if they are drawn, and else against them."""
        x, edges = self.states, self.series.edges
        if self.priors.keys() & {*DYNAMICS}:
            bases = self.draw_bases(Paths(x).sums(edges), gram, n_series)
        else:
            bases = basis.draw_bases(self.theta.dynamics, x, gram, n_series, self.rng, edges)
        self.point["states"] = x @ bases.mT
        own, rest = np.split(self.loadings, [x.shape[-1]], axis=1)
        turned = collapsed.by_layer(own, self.layers(), np.linalg.inv(bases))
        self.loadings = np.hstack([turned, rest]) if rest.size else turned

    def rescale(self, sums: PixelSums) -> None:
        r, prior, x = self.theta.noise_var, self.priors["noise_var"], self.states
        alpha, gain = ridges.propose_scales(
            self.theta.dynamics, self.priors, self.theta.dof / 2, sums, self.rng, self.theta.n_waves
        )
        gain += prior.log_density(r / alpha) - prior.log_density(r) - np.log(alpha)
        bases = np.eye(x.shape[-1]) / np.sqrt(alpha)[:, None, None]
        accepted, bases = self.try_bases(Paths(x).sums(self.series.edges), bases, gain)
        alpha = np.where(accepted, alpha, 1.0)
        self.theta = replace(self.theta, noise_var=r / alpha)
        seen = self.series.per_pixel(self.series.count) > 0
        factors = np.where(seen, alpha[self.point["labels"].ravel()], 1.0)
        self.point["states"], self.scales = x @ bases, self.scales * factors
        follow = (np.arange(self.loadings.shape[1]) < x.shape[-1]) | (self.layers() < 0)[:, None]
        self.loadings *= self.series.per_series(np.sqrt(factors))[:, None] ** follow
