"""Whether a change is the camera's: then every part of the frame has it, the still parts too."""

import numpy as np

from ldt_ppl.camera.measures import average, ratio

DISSENT = 0.1  # the most tiles that may go against the change, as under a logo
RESTLESS = 10.0  # times the variance of the stillest tiles


def is_shared(seen: np.ndarray, expected: np.ndarray, noise: np.ndarray, tiles: np.ndarray) -> bool:
    """Whether hardly any tile changes clearly less than expected.

    `seen` and `expected` are (time, channel, pixel) changes, and `noise` is each pixel's variance
    about the expected one. A tile whose own motion hides the change has no say.
    """
    expected = np.where(np.isnan(seen), 0, expected)
    weighted = expected / noise
    member = np.eye(tiles.max() + 1)[tiles]
    found = (weighted * np.nan_to_num(seen)).sum(axis=1) @ member
    full = (weighted * expected).sum(axis=1) @ member
    slope = ratio(found.sum(axis=0), full.sum(axis=0))
    # Neighbours move together, so the error comes from the scatter between frames.
    scatter = np.sqrt(np.sum((found - slope * full) ** 2, axis=0) + full.sum(axis=0))
    error = ratio(scatter, full.sum(axis=0))
    heard = full.sum(axis=0) > 0
    agreeing = heard & (slope > 0.5) & (slope > 3 * error)
    if not agreeing.any():
        return False
    # A restless tile may have a trend of its own, which happens to cancel the change.
    own = np.nan_to_num(average((seen - slope[tiles] * expected) ** 2, (0, 1)))
    own, asked = (x @ member / member.sum(axis=0) for x in (own, np.mean(expected**2, (0, 1))))
    restless = (own > RESTLESS * np.quantile(own[agreeing], 0.1)) & (asked < RESTLESS * own)
    against = heard & ~restless & (slope < 0.5) & (slope + 3 * error < 1)
    return bool(against.sum() <= DISSENT * heard.sum() and agreeing.sum() > 2 * against.sum())
