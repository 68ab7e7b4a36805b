"""Frames that repeat the one before, as a change of frame rate or a stalled camera leaves them."""

import numpy as np
from scipy import ndimage

SAMPLE = 20_000  # values compared in each frame, about
REACH = 6  # the longest run of repeats that is found through a codec's noise
SMALL = 0.2  # of the change nearby, in root mean square: the most that a codec's noise adds
BLOCKS = 8  # along each side of the frame


def repeated_frames(video: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """(time,) bool: True for a frame that is a copy of the one before, in the values `seen`.

    A codec leaves a little noise on a copy, so the candidates are the frames that change far less
    than others nearby. But a scene can pause too. The candidates are copies only if

    - the picture moves on at full pace, whereas a pulse slows down and a square wave turns back;
    - no part of the picture changes in them as it does in other frames, as a sensor's noise would;
    - they come in a regular cadence, or interrupt a video that otherwise changes nearly everywhere.
    """
    repeated = np.zeros(len(video), bool)
    every = max(1, int(np.sqrt(video[0].size / SAMPLE)))
    sample, sampled = video[:, ::every, ::every], seen[:, ::every, ::every]

    def change(t: int) -> np.ndarray:
        """From frame t to the next; 0 where either is missing."""
        both = sampled[t] & sampled[t + 1]
        step = np.subtract(sample[t + 1], sample[t], dtype=float)
        return step if both.all() else np.where(both, step, 0)

    if len(video) < 3:
        return repeated
    rows, cols = (np.unique(np.arange(BLOCKS) * size // BLOCKS) for size in sample.shape[1:3])
    with np.errstate(invalid="ignore", over="ignore"):
        squares = (change(t) ** 2 for t in range(len(video) - 1))
        blocks = np.array([np.add.reduceat(np.add.reduceat(x, rows), cols, 1) for x in squares])
    counts = np.array(
        [np.count_nonzero(a & b) for a, b in zip(sampled[1:], sampled[:-1], strict=True)]
    )
    blocks = np.sqrt(blocks.reshape(len(counts), -1) / np.maximum(counts, 1)[:, None])
    sizes = np.linalg.norm(blocks, axis=1)
    quiet = ((sizes < SMALL * _change_nearby(sizes)) | (sizes == 0)) & (counts > 0)
    beside = ndimage.minimum_filter(sizes, footprint=[True, False, True], mode="mirror")
    dips = (sizes < 2.5 * SMALL * beside) & (counts > 0)
    if 4 * np.sum(quiet & dips) > dips.sum():  # some are clear, so the others are noisier copies
        quiet |= dips
    fresh = np.flatnonzero(~quiet & (counts > 0))
    if not quiet.any() or len(fresh) < 3 or not np.isfinite(sizes).all():
        return repeated

    pauses = np.flatnonzero(np.diff(np.cumsum(quiet)[fresh]))
    before, after = fresh[pauses], fresh[pauses + 1]
    turns = np.array([_cosine(change(a), change(b)) for a, b in zip(before, after, strict=True)])
    slows = np.maximum(sizes[before], sizes[after]) < 0.6 * np.quantile(sizes[fresh], 0.75)
    usual, paused = np.median(blocks[fresh], axis=0), np.quantile(blocks[quiet], 0.25, axis=0)
    restless = np.mean((paused > 0.8 * usual) & (paused > 0))
    if restless > 0.25 or np.sum(slows | (turns < -0.8)) >= max(len(pauses) / 2, 1):
        return repeated

    exact = quiet & (sizes == 0)
    for t in np.flatnonzero(exact):
        exact[t] = np.all(video[t + 1] == video[t], where=seen[t + 1] & seen[t])
    steps = np.diff(np.cumsum(counts > 0)[fresh])
    if _has_cadence(steps, int(np.sum(counts > 0))):
        repeated[1:] = quiet
    elif np.mean(usual > 0) > 0.5 and len(fresh) > quiet.sum():
        repeated[1:] = exact | (quiet & (sizes > 0) & (sizes < SMALL * beside))
    return repeated


def _change_nearby(sizes: np.ndarray) -> np.ndarray:
    """The lesser of the largest change shortly before each step and that shortly after it.

    Near an end, where a run of repeats may be cut off, the one side that is whole counts.
    """
    window = np.arange(2 * REACH + 1)
    before, after = (
        ndimage.maximum_filter(sizes, footprint=side, mode="constant", cval=np.inf)
        for side in (window < REACH, window > REACH)
    )
    nearby = np.minimum(before, after)
    return np.where(np.isinf(nearby), sizes.max(), nearby)


def _cosine(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.vdot(a / np.linalg.norm(a), b / np.linalg.norm(b)))


def _has_cadence(steps: np.ndarray, total: int) -> bool:
    """Whether repeats are spread evenly, as a change of frame rate spreads them.

    The new frames are `steps` apart, and must fill a clip of `total` steps.
    """
    if len(steps) < 3 or steps.sum() < total - 2 * (REACH + 1) or steps.mean() > REACH + 1:
        return False
    if steps.mean() < 1.5:  # the copies are the rare ones
        steps = np.diff(np.flatnonzero(steps > 1))
    return len(steps) > 1 and bool(np.mean(np.abs(steps - np.median(steps)) <= 1) >= 0.8)
