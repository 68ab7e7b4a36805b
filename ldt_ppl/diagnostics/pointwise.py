"""A log-likelihood for each pixel, with its own label summed out."""

import numpy as np
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from scipy.special import log_softmax, logsumexp

from ldt_ppl.distributions.labels import Potts
from ldt_ppl.errors import InputError
from ldt_ppl.labels import potts
from ldt_ppl.runtime.memo import Memo
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.steps.graph import find_texture
from ldt_ppl.steps.reader import Reader


def pixel_log_likelihood(posterior: xr.Dataset, model: pm.Model) -> xr.DataArray:
    """log Σⱼ p(zᵢ = j | neighbours) p(yᵢ | zᵢ = j, states), as (chain, draw, pixel)."""
    model = remove_value_transforms(model)
    fields = [rv for rv in model.free_RVs if isinstance(rv.owner.op, Potts)]
    if len(fields) != 1:
        raise InputError(f"The model has {len(fields)} free Potts variables. Pass one with one.")
    read, memo = Reader(find_texture(model, fields)), Memo()
    summed_out = {read.free[role] for role in read.model.with_labels}
    names = {rv.name for rv in model.free_RVs} - summed_out
    if missing := sorted(names - set(posterior.data_vars)):
        raise InputError(f"The posterior lacks {', '.join(missing)}. Keep these in var_names.")
    draws = {name: posterior[name].transpose("chain", "draw", ...).values for name in names}
    labels = draws[fields[0].name]
    inside = labels[0, 0] >= 0
    require_memory(16.0 * labels.size, "This log-likelihood", "Thin the draws first.")
    result = np.empty((*labels.shape[:2], inside.sum()))
    for at in np.ndindex(labels.shape[:2]):
        point = dict.fromkeys(summed_out, np.empty(0)) | {name: x[at] for name, x in draws.items()}
        given, field = (
            (read.series(point), read.theta(point), read.latents(point)),
            read.field(point),
        )
        table = read.model.label_table(*given, memo)[0]
        pull = potts.neighbor_pull(field, potts.one_hot(labels[at], len(table)))
        prior = log_softmax(pull + field.log_weights[:, None], axis=0)
        result[at] = logsumexp(prior + table, axis=0)[field.inside]
    # A pixel whose neighbours never move can have one value in every draw, and az.loo refuses ties.
    result *= 1 + 1e-11 * np.random.default_rng(0).standard_normal(result.shape)
    coords = {
        "chain": posterior["chain"],
        "draw": posterior["draw"],
        "pixel": np.flatnonzero(inside),
    }
    return xr.DataArray(result, coords=coords, dims=list(coords))
