"""The files that `segment` writes for a fit, and the words in which it tells what it found."""

from functools import partial

import numpy as np
import pandas as pd
from PIL import Image

from ldt_ppl import diagnostics
from ldt_ppl.export import tables
from ldt_ppl.export.map_picture import map_picture
from ldt_ppl.export.map_stack import write_map_stack
from ldt_ppl.files.drawings import write_labels
from ldt_ppl.files.fitfile import write_fit
from ldt_ppl.files.outputs import Stage
from ldt_ppl.labels import pictures
from ldt_ppl.record import FitRecord, layers_over, typical_frame
from ldt_ppl.runtime.threads import serial_blas, together
from ldt_ppl.video.lengths import PIXELS, area_unit

LISTED = 12  # the most layers in the printout and in the legend
_HEADINGS = ["right", "up and right", "up", "up and left"]  # anticlockwise, 45° apart
_HEADINGS += ["left", "down and left", "down", "down and right"]


@serial_blas()
def write_results(result: FitRecord, stage: Stage) -> list[str]:
    """Write the fit, its labels, tables, maps and overlay. Return lines that tell the layers."""
    save = partial(write_fit, result, stage("fit.nc"))
    _, maps, traces = together(
        save, partial(diagnostics.maps, result), partial(tables.traces, result)
    )
    for name in ("labels.npy", "labels.png"):
        write_labels(result.labels.values, stage(name))
    write_map_stack(maps, stage("maps.tif"))
    map_picture(maps).save(stage("maps.png"), compress_level=1)
    layers = tables.layers(result, maps)
    for name, table in (("layers.csv", layers), ("traces.csv", traces)):
        table.to_csv(stage(name), float_format="%.8g", lineterminator="\n")
    lines, legend = describe(layers)
    picture = layers_over(result, typical_frame(result))
    picture = pictures.with_legend(picture, result.labels.values, legend)
    Image.fromarray(picture).save(stage("overlay.png"), compress_level=1)
    return lines


def describe(layers: pd.DataFrame) -> tuple[list[str], dict[int, str]]:
    """The largest rows of `Fit.to_dataframe()` as lines to print, and as a caption for each."""
    seconds = layers["time_unit"].iloc[0] == "s"
    frequency, per = ("Hz", "second") if seconds else ("cycles a frame", "frame")
    unit = layers["length_unit"].iloc[0]
    rows, legend = [("layer", "colour", "area", "rhythm", "motion")], {}
    for layer, row in layers.nlargest(LISTED, "area").sort_index().iterrows():
        share = "<0.1%" if 0 < row["share"] < 0.001 else f"{row['share']:.1%}"
        peak, speed = row["peak_frequency"], row.get("drift_speed")
        rhythm = f"{_rounded(peak)} {frequency}" if peak > 0 else ""
        motion = ""
        if pd.notna(speed):
            angle = row["drift_direction"]
            heading = _HEADINGS[round(angle / 45) % 8]
            motion = f"{_rounded(speed)} {unit} a {per}, {heading} ({round(angle)}°)"
        size = (
            f"{row['area']:,.0f}" if row["area"] >= 100 or unit == PIXELS else _rounded(row["area"])
        )
        area, colour = (
            f"{share} ({size} {area_unit(unit)})",
            pictures.color_name(layer),
        )
        rows.append((str(layer), colour, area, rhythm or "none", motion or "none measured"))
        legend[layer] = "\n".join(filter(None, [f"Layer {layer}: {share}", rhythm, motion]))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [f"Found {len(layers)} layer{'s' * (len(layers) > 1)}:"]
    lines += ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    if len(layers) > LISTED:
        lines.append(f"  and {len(layers) - LISTED} smaller ones, which layers.csv lists.")
    if not seconds:
        lines.append("The frame rate is unknown, so time is in frames. --fps gives it in seconds.")
    return lines, legend


def _rounded(value: float) -> str:
    return np.format_float_positional(value, 3, fractional=False, trim="-")
