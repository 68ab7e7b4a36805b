"""The lattice of labels. Per-edge arrays are (direction, *sites), stored at the first site."""

from typing import NamedTuple

import numpy as np

OFFSETS = ((0, 1), (1, 0), (1, 1), (1, -1))  # right, down, down-right, down-left
# The local terms' offsets, as (frames back, rows down, columns right). The near ones are six
# earlier pixels of this frame, 5×5 in the last frame and 3×3 in the one before. The far ones give
# the noise its spatial spectrum, and reach the long waves.
_NEAR = [(0, 0, -1), (0, 0, -2), (0, -1, -1), (0, -1, 0), (0, -1, 1), (0, -2, 0)]
_NEAR += [(1, down, right) for down in range(-2, 3) for right in range(-2, 3)]
_NEAR += [(2, down, right) for down in range(-1, 2) for right in range(-1, 2)]
_FAR = [(0, -2, right) for right in (-2, -1, 1, 2)] + [(0, -1, -2), (0, -1, 2)]
_FAR += [
    (lag, down, right)
    for lag, step in ((0, 4), (0, 8), (1, 4), (1, 8), (2, 4))
    for down in (-step, 0, step)
    for right in (-step, 0, step)
    if (down, right) < (0, 0) or (lag and (down, right) > (0, 0))
]
STENCIL, NEAR = np.array(_NEAR + _FAR), np.array(_NEAR)
GOLDEN = (5**0.5 - 1) / 2  # its multiples, modulo 1, spread evenly and fall into no row or column
OPENING = 2  # frames at the start of a clip, which lack some of those offsets

type Offset = tuple[int, ...]


def offsets_of(ndim: int) -> tuple[Offset, ...]:
    """The directions of a (row, col) lattice. One of (time, row, col) adds the next frame."""
    return OFFSETS if ndim == 2 else (*((0, *offset) for offset in OFFSETS), (1, 0, 0))


def ends(shape: tuple[int, ...], offset: Offset) -> tuple[tuple[slice, ...], tuple[slice, ...]]:
    """Indices of the first and the second site of all pairs that are `offset` apart."""
    here, there = [], []
    for size, step in zip(shape, offset, strict=False):
        length = max(size - abs(step), 0)
        here.append(slice(max(-step, 0), max(-step, 0) + length))
        there.append(slice(max(step, 0), max(step, 0) + length))
    return tuple(here), tuple(there)


class Lattice(NamedTuple):
    inside: np.ndarray  # bool, in the shape of the labels: the sites that have one

    def edges(self) -> np.ndarray:
        """True for each edge that has both of its sites inside."""
        offsets = offsets_of(self.inside.ndim)
        valid = np.zeros((len(offsets), *self.inside.shape), dtype=bool)
        for edges, offset in zip(valid, offsets, strict=True):
            here, there = ends(self.inside.shape, offset)
            edges[here] = self.inside[here] & self.inside[there]
        return valid

    def strides(self) -> np.ndarray:
        """How far on each direction's neighbour lies, among the flattened sites."""
        shape = self.inside.shape
        return np.array(offsets_of(len(shape))) @ np.cumprod((1, *shape[:0:-1]))[::-1]


def orientation(video: np.ndarray, mean: np.ndarray, inside: np.ndarray) -> tuple[slice, slice]:
    """The flips that put more of the video's changes in the upper and in the left half.

    What is decided on the flipped video is the same for a mirrored one.
    """
    size = np.zeros(mean.shape)
    for frame in video[:: len(video) // 16 + 1]:
        size += np.nan_to_num(np.abs(frame - mean), posinf=0)
    size = np.where(inside, size.reshape(*inside.shape, -1).sum(axis=2), 0)
    leans = (np.arange(len(x)) @ (x - x[::-1]) for x in (size.sum(axis=1), size.sum(axis=0)))
    rows, cols = (slice(None, None, -1 if lean > 0 else 1) for lean in leans)
    return rows, cols
