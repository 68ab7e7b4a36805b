"""A dataclass of xarray objects as a tree of netCDF groups, and back.

Its DataArrays share one group, a Dataset or a DataTree has a group of its own name, and text and
numbers are attributes of the root. A field that is None is left out. So a new field of one of these
types needs no code here.
"""

from dataclasses import MISSING, fields
from types import NoneType
from typing import Any, get_args, get_type_hints

import xarray as xr

from ldt_ppl.labels.prior import LabelPrior
from ldt_ppl.params import DIMS, Params

_OWN = "own_coordinates"  # of an array that lacks some which its neighbours in the group have


def to_tree(record: Any, arrays_in: str) -> xr.DataTree:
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


def from_tree[T](kind: type[T], tree: xr.DataTree, arrays_in: str) -> T:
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
    weights = {} if prior.weights is None else {"weights": ("layer", prior.weights)}
    arrays: dict[str, Any] = {"coupling": (edges, prior.coupling), **weights}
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
