"""Renumber the layers of chains and of fits."""

from dataclasses import replace

import numpy as np
import xarray as xr

from ldt_ppl.labels.matching import renumber
from ldt_ppl.params import DIMS
from ldt_ppl.result import Result


def reorder_chains(idata: xr.DataTree, orders: list[np.ndarray]) -> xr.DataTree:
    """A copy in which each chain's labels, and its variables with a `layer` dim, are reordered."""
    posterior = idata["posterior"].to_dataset().copy()
    for name, variable in posterior.data_vars.items():
        chains = list(zip(variable.transpose("chain", ...), orders, strict=True))
        if name == "labels":
            data = [renumber(chain.values, order) for chain, order in chains]
        elif "layer" in variable.dims:
            data = [chain.isel(layer=order).values for chain, order in chains]
        else:
            continue
        posterior[name] = variable.transpose("chain", ...).copy(data=np.stack(data))
    aligned = idata.copy()
    aligned["posterior"] = xr.DataTree(posterior)
    return aligned


def reorder_fit[R: Result](fit: R, order: np.ndarray) -> R:
    layered = [name for name in DIMS if "layer" in getattr(getattr(fit.params, name), "dims", ())]
    weights = fit.label_prior.weights
    return replace(
        fit,
        params=replace(fit.params, **{name: getattr(fit.params, name)[order] for name in layered}),
        label_prior=replace(fit.label_prior, weights=None if weights is None else weights[order]),
        labels=fit.labels.copy(data=renumber(fit.labels.values, order)),
        label_probs=fit.label_probs[order],
        states=None if fit.states is None else fit.states[order],
        history=fit.history.isel(layer=order),
        idata=reorder_chains(fit.idata, [order] * fit.idata["posterior"].sizes["chain"]),
    )
