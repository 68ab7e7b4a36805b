"""How fast things pass: a bicycle looks like a walker, and only moves faster."""

import cv2
import numpy as np

SHAPE = 5.0  # squared speeds are gamma with about this shape, so a speed varies by a fifth
FEWEST = 500  # values that passed in training, below which they tell nothing
SLOWEST = 0.1  # pixels a frame
MOST = 30.0  # nats
MARGIN = 16  # pixels


def speeds(greys: list[np.ndarray], passing: np.ndarray) -> np.ndarray:
    """Of the `passing` pixels, in pixels a frame: OpenCV's DIS flow of the first two frames."""
    if min(passing.shape) < 2 * MARGIN:  # too small for its patches
        return np.zeros(np.count_nonzero(passing), np.float32)
    left, top, width, height = cv2.boundingRect(passing.view(np.uint8))
    sides = zip((top, left), (height, width), passing.shape, strict=True)
    box = tuple(
        slice(max(min(a - MARGIN, n - 2 * MARGIN), 0), max(a + b, MARGIN) + MARGIN)
        for a, b, n in sides
    )
    flow = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    flow.setFinestScale(int(min(passing[box].shape) > 80))
    now, before = ((0.8 * x[box] + 25).clip(0, 255).astype(np.uint8) for x in greys[:2])
    steps = flow.calc(now, before, None)  # type: ignore[call-overload]
    return np.abs(steps.view(np.complex64)[..., 0][passing[box]])


def usual_speed(speeds: np.ndarray) -> float | None:
    """Of what passed in the training frames, if enough did."""
    return max(float(np.median(speeds)), SLOWEST) if len(speeds) >= FEWEST else None


def surprise(greys: list[np.ndarray], passing: np.ndarray, usual: float) -> np.ndarray:
    """The nats of the `passing` pixels, in the tail of the speeds above the usual one."""
    return np.clip(SHAPE * (np.square(speeds(greys, passing) / usual) - 1), 0, MOST)
