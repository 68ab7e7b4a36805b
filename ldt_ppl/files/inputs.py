"""A table of inputs, with a row for each frame of a recording."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from ldt_ppl.errors import InputError
from ldt_ppl.files.clip import existing
from ldt_ppl.video.coordinates import frame_numbers

CLOCKS = r"(?i)(frame|time|t|seconds|Unnamed: \d+)$"  # columns that are no inputs


def read_inputs(path: Path, video: xr.DataArray | None = None) -> pd.DataFrame:
    """Read a CSV file, which may have a header. With a `video`, keep the rows of its frames."""
    options = {"skipinitialspace": True, "skip_blank_lines": False}
    try:
        first = pd.read_csv(existing(path), header=None, nrows=1, **options)
        named = first.select_dtypes("number").dropna(axis=1).empty
        table = pd.read_csv(path, header=0 if named else None, **options)
        table = table.rename(columns=lambda name: str(name).strip()).loc[: table.last_valid_index()]
        table = table.loc[:, ~table.columns.str.match(CLOCKS)].astype(float)
    except (ValueError, IsADirectoryError, PermissionError) as error:
        raise InputError(
            f"{path} can't be read as a table of numbers. Save it as CSV in UTF-8, with commas "
            "between the columns and points in the numbers."
        ) from error
    if table.empty or not np.isfinite(table.to_numpy()).all():
        raise InputError(f"{path} has no inputs, or an empty cell. Give a number for each frame.")
    if video is None:
        return table
    if "clip" in video.coords:
        return table  # its rows are those of the joined frames
    if (numbers := frame_numbers(video)).max() >= len(table):
        raise InputError(
            f"{path} has {len(table)} rows, but the video is read up to its frame {numbers.max()}. "
            "Give a row for each frame of the file, from frame 0 on."
        )
    return table.iloc[numbers]
