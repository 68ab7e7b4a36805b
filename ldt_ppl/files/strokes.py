"""Tell apart the colours that someone painted with.

A pixel's `ink` is its colour less the ground's. Soft edges, thin lines and JPEG weaken it, but
keep its direction. So colours are told apart by direction, and by strength only where it is flat.
"""

import numpy as np
from scipy import ndimage

FAINT = 40.0  # of 255: weaker ink is the ground's own noise
SAME_COLOR = 25.0
SAME_DIRECTION = 10.0  # degrees
FEWEST = 4  # pixels of a colour


def angles(inks: np.ndarray, other: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(inks, axis=-1) * np.linalg.norm(other, axis=-1)
    return np.degrees(np.arccos(np.clip((inks * other).sum(axis=-1) / (lengths + 1e-9), -1, 1)))


def separate(ink: np.ndarray, exact: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
    """From (row, col, channel) ink: which colour each pixel has, or -1, and the colours' inks.

    Pixels that are `exact` are taken at their word. The search stops after more than `most`.
    """
    strength = np.linalg.norm(ink, axis=2)
    marked = strength > FAINT
    spread = ndimage.morphological_gradient(ink, (3, 3, 1), mode="nearest").max(axis=2)
    flat = marked & (exact | (spread <= 3))
    core = flat | (marked & (strength >= 0.6 * ndimage.maximum_filter(strength, 9)))
    strokes = ndimage.label(marked, np.ones((3, 3)))[0]
    inks = _flat_inks(ink[flat], exact[flat], strokes[flat], most)
    # JPEG smears a line's hue into the ground beside it, and the blur gathers it again.
    blurred = np.where(flat[..., None], ink, ndimage.gaussian_filter(ink, (1.5, 1.5, 0)))[core]
    peak = np.where(flat, strength, ndimage.maximum_filter(strength, 3))
    values, explained = ink[core] * (peak[core] / strength[core])[:, None], np.zeros_like(core)
    for one in inks:
        explained[core] |= angles(blurred, one) < SAME_DIRECTION
    while len(inks) <= most:
        (left,) = np.nonzero(~ndimage.maximum_filter(explained, 9)[core])
        some = blurred[left[:: len(left) // 300 + 1]]
        votes = (angles(some[:, None], some) < SAME_DIRECTION / 2).sum(axis=1)
        if votes.max(initial=0) < FEWEST:
            break
        alike = angles(blurred, some[votes.argmax()]) < SAME_DIRECTION
        direction = blurred[alike].mean(axis=0)
        inks.append(direction / np.linalg.norm(direction) * np.quantile(strength[core][alike], 0.9))
        explained[core] |= alike
    colors = np.full(core.shape, -1)
    if inks:
        distance = np.array([np.linalg.norm(values - one, axis=1) for one in inks])
        turn = np.where(distance < SAME_COLOR / 2, 0, [angles(blurred, one) for one in inks])
        nearest = (turn + distance / 20).argmin(axis=0)
        colors[core] = np.where(turn.min(axis=0) < 1.5 * SAME_DIRECTION, nearest, -1)
    return colors, np.reshape(inks, (-1, ink.shape[2]))


def _flat_inks(
    values: np.ndarray, exact: np.ndarray, strokes: np.ndarray, most: int
) -> list[np.ndarray]:
    """The strongest first. A weaker shade within the same strokes is their soft edge."""
    inks: list[np.ndarray] = []
    homes: list[np.ndarray] = []  # the strokes in which each was found
    while len(values) and len(inks) <= most:
        seed = (np.linalg.norm(values, axis=1) + 1000 * exact).argmax()
        near = np.linalg.norm(values - values[seed], axis=1) < SAME_COLOR
        found = np.median(values[near], axis=0)
        fading = any(
            angles(one, found) < SAME_DIRECTION and np.isin(strokes[near], home).mean() > 0.5
            for one, home in zip(inks, homes, strict=True)
        )
        if exact[seed] or (near.sum() >= FEWEST and not fading):
            inks.append(found)
            homes.append(np.unique(strokes[near]))
        values, exact, strokes = values[~near], exact[~near], strokes[~near]
    return inks
