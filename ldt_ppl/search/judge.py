"""Judge a grouping of the cells by how well it predicts them.

Each cell is left out, with the cells that touch it. Its layer is then predicted from the others'
layers, and its descriptors from the other cells of its layer, the nearer ones counting more:

    log p(z[c] | z) + Σ over descriptors of log t(x[c] - Σ w x / Σ w; S),    w = area / (1 + d²)².

The scale S of the errors is estimated for each grouping. A texture that changes gradually is
predicted best from all sides, so cutting it loses. A step spoils the predictions on both of its
sides, so cutting there gains. That says little of parts that lie far apart. So each block of cells
also counts once as a draw from its layer's Gaussian. The prior charges for borders, and rewards
the sharpest.
"""

import numpy as np

from ldt_ppl.search.cell_graph import CellGraph
from ldt_ppl.search.objective import DIM, FLOOR, PRIOR_AREA

DOF = 4.0  # of the errors' Student t
ROUNDS = 3  # of the estimate of their scale
# A border is drawn where it gains most, so some gain proves nothing. Cutting the whole frame in two
# must gain this many nats for each cell along its side: among independent pixels, where a layer
# doesn't vary across the frame, and among correlated ones.
PRICES = (4.0, 13.0)
BORDER = 4.0  # nats that the prior takes for a usual border, for each cell along it
BLOCK = 3.0  # cells across; those of one block don't count as independent
REPLICATES = 400


class Judge:
    def __init__(self, cells: CellGraph) -> None:
        apart = np.sum((cells.places[:, None] - cells.places) ** 2, axis=-1)
        self.cells, self.near = cells, (cells.area / (1 + apart) ** 2).astype(np.float32)
        np.fill_diagonal(self.near, 0)
        self.beyond = self.near.copy()
        self.beyond[*cells.touching] = self.beyond[*cells.touching[::-1]] = 0
        self.x = np.hstack(list(cells.descriptors)).astype(np.float32)
        self.counts = len(apart) * cells.area * cells.motion
        lengths = np.sqrt(len(apart)) * cells.lengths * np.maximum(*cells.motion[cells.touching])
        self.costs = BORDER * lengths * (1 - cells.sharpness)

    def by_cell(self, layers: np.ndarray) -> np.ndarray:
        """(cell,): each one's log density, times how much it counts."""
        # A quiet cell counts more as a draw from its layer, or a gentle sway far from still
        # ground would share its layer.
        drawn = self._in_layer(layers) / (BLOCK**2 * np.sqrt(self.cells.motion))
        density = self._held_out(layers) + drawn
        cut = np.not_equal(*layers[self.cells.touching])
        ends, costs = self.cells.touching[:, cut].ravel(), np.tile(self.costs[cut], 2)
        return self.counts * density - np.bincount(ends, costs, len(layers)) / 2

    def _held_out(self, layers: np.ndarray) -> np.ndarray:
        weights, each = self.beyond * (layers[:, None] == layers), np.arange(len(layers))
        errors = self.x - weights @ self.x / (weights.sum(axis=1, keepdims=True) + 1e-12)
        errors = errors.reshape(len(layers), -1, DIM).swapaxes(0, 1).astype(float)
        trust = np.ones(errors.shape[:2])
        for _ in range(ROUNDS):
            scale = (errors.mT * (trust * self.cells.area)[:, None]) @ errors + 1e-3 * np.eye(DIM)
            trust = (DOF + DIM) / (DOF + np.vecdot(errors @ np.linalg.inv(scale), errors))
        density = (DOF + DIM) / 2 * np.log(trust) - np.linalg.slogdet(scale)[1][:, None] / 2
        votes = (self.near @ np.eye(layers.max() + 1, dtype=np.float32)[layers] + 1e-12) ** 2
        prior = np.log(votes[each, layers] / votes.sum(axis=1))
        return density.sum(axis=0) + prior

    def _in_layer(self, layers: np.ndarray) -> np.ndarray:
        density = np.empty(len(layers))
        for j in np.unique(layers):
            x, area = self.cells.descriptors[:, layers == j], self.cells.area[layers == j]
            x = x - np.average(x, axis=1, weights=area, keepdims=True)
            cov = (x.mT * area @ x + (FLOOR * area.sum() + PRIOR_AREA) * np.eye(DIM)) / area.sum()
            squares = np.vecdot(x @ np.linalg.inv(cov), x)
            density[layers == j] = -(np.linalg.slogdet(cov)[1].sum() + squares.sum(axis=0)) / 2
        return density

    def price(self, n_layers: int) -> float:
        """The cut that makes the k-th layer parts about 2/k of the frame, and costs that share."""
        shares = np.sum(2 / np.arange(2, n_layers + 1))
        return np.interp(self.cells.tied, (0, 1), PRICES) * np.sqrt(len(self.x)) * shares

    def shares(self, by_cell: np.ndarray) -> np.ndarray:
        """How often each of some groupings, with these (grouping, cell) densities, is the best.

        That is over a Bayesian bootstrap of blocks of cells.
        """
        block = np.unique(self.cells.places // BLOCK, axis=0, return_inverse=True)[1].ravel()
        weights = np.random.default_rng(0).exponential(size=(block.max() + 1, REPLICATES))
        winners = np.argmax((by_cell @ weights[block]).round(3), axis=0)
        return np.bincount(winners, minlength=len(by_cell)) / REPLICATES
