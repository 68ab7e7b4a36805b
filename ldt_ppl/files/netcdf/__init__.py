"""A tree of arrays as one netCDF file, which is either read back as it was written or refused.

The file is built in memory, because HDF5 crashes when a write to the disk fails. A seal, the
SHA-256 of all before it, follows the HDF5 content, where other programs don't look.
"""

import hashlib
import json
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xarray as xr

from ldt_ppl.errors import FitFileError, InputError, MissingFileError
from ldt_ppl.files.atomic import replacing
from ldt_ppl.files.netcdf import survey
from ldt_ppl.files.netcdf.encode import encode
from ldt_ppl.runtime.memory import require_memory

_SEAL = b"\nsha256:"
_JSON = "json:"  # starts an attribute of a type that netCDF lacks


@dataclass(frozen=True)
class Format:
    """A kind of saved thing, and the newest version of its layout."""

    kind: str
    version: int

    @property
    def name(self) -> str:
        return f"ldt_ppl {self.kind}"


def write_tree(tree: xr.DataTree, path: str | os.PathLike[str], form: Format) -> None:
    """An old file is replaced only once the new one is whole."""
    header = {
        "format": form.name,
        "format_version": form.version,
        "written_by": version("ldt-ppl"),
    }
    tree = _with_attrs(tree, _stored)
    tree.attrs = header | tree.attrs
    content = encode(tree)
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.write(content)
        file.write(_SEAL + hashlib.sha256(content).hexdigest().encode())


def read_tree[T](
    path: str | os.PathLike[str],
    form: Format,
    build: Callable[[xr.DataTree], T],
    others: Mapping[Format, Callable[[xr.DataTree], T]] | None = None,
) -> T:
    """What `build` makes of the file's tree. If `build` fails, the file counts as damaged.
    `others` are further formats to accept, each with its own `build`."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path is a {type(path).__name__}. Pass the name of a {form.kind} file.")
    if not os.path.isfile(path):
        raise MissingFileError(f"There is no {form.kind} file at {path}. Check the path.")
    try:
        with Path(path).open("rb") as file:
            _check(file)
            file.seek(0)
            times = xr.coders.CFTimedeltaCoder(decode_via_units=False)  # seconds stay numbers
            with xr.open_datatree(
                file, engine="h5netcdf", phony_dims="sort", decode_timedelta=times
            ) as tree:
                for other, its_build in (others or {}).items():
                    if other.name == tree.attrs["format"]:
                        form, build = other, its_build
                _check_header(path, tree.attrs, form)
                return build(_with_attrs(tree.load(), _restored))
    except (FitFileError, MemoryError):
        raise
    except PermissionError as error:
        raise FitFileError(f"{path} may not be read. Change its permissions.") from error
    except Exception as error:  # HDF5 reports damage through exceptions of many kinds
        raise FitFileError(
            f"{path} is damaged or is not a {form.kind} file. "
            "Copy it again, or pass one that ldt-ppl saved."
        ) from error


def _check(file: BinaryIO) -> None:
    """Raise unless it is safe to read the whole file. One of version 1 has no seal, nor has one
    that another program has rewritten."""
    length, size = survey.stated_length(file), os.fstat(file.fileno()).st_size
    sealed = length != size
    if length > size or not (_seal_holds(file, length) if sealed else survey.survives_survey(file)):
        raise ValueError("The seal does not match." if sealed else "HDF5 cannot follow the file.")
    require_memory(
        survey.claimed_bytes(file),
        f"Loading {file.name}",
        "Load it on a larger machine or, if it cannot hold so much, copy it again.",
    )
    if not sealed and not survey.holds_all_values(file):
        raise ValueError("A part of an array is missing.")


def _seal_holds(file: BinaryIO, length: int) -> bool:
    digest, block = hashlib.sha256(), 1 << 20
    file.seek(0)
    for start in range(0, length, block):
        digest.update(file.read(min(block, length - start)))
    return file.read(block) == _SEAL + digest.hexdigest().encode()


def _check_header(path: str | os.PathLike[str], attrs: Mapping[Any, Any], form: Format) -> None:
    if attrs["format"] != form.name:
        raise FitFileError(
            f"{path} is damaged or is not a {form.kind} file: its format is {attrs['format']!r}. "
            f"Pass a saved {form.kind}."
        )
    if (found := int(attrs["format_version"])) > form.version:
        raise FitFileError(
            f"{path} has format version {found}, but this release reads up to "
            f"{form.version}. Upgrade ldt-ppl."
        )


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
