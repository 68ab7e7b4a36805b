"""What EM returns, as a plain record."""

from dataclasses import dataclass

import xarray as xr

from ldt_ppl.labels.prior import LabelPrior
from ldt_ppl.params import Params


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result:
    video: xr.DataArray
    model: str
    inference: str
    params: Params
    label_prior: LabelPrior
    labels: xr.DataArray
    label_probs: xr.DataArray
    states: xr.DataArray | None
    history: xr.Dataset
    criterion: xr.DataArray | None
    idata: xr.DataTree

    @property
    def n_layers(self) -> int:
        return self.params.n_layers

    @property
    def converged(self) -> bool:
        return self.history.attrs["stop"] == "converged"
