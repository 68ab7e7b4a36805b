"""Notice shake: the whole picture, its still parts too, jumps about from frame to frame."""

import numpy as np
from scipy import ndimage

from ldt_ppl.camera.measures import Sample, quantile, ratio, shrunk
from ldt_ppl.camera.shared import is_shared

SIDE = 80  # frames are shrunk to about this, so that a jump is about a pixel or less
COARSER = 3  # and by this much more, for wide jumps
PAIRS = 20
SLIGHT = 0.2  # pixels
CALMER = 1.6  # how many times less a fair part of the frame must change once jumps are allowed for


def find_shake(video: np.ndarray, kept: np.ndarray, usable: np.ndarray) -> float:
    """Roughly how far the picture strays, in pixels; 0 unless it clearly shakes."""
    factor = max(1, round(min(usable.shape) / SIDE))
    firsts = np.unique(np.linspace(0, len(kept) - 2, PAIRS).astype(int))
    times = kept[firsts[:, None] + [0, 1]].ravel()
    fine = np.array([shrunk(np.where(usable[..., None], video[t], np.nan), factor) for t in times])
    coarse = np.array([shrunk(frame[..., None], COARSER) for frame in fine])
    size = factor * max(_jumps(fine), COARSER * _jumps(coarse))
    return size if size > SLIGHT else 0.0


def _jumps(frames: np.ndarray) -> float:
    """The shake within pairs of grey frames, from a regression of their change on the slopes."""
    smooth = ndimage.gaussian_filter(frames, 1.0, radius=2, axes=(1, 2))
    pairs = smooth.reshape(len(frames) // 2, 2, *frames.shape[1:])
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
    for caution in (1, 0.3, 0.1, 0.03, 0.01):  # at first, a sharp logo can't outvote the rest
        noise = np.mean(misfit**2, axis=0) + caution * slope + 1e-3
        weighted = terms / noise
        normal = weighted @ terms.swapaxes(1, 2) + 1e-6 * np.eye(4)
        fitted = np.linalg.solve(normal, weighted @ change.swapaxes(1, 2)).swapaxes(1, 2)
        misfit = change - fitted @ terms
    jumps = fitted[..., :2] - np.median(fitted[..., :2], axis=0)  # a steady flow is no shake
    expected = jumps @ terms[:, :2]
    before = np.mean((misfit + expected) ** 2, axis=0)
    calmer = quantile(ratio(before, np.mean(misfit**2, axis=0) + 1e-3)[0], 0.75)
    if calmer < CALMER or not is_shared(misfit + expected, expected, noise, sample.tiles):
        return 0.0
    return float(np.sqrt(quantile(np.sum(jumps**2, axis=(1, 2)), 0.5) / 2.8))  # sd along an axis
