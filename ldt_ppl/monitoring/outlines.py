"""Judge each region of unusual look as a whole, by its outline.

Neighbours err together, so a region's look counts only once, however large it is. Smoke thickens
and waves break as no training frame showed, but with edges no sharper than they always have. What
passes hides the scene, and so brings an edge of its own.
"""

import cv2
import numpy as np

from ldt_ppl.camera.statistics import quantile
from ldt_ppl.monitoring.images import blurred, slopes
from ldt_ppl.runtime.compiling import kernel

SHARPEST = 3.0  # times the scene's own edges; more earns nothing
NEEDED = 0.55  # the sharpness at even odds, to which a short outline and a wide region add:
LUCK = 3.0  # over the root of the outline's length, and twice that where glints come and go
WIDE = 12.0  # times the mean square of the region's sides, as shares of the frame's
GRADUAL = 0.2  # of its region's contrast: an outline that rises less in a pixel is a flame's
BLUNT = 4.0  # nats for each unit of sharpness
PLAIN, COVERED = 0.1, 0.05  # the flat shares of a region and of a frame that count
SOFT = 5.0  # levels a pixel: a gentler outline is none


def usual_edges(changes: np.ndarray) -> np.ndarray:
    """How steep the scene's own sharp edges are, from (time, channel, row, col) changes.

    The result is (row, col). A wide geometric mean and a bound from the median keep the edges of
    what passes out.
    """
    steep = np.array([np.sqrt(np.square(slopes(x)).sum(axis=(0, 1))) for x in changes])
    sharp, typical = (
        np.expm1(blurred(np.log1p(np.nan_to_num(quantile(steep, share, 0))), 8))
        for share in (0.93, 0.5)
    )
    return np.minimum(sharp, 3 * typical)


@kernel()
def _sums(
    regions: np.ndarray, count: int, images: tuple, values: tuple, marks: tuple
) -> np.ndarray:
    """Sum over each region: 1, two `values`, two `marks`, places, their squares, and its contrast.

    Then sum over its rim: 1, whether the frame shows the change's edge, and that edge's sharpness
    and steepness.
    `images` are the frame and its change, and the last of the `values` is the scene's usual edges.
    """
    rows, cols = regions.shape
    sums, steep = np.zeros((count, 14)), np.empty(2)
    for row in range(rows):
        up, down = max(row - 1, 0), min(row + 1, rows - 1)
        for col in range(cols):
            n = regions[row, col]
            if n == 0:
                continue
            sums[n, 0] += 1
            sums[n, 9] += abs(images[1][0, row, col])
            for k, place in enumerate((row / rows, col / cols)):
                sums[n, 1 + k] += values[k][row, col]
                sums[n, 3 + k] += marks[k][row, col]
                sums[n, 5 + k] += place
                sums[n, 7 + k] += place**2
            left, right, inner = max(col - 1, 0), min(col + 1, cols - 1), True
            for r in (up, row, down):
                inner &= min(regions[r, left], regions[r, col], regions[r, right]) > 0
            if inner:
                continue
            steep[:] = 0
            for k, d in np.ndindex(2, len(images[0])):
                x = images[k]
                steep[k] += (x[d, down, col] - x[d, up, col]) ** 2
                steep[k] += (x[d, row, right] - x[d, row, left]) ** 2
            shown, new = np.sqrt(steep[0]) / 2, np.sqrt(steep[1]) / 2
            sums[n, 10] += 1
            sums[n, 13] += new
            sums[n, 12] += min(new / values[2][row, col], SHARPEST)
            sums[n, 11] += new > SOFT and shown > 0.6 * new
    return sums.T


def judged(
    odds: np.ndarray,
    frame: np.ndarray,
    change: np.ndarray,
    edges: np.ndarray,
    lively: np.ndarray,
    flat: np.ndarray,
    before: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Judge each flagged region by its outline.

    Returns the log odds, lowered in the regions that fail. Then the regions around which the frame
    shows no new edge: patches of light, and places that something has left.

    A region that is partly `flat`, where the scene never is, needs no outline, and one that was
    passing `before` may grow wide on water, as by a wake. If much of the frame is flat, the lens is
    covered, and nothing has left.
    """
    if not (inside := odds > 0).any():
        return odds, inside
    count, regions = cv2.connectedComponents(inside.view(np.uint8))
    sums = _sums(regions, count, (frame, change), (odds, lively, edges), (flat, before))
    means, length = sums[1:10] / sums[0].clip(1), sums[10].clip(1)
    (look, wild, plain, held), (visible, sharpness, steep) = means[:4], sums[11:] / length
    extent = 12 * (means[6:8] - means[4:6] ** 2).mean(axis=0)  # a box's mean squared side
    luck = (1 + wild) * LUCK / np.sqrt(length) - 0.3 * wild
    needed = np.minimum(NEEDED + luck + WIDE * extent * (1 - held * wild), 0.93 * SHARPEST)
    margin = np.minimum(sharpness - needed, steep / (GRADUAL * means[8] + 1e-6) - 1)
    own = (look / 2 + BLUNT * margin).astype(np.float32)
    failed, hollow = (
        (own < 0) & (plain < PLAIN),
        (visible < 0.2) & (np.count_nonzero(flat) < COVERED * flat.size),
    )
    marked, numbers = np.zeros_like(inside), regions[inside]
    odds[inside] = np.where(failed[numbers], own[numbers], odds[inside])
    marked[inside] = hollow[numbers]
    return odds, marked
