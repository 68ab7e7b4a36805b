"""The local model's sweep: the hierarchical one on its errors, between the terms and the means.

With heavy tails, the labels and the terms move first. The weights τ that make the noise Gaussian
are drawn only then, and last for the rest of the sweep.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from scipy import ndimage

from ldt_ppl.labels import potts
from ldt_ppl.models.hierarchical import collapsed
from ldt_ppl.models.hierarchical.collapsed import Collapsed
from ldt_ppl.models.hierarchical.sweep import HierarchicalSweep
from ldt_ppl.models.local import leapfrog, means, stencil, tails
from ldt_ppl.models.local.state import Filled, LocalTheta
from ldt_ppl.models.state import ABSENT
from ldt_ppl.statespace.conjugate import Normal
from ldt_ppl.video.grid import OPENING
from ldt_ppl.video.reach import Reach
from ldt_ppl.video.series import Series

RENEWAL = 30  # sweeps of tuning after which the terms' metric is computed again
NEAR = 3  # pixels from a layer within which others may join it in any sweep
FAR_SHARE = 0.1  # of the sweeps after tuning, in which they may do so anywhere
BLOCK = 1500  # pixels


@dataclass
class Tuned:
    """What a chain learns while it tunes. It saves work, and never changes the target."""

    metrics: dict[tuple[int, int], leapfrog.Metric] = field(default_factory=dict)
    near: np.ndarray = field(default_factory=lambda: ABSENT)  # (K, N) bool


def _blocks(chosen: np.ndarray) -> list[np.ndarray]:
    pixels = np.flatnonzero(chosen)
    return [pixels[start : start + BLOCK] for start in range(0, len(pixels), BLOCK)]


class LocalSweep(HierarchicalSweep):
    parameters = (*HierarchicalSweep.parameters, "local_terms")
    theta: LocalTheta
    level = ABSENT  # a mean reaches its neighbours too, so it is no loading here

    @property
    def heavy(self) -> bool:
        return bool(self.theta.noise_dof.size)

    @property
    def tuned(self) -> Tuned:
        return self.memo("tuned", (), Tuned)

    @cached_property
    def filled(self) -> Filled:
        series = self.memo("centred", (self.series, self.point.get("offsets")), self.centred)
        return Filled.kept(self.memo, series, self.theta.mix, self.point.get("gaps", ABSENT))

    @cached_property
    def errors(self) -> Series:
        """What the terms leave unexplained: each layer's or, with heavy tails, the pixel's own."""
        if self.heavy:
            return self._own(self.filled.own(self.theta, self.point["labels"].ravel()).values)
        return self.filled.each(self.theta)

    def _own(self, values: np.ndarray) -> Series:
        reach = Reach.own(self.point["labels"], self.n_layers)
        return replace(self.series, reach=reach).completed(values)

    @cached_property
    def tau(self) -> np.ndarray | None:
        """(M, T)."""
        if not self.heavy:
            return None
        quick = np.random.Generator(np.random.SFC64(self.rng.integers(2**63, size=2)))
        return tails.draw_weights(self.residuals(), self.theta.noise_dof[self.layers()], quick)

    def explained(self) -> Series:
        errors, tau = self.errors, self.tau
        if tau is None:
            return errors
        return self.memo("weighted", (errors, tau), lambda: errors.weighted(tau))

    def residuals(self) -> np.ndarray:
        """(M, T): what is left in each pixel's own layer, in units of its noise's sd."""
        errors, layers, design = self.errors, self.layers(), self.design().mean
        if errors.values.ndim == 2 and not design.size:
            return errors.values / self.noise_sds()[:, None]
        left = np.zeros(self.series.values.shape)
        for j, x in enumerate(design):
            rows = np.flatnonzero(layers == j)
            left[rows] = errors.of_layer(j)[rows] - self.loadings[rows] @ x.T
        left /= self.noise_sds()[:, None]
        return left

    def noise_sds(self) -> np.ndarray:
        return np.sqrt(self.series.per_series(self.scales) * self.theta.noise_var[self.layers()])

    def prepare(self) -> None:
        if "local_terms" in self.priors and not self.heavy:
            self.draw_terms()

    def table(self) -> np.ndarray:
        if self.heavy:
            return self.table_of_copies()
        errors, x = self.errors, self.point.get("states", ABSENT)

        def tabulate() -> tuple[np.ndarray, Collapsed]:
            return HierarchicalSweep.table(self) + self.theta.log_jacobian(errors), self.pixels

        table, self.pixels = self.memo(
            "table", (errors, self.theta, x if x.size else None), tabulate
        )
        return table

    def table_of_copies(self) -> np.ndarray:
        """As `tails` describes. If the scales are not drawn, it is Laplace's approximation."""
        series, theta, labels = self.series, self.theta, self.point["labels"].ravel()
        table = np.full((self.n_layers, len(labels)), potts.RULED_OUT)
        if (drawing := "scales" in self.free) and "labels" not in self.free:
            return table
        reach, design, level = self.candidates(), self.design().mean, np.zeros(len(labels))
        filled = Filled(replace(self.filled.source, reach=reach), theta.mix, self.filled.gaps)
        errors = filled.each(theta).values.astype(float, copy=False)
        errors = errors.reshape(*reach.layers.shape, series.channels, -1)
        scales = np.ones(reach.layers.shape)
        loadings = np.zeros((*errors.shape[:3], design.shape[-1]))
        choosing = (np.sum(reach.layers >= 0, axis=0) > 1) | (not drawing)
        if drawing:
            scales[:], loadings[:] = self.scales, self.loadings.reshape(loadings.shape[1:])
        for j, slot in enumerate(reach.slot):
            layer = tails.Layer(
                design[j], theta.noise_var[j], theta.noise_dof[j], theta.dof, self.flat.shape[1]
            )
            here, arrays = reach.layers[slot] == j, (errors, scales, loadings)
            for at in _blocks(here & (labels == j) & drawing):
                table[j, at], (e, s, c) = 0.0, (x[slot, at] for x in arrays)
                level[at] = layer.log_joint(e, filled.alive[at], s, c)
                level[at] += layer.entropy(filled.alive[at])
            for at in _blocks(here & choosing):
                e, own = errors[slot, at], (labels[at] == j) & drawing
                q = layer.approximate(e, filled.alive[at])
                s, c = q.draw(self.rng if drawing else None)
                s[own], c[own] = scales[slot, at[own]], loadings[slot, at[own]]
                scales[slot, at], loadings[slot, at] = s, c
                table[j, at] = layer.log_joint(e, filled.alive[at], s, c) - q.log_density(s, c)
                level[at[own]] -= table[j, at[own]]
        self.copies = reach.slot, errors, scales, loadings
        # A pixel's `level` changes no draw. It makes the entries of all pixels estimate alike.
        level += self.flat_volume * filled.alive.sum(axis=1)
        return table + level + theta.log_jacobian(series)

    def candidates(self) -> Reach:
        """The layers among which each pixel chooses in this sweep.

        Only the borders move, so a sweep after tuning mostly looks near where they were then. A
        pixel that has since joined a far layer has no choice in such a sweep.
        """
        reach, tuned = self.series.reach_of(self.n_layers), self.tuned
        own = potts.one_hot(self.point["labels"], self.n_layers) > 0
        if self.tuning:
            images = own.reshape(-1, *self.series.frame_shape[:2])
            tuned.near = ndimage.maximum_filter(images, 2 * NEAR + 1, axes=(1, 2)).reshape(
                own.shape
            )
        if not tuned.near.size or self.rng.random() < FAR_SHARE:
            return reach
        allowed = own | tuned.near & (own & tuned.near).any(axis=0)
        return Reach(np.where(reach.by_slot(allowed), reach.layers, -1), reach.slot)

    def draw_pixels(self) -> None:
        if not self.heavy:
            return super().draw_pixels()
        if "labels" in self.free:
            (slot, *arrays), labels = self.copies, self.point["labels"].ravel()
            inside, at = labels >= 0, (slot[labels], np.arange(len(labels)))
            errors, scales, loadings = (x[at] for x in arrays)
            self.errors, self.scales = self._own(errors), np.where(inside, scales, 1.0)
            self.loadings = loadings.reshape(self.loadings.shape)
        if "local_terms" in self.priors:
            renew = not self.tuned.metrics or self.tuning % RENEWAL == RENEWAL // 2
            self.draw_terms() if renew else self.move_terms()
        self.redraw_pixels()

    def draw_parameters(self) -> None:
        super().draw_parameters()
        if "pixel_mean" in self.priors:
            self.draw_field_of_means()

    def draw_gaps(self) -> None:
        tau, labels = self.tau, self.point["labels"].ravel()
        vars(self).pop("filled", None)  # the means may have moved
        filled = self.filled
        given = labels[None], 1 / self.scales[None], [self.loadings], self.design().mean
        noise = self.rng.standard_normal(len(filled.gaps))
        self.point["gaps"] = filled.swept(self.theta, *given, [noise], tau).gaps

    def terms_prior(self) -> Normal:
        shape = self.theta.terms.shape
        prior = self.priors["local_terms"].given(self.theta.terms, self.rng)
        return Normal(prior.mu.reshape(shape), prior.sigma.reshape(shape))

    def draw_terms(self) -> None:
        """With the loadings integrated out, as in the M-step. They are drawn again next."""
        theta, paths, filled, prior = self.theta, self.design(), self.filled, self.terms_prior()
        weights = potts.one_hot(self.point["labels"], self.n_layers) / self.scales
        away = paths.mean @ collapsed.whitening(paths, theta.noise_var, slice(None))[0].mT
        grams = filled.grams(
            weights, theta.frame_var(filled.edges), away, theta.terms.shape[2], self.tau
        )
        grams /= (theta.noise_var[:, None] * theta.channel_var)[..., None, None]
        given = grams[..., 1:, 1:], grams[..., 1:, 0]
        self.theta = replace(theta, terms=prior.draw(*given, theta.terms, self.rng))
        vars(self).pop("errors", None)
        if self.heavy and self.tuning:
            # Without τ, the data say this much less.
            share = ((theta.noise_dof + 1) / (theta.noise_dof + 3))[:, None, None, None]
            lower = np.linalg.cholesky(prior.joined(share * given[0], given[1])[0])
            for at in np.ndindex(lower.shape[:2]):
                self.tuned.metrics[at] = leapfrog.Metric(np.linalg.inv(lower[at]).T)

    def move_terms(self) -> None:
        theta, series, prior = self.theta, self.series, self.terms_prior()
        terms, errors, loadings = theta.terms.copy(), self.errors.values, self.loadings.copy()
        layers, design = self.layers().reshape(series.n_pixels, -1), self.design().mean
        factors, unit = theta.factors[..., stencil.ages(series.edges)], theta.noise_var.max() ** 0.5
        for (j, d), metric in self.tuned.metrics.items():
            if not j or series.channels > 1:
                u = self.filled.mixed(j)[:, :, d]
                video = leapfrog.Regressors(u, series.edges, terms.shape[2], unit)
            pixels, own = np.flatnonzero(layers[:, d] == j), Normal(*(x[j, d] for x in prior))
            if not len(pixels):
                terms[j, d] = self.rng.normal(*own)
                continue
            rows = pixels * series.channels + d
            now = terms[j, d], errors[rows], loadings[rows]
            noise = self.scales[pixels], theta.noise_var[j], factors[j, d], theta.noise_dof[j]
            chance, new = leapfrog.move(video, pixels, now, design[j], noise, own, metric, self.rng)
            if self.tuning:
                metric.adapt(chance)
            if new:
                terms[j, d], errors[rows], loadings[rows] = new
        self.theta, self.loadings = replace(theta, terms=terms), loadings
        self.errors = self._own(errors)

    def draw_field_of_means(self) -> None:
        """The missing values stay where they are, so the gaps move against the means."""
        theta, labels, layers, filled = self.theta, self.point["labels"], self.layers(), self.filled
        of_age = np.eye(OPENING + 1)[stencil.ages(filled.edges)]
        tau = np.ones(self.series.values.shape) if self.tau is None else self.tau
        counts = tau @ of_age
        left = (self.residuals() * tau) @ of_age * self.noise_sds()[:, None]
        shape = (*filled.video.shape[:3], OPENING + 1)
        factors = theta.factors[labels].reshape(counts.shape)
        weights = filled.alive.reshape(-1, 1) * counts / (self.noise_sds()[:, None] ** 2 * factors)
        moved = means.sweep(
            (left / np.maximum(counts, 1e-300) * np.sqrt(factors)).reshape(shape),
            weights.reshape(shape),
            theta.terms,
            theta.mix,
            labels,
            self.rng.standard_normal((means.SWEEPS, len(layers))),
        )
        change = moved * (layers >= 0)
        self.point["offsets"] = self.point["offsets"] + change
        if "gaps" in self.free:
            self.point["gaps"] = self.point["gaps"] - change[filled.holes.series]
