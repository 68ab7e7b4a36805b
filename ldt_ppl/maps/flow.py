"""The steady flow at each pixel, from all pairs of frames at once.

Ensemble correlation gives a whole shift, and Newton's method refines it. It is worked out on a
grid, and then interpolated. Arrays are (row, col, time).
"""

import numpy as np
from scipy import ndimage, special

from ldt_ppl.maps.matching import DAMPING, REPLICATES, STEP, Detail, details, match
from ldt_ppl.maps.pooling import Evidence, dots, enlarged, members, pooled, window_mean, window_sum
from ldt_ppl.runtime.threads import map_blocks, map_tasks
from ldt_ppl.statespace.rhythms import FALSE_ALARMS
from ldt_ppl.statespace.spectra import DRIFTING

FARTHEST = 9  # pixels a frame
SEARCH = 1.5  # steps of the grid: the sd of the window in which shifts are compared and tested
WINDOWS = (1, 2, 4)
LAG = 3  # frames between those compared, where detail moves under two pixels in them and lasts
VAGUE = 0.2  # of the speed plus a pixel a frame: a flow with a larger sd is left out
CLEAR = 3  # sds by which a flow differs from none
FEWEST_PAIRS = 6


def flow_map(series: np.ndarray, seen: np.ndarray, clips: np.ndarray) -> np.ndarray:
    """(2, row, col, axis): the flow in pixels a frame and its sd, NaN where nothing travels.

    `series` are centred, and 0 where they are not `seen`. `clips` numbers each frame's clip.
    """
    found = np.full((2, *series.shape[:2], 2), np.nan)
    present, inside = seen.any(axis=(0, 1)), seen.any(axis=2)
    pairs = [present[:-k] & present[k:] & (clips[:-k] == clips[k:]) for k in (1, LAG)]
    if pairs[0].sum() < FEWEST_PAIRS:
        return found
    fine, coarse = details(series, inside)
    flow, has = _whole_shifts(coarse.values)
    if has.any():
        flow, sd, has = _refined(fine, coarse, pairs, flow, has)
        spread = enlarged(np.where(has[..., None], np.dstack([flow, sd, has]), 0), STEP, seen.shape)
        found = np.array([spread[..., :2], spread[..., 2:4]]) / np.maximum(spread[..., 4:], 0.4)
        found[:, ~_travels(series, found[0], inside & (spread[..., 4] > 0.4))] = np.nan
    return found


