"""Burnt-in clocks and counters: a small patch near the frame's edge where strokes switch.

Its pixels leap from one value to another and then hold it. Unlike those of a sign that blinks,
they make ever new patterns; unlike those that a car passes over, they leap at the same moments
or all through the clip.
"""

import numpy as np
from scipy import ndimage

from ldt_ppl.camera.measures import Summary

LEAP = 0.2  # of the span
HOLD = 0.03  # of the span
TALLEST = 0.2  # of the frame
LARGEST = 0.08  # of the frame
MARGIN = 0.3  # of the frame: the band along its edges in which text is looked for
FEWEST = 6  # pixels that switch

type Box = tuple[slice, slice]


def find_clocks(video: np.ndarray, kept: np.ndarray, summary: Summary) -> np.ndarray:
    """True for the line of text around each clock in the frames `kept`."""
    clocks = np.zeros(summary.seen.shape, dtype=bool)
    switching = _switching(video, kept, summary)
    reach = max(1, min(clocks.shape) // 100)
    joined = ndimage.maximum_filter(switching, (2 * reach + 1, 4 * reach + 1))
    pieces = ndimage.label(joined)[0] * switching
    for number, box in enumerate(ndimage.find_objects(pieces), 1):
        if (pieces[box] == number).sum() < FEWEST or not _placed_like_text(box, clocks.shape):
            continue
        patch = video[:, box[0], box[1]][kept].astype(float)
        if _ticks(patch[:, pieces[box] == number], summary.span):
            clocks[_line_of_text(box, summary)] = True
    return clocks & summary.seen


def _switching(video: np.ndarray, kept: np.ndarray, summary: Summary) -> np.ndarray:
    """The pixels of which at least half of the leaps come just before or after a rest."""
    leap, hold = LEAP * summary.span, HOLD * summary.span
    able = (summary.step * np.sqrt(len(kept)) > leap).any(axis=-1)
    places = np.flatnonzero(able)
    leaps, clean = np.zeros((2, len(places)), dtype=int)
    older = old = np.full(len(places), np.inf)
    last = None
    for t in kept:
        frame = video[t].reshape(able.size, -1)[places].T.astype(float, order="C")
        if last is not None:
            new = np.abs(frame - last).max(axis=0)
            leaps += new > leap
            clean += (old > leap) & (old < np.inf) & (np.minimum(older, new) < hold)
            older, old = old, new
        last = frame
    able.flat[places] = (clean > 0) & (2 * clean >= leaps)
    return able


def _placed_like_text(box: Box, shape: tuple[int, ...]) -> bool:
    height, width = ((side.stop - side.start) / size for side, size in zip(box, shape, strict=True))
    outer = any(
        side.stop <= MARGIN * size or side.start >= (1 - MARGIN) * size
        for side, size in zip(box, shape, strict=True)
    )
    tall_enough = box[0].stop - box[0].start >= 4
    return outer and tall_enough and height <= TALLEST and height * width <= LARGEST


def _ticks(values: np.ndarray, span: float) -> bool:
    """Whether (time, pixel, channel) values change as digits do."""
    values = np.nan_to_num(values[..., np.argmax(np.nan_to_num(values.std(axis=0)).sum(axis=0))])
    change = np.diff(values, axis=0)
    up, down = (change > LEAP * span).sum(axis=1), (change < -LEAP * span).sum(axis=1)
    ticks = np.flatnonzero(up + down >= max(3, 0.15 * (up + down).max()))
    if not len(ticks) or np.mean(np.minimum(up, down)[ticks] > 0) < 0.5:
        return False
    gaps = np.diff(ticks, prepend=-1, append=len(change))
    between = gaps[1:-1]
    if len(ticks) == 1:
        regular = (up + down)[ticks[0]] >= max(0.9 * (up + down).sum(), 2 * FEWEST)
    else:
        usual = np.median(between)
        regular = gaps.max() <= 2 * usual + 2 and np.mean(np.abs(between - usual) <= 1 + 0.2 * usual) >= 0.75
    shown = values[np.append(ticks[0], ticks + 1)[:12]]
    differing = (np.abs(shown[:, None] - shown) > LEAP * span).sum(axis=-1)
    new = ~np.tril(differing < 2, -1).any(axis=1)
    return bool(regular and new.sum() >= min(len(shown), 7))


def _line_of_text(box: Box, summary: Summary) -> Box:
    """Widen the box of the digits that change over the strokes beside them that don't."""
    rows, cols = box
    height = rows.stop - rows.start
    pad = max(1, height // 4)
    rows = slice(max(rows.start - pad, 0), rows.stop + pad)
    mean, steady = summary.mean[rows], summary.step[rows] < HOLD * summary.span
    edges = np.abs(np.diff(mean, axis=1)) > 1.5 * LEAP * summary.span
    strokes = np.append((edges & (steady[:, 1:] | steady[:, :-1])).any(axis=(0, 2)), False)
    strokes[cols] = True
    words = ndimage.label(ndimage.maximum_filter1d(strokes, height | 1))[0]
    line = np.flatnonzero(strokes & (words == words[cols.start]))
    line = line[np.abs(line - cols.start) <= 16 * height + cols.stop - cols.start]
    return rows, slice(max(line[0] - pad, 0), line[-1] + 1 + pad)
