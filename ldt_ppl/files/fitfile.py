"""A fit as one netCDF file. docs/file-format.md describes it."""

import os

import numpy as np
import xarray as xr

from ldt_ppl.files.netcdf import Format, read_tree, write_tree
from ldt_ppl.files.records import from_tree, to_tree
from ldt_ppl.result import Result

FIT = Format("fit", version=2)


def write_fit(result: Result, path: str | os.PathLike[str]) -> None:
    write_tree(to_tree(result, arrays_in="fit"), path, FIT)


def read_fit(path: str | os.PathLike[str]) -> Result:
    return read_tree(path, FIT, result_of)


def result_of(tree: xr.DataTree) -> Result:
    result = from_tree(Result, tree, arrays_in="fit")
    if tree.attrs["format_version"] == 1:
        _check_version_1(result)
    return result


def _check_version_1(result: Result) -> None:
    """No checksum covers its words and its coordinates, but we know what they could be."""
    np.dtype(result.video.attrs.get("source_dtype"))
    if (
        result.model not in ("hierarchical", "ldt", "aldt")
        or result.inference not in ("gibbs", "variational")
        or result.history.attrs["stop"] not in ("converged", "max_iter", "interrupted")
    ):
        raise ValueError("A word has changed.")
    draws = [result.idata[name] for name in ("posterior", "sample_stats") if name in result.idata]
    for group in (result.history, result.criterion, *draws):
        for dim, index in getattr(group, "indexes", {}).items():
            if index.dtype.kind == "i" and index.size and not _counts_up(index.values, dim):
                raise ValueError(f"The coordinate {dim} has changed.")


def _counts_up(index: np.ndarray, dim: str) -> bool:
    if dim in ("chain", "draw"):  # a user may have left some out
        return index[0] >= 0 and bool((np.diff(index) > 0).all()) and index[-1] < 1 << 24
    return index[0] in (0, 1) and bool((np.diff(index) == 1).all())
