"""Group cells into layers that are coherent in space and time.

    score = Σ over cells of log t(features | the layer's mean and covariance) - PRICE · border

A layer's covariance is full, so a texture whose contrast varies gains little from being cut in two.
The border is measured by a blur, and is cheap where the cells' ties are weak. Labels move by mean
field, warm enough that a border doesn't stick to the grid.
"""

from typing import NamedTuple

import numpy as np

from ldt_ppl.tracking.cells import Cells
from ldt_ppl.tracking.volumes import blurred

PRICE = 8.0
PULL = 2.5  # of a cell's neighbours in all. Below 2, two layers would melt into each other
DOF = 20.0
FLOOR = 0.02  # added to each variance
SAMPLE = 8000  # cells of a layer that its mean and covariance are taken from, at most


class Grouping(NamedTuple):
    score: float  # for each cell
    labels: np.ndarray  # flat


class Grouper:
    def __init__(self, cells: Cells, in_time: float = 1.0, in_space: float = 1.0) -> None:
        self.shape = cells.trust.shape
        self.x = cells.features.reshape(len(cells.features), -1)
        self.known = cells.trust.ravel() > 0.5
        self.weight = (cells.trust * np.sqrt(cells.ties)).ravel()  # a border spoils its features
        self._ties, self._sds = cells.ties.ravel(), (in_time, in_space)

    def pull(self, probs: np.ndarray) -> np.ndarray:
        near = blurred((probs * self._ties).reshape(-1, *self.shape), *self._sds)
        return self._ties * near.reshape(probs.shape)

    def table(self, labels: np.ndarray, n_layers: int) -> np.ndarray:
        """(K, cell): each cell's log density in each layer, once those are fitted to `labels`."""
        d = len(self.x)
        table = np.full((n_layers, len(labels)), -1e4, np.float32)
        for j in range(n_layers):
            if not len(members := np.flatnonzero((labels == j) & self.known)):
                continue
            own = self.x[:, members[:: len(members) // SAMPLE + 1]]
            mean = own.mean(axis=1, keepdims=True)
            own -= mean
            cov = (own @ own.T + d * np.eye(d)) / (own.shape[1] + d) + FLOOR * np.eye(d)
            whiten = np.linalg.inv(np.linalg.cholesky(cov)).astype(np.float32)
            errors = whiten @ self.x
            errors -= whiten @ mean
            squares = np.einsum("fc,fc->c", errors, errors)
            table[j] = np.log(whiten.diagonal()).sum() - (DOF + d) / 2 * np.log1p(squares / DOF)
        return table * self.weight

    def relax(
        self, probs: np.ndarray, rounds: int, stiffness: float, still: bool = False
    ) -> np.ndarray:
        """Fit the layers and move the labels in turn.

        Borders cost `stiffness` times their price. With `still`, all frames share their labels.
        """
        for _ in range(rounds):
            labels = np.where(probs.any(axis=0), probs.argmax(axis=0), -1)
            evidence = self.table(labels, len(probs)) * (PULL / (stiffness * PRICE))
            for _ in range(3):
                odds = evidence + PULL * self.pull(probs)
                if still:
                    frames = odds.reshape(len(odds), self.shape[0], -1)
                    frames[:] = frames.mean(axis=1, keepdims=True)
                probs = np.exp(np.maximum(odds - odds.max(axis=0), -30))
                probs /= probs.sum(axis=0)
        return probs

    def judged(self, labels: np.ndarray, n_layers: int) -> Grouping:
        member = indicators(labels, n_layers)
        each = member * (self.table(labels, n_layers) - PRICE * self.pull(1 - member))
        return Grouping(float(each.sum(dtype=float)) / self.known.sum(), labels)


def indicators(labels: np.ndarray, n_layers: int) -> np.ndarray:
    return np.equal.outer(np.arange(n_layers), labels).astype(np.float32)
