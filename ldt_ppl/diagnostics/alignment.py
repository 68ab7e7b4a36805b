"""Layer numbers are arbitrary. Renumber them so that chains, or fits, agree where they can."""

from dataclasses import replace

import numpy as np
import xarray as xr
from scipy.optimize import linear_sum_assignment

from ldt_ppl.errors import InputError
from ldt_ppl.params import DIMS
from ldt_ppl.result import Result


def frequencies(draws: np.ndarray, n_layers: int) -> np.ndarray:
    """(layer, row, col) from (draw, row, col) labels."""
    return np.stack([np.mean(draws == j, axis=0) for j in range(n_layers)])


def best_order(probs: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """The old layer for each new number, such that `probs` overlap `reference` the most. Layers
    that find no partner take the numbers that are left."""
    if probs.shape[1:] != reference.shape[1:]:
        raise InputError(
            f"Labels of shape {probs.shape[1:]} cannot be aligned with {reference.shape[1:]}. "
            "Pass two segmentations of frames of one size."
        )
    k = len(probs)
    overlap = np.zeros((k, k))
    overlap[: len(reference)] = np.tensordot(reference[:k], probs, ((1, 2), (1, 2)))
    return linear_sum_assignment(overlap, maximize=True)[1]


def renumber(labels: np.ndarray, order: np.ndarray) -> np.ndarray:
    return np.append(np.argsort(order), -1).astype(labels.dtype)[labels]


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
