"""The frame rate of a clip, from what its file states and from the times of its frames."""

from pathlib import Path

import numpy as np

from ldt_ppl.files.clip import warn

UNEVEN_SHARE = 0.05  # of the running time; one frame dropped from a long clip does no harm
GIF_TICK = 0.0101  # seconds: rounding to it makes even an even rate jitter
CLOSE = 0.05  # two rates that differ by less than this share are the same


def frame_rate(path: Path, stated: float | None, times: np.ndarray) -> float | None:
    """The stated rate, unless the frames' own times contradict it. Warns if they are uneven."""
    (known,) = np.nonzero(np.isfinite(times))
    spans = np.diff(known)
    gaps = np.diff(times[known]) / spans
    forwards = gaps >= 0  # the clock starts again where two streams were joined
    gaps, spans = gaps[forwards], spans[forwards]
    if not gaps.any():
        return stated
    errors = np.abs(gaps - np.median(gaps))
    uneven = errors > max(np.median(gaps) / 4, GIF_TICK if stated is None else 0.0011)
    if errors[uneven].sum() > UNEVEN_SHARE * gaps.sum():
        warn(
            f"{path} has a variable frame rate: its frames are {1000 * gaps.min():.0f} to "
            f"{1000 * gaps.max():.0f} ms apart, and the model takes them as evenly spaced. "
            "Use a part with an even rate, or record at a constant one."
        )
    measured = float(1 / np.average(gaps, weights=spans))
    return stated if stated and abs(stated / measured - 1) < CLOSE else round(measured, 6)


def common_rate(rates: list[tuple[Path, float]]) -> float | None:
    """The rate of a recording, from those of its parts."""
    if not rates:
        return None
    first, rate = rates[0]
    for path, other in rates:
        if abs(other / rate - 1) > CLOSE:
            warn(
                f"{first} has {rate:.4g} frames a second and {path} has {other:.4g}, but the model "
                "takes all frames as evenly spaced. Pass parts of one recording, or state fps."
            )
            break
    return rate
