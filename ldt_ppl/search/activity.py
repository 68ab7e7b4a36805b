"""Births from shared activity: a patch whose pixels follow one state of their own.

Any patch of a smooth texture has such a state too. So each pixel is held out and predicted twice:
from the state that the patch's other pixels give, and from its eight neighbours, as local terms
would. In a texture the neighbours win. In a cell they are only a few noisy copies of the state.
"""

import cv2
import numpy as np
from scipy import ndimage

from ldt_ppl.search.patches import (
    LEAST_EVIDENCE,
    PATIENCE,
    SMALLEST,
    Birth,
    box_mean,
    dot,
    normalized,
    outline_cost,
    part_under,
    peaks,
    surroundings,
    widened,
)
from ldt_ppl.video.grid import OFFSETS
from ldt_ppl.video.signals import TINY

FRAMES = 150  # a longer clip is averaged down to this, which favours slow, faint activity
BLOCK, BLOCKS = 8, 5  # what is common is a median over 5 × 5 blocks of 8 × 8 pixels
REACH = 20  # pixels from its seed; a wider patch is left to the search for regions
ROUNDS = 4
MAJORITY = 0.45  # a little under half, because cells overlap
SMOOTHED = 0.05  # nats. Surroundings in which neighbours gain less are noise, which a cell has too
TIE = 0.95  # the state needs only this share of the neighbours' gain: in a bright cell they tie
BRIEF = 0.75  # of its energy: a state with more than this in two frames is something that passed
SEVERAL = 3  # patches. A video with so many sure ones holds cells, and half the evidence will do
ALONE = 150.0  # nats for one of fewer patches: a leaf in a tree can pass for a cell
FLOOR = 0.1  # of the frame's mean variance is added to each pixel's: a codec's blocks are faint


def active_patches(y: np.ndarray, free: np.ndarray) -> list[Birth]:
    """The patches among the `free` pixels of a video's `innovations`, which are overwritten."""
    free = free.copy()
    y *= free
    pooled = box_mean(box_mean(y))
    # How many pixels move as one. Independent ones give 1: the kernel's squares sum to (19/81)².
    together = dot(pooled, pooled) * (81 / 19) ** 2
    usual = np.maximum(_common(together[None])[0], 1)
    area = together / (box_mean(dot(y, y)[None])[0] + 1e-6)  # however faint they are
    births, failures = [], 0
    for row, col in peaks(together / usual, free & (together > 1 + 4 * np.sqrt(2 / len(y)))):
        if not free[row, col]:
            continue
        window = np.s_[max(row - REACH, 0) : row + REACH + 1, max(col - REACH, 0) : col + REACH + 1]
        near, seed = np.ascontiguousarray(y[:, *window]), np.zeros_like(free)
        seed[row, col] = True
        patch, state, held_out = _grown(near, widened(seed[window], 1) & free[window], free[window])
        evidence = _evidence(near, patch, state, held_out, free[window], area[window])
        if evidence > LEAST_EVIDENCE / 2:
            seed[window], failures = patch, 0
            births.append(Birth(np.flatnonzero(seed), evidence))
            free[window] &= ~patch
            y[:, *window] -= np.multiply.outer(state, np.tensordot(state, near, 1))
        elif (failures := failures + 1) == PATIENCE:
            break
    if sum(birth.evidence > LEAST_EVIDENCE for birth in births) >= SEVERAL:
        return births
    return [birth for birth in births if birth.evidence > ALONE]


