"""Notice shake: the whole picture, its still parts too, jumps about from frame to frame."""

import numpy as np
from scipy import ndimage

from ldt_ppl.camera.measures import Sample, quantile, ratio, shrunk
from ldt_ppl.camera.shared import is_shared

SIDE = 80  # frames are shrunk to about this, so that a jump is about a pixel or less
PAIRS = 24
SLIGHT = 0.2  # pixels
CALMER = 1.6  # how many times less a fair part of the frame must change once jumps are allowed for


def find_shake(video: np.ndarray, kept: np.ndarray, usable: np.ndarray) -> float:
    """Roughly how far the picture strays, in pixels; 0 unless it clearly shakes."""
    factor = max(1, round(min(usable.shape) / SIDE))
    firsts = np.unique(np.linspace(0, len(kept) - 2, PAIRS).astype(int))
    pairs = np.array([[_smooth(video[t], usable, factor) for t in kept[i : i + 2]] for i in firsts])
    if min(pairs.shape[2:]) < 16:
        return 0.0
    middle, change = pairs.mean(axis=1), pairs[:, 1] - pairs[:, 0]
    terms = np.stack([*np.gradient(middle, axis=(1, 2)), middle, np.ones_like(middle)], axis=-1)
    inner = np.isfinite(terms.sum(axis=-1)).mean(axis=0) > 0.5
    inner[:2] = inner[-2:] = inner[:, :2] = inner[:, -2:] = False
    if inner.sum() < 100:
        return 0.0
    sample = Sample.of(inner)
    terms, change = sample.take(terms), sample.take(change[..., None])
    seen = np.isfinite(terms.sum(axis=1, keepdims=True))
    terms, change = np.where(seen, terms, 0), np.where(seen, change, 0)
    terms[:, 2] -= terms[:, 2].mean(axis=-1, keepdims=True) * terms[:, 3]
    if not (unit := np.sqrt(np.mean(change**2))):
        return 0.0
    terms[:, :3] /= unit
    change = misfit = change / unit
    slope = np.mean(terms[:, :2] ** 2, axis=(0, 1))
    for _ in range(4):
        noise = np.mean(misfit**2, axis=0) + 0.01 * slope + 1e-3
        weighted = terms / noise
        normal = weighted @ terms.swapaxes(1, 2) + 1e-6 * np.eye(4)
        fitted = np.linalg.solve(normal, weighted @ change.swapaxes(1, 2)).swapaxes(1, 2)
        misfit = change - fitted @ terms
    jumps = fitted[..., :2] - np.median(fitted[..., :2], axis=0)  # a steady flow is no shake
    size = factor * np.sqrt(quantile(np.sum(jumps**2, axis=(1, 2)), 0.75) / 4)
    expected = jumps @ terms[:, :2]
    before = np.mean((misfit + expected) ** 2, axis=0)
    calmer = quantile(ratio(before, np.mean(misfit**2, axis=0) + 1e-3)[0], 0.75)
    clear = size > SLIGHT and calmer > CALMER
    global DBG; DBG=(round(size,2),round(float(calmer),2),is_shared(misfit + expected, expected, noise, sample.tiles))
    return float(size) if clear and is_shared(misfit + expected, expected, noise, sample.tiles) else 0.0


def _smooth(frame: np.ndarray, usable: np.ndarray, factor: int) -> np.ndarray:
    grey = shrunk(np.where(usable[..., None], frame, np.nan), factor)
    return ndimage.gaussian_filter(grey, 1.0, radius=2)
