"""What a picture of the maps shows, and that picture without Matplotlib, which is slow to load."""

import cv2
import numpy as np
import xarray as xr
from PIL import Image, ImageDraw, ImageFont

from ldt_ppl.labels.pictures import frame_rgb
from ldt_ppl.video.lengths import PIXELS

ARROWS = 22  # along the longer side
SHOWN = (2, 98)  # the percentiles between which colours change
SIDE = 480  # of a panel, in the picture's pixels

type Panel = tuple[str, xr.DataArray, str, tuple[float, float]]  # title, map, colours, their range


def panels(found: xr.Dataset) -> list[Panel]:
    frequency, flow, amplitude = found["peak_frequency"], found["flow"], found["amplitude"]
    speed = flow.reduce(np.linalg.norm, "axis").assign_attrs(flow.attrs)
    each: list[Panel] = [
        ("Frequency", frequency, "turbo", _limits(frequency.values, 0.15)),
        ("Flow", speed, "viridis", (0, _limits(speed.values)[1])),
        ("Amplitude", amplitude, "plasma", (0, _limits(amplitude.values)[1])),
        ("Phase", found["phase"], "hsv", (-np.pi, np.pi)),
    ]
    return [(name + ": none found" * (not x.count()), x, a, b) for name, x, a, b in each]


def _limits(values: np.ndarray, spare: float = 0.0) -> tuple[float, float]:
    """At least a tenth apart, so that the noise of an even map doesn't look like a pattern.

    A share is to `spare` at each end, where a map's colours may be as dark as the scene.
    """
    known = values[np.isfinite(values)]
    low, high = np.percentile(known, SHOWN) if len(known) else (0, 1)
    margin = max((0.1 * high - (high - low)) / 2, spare * (high - low))
    return max(low - margin, 0), high + margin


def arrows(found: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """The middles and the spans of the flow's arrows, each (arrow, 2) in columns and rows."""
    flow = found["flow"].values / found.attrs["pixel_sides"]
    step, speed = max(round(max(flow.shape[:2]) / ARROWS), 2), np.linalg.norm(flow, axis=2)
    places = step * np.argwhere(speed[step // 2 :: step, step // 2 :: step] > 0) + step // 2
    spans = flow[*places.T] * step / np.maximum(speed[*places.T], _limits(speed)[1])[:, None]
    return places[:, ::-1], spans[:, ::-1]


def bar_length(width: float) -> float:
    """A round length for the scale bar of a picture of this `width`."""
    rounds = np.array([1, 2, 5]) * 10 ** np.floor(np.log10(width / 4))
    return rounds[rounds <= 1.01 * width / 4].max()


def map_picture(found: xr.Dataset) -> Image.Image:
    """The four panels of `plots.maps`."""
    scene, unit = 255 * frame_rgb(found["mean_frame"].values), found.attrs["length_unit"]
    zoom = SIDE / max(scene.shape[:2])
    rows, cols = (max(round(zoom * side), 1) for side in scene.shape[:2])
    width, height = max(cols, 200) + 100, max(rows, 100) + 50
    sheet, font = Image.new("RGB", (2 * width, 2 * height), "white"), ImageFont.load_default(14)
    pen = ImageDraw.Draw(sheet)
    for index, (title, values, name, (low, high)) in enumerate(panels(found)):
        left, top = 12 + index % 2 * width, 34 + index // 2 * height
        colours = getattr(cv2, f"COLORMAP_{name.upper()}")
        ramp = cv2.applyColorMap(np.arange(256, dtype=np.uint8)[:, None], colours)[:, 0, ::-1]
        level = np.nan_to_num(255 * (values.values - low) / (high - low)).clip(0, 255).astype(int)
        picture = np.where(values.notnull().values[..., None], ramp[level], scene).astype(np.uint8)
        picture = cv2.resize(picture, (cols, rows), interpolation=cv2.INTER_NEAREST_EXACT)
        for place, span in zip(*arrows(found), strict=True) if index == 1 else ():
            tail, tip = [
                np.rint(16 * zoom * (place + 0.5 + k * span)).astype(int) for k in (-0.45, 0.45)
            ]
            for shade, thickness in ((0, 2), (255, 1)):
                cv2.arrowedLine(picture, tail, tip, (shade,) * 3, thickness, cv2.LINE_AA, 4, 0.35)
        sheet.paste(Image.fromarray(picture), (left, top))
        if values.count():
            title, tall = f"{title} ({values.units})", max(rows, 100)
            title += f", median {float(values.median()):.3g}" * (index < 2)
            bar = Image.fromarray(ramp[::-1, None]).resize((14, tall))
            sheet.paste(bar, (left + cols + 8, top))
            step = bar_length(1.5 * (high - low))
            for tick in step * np.arange(-(-low // step), high // step + 1) + 0.0:
                place = left + cols + 26, top + tall * (high - tick) / (high - low)
                pen.text(place, f"{tick:.4g}", "black", font, "lm")
        pen.text((left, top - 8), title.replace("µ", "u"), "black", font, "ls")  # the font has no µ
        if unit != PIXELS:
            across = found.attrs["pixel_sides"][1] * scene.shape[1]
            length, right = bar_length(across), left + cols
            pen.line((right - cols * length / across, top - 5, right, top - 5), "black", 3)
            text = f"{length:g} {unit}".replace("µ", "u")
            pen.text((right, top - 10), text, "black", font, "rs")
    return sheet
