"""Segmentations as RGB arrays. A layer has the same colour in every picture and plot."""

import colorsys
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from scipy import ndimage

from ldt_ppl.checks import MAX_LAYERS

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_NAMED = {
    "blue": "0072B2",
    "orange": "E69F00",
    "green": "009E73",
    "pink": "CC79A7",
    "light blue": "56B4E9",
    "red": "D55E00",
    "yellow": "F0E442",
}


def _color(layer: int) -> list[float]:
    """Past the named colours, hues follow the golden angle, and darken so that none recurs."""
    if layer < len(_NAMED):
        return list(bytes.fromhex(list(_NAMED.values())[layer]))
    value = 0.8 * 0.95 ** (layer // 127)
    return [255 * x for x in colorsys.hsv_to_rgb(layer * 0.382 % 1, 0.6, value)]


PALETTE = np.array([*map(_color, range(MAX_LAYERS)), [0, 0, 0]]).astype(np.uint8)  # -1 is black
TINT = 0.4
NUMBER, HIDDEN = 16, 300  # pixels: the height of a layer's number, and an area that it would hide


def color_name(layer: int) -> str:
    return list(_NAMED)[layer] if layer < len(_NAMED) else f"#{PALETTE[layer].tobytes().hex()}"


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
    """Draw the frame in uint8, tinted by layer and with outlined borders.

    A small frame is enlarged by a whole factor, to `at_least` pixels on its longer side. Pixels
    that are `plain` get no tint.
    """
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


def with_legend(picture: np.ndarray, labels: np.ndarray, captions: Mapping[int, str]) -> np.ndarray:
    """Add each layer's number to an `overlay` of `labels`, and a legend to its right.

    The legend has a swatch for each layer in `captions`, and counts the others.
    """
    font, margin, indent = ImageFont.load_default(14), 12, 34
    present = np.unique(labels[labels >= 0])
    entries = dict(captions)
    if others := len(set(present) - set(captions)):
        entries[-1] = f"and {others} more"
    pen = ImageDraw.Draw(Image.new("RGB", (1, 1)))
    sizes = np.array([pen.textbbox((0, 0), text, font)[2:] for text in entries.values()], int)
    tops = margin + np.cumsum([0, *sizes[:, 1] + margin])
    rows, cols = picture.shape[:2]
    size = cols + indent + sizes[:, 0].max() + margin, max(rows, tops[-1])
    sheet = Image.new("RGB", size, "white")
    sheet.paste(Image.fromarray(picture))
    pen = ImageDraw.Draw(sheet)
    for (layer, text), top in zip(entries.items(), tops, strict=False):
        if layer >= 0:
            swatch = cols + margin, top + 1, cols + margin + 14, top + 15
            pen.rectangle(swatch, tuple(PALETTE[layer]))
        pen.text((cols + indent, top), text, "black", font)
    padded = np.pad(labels, 1, constant_values=-1)
    interior = ndimage.morphological_gradient(padded.astype(int), 3) == 0
    depth = ndimage.distance_transform_edt(interior)[1:-1, 1:-1]
    for layer, place in zip(present, ndimage.maximum_position(depth, labels, present), strict=True):
        row, col = np.add(place, 0.5) * (zoom := rows / len(labels))
        if np.count_nonzero(labels == layer) * zoom**2 < HIDDEN:
            row += NUMBER if row < 2 * NUMBER else -NUMBER
        row, col = np.clip([row, col], 8, (rows - 8, cols - 8))
        pen.text((col, row), str(layer), "white", font, "mm", stroke_width=2, stroke_fill="black")
    return np.asarray(sheet)
