"""A fit or a track as one netCDF file. docs/file-format.md describes it.

A record's DataArrays share one group, a Dataset or a DataTree has a group of its own name, and text
and numbers are attributes of the root. A field that is None is left out. So a new field of one of
these types needs no code here.
"""

import io
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, replace
from importlib.metadata import version
from pathlib import Path
from types import NoneType
from typing import Any, get_args, get_type_hints

import numpy as np
import xarray as xr
from xarray.backends import H5NetCDFStore
from xarray.backends.locks import HDF5_LOCK

from ldt_ppl.errors import FitFileError, InputError, MissingFileError
from ldt_ppl.files import integrity
from ldt_ppl.files.outputs import replacing
from ldt_ppl.files.pixels import shrunk_shape
from ldt_ppl.labels.prior import LabelPrior
from ldt_ppl.params import DIMS, Params
from ldt_ppl.record import FitRecord
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.video.footage import described

PATCHY = ("labels", "alternatives", "label_probs", "passing")  # these compress well
VERSION = 3
_JSON = "json:"  # starts an attribute of a type that netCDF lacks
_OWN = "own_coordinates"  # of an array that lacks some which its neighbours in the group have


def write_fit(record: Any, path: str | os.PathLike[str], kind: str = "fit") -> None:
    """Save a fit, or a record of another `kind`. An old file is replaced only by a whole one."""
    tree = _with_attrs(_to_tree(record, kind), _stored)
    header = {"format": f"ldt_ppl {kind}", "format_version": VERSION}
    tree.attrs = header | {"written_by": version("ldt-ppl")} | tree.attrs
    for node in tree.subtree:
        for name, array in node.variables.items():
            if array.size > 10_000 and (array.dtype == np.int8 or name in PATCHY):
                array.encoding = {"zlib": True, "complevel": 1}
    # The file is built in memory, because HDF5 crashes when a write to the disk fails.
    # `to_netcdf` would ask a running Dask cluster for a lock on the buffer, which fails.
    with H5NetCDFStore.open(buffer := io.BytesIO(), mode="w", lock=HDF5_LOCK) as store:
        for node in tree.subtree:
            group = store if node is tree else store.get_child_store(node.path)
            node.to_dataset(inherit=False).dump_to_store(group)
    content = buffer.getvalue()  # the view that xarray would return can crash the garbage collector
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(content)
        file.write(integrity.seal([content]))


def read_fit(path: str | os.PathLike[str]) -> FitRecord:
    return _read(path, {"fit": FitRecord})


def read_fit_or_track(path: str | os.PathLike[str], track: type) -> Any:
    """`track` is the class of a track, which lies above this package."""
    return _read(path, {"fit": FitRecord, "track": track})


def _read(path: str | os.PathLike[str], classes: Mapping[str, type]) -> Any:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path is a {type(path).__name__}. Pass the name of a fit file.")
    if not os.path.isfile(path):
        raise MissingFileError(f"There is no fit file at {path}. Check the path.")
    try:
        with Path(path).open("rb") as file:
            remedy = "Load it on a larger machine or, if it cannot hold so much, copy it again."
            integrity.check(file, lambda size: require_memory(size, f"Loading {path}", remedy))
            file.seek(0)
            times = xr.coders.CFTimedeltaCoder(decode_via_units=False)  # seconds stay numbers
            with xr.open_datatree(
                file, engine="h5netcdf", phony_dims="sort", decode_timedelta=times
            ) as tree:
                kind, found = _header(path, tree.attrs, classes)
                record: Any = _from_tree(classes[kind], _with_attrs(tree.load(), _restored), kind)
        if found == 1:
            _check_version_1(record)
        return record if found >= 3 else replace(record, video=_with_coordinates(record.video))
    except (FitFileError, MemoryError):
        raise
    except PermissionError as error:
        raise FitFileError(f"{path} may not be read. Change its permissions.") from error
    except Exception as error:  # HDF5 reports damage through exceptions of many kinds
        raise FitFileError(
            f"{path} is damaged or is not a fit file. "
            "Copy it again, or pass one that ldt-ppl saved."
        ) from error


def _header(path: object, attrs: Mapping[Any, Any], kinds: Mapping[str, type]) -> tuple[str, int]:
    if (kind := attrs["format"].removeprefix("ldt_ppl ")) not in kinds:
        raise FitFileError(
            f"{path} is damaged or is not a fit file: its format is {attrs['format']!r}. "
            "Pass a saved fit."
        )
    if (found := int(attrs["format_version"])) > VERSION:
        raise FitFileError(
            f"{path} has format version {found}, but this release reads up to {VERSION}. "
            "Upgrade ldt-ppl."
        )
    return kind, found


def _with_coordinates(video: xr.DataArray) -> xr.DataArray:
    """Turn the rate and the size, which versions 1 and 2 held in attributes, into coordinates.

    In those files, the frames that were left after dropping repeats are evenly spaced, whatever
    their numbers.
    """
    source, shape = video.attrs.get("source_shape", video.shape[1:3]), video.shape[1:3]
    if np.abs(np.subtract(shrunk_shape(source, max(shape)), shape)).max() > 1:
        del video.attrs["source_shape"]  # the video was cropped, at a place that was not kept
    placed = described(video, video.values)
    if "seconds" in placed.coords and "frame" in video.coords:
        frames, seconds = video["frame"].values, placed["seconds"]
        start = frames[0] / np.diff(frames[len(frames) > 2 :]).mean() / placed.attrs["fps"]
        placed["seconds"] = seconds.copy(data=seconds.values - seconds.values[0] + start)
    return placed.assign_attrs(video.attrs)


