"""What the training frames usually show, although intruders and the camera's moves are in them."""

import numpy as np

from ldt_ppl.monitoring.images import blurred
from ldt_ppl.monitoring.view import aligned

TRIM = 12.0  # a value is left out if its squared change is this many times the pixel's median


def middle(values: np.ndarray) -> np.ndarray:
    """The median over the first axis of the values that were seen, and NaN where none was."""
    count = np.sum(~np.isnan(values), axis=0)[..., None]
    ordered = np.moveaxis(values, 0, -1).copy()
    ordered.sort()
    return np.take_along_axis(ordered, np.concatenate([count - 1, count], -1) // 2, -1).mean(-1)


def usual_look(
    frames: np.ndarray, floor: float, reach: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """From (time, channel, row, col) frames: each pixel's mean and covariance, and the frames'
    changes from it, with 0 for a missing one. A pixel that was never seen has a NaN covariance."""
    steady = frames.copy()
    for _ in range(2):
        picture = middle(steady)
        noise = 2 * middle(np.square(steady - picture).mean(axis=1)) + floor**2
        picture = np.nan_to_num(picture, nan=np.nanmean(picture))
        for t, frame in enumerate(frames):
            _, frame, view = aligned(frame, picture, noise, reach)
            steady[t] = picture + (frame - view.expected) / view.gain
    centre = middle(steady)
    picture = np.where(np.isnan(centre), picture, centre)
    changes = np.subtract(steady, picture, out=steady)
    distance = np.square(changes).mean(axis=1)
    own = np.nan_to_num(middle(distance))
    kept = distance <= np.maximum(TRIM * blurred(own, 1), own) + 2.5 * floor**2
    ordinary = np.where(kept[:, None], changes, 0)
    count = np.where(kept.any(axis=0), kept.sum(axis=0), np.nan).astype(np.float32)
    mean = np.nan_to_num(ordinary.sum(axis=0) / count)
    cov = np.einsum("tarc,tbrc->abrc", ordinary, ordinary) / count - mean[:, None] * mean
    return picture + mean, cov, np.nan_to_num(changes, copy=False)
