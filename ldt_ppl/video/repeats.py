"""Frames that repeat the one before, as a change of frame rate leaves them."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

SAMPLE = 20_000  # values compared in each frame, about
REACH = 6  # the longest run of repeats that is found through a codec's noise
FLASH = 2  # frames: a change that is undone within this many is not motion
SMALL = 0.2  # of the motion nearby, in root mean square, which codec noise hides least


def repeated_frames(video: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """(time,) bool: True for a frame that equals the one before in the values `seen`, or that
    barely differs from it while the video moves both shortly before and shortly after.

    A codec leaves a little noise on a repeated frame, so equality alone would miss it. A flash
    is no motion, because it doesn't last, and a cut lies on only one side of a frame.
    """
    repeated = np.zeros(len(video), bool)
    step = max(1, int(np.sqrt(video[0].size / SAMPLE)))
    sample, sampled = video[:, ::step, ::step], seen[:, ::step, ::step]

    def distance(a: int, b: int) -> float:
        both = sampled[a] & sampled[b]
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.subtract(sample[a], sample[b], dtype=float)
            gaps = gaps.ravel() if both.all() else gaps[both]
            return float(np.sqrt(gaps @ gaps / len(gaps))) if len(gaps) else np.nan

    changes = np.array([distance(t - 1, t) for t in range(1, len(video))])
    if not len(changes) or changes.min() > SMALL * changes.max():
        return repeated
    lasting = changes.copy()
    for span in range(2, FLASH + 2):
        for t in range(span, len(video)):
            lasting[t - span : t] = np.fmin(lasting[t - span : t], distance(t - span, t))
    repeated[1:] = changes < SMALL * _on_both_sides(np.nan_to_num(lasting))
    for t in (np.flatnonzero(changes == 0) + 1).tolist():
        repeated[t] |= np.all(video[t] == video[t - 1], where=seen[t] & seen[t - 1])
    return repeated


def _on_both_sides(motion: np.ndarray) -> np.ndarray:
    """The lesser of the largest motion shortly before each step and that shortly after it. Near an
    end, where a run of repeats may be cut off, two large motions on the other side do as well."""
    around = sliding_window_view(np.pad(motion, 2 * REACH + 1), 4 * REACH + 3)
    middle = 2 * REACH + 1
    before, after = around[:, middle - REACH : middle], around[:, middle + 1 : middle + 1 + REACH]
    both = np.minimum(before.max(axis=1), after.max(axis=1))
    second = np.sort(around, axis=1)[:, -2]
    moving = motion >= SMALL * second
    ends = (np.cumsum(moving) == 0) | (np.cumsum(moving[::-1])[::-1] == 0)
    near = np.minimum(np.arange(len(motion)), np.arange(len(motion))[::-1]) < REACH
    return np.where(ends & near, second, both)
