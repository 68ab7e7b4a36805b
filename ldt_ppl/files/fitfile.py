"""A fit as one compressed netCDF file. docs/file-format.md describes it."""

import os
from importlib.metadata import version
from pathlib import Path

import numpy as np
import xarray as xr

from ldt_ppl.errors import FitFileError, MissingFileError
from ldt_ppl.files.atomic import replacing
from ldt_ppl.labels.prior import LabelPrior
from ldt_ppl.params import DIMS, Params
from ldt_ppl.result import Result

FORMAT = "ldt_ppl fit"
FORMAT_VERSION = 1
_ARRAYS = ("video", "labels", "label_probs", "states", "criterion")
_COMPRESSED = {"zlib": True, "complevel": 1, "shuffle": True, "fletcher32": True}


def _present(owner: object, names: tuple[str, ...]) -> xr.Dataset:
    return xr.Dataset({name: x for name in names if (x := getattr(owner, name)) is not None})


def write_fit(result: Result, path: str | os.PathLike[str]) -> None:
    prior = result.label_prior
    edges = ("direction", "row", "col") if np.ndim(prior.coupling) else ()
    weights = {} if prior.weights is None else {"weights": ("layer", prior.weights)}
    header = {"format": FORMAT, "format_version": FORMAT_VERSION, "written_by": version("ldt-ppl")}
    tree = xr.DataTree.from_dict(
        {
            "/": xr.Dataset(attrs=header | {"model": result.model, "inference": result.inference}),
            "fit": _present(result, _ARRAYS),
            "params": _present(result.params, tuple(DIMS)).assign_attrs(dof=result.params.dof),
            "label_prior": xr.Dataset(
                {"coupling": (edges, prior.coupling), **weights},
                attrs={"neighbors": prior.neighbors},
            ),
            "history": result.history,
            "idata": result.idata,
        }
    )
    encoding = {
        node.path: {
            name: _COMPRESSED
            for name, x in node.data_vars.items()
            if x.ndim and x.size and x.dtype.kind in "biuf"
        }
        for node in tree.subtree
    }
    with replacing(path) as scratch:
        tree.to_netcdf(scratch, engine="h5netcdf", encoding=encoding)


def read_fit(path: str | os.PathLike[str]) -> Result:
    path = Path(path)
    if not path.is_file():
        raise MissingFileError(f"There is no fit file at {path}. Check the path.")
    damaged = f"{path} is damaged or is not a fit file. Pass one that Fit.save or ldt-ppl wrote."
    try:
        with xr.open_datatree(path, engine="h5netcdf", phony_dims="sort") as tree:
            if tree.attrs["format"] != FORMAT:
                raise FitFileError(damaged)
            if (found := int(tree.attrs["format_version"])) > FORMAT_VERSION:
                raise FitFileError(
                    f"{path} has format version {found}, but this release reads up to "
                    f"{FORMAT_VERSION}. Upgrade ldt-ppl."
                )
            return _result(tree.load().map_over_datasets(xr.Dataset.drop_encoding))
    except (FitFileError, MemoryError):
        raise
    except Exception as error:  # HDF5 reports damage through exceptions of many kinds
        raise FitFileError(damaged) from error


def _result(tree: xr.DataTree) -> Result:
    fit, params, prior = (tree[name].to_dataset() for name in ("fit", "params", "label_prior"))
    return Result(
        video=fit["video"],
        model=tree.attrs["model"],
        inference=tree.attrs["inference"],
        params=Params(**{str(name): x for name, x in params.items()}, dof=params.attrs["dof"]),
        label_prior=LabelPrior(prior["coupling"], prior.get("weights"), prior.attrs["neighbors"]),
        labels=fit["labels"],
        label_probs=fit["label_probs"],
        states=fit.get("states"),
        history=tree["history"].to_dataset(),
        criterion=fit.get("criterion"),
        idata=xr.DataTree.from_dict(tree.children["idata"].to_dict(relative=True)),
    )
