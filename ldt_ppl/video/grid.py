"""The pixel grid's edges. Per-edge arrays are (direction, row, col), stored at the first pixel."""

import numpy as np

OFFSETS = ((0, 1), (1, 0), (1, 1), (1, -1))  # right, down, down-right, down-left


def ends(
    shape: tuple[int, ...], offset: tuple[int, int]
) -> tuple[tuple[slice, slice], tuple[slice, slice]]:
    """Indices of the first and the second pixel of all pairs that are `offset` apart."""
    here, there = [], []
    for size, step in zip(shape[:2], offset, strict=True):
        length = max(size - abs(step), 0)
        here.append(slice(max(-step, 0), max(-step, 0) + length))
        there.append(slice(max(step, 0), max(step, 0) + length))
    return (here[0], here[1]), (there[0], there[1])


def edges_within(inside: np.ndarray, directions: int) -> np.ndarray:
    """True for each edge that has both of its pixels `inside`."""
    valid = np.zeros((directions, *inside.shape), dtype=bool)
    for edges, offset in zip(valid, OFFSETS, strict=False):
        here, there = ends(inside.shape, offset)
        edges[here] = inside[here] & inside[there]
    return valid