def _check_version_1(result: FitRecord) -> None:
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


def _to_tree(record: Any, arrays_in: str) -> xr.DataTree:
    groups: dict[str, Any] = {}
    arrays, attrs = {}, {}
    for field in fields(record):
        match value := getattr(record, field.name):
            case None:
                pass
            case xr.DataArray():
                arrays[field.name] = value
            case xr.Dataset() | xr.DataTree():
                groups[field.name] = value
            case Params():
                groups[field.name] = _params_group(value)
            case LabelPrior():
                groups[field.name] = _prior_group(value)
            case str() | int() | float():
                attrs[field.name] = value
            case _:
                raise TypeError(f"{field.name} is a {type(value).__name__}, which has no layout.")
    return xr.DataTree.from_dict({"/": xr.Dataset(attrs=attrs), arrays_in: _share(arrays)} | groups)


def _from_tree[T](kind: type[T], tree: xr.DataTree, arrays_in: str) -> T:
    """A field that the tree lacks takes its default, or None if it may."""
    arrays, hints = tree[arrays_in].to_dataset(), get_type_hints(kind)
    values: dict[str, Any] = {}
    for field in fields(kind):  # type: ignore[arg-type]
        name, types = field.name, get_args(hints[field.name]) or (hints[field.name],)
        if name in arrays.data_vars:
            values[name] = _own(arrays[name])
        elif name in tree.children:
            values[name] = _from_group(tree.children[name], types)
        elif name in tree.attrs:
            values[name] = tree.attrs[name]
        elif field.default is MISSING and NoneType in types:
            values[name] = None
    return kind(**values)


def _share(arrays: dict[str, xr.DataArray]) -> xr.Dataset:
    group = xr.merge(
        [x.to_dataset(name=name) for name, x in arrays.items()], join="exact", compat="equals"
    )
    for name, array in arrays.items():
        if set(group[name].coords) != set(array.coords):
            group[name] = group[name].assign_attrs({_OWN: list(array.coords)})
    return group


def _own(array: xr.DataArray) -> xr.DataArray:
    array = array.copy(deep=False)
    own = array.attrs.pop(_OWN, array.coords)
    return array.drop_vars([name for name in array.coords if name not in own])


def _params_group(params: Params) -> xr.Dataset:
    arrays = {name: x for name in DIMS if (x := getattr(params, name)) is not None}
    return xr.Dataset(arrays, attrs={"dof": params.dof})


def _prior_group(prior: LabelPrior) -> xr.Dataset:
    edges = () if isinstance(prior.coupling, float) else ("direction", "row", "col")
    arrays: dict[str, Any] = {"coupling": (edges, prior.coupling)}
    if prior.weights is not None:
        arrays["weights"] = ("layer", "row", "col")[: prior.weights.ndim], prior.weights
    if prior.known is not None:
        arrays["known"] = ("row", "col"), prior.known
    return xr.Dataset(arrays, attrs={"neighbors": prior.neighbors})


def _from_group(node: xr.DataTree, types: tuple[type, ...]) -> Any:
    if xr.DataTree in types:
        return xr.DataTree.from_dict(node.to_dict(relative=True))
    group = node.to_dataset()
    if Params in types:
        return Params(**{str(name): x for name, x in group.items()}, dof=group.attrs["dof"])
    if LabelPrior in types:
        weights, known = group.get("weights"), group.get("known")
        return LabelPrior(group["coupling"], weights, group.attrs["neighbors"], known)
    return group


def _with_attrs(tree: xr.DataTree, convert: Callable[[Any], Any]) -> xr.DataTree:
    """A shallow copy with each attribute converted, and no memory of an earlier file."""
    groups = {node.path: node.to_dataset(inherit=False).drop_encoding() for node in tree.subtree}
    for group in groups.values():
        owners: list[xr.Dataset | xr.Variable] = [group, *group.variables.values()]
        for owner in owners:
            owner.attrs = {name: convert(value) for name, value in owner.attrs.items()}
    return xr.DataTree.from_dict(groups)


def _is_number(value: Any) -> bool:
    return np.isscalar(value) and np.asarray(value).dtype.kind in "iuf"


def _stored(value: Any) -> Any:
    """Numbers, tuples of several and plain text are netCDF's own. The rest becomes JSON."""
    if isinstance(value, str) and value.isprintable() and value and not value.startswith(_JSON):
        return str(value)
    several = isinstance(value, tuple) and len(value) > 1 and all(map(_is_number, value))
    if several or _is_number(value):
        return value
    return _JSON + json.dumps(value, default=lambda x: getattr(x, "tolist", x.__str__)())


def _restored(value: Any) -> Any:
    if isinstance(value, str) and value.startswith(_JSON):
        return json.loads(value.removeprefix(_JSON))
    if isinstance(value, np.ndarray):
        return tuple(value.tolist())
    return value.item() if isinstance(value, np.generic) else value
