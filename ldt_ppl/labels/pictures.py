"""Segmentations as RGB arrays. A layer has the same colour in every picture and plot."""

import colorsys

import numpy as np

from ldt_ppl.checks import MAX_LAYERS

# Okabe and Ito's colours, which colour-blind readers can tell apart; then hues far from each other.
_FIRST = ["0072B2", "E69F00", "009E73", "CC79A7", "56B4E9", "D55E00", "F0E442"]
PALETTE = np.array(
    [list(bytes.fromhex(code)) for code in _FIRST]
    + [np.multiply(colorsys.hsv_to_rgb(j * 0.382 % 1, 0.6, 0.8), 255) for j in range(7, MAX_LAYERS)]
    + [[0, 0, 0]],  # last, so that label -1 is black
).astype(np.uint8)
TINT = 0.4


def grey_range(values: np.ndarray) -> tuple[float, float]:
    """The values to show as black and as white: the range, but for the most extreme."""
    known = values[np.isfinite(values)].astype(float)
    return tuple(np.percentile(known, (0.5, 99.5))) if known.size else (0.0, 0.0)


def frame_rgb(frame: np.ndarray, limits: tuple[float, float] | None = None) -> np.ndarray:
    """A frame in grey, with `limits`, or its own `grey_range`, as 0 and 1. NaN is mid-grey."""
    grey = frame.astype(float).reshape(*frame.shape[:2], -1)[..., :3]
    known = np.isfinite(grey)
    low, high = limits or grey_range(grey)
    scaled = np.where(known, (grey - low) / (high - low or 1.0), 0.5).clip(0, 1)
    return np.repeat(scaled.mean(axis=2, keepdims=True), 3, axis=2)


def fullest_frame(video: np.ndarray) -> int:
    """Of the frames with the most values, the one nearest the middle."""
    known = np.array([np.isfinite(frame).sum() for frame in video])
    candidates = np.flatnonzero(known == known.max())
    return int(candidates[np.abs(candidates - len(video) // 2).argmin()])


def overlay(
    frame: np.ndarray,
    labels: np.ndarray,
    at_least: int = 480,
    plain: np.ndarray | None = None,
    limits: tuple[float, float] | None = None,
) -> np.ndarray:
    """A uint8 picture of the frame, tinted by layer and with outlined borders. A small frame is
    enlarged by a whole factor, to `at_least` pixels on its longer side. Pixels that are `plain`
    get no tint."""
    zoom = -(-at_least // max(labels.shape))
    rgb, labels = (
        x.repeat(zoom, axis=0).repeat(zoom, axis=1) for x in (frame_rgb(frame, limits), labels)
    )
    padded = np.pad(labels, 1, mode="edge")
    around = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
    tint = np.where(np.any([labels != other for other in around], axis=0), 1.0, TINT)[..., None]
    if plain is not None:
        tint[plain.repeat(zoom, axis=0).repeat(zoom, axis=1)] = 0.0
    return np.rint((1 - tint) * 255 * rgb + tint * PALETTE[labels]).astype(np.uint8)
