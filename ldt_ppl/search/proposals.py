"""Candidates: the frame is cut into parts under a random cost, and the judge groups the parts.

Each draw looks at a few of the views and prices borders in its own way, so the draws go wrong in
different places. The judge moves whole parts only: it rewards some borders, and noise would lead
it astray if it moved single cells.
"""

import numpy as np
from scipy import sparse

from ldt_ppl.labels.matching import best_order, renumber
from ldt_ppl.search.grouping import JITTER, group, regroup
from ldt_ppl.search.judge import Weights
from ldt_ppl.search.objective import Regions, descend, merge, moments
from ldt_ppl.search.surveys import Survey

LOOKS = 3  # views in a draw
# Where single cells move, every border costs: this share of the judge's price, if that is positive,
# and this much for its length, for each unit of the views' total weight.
SHARE, LENGTH = 0.25, 0.03
BINDING = 1e3  # a tie that no evidence outweighs


def propose(
    survey: Survey, weights: Weights, count: int, wanted: list[int], rng: np.random.Generator
) -> list[np.ndarray]:
    """Draw `count` groups of cells, and make candidates of them for each `wanted` number of
    layers, which is at most `count`. A candidate holds each cell's layer."""
    groups, seed = _draw(survey, weights, count, rng), rng.integers(2**63)
    inner = survey.touching[:, np.equal(*groups[survey.touching])]
    graph = sparse.coo_array((np.ones(inner.shape[1]), inner), (len(groups),) * 2)
    part = sparse.csgraph.connected_components(graph, directed=False)[1]
    parts = _cells(survey, weights, weights.prices(survey)).joined(part)
    pairs = np.array(np.triu_indices(len(parts.sums), 1))
    found = [
        regroup(parts, merge(parts, pairs, k), k, np.random.default_rng(seed))[part] for k in wanted
    ]
    if count in wanted and (survey.known < 0).all():
        found.append(groups)
    return polished(survey, weights, found)


def polished(survey: Survey, weights: Weights, groupings: list[np.ndarray]) -> list[np.ndarray]:
    """Let single cells move, under one cost for all candidates."""
    cells = _cells(survey, weights, _smooth_prices(survey, weights, SHARE, LENGTH))
    groupings = [_obedient(layers, survey.known) for layers in groupings]
    for layers in groupings:
        descend(cells, layers, layers.max() + 1)
    return groupings


def _obedient(layers: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A copy that agrees with the `known` cells, if that leaves no layer empty."""
    each, given = np.arange(layers.max() + 1)[:, None], known >= 0
    if given.any() and known.max() < len(each):
        order = best_order(1.0 * (layers == each), 1.0 * (known == each))
        forced = np.where(given, known, renumber(layers, order))
        layers = forced if len(np.unique(forced)) == len(each) else layers
    return layers.astype(np.intp)


def _draw(survey: Survey, weights: Weights, count: int, rng: np.random.Generator) -> np.ndarray:
    total = survey.emphasis.sum()
    looks = rng.choice(len(survey.views), LOOKS, replace=False, p=survey.emphasis / total)
    share, length = np.array([SHARE, LENGTH]) * rng.lognormal(0, JITTER, 2)
    drawn = Regions(
        moments(survey.area, survey.views[looks]),
        _ties(survey, _smooth_prices(survey, weights, share, length), join=0.0),
        weights.spread * total * rng.dirichlet(2 * survey.emphasis[looks]),
    )
    return group(drawn, survey.touching, count, rng)[0]


def _cells(survey: Survey, weights: Weights, prices: np.ndarray) -> Regions:
    views = weights.spread * survey.emphasis
    return Regions(moments(survey.area, survey.views), _ties(survey, prices, BINDING), views)


def _smooth_prices(survey: Survey, weights: Weights, share: float, length: float) -> np.ndarray:
    plain = length * weights.spread * survey.emphasis.sum() * survey.cues[0]
    return share * np.maximum(weights.prices(survey), 0) + plain


def _ties(survey: Survey, prices: np.ndarray, join: float) -> np.ndarray:
    """Cells known to be in different layers repel, and those in one layer attract by `join`."""
    ties = np.zeros((len(survey.area),) * 2)
    ties[*survey.touching] = ties[*survey.touching[::-1]] = prices
    given = np.flatnonzero(survey.known >= 0)
    same = survey.known[given, None] == survey.known[given]
    ties[np.ix_(given, given)] += np.where(same, join, -BINDING)
    np.fill_diagonal(ties, 0.0)
    return ties
