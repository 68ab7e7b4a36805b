"""Frames that don't belong: blank ones, flashes, and the first frame after a cut.

A jump is a step at which most of the picture changes, by far more than it usually does. A few
frames between two jumps are a flash. A jump to a different picture that then stays is a cut.
"""

import numpy as np
from scipy import ndimage

from ldt_ppl.camera.measures import average, quantile

MOST = 0.7  # of the pixels; a sign that blinks covers less
SUDDEN = 5.0  # times the usual step
VISIBLE = 0.02  # of the span
FLAT = 0.08  # of the usual contrast
BRIEF = 5  # frames
RARE = 0.25  # of the frames; what happens more often belongs to the scene


def contrast(values: np.ndarray) -> np.ndarray:
    """Of (..., channel, pixel) values: the mean distance from their channel's mean."""
    return average(np.abs(values - average(values, -1)[..., None]), (-2, -1))


def blank_frames(values: np.ndarray, span: float) -> np.ndarray:
    """The frames of (time, channel, pixel) values that are of one colour, unlike the others."""
    contrasts = contrast(values)
    flat = contrasts < FLAT * quantile(contrasts, 0.9)
    if not flat.any():
        return flat
    picture = quantile(values[contrasts >= quantile(contrasts[~flat], 0.5)], 0.5, 0)
    distance = np.fmax.reduce(np.abs(values - picture), axis=1)
    everywhere = quantile(distance, 1 - MOST) > VISIBLE * span
    # In a dark scene few pixels can go black, and a sign that is off looks the same.
    once = ndimage.label(flat)[1] <= 2 and flat.mean() <= RARE / 2
    return flat & (everywhere | once)


def flashes_and_cuts(values: np.ndarray, span: float) -> tuple[np.ndarray, np.ndarray]:
    """Of (time, channel, pixel) values: the frames of flashes, and those that begin a new shot."""
    flashed, cut = np.zeros((2, len(values)), dtype=bool)
    change = np.fmax.reduce(np.abs(np.diff(values, axis=0)), axis=1)
    lively = (change > 0).any(axis=0)
    if not lively.any():
        return flashed, cut
    steps = np.nan_to_num(quantile(change[:, lively], 1 - MOST))
    nearby = ndimage.median_filter(steps, 4 * BRIEF + 1, mode="mirror")
    usual = np.maximum(nearby, quantile(steps, 1 - RARE))
    starts = 1 + np.flatnonzero(steps > np.maximum(SUDDEN * usual, VISIBLE * span))
    if lively.mean() < 1 - MOST or not len(starts):
        return flashed, cut
    shots = np.split(np.arange(len(values)), starts)
    lasting = [shot for shot in shots if len(shot) > min(BRIEF, RARE * len(values))]
    if sum(map(len, lasting)) < (1 - RARE) * len(values):
        return flashed, cut
    flashed[:] = True
    flashed[np.concatenate(lasting)] = False
    for before, after in zip(lasting, lasting[1:], strict=False):
        within = min(_likeness(*values[before[-2:]]), _likeness(*values[after[:2]]))
        across = _likeness(values[before[-1]], values[after[0]])
        cut[after[0]] = across < 0.75 * within and within > 0.3
    return flashed, cut


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
    """The correlation of two frames, which a change of exposure leaves alone."""
    first, second = (x - average(x, -1)[:, None] for x in (first, second))
    scale = np.sqrt(np.nansum(first**2) * np.nansum(second**2))
    return float(np.nansum(first * second) / scale) if scale else 0.0
