"""Cut a clip into small blocks of space and time, and describe how each one moves.

Nothing here reads a pixel's long-run mean, which means little where layers pass over the pixel.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import linalg, ndimage

from ldt_ppl.tracking.volumes import blurred, shrunk
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.grid import OFFSETS, Offset

MAX_PIXELS = 20_000  # larger frames are shrunk first
CONTRAST = 20.0  # the sd over time that the clip is given; a difference below 1 then counts little
FEATURES = 16
TINY = 1e-6
NEXT, RIGHT, DOWN = (1, 0, 0), (0, 0, 1), (0, 1, 0)


@dataclass(frozen=True)
class Cells:
    features: np.ndarray  # (feature, time, row, col), with unit variance between nearby cells
    trust: np.ndarray  # (time, row, col): the share of the cell that was seen, 1 where typical
    ties: np.ndarray  # likewise: low where a border seems to run, and 1 on average
    steps: tuple[int, int, int]  # a cell's size in the video
    inside: np.ndarray  # (row, col) of the video


def describe(footage: Footage) -> tuple[Cells, Cells]:
    """Coarse cells, of 4 frames and 4×4 pixels of the shrunk clip, and fine ones of half that."""
    step = int(np.ceil(np.sqrt(footage.inside.size / MAX_PIXELS)))
    clip, seen = _shrunk(footage, step)
    halve, weight = partial(shrunk, steps=(2, 2, 2)), _sound(seen, footage.edges)
    total = halve(weight)
    roots = np.array([halve(weight * np.sqrt(size + 0.2)) for size in _differences(clip)])
    level, ridge, trust = halve(weight * clip), halve(_ridges(clip) ** 2), halve(seen)

    total, roots, level = (blurred(x, 0.75, 0.55) for x in (total, roots, level))

    def cells(scale: int, tie_power: float) -> Cells:
        pool = partial(shrunk, steps=(scale,) * 3)
        share, known = pool(total), pool(trust)
        features = np.vstack([2 * np.log(pool(roots) / share), pool(level) / share])
        known = np.minimum(known / np.median(known[known > 0]), 1)
        strength = pool(ridge)
        ties = (1 + strength / (np.average(strength, weights=known) + TINY)) ** -tie_power
        ties /= np.average(ties, weights=known)
        steps = 2 * scale, 2 * scale * step, 2 * scale * step
        features = _slowest(features, known > 0.5, 4 // scale)
        return Cells(features, known, ties, steps, footage.inside)

    return cells(2, 0.5), cells(1, 1.0)


def _shrunk(footage: Footage, step: int) -> tuple[np.ndarray, np.ndarray]:
    """The (channel, time, row, col) clip with its gaps filled, and the share that was seen."""
    video, seen = (
        np.moveaxis(x.reshape(*x.shape[:3], -1), 3, 0) for x in (footage.video, footage.seen())
    )
    centre = footage.pixel_mean[footage.inside].mean(axis=0).reshape(-1, 1, 1, 1)
    clip = np.where(seen, (video - centre) * (CONTRAST / np.sqrt(footage.variance)), 0)
    clip, share = (shrunk(x, (1, step, step)) for x in (clip, seen))
    if share.min() < 1:  # a gap takes the mean of what is near it
        near, weight = (blurred(x, 0.6, 0.6) for x in (clip, share))
        clip = np.where(share > 0, clip, near) / (np.where(share > 0, share, weight) + TINY)
    return np.ascontiguousarray(clip), share.mean(axis=0)


def _sound(seen: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Weights that are near 0 where differences reach into a gap, or out of the frame or clip."""
    weight = seen * ndimage.uniform_filter(seen, 3, mode="constant") ** 8
    weight[np.clip(edges[:, None] + [-2, -1, 0, 1], 0, len(seen) - 1)] *= 0.01
    return weight + TINY


def _around(u: np.ndarray, offset: Offset) -> tuple[np.ndarray, np.ndarray]:
    """The values that lie `offset` before and after each one."""
    padded = np.pad(u, [(0, 0), *((abs(k), abs(k)) for k in offset)], "reflect")
    before, after = (
        padded[:, *(slice(abs(k) + sign * k, abs(k) + sign * k + n) for k, n in axes)]
        for sign, axes in ((s, zip(offset, u.shape[1:], strict=True)) for s in (-1, 1))
    )
    return before, after


def _slope(u: np.ndarray, offset: Offset) -> np.ndarray:
    before, after = _around(u, offset)
    return after - before


def _bend(u: np.ndarray, offset: Offset) -> np.ndarray:
    before, after = _around(u, offset)
    return before + after - 2 * u


def _size(u: np.ndarray) -> np.ndarray:
    return np.abs(u).mean(axis=0)


def _jump(u: np.ndarray, offset: Offset) -> np.ndarray:
    before, after = _around(u, offset)
    return (_size(before - u) + _size(after - u)) / 2


def _differences(clip: np.ndarray) -> Iterator[np.ndarray]:
    """Measure the sizes of a clip's differences.

    They are in time; along each drift; and in space, of the clip and of its first two derivatives
    in time.
    """
    speed, push = _slope(clip, NEXT), _bend(clip, NEXT)
    yield from map(_size, (speed, push, _slope(clip, (2, 0, 0)), _bend(push, NEXT)))
    for offset in (NEXT, (1, 0, 1), (1, 0, -1), (1, 1, 0), (1, -1, 0)):
        yield _jump(clip, offset)
    for u in (clip, speed, push):
        yield from (_jump(u, (0, *offset)) for offset in OFFSETS)
        across = _bend(u, RIGHT)
        yield from map(_size, (across, _bend(u, DOWN), _bend(across, DOWN)))


def _ridges(clip: np.ndarray) -> np.ndarray:
    """High along thin lines on which neighbours stop predicting each other, as at a border."""
    rough = sum(
        np.log1p(_size(_bend(u, RIGHT)) + _size(_bend(u, DOWN))) for u in (clip, _slope(clip, NEXT))
    )
    inner = tuple(np.arange(n).clip(min(1, n - 1), max(n - 2, 0)) for n in clip.shape[1:])
    rough = blurred(np.asarray(rough)[np.ix_(*inner)], 1.0, 1.3)[None]
    xx, yy, xy = _bend(rough, RIGHT), _bend(rough, DOWN), _slope(_slope(rough, RIGHT), DOWN) / 4
    return np.maximum(np.hypot((xx - yy) / 2, xy) - (xx + yy) / 2, 0)[0]


def _slowest(features: np.ndarray, known: np.ndarray, lag: int) -> np.ndarray:
    """The mixtures of features that vary most over the clip, for how they vary over `lag` cells.

    This is slow feature analysis, and it leaves no feature a weight to choose.
    """

    def second_moment(x: np.ndarray) -> np.ndarray:
        return x.astype(float) @ x.T / max(x.shape[1], 1)

    centre = features[:, known].mean(axis=1).reshape(-1, 1, 1, 1)
    features, near = features - centre, 1e-4 * np.eye(len(features))
    for x, ok in ((features, known), (features.swapaxes(2, 3), known.swapaxes(1, 2))):
        near += second_moment((x[:, :, lag:] - x[:, :, :-lag])[:, ok[:, lag:] & ok[:, :-lag]]) / 2
    mixtures = linalg.eigh(second_moment(features[:, known]), near)[1][:, ::-1][:, :FEATURES]
    return np.tensordot(mixtures.T.astype(np.float32), features, 1)
