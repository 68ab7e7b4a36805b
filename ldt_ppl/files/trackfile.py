"""A track as one netCDF file, laid out like a fit's."""

import os
from typing import Any

from ldt_ppl.files.fitfile import FIT, result_of
from ldt_ppl.files.netcdf import Format, read_tree, write_tree
from ldt_ppl.files.records import from_tree, to_tree

TRACK = Format("track", version=FIT.version)


def write_track(record: Any, path: str | os.PathLike[str]) -> None:
    write_tree(to_tree(record, arrays_in="track"), path, TRACK)


def read_fit_or_track(path: str | os.PathLike[str], track: type) -> Any:
    """`track` is the class of a track, which lies above this package."""
    return read_tree(path, FIT, result_of, {TRACK: lambda tree: from_tree(track, tree, "track")})
