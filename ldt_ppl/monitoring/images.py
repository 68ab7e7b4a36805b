"""Small operations on the last two axes of float32 arrays."""

from functools import lru_cache

import numpy as np

BAND = 32


@lru_cache(maxsize=64)
def _bands(before: int, after: int, sd: float) -> list[tuple[slice, slice, np.ndarray]]:
    """The blocks of an (after, before) matrix of weights that are not all 0."""
    centres = (np.arange(after) + 0.5) * before / after - 0.5
    distance = np.abs(centres[:, None] - np.arange(before)) / sd
    weights = np.exp(-0.5 * distance**2) * (distance < 4)
    weights = (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
    bands = []
    for new in (slice(start, start + BAND) for start in range(0, after, BAND)):
        first, *_, last = np.flatnonzero(weights[new].any(axis=0)).repeat(2)
        bands.append((new, slice(first, last + 1), weights[new, first : last + 1].copy()))
    return bands


def blurred(images: np.ndarray, sd: float, shape: tuple[int, ...] | None = None) -> np.ndarray:
    """A Gaussian average of finite values, on a grid of the given shape. `sd` is in old pixels.
    At the size of video, matrix products are several times faster than a convolution."""
    rows, cols = images.shape[-2:]
    new_rows, new_cols = shape or (rows, cols)
    lines = images.reshape(-1, cols)
    across = np.empty((len(lines), new_cols), np.float32)
    for new, old, weights in _bands(cols, new_cols, sd):
        np.matmul(lines[:, old], weights.T, out=across[:, new])
    across = across.reshape(*images.shape[:-1], new_cols)
    out = np.empty((*images.shape[:-2], new_rows, new_cols), np.float32)
    for new, old, weights in _bands(rows, new_rows, sd):
        np.matmul(weights, across[..., old, :], out=out[..., new, :])
    return out


def surround(images: np.ndarray, sd: float) -> np.ndarray:
    """A wide blur, by way of a coarse grid."""
    rows, cols = images.shape[-2:]
    coarse = blurred(images, sd, (-(-rows // 4), -(-cols // 4)))
    return blurred(coarse, 0.6, (rows, cols))


def moved(images: np.ndarray, down: int, right: int, fill: float) -> np.ndarray:
    """The contents moved by whole pixels, with `fill` in what that uncovers."""
    if not (down or right):
        return images
    out = np.full_like(images, fill)
    (new_rows, rows), (new_cols, cols) = map(_overlap, images.shape[-2:], (down, right))
    out[..., new_rows, new_cols] = images[..., rows, cols]
    return out


def _overlap(size: int, step: int) -> tuple[slice, slice]:
    length, new, old = max(size - abs(step), 0), max(step, 0), max(-step, 0)
    return slice(new, new + length), slice(old, old + length)


def grown(mask: np.ndarray, steps: int) -> np.ndarray:
    """`mask` widened by `steps` pixels on every side."""
    mask = mask.astype(bool)
    for _ in range(steps * mask.any()):
        for lines in (mask, mask.T):
            before = lines.copy("K")
            lines[1:] |= before[:-1]
            lines[:-1] |= before[1:]
    return mask


def slopes(images: np.ndarray) -> np.ndarray:
    """Central differences down and across, on a new first axis; 0 at the edge."""
    out = np.zeros((2, *images.shape), np.float32)
    out[0, ..., 1:-1, :] = images[..., 2:, :] - images[..., :-2, :]
    out[1, ..., 1:-1] = images[..., 2:] - images[..., :-2]
    return out / 2


def slopes_at(images: np.ndarray, rows: np.ndarray, cols: np.ndarray) -> np.ndarray:
    """The same for some pixels of (channel, row, col) images; one-sided at the edge."""
    below = np.minimum(rows + 1, images.shape[1] - 1)
    after = np.minimum(cols + 1, images.shape[2] - 1)
    down = images[:, below, cols] - images[:, np.maximum(rows - 1, 0), cols]
    return np.stack([down, images[:, rows, after] - images[:, rows, np.maximum(cols - 1, 0)]]) / 2
