"""Judge each region of unusual colour as a whole, by its outline.

Smoke thickens and waves break in ways that no training frame showed, but with edges no sharper
than they always have. An intruder hides the scene, and so brings an edge of its own. An edge that
is in the usual picture but not in the frame marks a place that something has left.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ldt_ppl.monitoring.images import blurred, grown, slopes, slopes_at

TILE = 16  # pixels
LEAST = 3.0  # levels a pixel: no gentler slope counts as an edge
SHARPEST = 2.5  # times the background's sharp edges; more earns nothing
BLUNT = 2.0  # nats that a region loses for each such unit that its outline lacks
DOUBT = 1.3  # nats that every region loses, as it was picked from the whole frame
SOFT = 5.0  # levels a pixel: a region with a gentler outline is a change of light
HOLLOW = 0.2  # a place has been left if less than this share of its outline shows in the frame


class Verdict(NamedTuple):
    odds: np.ndarray  # log odds, with each region held down to its own
    soft: np.ndarray  # the regions that fade out
    left: np.ndarray  # the regions that something seems to have left


def usual_edges(changes: np.ndarray) -> np.ndarray:
    """(row, col): how steep the background's own sharp edges are, from (time, channel, row, col)
    changes. Quantiles over time and over tiles keep a passing intruder's out."""
    steep = np.array([_steepness(slopes(change)) for change in changes])
    tiles = [
        [np.quantile(tile, 0.95, axis=(1, 2)) for tile in _split(band, 2)]
        for band in _split(steep, 1)
    ]
    typical = ndimage.median_filter(np.quantile(tiles, 0.75, axis=-1), 3, mode="mirror")
    return blurred(typical.astype(np.float32), 0.6, steep.shape[1:]) + LEAST


def _split(array: np.ndarray, axis: int) -> list[np.ndarray]:
    return np.array_split(array, -(-array.shape[axis] // TILE), axis)


def _steepness(slope: np.ndarray) -> np.ndarray:
    return np.sqrt(np.square(slope).sum(axis=0).mean(axis=0))


def judged(odds: np.ndarray, frame: np.ndarray, expected: np.ndarray, edges: np.ndarray) -> Verdict:
    inside = odds > 0
    if not inside.any():
        return Verdict(odds, inside, inside)
    regions, count = ndimage.label(inside, np.ones((3, 3)))
    rim = np.nonzero(inside & grown(~inside, 1))
    length = np.bincount(regions[rim], minlength=count + 1)

    def along_rim(values: np.ndarray, without_rim: float) -> np.ndarray:
        total = np.bincount(regions[rim], values, count + 1)
        return np.where(length > 0, total / np.maximum(length, 1), without_rim)

    shown, usual = slopes_at(frame, *rim), slopes_at(expected, *rim)
    steep = _steepness(shown - usual)
    sharpness = np.minimum(along_rim(np.minimum(steep / edges[rim], 3), SHARPEST), SHARPEST)
    members, peak = regions[inside], np.zeros(count + 1, np.float32)
    np.maximum.at(peak, members, odds[inside])
    odds = odds.copy()
    own = peak - DOUBT - BLUNT * (SHARPEST - sharpness)
    odds[inside] = np.minimum(odds[inside], own[members])
    left = along_rim(_steepness(shown) > 0.6 * steep, 1) < HOLLOW
    return Verdict(odds, (along_rim(steep, SOFT) < SOFT)[regions], left[regions])
