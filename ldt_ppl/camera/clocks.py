"""Burnt-in clocks and counters: a small patch near the frame's edge where strokes switch.

Its pixels leap from one value to another and then hold it. Unlike those of a sign that blinks,
they make ever new patterns; unlike those that a car passes over, they leap at the same moments
or all through the clip.
"""

from itertools import pairwise

import numpy as np
from scipy import ndimage

from ldt_ppl.camera.measures import Summary

LEAP = 0.2  # of the span
HOLD = 0.03  # of the span
ABRUPT = 0.75  # the least share of the squared change that comes in leaps
TALLEST = 0.2  # of the frame
LARGEST = 0.08  # of the frame
MARGIN = 0.3  # of the frame: the band along its edges in which text is looked for
FILLED = 0.4  # the least share of a digit's box that switches
SHORTEST = 16  # frames
FEWEST = 6  # pixels that switch

type Box = tuple[slice, slice]


def find_clocks(video: np.ndarray, kept: np.ndarray, summary: Summary) -> np.ndarray:
    """True for the line of text around each clock in the frames `kept`."""
    clocks = np.zeros(summary.seen.shape, dtype=bool)
    if len(kept) < SHORTEST:
        return clocks
    reach = max(1, min(clocks.shape) // 100)
    for switching in _switching(video, kept, summary):
        joined = ndimage.maximum_filter(switching, (2 * reach + 1, 4 * reach + 1))
        pieces = ndimage.label(joined)[0] * switching
        for number, box in enumerate(ndimage.find_objects(pieces), 1):
            piece = pieces[box] == number
            if piece.sum() < FEWEST or not _placed_like_text(box, clocks.shape):
                continue
            digits = piece.any(axis=0)
            if piece[:, digits].mean() < FILLED:
                continue
            values = video[:, box[0], box[1]][kept][:, :, digits].astype(float)
            if _ticks(values.reshape(len(kept), -1, video.shape[3]), summary.span):
                clocks[_line_of_text(box, summary, np.nanmax(values) - np.nanmin(values))] = True
    return clocks


def _switching(video: np.ndarray, kept: np.ndarray, summary: Summary) -> np.ndarray:
    """Two images of the pixels that leap and rest. The lenient one finds text with the scene
    moving behind it; the strict one finds text that the first confuses with motion close by."""
    leap, hold = LEAP * summary.span, HOLD * summary.span
    places = np.flatnonzero((summary.step * np.sqrt(len(kept)) > leap).any(axis=-1))
    leaps, rests, holds, sudden, total = np.zeros((5, len(places)))
    older = old = np.full(len(places), np.nan)
    frames = (video[t].reshape(-1, video.shape[3])[places].T.astype(float, order="C") for t in kept)
    for before, after in pairwise(frames):
        new = np.abs(after - before).max(axis=0)
        leapt, square = old > leap, np.fmax(old * old, 0)
        leaps += leapt
        rests += leapt & ((older < hold) | (new < hold))
        holds += leapt & (older < hold) & (new < hold)
        sudden += leapt * square
        total += square
        older, old = old, new
    images = np.zeros((2, summary.seen.size), dtype=bool)
    images[0, places] = (rests > 0) & (2 * rests >= leaps) & (sudden > ABRUPT * total)
    images[1, places] = (holds > 0) & (sudden > 0.95 * total)
    return images.reshape(2, *summary.seen.shape)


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
    if np.sum(change**2, where=np.abs(change) > LEAP * span) < ABRUPT * np.sum(change**2):
        return False
    gaps = np.diff(ticks, prepend=-1, append=len(change))
    between = gaps[1:-1]
    if len(ticks) == 1:
        regular = gaps.min() > 3 and np.sum(change[ticks] ** 2) > 0.9 * np.sum(change**2)
    else:
        usual = np.median(between)
        on_time = np.abs(between - usual) <= 1 + 0.2 * usual
        regular = gaps.max() <= 2 * usual + 2 and on_time.mean() >= 0.75
    shown = values[np.append(ticks[0], ticks + 1)[:12]]
    differing = (np.abs(shown[:, None] - shown) > LEAP * span).sum(axis=-1)
    new = ~np.tril(differing < 2, -1).any(axis=1)
    return bool(regular and new.sum() >= min(len(shown), 7))


def _line_of_text(box: Box, summary: Summary, contrast: float) -> Box:
    """Widen the box of the digits that change over the strokes beside them that don't."""
    rows, cols = box
    height = rows.stop - rows.start
    pad = max(1, height // 4)
    rows = slice(max(rows.start - pad, 0), rows.stop + pad)
    mean, steady = summary.mean[rows], summary.step[rows] < HOLD * summary.span
    edges = np.abs(np.diff(mean, axis=1)) > 0.4 * contrast
    strokes = np.append((edges & (steady[:, 1:] | steady[:, :-1])).any(axis=(0, 2)), False)
    strokes[cols] = True
    words = ndimage.label(ndimage.maximum_filter1d(strokes, height | 1))[0]
    line = np.flatnonzero(strokes & (words == words[cols.start]))
    line = line[np.abs(line - cols.start) <= 12 * height + cols.stop - cols.start]
    return rows, slice(max(line[0] - pad, 0), line[-1] + 1 + pad)
