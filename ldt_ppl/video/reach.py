"""Where each layer may be. With many small layers, the work on one then follows its area."""

from typing import NamedTuple, Self

import numpy as np
from scipy import ndimage

FEW = 6  # layers; no fewer are confined
SMALL = 0.05  # of the frame
MARGIN = 3  # pixels by which a small layer may grow


class Reach(NamedTuple):
    """Layers that can't meet share a slot, so arrays are (slot, pixel) and not (layer, pixel)."""

    layers: np.ndarray  # (J, N): the layer that a pixel may join in each slot, or -1
    slot: np.ndarray  # (K,)

    @classmethod
    def everywhere(cls, n_layers: int, n_pixels: int) -> Self:
        each = np.arange(n_layers)
        return cls(np.broadcast_to(each[:, None], (n_layers, n_pixels)), each)

    @classmethod
    def own(cls, labels: np.ndarray, n_layers: int) -> Self:
        """For work in which the labels stay."""
        return cls(labels.reshape(1, -1).astype(np.intp), np.zeros(n_layers, np.intp))

    @classmethod
    def around(cls, labels: np.ndarray, n_layers: int, margin: int | None = None) -> Self | None:
        """Keep each of many small layers of a (row, col) image within `MARGIN` of its pixels.

        The others stay within `margin` of theirs, or without one may be anywhere. Returns None if
        all may be anywhere.
        """
        if n_layers <= FEW and margin is None:
            return None
        slots: list[np.ndarray] = []
        slot = np.zeros(n_layers, np.intp)
        for j in range(n_layers):
            own = labels == j
            small = n_layers > FEW and own.sum() < SMALL * np.sum(labels >= 0)
            by = MARGIN if small else margin or max(labels.shape)
            near = ndimage.maximum_filter(own, 2 * by + 1).ravel() | (not own.any())
            slot[j] = next((s for s, x in enumerate(slots) if (x[near] < 0).all()), len(slots))
            if slot[j] == len(slots):
                slots.append(np.full(labels.size, -1))
            slots[slot[j]][near] = j
        return cls(np.array(slots), slot)

    def by_slot(self, table: np.ndarray) -> np.ndarray:
        """(J, N) from (K, N), with 0 where a slot is empty."""
        return np.take_along_axis(table, self.layers, axis=0) * (self.layers >= 0)
