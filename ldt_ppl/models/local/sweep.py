"""The local model's sweep: the hierarchical one on its errors, between the terms and the means."""

from dataclasses import replace

import numpy as np

from ldt_ppl.labels import potts
from ldt_ppl.models.hierarchical import collapsed
from ldt_ppl.models.hierarchical.collapsed import Collapsed
from ldt_ppl.models.hierarchical.sweep import HierarchicalSweep
from ldt_ppl.models.local import gaps, means, stencil, tails
from ldt_ppl.models.local.state import Filled, LocalTheta, pixel_signal
from ldt_ppl.models.state import ABSENT
from ldt_ppl.video.grid import OPENING
from ldt_ppl.video.series import Series


class LocalSweep(HierarchicalSweep):
    parameters = (*HierarchicalSweep.parameters, "local_terms")
    theta: LocalTheta
    tau: np.ndarray | None = None  # (M, T)
    level = ABSENT  # a mean reaches its neighbours too, so it is no loading here

    def filled(self) -> Filled:
        return Filled(self.centred(), self.theta.mix, self.point.get("gaps", ABSENT))

    def errors(self) -> Series:
        """(K, M, T): what each layer's terms leave unexplained."""
        values = self.point.get("gaps", ABSENT)
        given = (self.series, self.theta.terms, self.theta.opening_var, self.point.get("offsets"))
        same = (*given, self.memo.steady("gaps", values))
        return self.memo("errors", same, lambda: self.filled().each(self.theta))

    def explained(self) -> Series:
        errors, tau = self.errors(), self.tau
        return (
            errors
            if tau is None
            else self.memo("weighted", (errors, tau), lambda: errors.weighted(tau))
        )

    def residuals(self) -> np.ndarray:
        """(M, T): what is left in each pixel's own layer, in units of its noise's sd."""
        errors, layers, left = self.errors(), self.layers(), np.zeros(self.series.values.shape)
        for j, x in enumerate(self.design().mean):
            rows = layers == j
            left[rows] = errors.of_layer(j)[rows] - self.loadings[rows] @ x.T
        return left / self.noise_sds()[:, None]

    def noise_sds(self) -> np.ndarray:
        return np.sqrt(self.series.per_series(self.scales) * self.theta.noise_var[self.layers()])

    def prepare(self) -> None:
        """The weights τ that make the heavy-tailed noise Gaussian last for this one sweep."""
        if self.theta.noise_dof.size:
            dof = self.theta.noise_dof[self.layers(), None]
            self.tau = tails.draw_weights(self.residuals(), dof, self.rng)
        if "local_terms" in self.priors:
            self.draw_terms(self.filled())

    def table(self) -> np.ndarray:
        errors, x = self.explained(), self.point.get("states", ABSENT)

        def tabulate() -> tuple[np.ndarray, Collapsed]:
            table = HierarchicalSweep.table(self) + self.theta.log_jacobian(errors)
            if self.tau is not None:
                of_weights = tails.weights_log_density(self.tau, self.theta.noise_dof)
                table += errors.per_pixel(of_weights * (errors.count > 0))
            return table, self.pixels

        table, self.pixels = self.memo(
            "table", (errors, self.theta, x if x.size else None), tabulate
        )
        return table

    def draw_parameters(self) -> None:
        super().draw_parameters()
        if "pixel_mean" in self.priors:
            self.draw_field_of_means(self.filled())

    def draw_gaps(self) -> None:
        labels, filled = self.point["labels"].ravel(), self.filled()
        signal = pixel_signal(labels, self.loadings, self.design().mean)
        given = labels[None], 1 / self.scales[None], [signal]
        noise = self.rng.standard_normal(len(filled.gaps))
        self.point["gaps"] = filled.swept(self.theta, *given, [noise], self.tau).gaps

    def draw_terms(self, filled: Filled) -> None:
        """With the loadings integrated out, as in the M-step. They are drawn again next."""
        theta, paths = self.theta, self.design()
        weights = potts.one_hot(self.point["labels"], self.n_layers) / self.point["scales"].ravel()
        away = paths.mean @ collapsed.whitening(paths, theta.noise_var, slice(None))[0].mT
        grams = filled.grams(
            weights, theta.frame_var(filled.edges), away, theta.terms.shape[2], self.tau
        )
        grams /= (theta.noise_var[:, None] * theta.channel_var)[..., None, None]
        given = grams[..., 1:, 1:], grams[..., 1:, 0], theta.terms
        self.theta = replace(theta, terms=self.priors["local_terms"].draw(*given, self.rng))

    def draw_field_of_means(self, filled: Filled) -> None:
        """The missing values stay where they are, so the gaps move against the means."""
        theta, labels, layers = self.theta, self.point["labels"], self.layers()
        of_age = np.eye(OPENING + 1)[stencil.ages(filled.edges)]
        tau = np.ones(self.series.values.shape) if self.tau is None else self.tau
        counts = tau @ of_age
        left = (self.residuals() * tau) @ of_age * self.noise_sds()[:, None]
        shape = (*filled.video.shape[:3], OPENING + 1)
        factors, filters = (
            theta.factors[labels].reshape(counts.shape),
            means.still_filters(theta.terms),
        )
        weights = filled.alive.reshape(-1, 1) * counts / (self.noise_sds()[:, None] ** 2 * factors)
        moved = means.sweep(
            (left / np.maximum(counts, 1e-300) * np.sqrt(factors)).reshape(shape),
            weights.reshape(shape),
            filters,
            np.argwhere(filters.any(axis=(0, 1, 4))),
            labels.reshape(shape[:2]),
            (gaps.directions(theta.mix), gaps.slopes(theta.mix)),
            self.rng.standard_normal(shape[:3]),
        )
        change = moved.ravel() * (layers >= 0)
        self.point["offsets"] = self.point["offsets"] + change
        if "gaps" in self.free:
            self.point["gaps"] = self.point["gaps"] - change[filled.holes.series]
