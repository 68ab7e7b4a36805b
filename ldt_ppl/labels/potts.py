"""The Potts field of (2)-(3), its three label updates, and statistics of a draw.

    log p(z) = Σᵢ log αᵢ[zᵢ] - Σ over edges (i, k) of βᵢₖ [zᵢ ≠ zₖ] + constant

Each update sees the data only as a (K, N) table of log-likelihoods. Labels are flat int16 arrays,
with -1 at pixels that are left out.
"""

from typing import Any, NamedTuple

import numpy as np

from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.video.grid import Lattice

RULED_OUT = -1e15  # a log-likelihood; finite, so that it can be multiplied by 0
NEGLIGIBLE = -37.0  # exp of this vanishes when added to one


class Field(NamedTuple):
    """The Potts prior on one lattice, as flat arrays for the kernels."""

    log_weights: np.ndarray  # (K,)
    coupling: np.ndarray  # (N, E): to the pixel `strides[e]` further on; 0 where there is no edge
    strides: np.ndarray  # (E,)
    inside: np.ndarray  # (N,) bool
    sides: np.ndarray  # (N, 2) bool: the site has a neighbour to its right, and below it
    known: np.ndarray  # (N,) int16: a given label, or -1; empty if none is given
    bias: np.ndarray  # (K, N): log weights that differ between pixels; empty if none do
    least: np.ndarray  # (K,): the fewest pixels that each layer may have


def make_field(
    weights: np.ndarray, coupling: np.ndarray, lattice: Lattice, known: Any = -1, least: Any = 0
) -> Field:
    """`coupling` broadcasts to the lattice's first directions. Any after them are left out."""
    edges, given = lattice.edges(), np.where(lattice.inside, known, -1).astype(np.int16).ravel()
    beta = (coupling * edges[: len(coupling)]).reshape(len(coupling), -1)
    used = np.flatnonzero(beta.any(axis=1) | (np.arange(len(beta)) < 2))
    logs, by_pixel = np.log(weights / np.sum(weights, axis=0)), np.ndim(weights) > 1
    return Field(
        log_weights=np.zeros(len(logs)) if by_pixel else logs,
        coupling=np.array(beta[used].T, dtype=float, order="C"),
        strides=lattice.strides()[used],
        inside=np.array(lattice.inside, dtype=bool).ravel(),
        sides=np.ascontiguousarray(edges[:2].reshape(2, -1).T),
        known=given if (given >= 0).any() else given[:0],
        bias=np.array(logs.reshape(len(logs), -1), order="C") if by_pixel else np.empty((0, 0)),
        least=np.full(len(logs), least, np.int64),
    )


def obeying(field: Field, table: np.ndarray) -> np.ndarray:
    """The table with the `bias`, and with all labels but the known ones ruled out."""
    table = table + field.bias if field.bias.size else table
    if not len(field.known):
        return table
    return np.where(
        (field.known < 0) | (field.known == np.arange(len(table))[:, None]), table, RULED_OUT
    )


def one_hot(labels: np.ndarray, n_layers: int) -> np.ndarray:
    """(K, N) floats. A pixel that is left out belongs to no layer."""
    return (labels.ravel() == np.arange(n_layers, dtype=np.int16)[:, None]).astype(float)


@kernel(inline="always")
def _choose(score: np.ndarray, uniform: float) -> int:
    """Draw an index in proportion to exp(score), which is overwritten."""
    top = score[0]
    for j in range(1, len(score)):
        top = max(top, score[j])
    total = 0.0
    for j in range(len(score)):
        gap = score[j] - top
        if gap == 0.0:
            total += 1.0
        elif gap > NEGLIGIBLE:
            total += np.exp(gap)
        score[j] = total
    chosen = 0
    for j in range(len(score) - 1):
        chosen += score[j] <= uniform * total
    return chosen


def _sizes(labels: np.ndarray, n_layers: int) -> np.ndarray:
    return np.bincount(labels + 1, minlength=n_layers + 1)[1:]


def spare_pixels(field: Field, labels: np.ndarray) -> np.ndarray:
    """(K,): how many pixels each layer may lose."""
    return _sizes(labels, len(field.least)) - field.least


@kernel()
def _site_sweep(
    log_weights: np.ndarray,
    coupling: np.ndarray,
    strides: np.ndarray,
    inside: np.ndarray,
    table: np.ndarray,
    uniform: np.ndarray,
    spare: np.ndarray,
    z: np.ndarray,
) -> None:
    score = np.empty(len(table))
    for i in range(len(z)):
        if not inside[i] or spare[z[i]] <= 0:
            continue
        for j in range(len(score)):
            score[j] = table[j, i] + log_weights[j]
        own, agreeing = z[i], 0.0  # most neighbours agree: sum those in a register
        for e in range(len(strides)):
            for other, edge in ((i + strides[e], i), (i - strides[e], i - strides[e])):
                if edge >= 0 and coupling[edge, e] > 0.0:
                    if z[other] == own:
                        agreeing += coupling[edge, e]
                    else:
                        score[z[other]] += coupling[edge, e]
        score[own] += agreeing
        z[i] = _choose(score, uniform[i])
        if z[i] != own:
            spare[own] -= 1
            spare[z[i]] += 1


