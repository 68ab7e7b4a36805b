"""The bytes of a netCDF-4 file: HDF5 groups whose arrays name their dims by dimension scales.

xarray's `to_netcdf` gives the same, but takes longer over its bookkeeping than over a whole video.
"""

import io
import zlib

import h5py
import numpy as np
import xarray as xr

from ldt_ppl.files.netcdf.survey import BARE_DIMENSION

_RUNS, _RUN = 16, 1024  # the values by which an array is judged
_WORTH_DEFLATING = 5  # times smaller; anything that shrinks less is also slow to deflate


def encode(tree: xr.DataTree) -> bytes:
    content = io.BytesIO()
    with h5py.File(content, "w", track_order=True) as root:
        for node in tree.subtree:
            group = root if node.is_root else root.create_group(node.path, track_order=True)
            _fill(group, node.to_dataset(inherit=False))
    return content.getvalue()  # no copy. A view from getbuffer can crash the garbage collector


def _fill(group: h5py.Group, dataset: xr.Dataset) -> None:
    group.attrs.update(dataset.attrs)
    if others := [str(name) for name in dataset.coords if name not in dataset.dims]:
        group.attrs["coordinates"] = " ".join(others)
    scales = {}
    for dim, size in dataset.sizes.items():
        if dim in dataset.variables:
            scales[dim] = _array(group, str(dim), dataset.variables[dim])
            scales[dim].make_scale(dim)
        else:
            scales[dim] = group.create_dataset(dim, (size,), "f4", **_room((size,)))
            scales[dim].make_scale(f"{BARE_DIMENSION}{size:10}")
    for name, variable in dataset.variables.items():
        if name not in scales:
            array = _array(group, str(name), variable)
            for axis, dim in zip(array.dims, variable.dims, strict=True):
                axis.attach_scale(scales[dim])


def _array(group: h5py.Group, name: str, variable: xr.Variable) -> h5py.Dataset:
    for coder in (xr.coders.CFDatetimeCoder(), xr.coders.CFTimedeltaCoder()):
        variable = coder.encode(variable)
    values, attrs = variable.values, variable.attrs
    if values.dtype.kind == "b":
        values, attrs = values.view(np.int8), attrs | {"dtype": "bool"}
    elif values.dtype.kind in "OUT":
        values = values.astype(h5py.string_dtype())
    packing = {"compression": "gzip", "compression_opts": 1} if _deflates(values) else {}
    array = group.create_dataset(name, data=values, **_room(values.shape), **packing)
    array.attrs.update(attrs)
    return array


def _room(shape: tuple[int, ...]) -> dict[str, object]:
    """In netCDF only an unlimited dim can be empty."""
    return {} if all(shape) else {"maxshape": [size or None for size in shape]}


def _deflates(values: np.ndarray) -> bool:
    """Labels and their probabilities do; footage and states don't."""
    if values.dtype.kind not in "iuf" or values.size < _RUNS * _RUN:
        return False
    starts = np.linspace(0, values.size, _RUNS, endpoint=False, dtype=int)
    sample = b"".join(values.flat[at : at + _RUN].tobytes() for at in starts)
    return len(zlib.compress(sample, 1)) * _WORTH_DEFLATING < len(sample)
