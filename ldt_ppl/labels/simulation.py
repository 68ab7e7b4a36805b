"""Draws of the Potts prior, and how its normaliser depends on the coupling."""

import numpy as np
from scipy import integrate, ndimage, special

from ldt_ppl.labels.potts import Field, cluster_sweep, describe, site_sweep

PRIOR_SWEEPS = 100
FACTORS = np.r_[0, np.geomspace(0.02, 25, 200)]  # couplings at which the normaliser is measured
FEWEST_SWEEPS, VISITS = 16, 20_000  # at each of those: sweeps, and sites in all of them


def draw_prior(field: Field, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """The flat labels after `PRIOR_SWEEPS` sweeps.

    They start independent, with the prior weights. If layers have a least size, they start as the
    bands of a smooth random surface, since a strong coupling would trap any finer start.
    """
    k, inside = len(field.log_weights), np.flatnonzero(field.inside)
    labels, table = np.full(len(field.inside), -1, np.int16), np.zeros((k, len(field.inside)))
    if bounded := field.least.any():
        surface = ndimage.gaussian_filter(rng.normal(size=shape), max(shape) / 6).take(inside)
        more = rng.multinomial(len(inside) - field.least.sum(), rng.dirichlet(np.ones(k)))
        order = rng.permutation(k)
        labels[inside[surface.argsort()]] = order.repeat((field.least + more)[order])
    else:
        labels[inside] = rng.choice(k, size=len(inside), p=special.softmax(field.log_weights))
    labels = np.where(field.known < 0, labels, field.known) if len(field.known) else labels
    for sweep in range(PRIOR_SWEEPS):
        labels = (site_sweep if bounded and sweep % 4 else cluster_sweep)(field, table, labels, rng)
    return labels


def log_normalizer(field: Field) -> tuple[np.ndarray, np.ndarray]:
    """Tabulate log Z(β) - log Z(0) for the prior whose couplings are β times the field's.

    Returns the values of β and the table, which is constant beyond them. The slope of log Z is
    minus the mean cost of the cut edges, which cluster sweeps measure (path sampling). Its error
    shifts the posterior of β by a fraction of its sd.
    """
    typical, k = field.coupling.sum() / max(np.count_nonzero(field.coupling), 1), len(field.least)
    factors, rng = FACTORS / (typical or 1.0), np.random.default_rng(0)
    table, cuts = np.zeros((k, len(field.inside))), np.zeros(len(factors))
    labels = np.where(field.inside, 0, -1).astype(np.int16)
    sweeps = int(np.clip(VISITS / len(labels), FEWEST_SWEEPS, 2 * FEWEST_SWEEPS))
    edges_only = field._replace(log_weights=np.zeros(k), bias=np.empty((0, 0)))
    for i in reversed(range(len(factors))):
        scaled = field._replace(coupling=factors[i] * field.coupling)
        for _ in range(sweeps):
            labels = cluster_sweep(scaled, table, labels, rng)
            cuts[i] -= describe(edges_only, table, labels)[1] / sweeps
    fine = np.interp(np.arange(0, len(factors) - 1, 1 / 16), np.arange(len(factors)), factors)
    return fine, -integrate.cumulative_trapezoid(np.interp(fine, factors, cuts), fine, initial=0)
