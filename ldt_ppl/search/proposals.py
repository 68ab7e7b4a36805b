"""Candidates: the frame is cut into parts under a random cost, and the parts are grouped.

Each draw looks at a few of the descriptors and prices borders in its own way, so the draws go
wrong in different places. Sharp borders earn a reward only where whole parts move: noise would
lead single cells astray.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ldt_ppl.labels.matching import best_order, renumber
from ldt_ppl.runtime.threads import serial_blas
from ldt_ppl.search.cell_graph import CellGraph
from ldt_ppl.search.grouping import JITTER, group, regroup
from ldt_ppl.search.objective import Regions, descend, merge, moments

LOOKS = 3  # descriptors in a draw
# The price of a usual border across the frame, for each unit of the descriptors' total weight.
BETWEEN_PARTS, BETWEEN_CELLS = 0.5, 0.12
BINDING = 1e3  # a tie that no evidence outweighs


class Draw(NamedTuple):
    groups: np.ndarray  # (cell,)
    part: np.ndarray  # (cell,): the connected parts of the groups
    parts: Regions
    seed: int


def draw(graph: CellGraph, seed: int, key: tuple[int, int]) -> Draw:
    """Cut the frame under a random cost. `key` is the number of groups, and that of the draw."""
    rng = np.random.default_rng([seed, *key])
    with serial_blas():
        groups = _groups(graph, key[0], rng)
        inner = graph.touching[:, np.equal(*groups[graph.touching])]
        links = sparse.coo_array((np.ones(inner.shape[1]), inner), (len(groups),) * 2)
        part = sparse.csgraph.connected_components(links, directed=False)[1]
        parts = _cells(
            graph, _prices(graph, BETWEEN_PARTS, rng.lognormal(0, JITTER / 2), -np.inf)
        ).joined(part)
    return Draw(groups, part, parts, int(rng.integers(2**63)))


def regrouped(graph: CellGraph, k: int, drawn: Draw) -> list[np.ndarray]:
    """Candidates with k layers, from a draw of at least k groups. Each holds the cells' layers."""
    groups, part, parts, seed = drawn
    with serial_blas():
        start = merge(parts, np.array(np.triu_indices(len(parts.sums), 1)), k)
        found = [regroup(parts, start, k, np.random.default_rng(seed))[part]]
        if groups.max() + 1 == k and (graph.known < 0).all():
            found.append(groups)
        return polished(graph, found)


def polished(graph: CellGraph, groupings: list[np.ndarray]) -> list[np.ndarray]:
    """Let single cells move, under one cost for all candidates."""
    cells = _cells(graph, _prices(graph, BETWEEN_CELLS))
    groupings = [_obedient(layers, graph.known) for layers in groupings]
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


def _groups(graph: CellGraph, count: int, rng: np.random.Generator) -> np.ndarray:
    total = graph.emphasis.sum()
    looks = rng.choice(len(graph.descriptors), LOOKS, replace=False, p=graph.emphasis / total)
    price, slope = rng.lognormal(0, [JITTER, JITTER / 2])
    drawn = Regions(
        moments(graph.area, graph.descriptors[looks]),
        _ties(graph, _prices(graph, BETWEEN_CELLS * price, slope), join=0.0),
        total * rng.dirichlet(2 * graph.emphasis[looks]),
    )
    return group(drawn, graph.touching, count, rng)[0]


def _cells(graph: CellGraph, prices: np.ndarray) -> Regions:
    sums = moments(graph.area, graph.descriptors)
    return Regions(sums, _ties(graph, prices, BINDING), graph.emphasis)


def _prices(graph: CellGraph, usual: float, slope: float = 1.0, least: float = 0.15) -> np.ndarray:
    """(E,): what it costs to part two touching cells."""
    factors = np.maximum(1 - slope * graph.sharpness, least)
    return usual * graph.emphasis.sum() * graph.lengths * factors


def _ties(graph: CellGraph, prices: np.ndarray, join: float) -> np.ndarray:
    """Cells known to be in different layers repel, and those in one layer attract by `join`."""
    ties = np.zeros((len(graph.area),) * 2)
    ties[*graph.touching] = ties[*graph.touching[::-1]] = prices
    given = np.flatnonzero(graph.known >= 0)
    same = graph.known[given, None] == graph.known[given]
    ties[np.ix_(given, given)] += np.where(same, join, -BINDING)
    np.fill_diagonal(ties, 0.0)
    return ties
