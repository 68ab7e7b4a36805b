"""One run of the search, for a given number of layers."""

from dataclasses import dataclass

import numpy as np

from ldt_ppl.search.grouping import group
from ldt_ppl.search.surveys import Survey

RESTARTS = 4
LAYER_PRICE = 0.11  # a further layer must lower the logarithm of the cost by this much


@dataclass(frozen=True)
class Proposal:
    labels: np.ndarray  # (row, col) int8, with every layer in use; -1 where masked out
    cost: float  # lower is better, among proposals with equally many layers
    criterion: float  # lower is better, among all proposals


def propose(survey: Survey, n_layers: int, rng: np.random.Generator) -> Proposal:
    """Group the cells into layers. `n_layers` is at most the number of pixels inside the mask."""
    cells = survey.regions
    layers, cost = group(cells, survey.touching, min(n_layers, len(cells.sums)), rng)
    rows, cols = (np.arange(size) // survey.step for size in survey.inside.shape)
    labels = layers.astype(np.int8)[survey.cells][np.ix_(rows, cols)]
    labels[~survey.inside] = -1
    _use_every_layer(labels, n_layers)
    return Proposal(labels, cost, float(np.log(cost + 1.0)) + LAYER_PRICE * n_layers)


def _use_every_layer(labels: np.ndarray, n_layers: int) -> None:
    """Give each empty layer half of the largest one."""
    sizes = np.bincount(labels[labels >= 0], minlength=n_layers)
    for empty in np.flatnonzero(sizes == 0):
        largest = sizes.argmax()
        sizes[empty] = sizes[largest] // 2
        sizes[largest] -= sizes[empty]
        labels.flat[np.flatnonzero(labels == largest)[: sizes[empty]]] = empty
