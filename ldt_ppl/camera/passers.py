"""Find what passes through a clip before anything is fitted, so that the fit can leave it out.

Whatever is far from its pixel's median is unusual. But so is a cell that fires, a stimulus or a
wave that breaks, and those are the scene. A connected volume of unusual values passes only if it
travels, brings an outline of its own, and is no part of traffic that never stops.
"""

import cv2
import numpy as np
from scipy import ndimage

from ldt_ppl.camera.exposure import regress_on_picture
from ldt_ppl.camera.statistics import average, quantile, with_channels

CELLS = 13_000  # that a frame is shrunk to, at most
SAMPLED = 48  # frames that give the usual picture
FLOOR = 0.01  # of the picture's range: noise that every cell is allowed
NEAR, FAR = 2.0, 3.5  # sds from the median, between which a value comes to count as unusual
FEWEST_FRAMES = 8
LEAST = 2500  # a thing's size: the sds beyond `NEAR` of all its values, in sum
SWEPT = 2.0  # times its own largest area
SHARP = 0.6  # of a thing's contrast is reached within one cell, at its outline
PEER = 0.1  # of a thing's size: anything smaller is no traffic beside it
BUSY, PEERS, VISITS = 0.6, 5, 1.8  # traffic's share of the frames; its things, or visits to a cell
MARGIN = 2  # cells

Box = tuple[slice, ...]


def find_passers(video: np.ndarray, usable: np.ndarray, span: float) -> np.ndarray | None:
    """(time, row, col): True where something passes, with a margin. None if nothing does.

    Only `usable` pixels, (row, col), are judged. `span` is the picture's range.
    """
    change, sd = _changes(with_channels(video), usable, span)
    far = np.abs(change / sd).max(axis=-1)
    # Where a quarter of the picture is off at once, as when the light changes, more is needed.
    far /= np.maximum(np.quantile(far[:, ::3, ::3], 0.75, (1, 2), keepdims=True) / 1.4, 1)
    evidence = (far.clip(NEAR, FAR) - NEAR) / (FAR - NEAR)
    parts, count = ndimage.label([cv2.GaussianBlur(x, (0, 0), 1.5) > 0.45 for x in evidence])
    boxes, sizes, travellers = ndimage.find_objects(parts), np.zeros(count + 1), []
    for number, (frames, *sides) in enumerate(boxes, 1):
        box = frames, *(slice(max(side.start - 3, 0), side.stop + 3) for side in sides)
        own = parts[box] == number
        sizes[number] = np.minimum(far[box][own] - NEAR, 10).sum()
        if sizes[number] >= LEAST and _travels(own) and _is_outlined(own, change[box]):
            travellers.append(number)
    passing = [n for n in travellers if not _is_traffic(parts, sizes, n, boxes[n - 1])]
    if not passing:
        return None
    cells = np.isin(parts, passing).view(np.uint8)
    whole = np.array(
        [cv2.erode(cv2.dilate(x, _disc(3 * MARGIN)), _disc(2 * MARGIN)) for x in cells]
    )
    if far[whole == 0].max(initial=0) < 0.01:  # nothing else moves, so it is the subject
        return None
    size = video.shape[2], video.shape[1]
    return np.array([cv2.resize(x, size, interpolation=cv2.INTER_NEAREST_EXACT) for x in whole]) > 0


def _disc(radius: int) -> np.ndarray:
    return cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)


def _changes(frames: np.ndarray, usable: np.ndarray, span: float) -> tuple[np.ndarray, np.ndarray]:
    """The shrunk frames less their median, in each one's light and 0 where missing; and its sd."""
    step = int(np.ceil(np.sqrt(frames[0, ..., 0].size / CELLS)))
    size = -(-frames.shape[2] // step), -(-frames.shape[1] // step)
    level = np.nan_to_num(average(frames[:: len(frames) // 8 + 1, usable][:, ::7].astype(float)))
    level = np.where(usable, level, np.nan)[..., None]
    scaled = (((x - level) / span).astype(np.float32) for x in frames)
    cells = with_channels(
        np.array([cv2.resize(x, size, None, 0, 0, cv2.INTER_AREA) for x in scaled])
    )
    some = np.moveaxis(cells[:: -(-len(cells) // SAMPLED)], 0, -1).copy()
    median = quantile(some, 0.5)
    # A low quantile, so that a cell may be hidden half of the time. 0.454 is the normal's.
    variance = np.nan_to_num(quantile(np.abs(some - median[..., None]), 0.35) / 0.454) ** 2
    variance = np.maximum(ndimage.gaussian_filter(variance, (1.5, 1.5, 0)), variance) + FLOOR**2
    rows, cols = np.indices(size[::-1]).reshape(2, -1)[:, :: 2 * (median.size // 800) + 1]
    values, picture, noise = (
        x[..., rows, cols, :].swapaxes(-1, -2) for x in (cells, median, variance)
    )
    gain, offset = (
        regress_on_picture(values, picture, noise)
        .astype(np.float32)
        .reshape(2, len(cells), 1, 1, -1)
    )
    cells -= gain * median + offset
    return np.nan_to_num(cells, copy=False), np.sqrt(variance)


def _travels(own: np.ndarray) -> bool:
    """It sweeps far more than it covers, bit by bit, as neighbours that fire in turn do not."""
    if len(own) < FEWEST_FRAMES:
        return False
    gained = np.bincount(own.argmax(axis=0)[own.any(axis=0)])
    swept, later = gained.sum() / own.sum(axis=(1, 2)).max(), np.sort(gained[1:])
    return bool(swept >= SWEPT and later[-3:].sum() < later.sum() / 2)


def _is_outlined(own: np.ndarray, change: np.ndarray) -> bool:
    """What passes hides the scene behind an edge. Smoke and waves of activity fade out."""
    square, steps, levels = np.ones((5, 5), np.uint8), [], []
    for mask, image in zip(own.view(np.uint8), change, strict=True):
        rim = mask > cv2.erode(mask, _disc(1))
        image = cv2.medianBlur(image[..., np.abs(image).sum(axis=(0, 1)).argmax()].copy(), 3)
        jumps = cv2.morphologyEx(image, cv2.MORPH_GRADIENT, np.ones((2, 2), np.uint8))
        steps.append(cv2.dilate(jumps, square)[rim].sum())
        levels.append(cv2.dilate(np.abs(image), square)[rim].sum())
    return sum(steps) > SHARP * sum(levels)


def _is_traffic(parts: np.ndarray, sizes: np.ndarray, number: int, box: Box) -> bool:
    """Nearly always, this part or its like is on or beside its path, and they are many."""
    own, path = parts[box] == number, np.zeros(parts.shape[1:], np.uint8)
    path[box[1:]] = own.any(axis=0)
    near = parts[:, ::2, ::2][:, ndimage.maximum_filter(path, max(path.shape) // 2)[::2, ::2] > 0]
    near = np.where(sizes[near] >= PEER * sizes[number], near, 0)
    held = np.array([cv2.dilate(x, _disc(3)) for x in own.view(np.uint8)])[:, own.any(axis=0)]
    visits = np.mean(held[0] + np.sum(held[1:] > held[:-1], axis=0))
    many = np.count_nonzero(np.bincount(near.ravel())[1:]) >= PEERS or visits >= VISITS
    return bool(many and near.any(axis=1).mean() >= BUSY)