def _whole_shifts(detail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Find the shift that correlates best in each window, and whether it beats chance.

    That is judged from the even and the odd pairs of frames, whose difference is chance.
    """
    shifts = np.indices((2 * FARTHEST + 1,) * 2).reshape(2, -1).T - FARTHEST
    lengths = np.hypot(*shifts.T)
    tried = ((lengths < 3.2) | (shifts.sum(axis=1) % 2 == 0)) & (lengths < FARTHEST)
    shifts, lengths = shifts[tried], lengths[tried]
    (rows, cols, frames), margin = detail.shape, FARTHEST // 2 + 1
    padded = np.zeros((2, rows + 2 * margin + STEP, cols + 2 * margin + STEP, frames // 2), "f")
    sizes = np.sqrt(dots(detail, detail) + 1e-12)[..., None]
    for odd, out in enumerate(padded[:, margin : margin + rows, margin : margin + cols]):
        np.divide(detail[..., odd : frames // 2 * 2 : 2], sizes, out=out)

    def grid(offset: np.ndarray) -> np.ndarray:
        top, left = margin + offset
        return padded[:, top : top + rows + STEP - 1 : STEP, left : left + cols + STEP - 1 : STEP]

    def correlate(shift: np.ndarray) -> list[np.ndarray]:
        a, b = grid(-(shift // 2)), grid(shift - shift // 2)
        return [dots(a[0], b[1]), dots(a[1, ..., :-1], b[0, ..., 1:])]

    even, odd = np.moveaxis(np.array(list(map_tasks(correlate, list(shifts)))), 0, 3)
    both, chance = window_sum(even + odd, SEARCH), window_sum(even - odd, SEARCH).std(axis=2)
    # What is as like itself against a shift as along it, such as dither, doesn't travel.
    both[(both - both[..., ::-1] < 3 * chance[..., None]) & (lengths > 0)] = 0
    best = np.argmax(both * (1 - 0.015 * lengths), axis=2)  # of equals, as on stripes, the shortest
    real = both.max(axis=2) > -special.ndtri(FALSE_ALARMS / len(shifts)) * chance + 1e-6
    return ndimage.median_filter(shifts[best], 5, axes=(0, 1)).astype(float), real


def _refined(
    fine: Detail, coarse: Detail, pairs: list[np.ndarray], flow: np.ndarray, has: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A better flow, its sd, and where it is known. `pairs` are those 1 and `LAG` frames apart."""
    said, information, alike = match(coarse, pairs[0], flow, has)
    flow = flow + np.clip(pooled(flow, said, WINDOWS[:1])[0] - flow, -1.5, 1.5)
    has = has & (_gain(flow, information) > DRIFTING / 4)
    slow = (LAG * np.linalg.norm(flow, axis=2) < 2) & (alike**LAG > 0.5)
    slow &= pairs[1].sum() >= 2 * REPLICATES

    def ask(detail: Detail, where: np.ndarray) -> tuple[Evidence, np.ndarray]:
        near = match(detail, pairs[0], flow, where & ~slow)
        far = match(detail, pairs[1], flow, where & slow)
        return near.said.plus(far.said), near.information + far.information

    share = np.ones(has.shape)
    for windows in (WINDOWS[:2], WINDOWS):
        (said, information), (more, other) = ask(fine, has), ask(coarse, has & (share > 0))
        # Large shapes blur borders and may be waves, so they count only where fine detail is weak.
        small, large = (window_sum(x.weights, 2) + 1e-30 for x in (said, more))
        share = np.maximum(1 - small / large, 0)
        said = said.plus(more.times(share))
        better, sd = pooled(flow, said, windows)
        step = np.clip(better - flow, -1.5, 1.5)
        flow = flow + step
    speed, z = (np.linalg.norm(x, axis=2) for x in (flow, flow / (sd + 1e-9)))
    has &= (sd.max(axis=2) < VAGUE * (1 + speed)) & (np.abs(step).max(axis=2) < 1)
    has &= window_mean(np.minimum(z, 3 * CLEAR) * has, np.ones(has.shape), SEARCH) > CLEAR
    has &= _gain(flow, information + other) > DRIFTING
    around = window_sum(said.information, 2) + 1e-9 * np.eye(2)
    unseen = DAMPING * np.einsum("...ii,...jj->...j", around, np.linalg.inv(around))
    return flow, np.hypot(sd, unseen * speed[..., None]), has


def _gain(flow: np.ndarray, information: np.ndarray) -> np.ndarray:
    """The nats a value that the flow gains on standing still. They level off at about a pixel."""
    nats = np.vecdot(flow, np.matvec(information, flow)) / (2 + 2 * np.vecdot(flow, flow))
    return window_mean(nats, information.any(axis=(2, 3)), SEARCH)


def _travels(series: np.ndarray, flow: np.ndarray, possible: np.ndarray) -> np.ndarray:
    """Find the pixels whose own changes come from upstream. The others only lie near a flow."""
    here, way = np.argwhere(possible), flow[possible]
    way = np.rint(way / np.clip(np.abs(way).max(axis=1, keepdims=True), 1e-9, 1)).astype(int)
    flat = series.reshape(possible.size, -1)
    places = [np.ravel_multi_index((here + k * way).T, possible.shape, "clip") for k in (0, -1, 1)]

    def score(part: slice) -> np.ndarray:
        own, up, down = (flat[at[part]] for at in places)
        change, slope = own[:, 2:] - own[:, :-2], (up - down)[:, 1:-1]
        sizes = dots(change, change) * dots(slope, slope) + 1e-20
        return dots(change, slope) * np.sqrt(change.shape[1] / sizes)

    z = np.zeros(possible.shape)
    z[possible] = np.concatenate([[], *map_blocks(score, len(here))])
    usual = np.clip(window_mean(z, possible * z.clip(0.1), 2 * STEP), 0, 4)
    return members(np.maximum(usual * (z - usual / 2) + 1, -2.5), possible)