def _coarse(images: np.ndarray) -> np.ndarray:
    size = [-(-side // BLOCK) for side in images.shape[:0:-1]]
    means = np.array([cv2.resize(x, size, interpolation=cv2.INTER_AREA) for x in images])
    return ndimage.median_filter(ndimage.median_filter(means, BLOCKS, axes=1), BLOCKS, axes=2)


def _common(images: np.ndarray) -> np.ndarray:
    """What the wide surroundings of each pixel share. A small patch has no say in it."""
    common = np.empty_like(images)
    for coarse, image in zip(_coarse(images), common, strict=True):
        cv2.resize(coarse, image.shape[::-1], image)
    return common


def innovations(video: np.ndarray) -> np.ndarray:
    """Remove bleaching, glow, flicker, and what the frame before predicts in the surroundings.

    The video is centred, and has 0 for a missing value. The series that are left have a length of
    one, but for the `FLOOR`.
    """
    size = -(-len(video) // FRAMES)
    frames = len(video) // size
    y = video[: frames * size : size].copy()
    for later in range(1, size):
        y += video[later : frames * size : size]
    change, y = dot(*[np.diff(y, axis=0)] * 2), normalized(y)
    trends = np.vander(np.linspace(-1, 1, frames), 3)
    modes = np.linalg.svd(_coarse(y).reshape(frames, -1), full_matrices=False).U[:, :2]
    basis = np.linalg.qr(np.c_[trends, modes]).Q.astype(np.float32)
    y -= np.tensordot(basis, np.tensordot(basis.T, y, 1), 1)
    glow = normalized(_common(normalized(y)))
    y -= np.multiply(glow, dot(y, glow), out=glow)
    memory = _common(dot(normalized(y)[1:], y[:-1])[None])
    length = np.sqrt(change / (change + FLOOR * change.mean() + TINY))
    for t in range(frames - 1, 0, -1):
        y[t] -= memory[0] * y[t - 1]
    return np.multiply(normalized(y[1:]), length, out=y[1:])


def _grown(
    y: np.ndarray, patch: np.ndarray, free: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Estimate a patch's state and its outline in turn.

    A pixel belongs to it if its loading is nearer to the patch's mean than to 0. Returns the patch,
    its unit state, and each pixel's correlation with the state that the other pixels give.
    """
    weights, energy = patch.astype(np.float32), dot(y, y)
    for _ in range(ROUNDS):
        state = y[:, patch] @ weights[patch]
        cross = np.tensordot(state, y, 1)
        length = state @ state - 2 * weights * cross + weights**2 * energy
        held_out = (cross - weights * energy) / np.sqrt(np.maximum(length, 1e-6))
        noise = np.sqrt(np.maximum(1 - held_out**2, 1e-3))
        loading = held_out / noise
        smooth = (loading + 2 * cv2.GaussianBlur(loading, (5, 5), 1.0)) / 3
        patch = part_under(free & (smooth > abs(loading[patch].mean()) / 2), patch)
        if patch.sum() < SMALLEST:
            break
        weights = patch * smooth / noise
    return ndimage.binary_fill_holes(patch) & free, state / (np.linalg.norm(state) + TINY), held_out


def _gain(correlation: np.ndarray) -> np.ndarray:
    """Nats a value that a predictor with this correlation saves."""
    return -np.log1p(-(np.clip(correlation, 0, 0.9999) ** 2)) / 2


def _by_directions(y: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The gain of regressing each of some `pixels` on its pairs of opposite neighbours.

    Each direction has a weight of its own, since ripples are alike along their crests only.
    """
    padded, (rows, cols) = np.pad(y, [(0, 0), (1, 1), (1, 1)]), np.argwhere(pixels).T + 1
    pairs = [padded[:, rows + a, cols + b] + padded[:, rows - a, cols - b] for a, b in OFFSETS]
    x, own = np.transpose(pairs, (2, 0, 1)), y[:, pixels].T
    cross, ridge = np.matvec(x, own), 1e-6 * np.eye(len(OFFSETS))
    explained = np.vecdot(cross, np.linalg.solve(x @ x.mT + ridge, cross[..., None])[..., 0])
    chance = np.vecdot(own, own) * len(OFFSETS) / len(y)
    return _gain(np.sqrt(np.maximum(explained - chance, 0)))


def _by_neighbours(y: np.ndarray, ring: np.ndarray, pixels: np.ndarray) -> tuple[float, np.ndarray]:
    """The gain of predicting pixels from their neighbours: the `ring`'s median, and that of others.

    Where the ring is only noise there are no directions to learn, and their mean predicts.
    """
    if (usual := np.median(_by_directions(y, ring))) > SMOOTHED:
        return usual, _by_directions(y, pixels)
    gains = _gain(dot(y, normalized(9 * box_mean(y) - y)))
    return np.median(gains[ring]), gains[pixels]


def _evidence(
    y: np.ndarray,
    patch: np.ndarray,
    state: np.ndarray,
    held_out: np.ndarray,
    free: np.ndarray,
    area: np.ndarray,
) -> float:
    """What the state predicts of its pixels, beyond what neighbours predict in the surroundings.

    It is 0 unless the state lasts, explains nothing beyond the patch, and predicts most pixels in
    and next to it as well as their neighbours do.

    Correlated noise would inflate it, so it is divided by the `area` that moves as one in the
    surroundings. Frames count as fewer where a few of them hold most of the noise.
    """
    ring, beside = surroundings(patch) & free, widened(patch, 1) & free
    if not (SMALLEST <= patch.sum() <= 2 * REACH**2 and ring.any()):
        return 0.0
    spreads = np.mean(held_out[ring] ** 2) - 1 / len(y) > np.mean(held_out[patch] ** 2) / 7
    if spreads or np.sort(state**2)[-2:].sum() > BRIEF:
        return 0.0
    usual, rivals = _by_neighbours(y, ring, beside)
    if np.mean(_gain(held_out[beside]) + usual * (usual < SMOOTHED) > TIE * rivals) <= MAJORITY:
        return 0.0
    near = y[:, widened(patch, 2) & free]
    noise = np.sum((near - np.outer(state, state @ near)) ** 2, axis=1)
    frames = noise.sum() ** 2 / (noise @ noise + TINY)
    gain = frames * np.sum(_gain(held_out[patch]) - usual)
    return gain / max(np.median(area[ring]), 1) - outline_cost(patch)
