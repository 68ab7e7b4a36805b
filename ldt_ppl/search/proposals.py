"""One run of the search, for a given number of layers."""

from dataclasses import dataclass

import numpy as np

from ldt_ppl.search.surveys import Survey

RESTARTS = 4


@dataclass(frozen=True)
class Proposal:
    labels: np.ndarray  # (row, col) int8, with every layer in use; -1 where masked out
    cost: float  # lower is better, among proposals with equally many layers
    criterion: float  # lower is better, among all proposals


def propose(survey: Survey, n_layers: int, rng: np.random.Generator) -> Proposal:
    x = survey.features.reshape(-1, survey.features.shape[-1])
    centres = x[rng.integers(len(x), size=n_layers)]
    for _ in range(15):
        z = np.argmin(np.sum(centres**2, axis=1) - 2 * x @ centres.T, axis=1)
        for j in np.unique(z):
            centres[j] = x[z == j].mean(axis=0)
    cost = float(np.log(np.mean((x - centres[z]) ** 2) + 1e-12))
    rows, cols = (np.arange(size) // survey.step for size in survey.inside.shape)
    labels = z.astype(np.int8).reshape(survey.features.shape[:2])[np.ix_(rows, cols)]
    labels[~survey.inside] = -1
    _use_every_layer(labels, n_layers)
    return Proposal(labels, cost, cost + 0.15 * n_layers)


def _use_every_layer(labels: np.ndarray, n_layers: int) -> None:
    """Give each empty layer half of the largest one."""
    sizes = np.bincount(labels[labels >= 0], minlength=n_layers)
    for empty in np.flatnonzero(sizes == 0):
        largest = sizes.argmax()
        sizes[empty] = sizes[largest] // 2
        sizes[largest] -= sizes[empty]
        labels.flat[np.flatnonzero(labels == largest)[: sizes[empty]]] = empty