def site_sweep(
    field: Field, table: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw each label in turn given its neighbours' latest values: (11)-(14)."""
    z, uniform = labels.copy(), rng.random(len(labels))
    _site_sweep(*field[:4], obeying(field, table), uniform, spare_pixels(field, z), z)
    return z


@kernel(inline="always")
def _find(parent: np.ndarray, i: int) -> int:
    while parent[i] != i:
        parent[i] = parent[parent[i]]
        i = parent[i]
    return i


@kernel()
def _cluster_sweep(
    field: Field, table: np.ndarray, labels: np.ndarray, waits: np.ndarray, uniform: np.ndarray
) -> np.ndarray:
    log_weights, coupling, strides, inside = field[:4]
    parent = np.arange(len(labels))
    for i in range(len(labels)):
        for e in range(len(strides)):
            if waits[i, e] < coupling[i, e] and labels[i] == labels[i + strides[e]]:
                a, b = _find(parent, i), _find(parent, i + strides[e])
                parent[max(a, b)] = min(a, b)
    score = np.zeros((len(labels), len(table)))
    for i in range(len(labels)):
        root = parent[i] = _find(parent, i)
        for j in range(len(table)):
            score[root, j] += table[j, i] + log_weights[j]
    z = labels.copy()
    for i in range(len(z)):
        if inside[i]:
            z[i] = _choose(score[i], uniform[i]) if parent[i] == i else z[parent[i]]
    return z


def cluster_sweep(
    field: Field, table: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Update the labels by one Swendsen-Wang sweep.

    Equal neighbours are bonded with probability 1 - exp(-β). Each cluster then takes label j with a
    probability in proportion to Πᵢ α[j] exp(table[j, i]) over its pixels.
    """
    waits = rng.standard_exponential(field.coupling.shape)
    new = _cluster_sweep(field, obeying(field, table), labels, waits, rng.random(len(labels)))
    return labels if (spare_pixels(field, new) < 0).any() else new


def mean_field_sweep(field: Field, table: np.ndarray, probs: np.ndarray) -> np.ndarray:
    """Set each q(zᵢ) in turn to its best value given the others. `probs` is (K, N)."""
    return _mean_field_sweep(field, obeying(field, table), probs)


@kernel()
def _mean_field_sweep(field: Field, table: np.ndarray, probs: np.ndarray) -> np.ndarray:
    log_weights, coupling, strides, inside = field[:4]
    q = probs.copy()
    score = np.empty(len(table))
    for i in range(q.shape[1]):
        if not inside[i]:
            continue
        for j in range(len(score)):
            total = table[j, i] + log_weights[j]
            for e in range(len(strides)):
                for other, edge in ((i + strides[e], i), (i - strides[e], i - strides[e])):
                    if edge >= 0 and coupling[edge, e] > 0.0:
                        total += coupling[edge, e] * q[j, other]
            score[j] = total
        top, total = score.max(), 0.0
        for j in range(len(score)):
            score[j] = np.exp(score[j] - top) if score[j] - top > NEGLIGIBLE else 0.0
            total += score[j]
        for j in range(len(score)):
            q[j, i] = score[j] / total
    return q


def neighbor_pull(field: Field, probs: np.ndarray) -> np.ndarray:
    """(K, N): the couplings that draw each pixel to each layer, given its neighbours' `probs`."""
    pull = np.zeros(probs.shape)
    for beta, stride in zip(field.coupling.T, field.strides, strict=True):
        if stride and (edges := len(beta) - stride) > 0:
            pull[:, :edges] += beta[:edges] * probs[:, stride:]
            pull[:, stride:] += beta[:edges] * probs[:, :edges]
    return pull


def expected_log_prior(field: Field, probs: np.ndarray) -> float:
    """The mean of the log prior, up to its constant, over independent labels."""
    agreement = 0.5 * np.vdot(probs, neighbor_pull(field, probs))
    agreement += np.vdot(field.bias, probs) if field.bias.size else 0.0
    return float(field.log_weights @ probs.sum(axis=1) + agreement - field.coupling.sum())


def describe(
    field: Field, table: np.ndarray, labels: np.ndarray
) -> tuple[float, float, int, np.ndarray]:
    """Log-likelihood, log prior, border length (in pixel sides) and layer sizes of `labels`."""
    sizes, sites = _sizes(labels, len(table)), np.flatnonzero(labels >= 0)
    own, border = labels[sites].astype(np.intp) * len(labels) + sites, 0
    prior = sizes @ field.log_weights + (field.bias.take(own).sum() if field.bias.size else 0.0)
    for e, stride in enumerate(field.strides):
        cut = np.flatnonzero(labels[stride:] != labels[: max(len(labels) - stride, 0)])
        prior -= field.coupling[cut, e].sum()
        border += int(field.sides[cut, e].sum()) if e < 2 else 0
    return float(table.take(own).sum()), float(prior), border, sizes


def stat_dtypes(n_layers: int) -> dict[str, type]:
    """The names and types of the statistics that `draw_stats` returns."""
    counts = ["border_length", "flips", *(f"layer_size_{rank}" for rank in range(n_layers))]
    return {"log_joint": float, "data_log_likelihood": float} | dict.fromkeys(counts, int)


def draw_stats(
    field: Field,
    table: np.ndarray,
    labels: np.ndarray,
    before: np.ndarray,
    state_log_prior: float,
) -> dict[str, float]:
    """Statistics of one draw that depend on neither layer order nor state basis.

    `labels` and `before`, the previous draw, are flat.
    """
    likelihood, prior, border, sizes = describe(field, table, labels)
    values = [likelihood + prior + state_log_prior, likelihood, border, np.sum(labels != before)]
    return dict(zip(stat_dtypes(len(table)), [*values, *np.sort(sizes)[::-1]], strict=True))


LABEL_UPDATES = {"site": (site_sweep,), "cluster": (cluster_sweep, site_sweep)}
