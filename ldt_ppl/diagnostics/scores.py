"""Predictive scores: of held-out frames, to compare fits, and of pixels or frames, for ArviZ."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from scipy.special import log_softmax, logsumexp

from ldt_ppl.checks import one_of
from ldt_ppl.diagnostics.posterior import Recorded
from ldt_ppl.distributions.labels import Potts
from ldt_ppl.errors import InputError
from ldt_ppl.labels import potts
from ldt_ppl.runtime.memo import Memo
from ldt_ppl.runtime.memory import require_memory
from ldt_ppl.sampling.reader import Reader
from ldt_ppl.sampling.texture import find_texture
from ldt_ppl.video.footage import seen_values
from ldt_ppl.video.series import Series

SHORTEST_TAIL = 5  # draws; az.loo fits none that is shorter
SCORED = 200  # draws in all, at most, for which the frames are scored


def compare_scores(scores: Mapping[Hashable, xr.DataArray]) -> pd.DataFrame:
    """Compare fits by their scores on the same held-out frames.

    The sampling unit is the frame, as pixels are far from independent. The standard error
    allows for the correlation of each frame's difference with the next.

    Parameters
    ----------
    scores : mapping of name to xarray.DataArray
        Results of `Fit.score`.

    Returns
    -------
    pandas.DataFrame
        For each name, the `score`, its `difference` from the best, and the `standard_error` of
        that difference, all in nats a value. The error is NaN for one frame.

    Raises
    ------
    InputError
        If the scores are not from `Fit.score`, or count different values.

    Examples
    --------
    >>> scores = {k: ldt.fit(video[:35], k).score(video[35:]) for k in (1, 2)}
    >>> table = ldt.diagnostics.compare_scores(scores)
    """
    if not (
        isinstance(scores, Mapping)
        and scores
        and all("n_values" in getattr(x, "attrs", ()) for x in scores.values())
    ):
        raise InputError("scores must map names to results of Fit.score.")
    if len({(x.sizes["time"], x.attrs["n_values"]) for x in scores.values()}) > 1:
        raise InputError(
            "These scores count different values. Score the same frames, under one mask."
        )
    frames = np.array(
        [x.sum("layer").values * len(x) / x.attrs["n_values"] for x in scores.values()]
    )
    gaps = frames - frames[frames.mean(axis=1).argmax()]
    centred, count = gaps - gaps.mean(axis=1, keepdims=True), frames.shape[1]
    squares = np.vecdot(centred, centred)
    rho = np.clip(np.vecdot(centred[:, 1:], centred[:, :-1]) / (squares + 1e-300), 0, 0.9)
    error = np.sqrt(squares / (count * (count - 1) or np.nan) * (1 + rho) / (1 - rho))
    columns = {
        "score": frames.mean(axis=1),
        "difference": gaps.mean(axis=1),
        "standard_error": error,
    }
    return pd.DataFrame(columns, pd.Index(list(scores)))


def add_log_likelihood(
    idata: xr.DataTree, model: pm.Model | None = None, *, by: str = "pixel"
) -> xr.DataTree:
    """Add a log-likelihood to draws, for `az.loo` and `az.compare`.

    By pixel, a whole series is one observation, with its label summed out under the prior's
    conditional given its neighbours. This finds pixels that fit badly. It cannot rank models,
    because the parameters were fitted to the same pixels.

    By frame, each frame of the second half of the (last) clip is one observation, given the frames
    before it, as in `Fit.score`. The pixels' own parameters come from the frames before that half.
    This ranks numbers of layers, models and priors.

    Parameters
    ----------
    idata : xarray.DataTree
        What `pm.sample` returned, or `fit.idata`. It is changed in place.
    model : pymc.Model, optional
        By default the enclosing model. For a fit, pass `fit.to_pymc()`.
    by : {"pixel", "frame"}, default "pixel"
        "frame" takes what `Fit.sample` returned, and no model. It scores at most 200 draws.

    Returns
    -------
    xarray.DataTree
        `idata`, with a `log_likelihood` group of shape (chain, draw, pixel), in nats. `pixel`
        is the index into the flattened image. By frame, the last dim is `time`.

    Raises
    ------
    InputError
        If the posterior lacks a variable, or the model has not exactly one free Potts variable.

    Examples
    --------
    >>> with fit.to_pymc():
    ...     idata = pm.sample(20, tune=20, chains=1, initvals={"labels": fit.labels})
    ...     idata = ldt.diagnostics.add_log_likelihood(idata)
    """
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise InputError("idata has no posterior. Pass fit.idata, or what pm.sample returned.")
    if one_of(by, "by", ("pixel", "frame")) == "pixel":
        posterior = idata["posterior"].to_dataset().reset_coords()
        values = pixel_log_likelihood(posterior, pm.modelcontext(model))
    elif model is None:
        values = frame_log_likelihood(Recorded(idata))
    else:
        raise InputError("by='frame' reads the video from the draws. Leave out the model.")
    idata["log_likelihood"] = xr.DataTree(values.to_dataset())
    return idata


def frame_log_likelihood(draws: Recorded) -> xr.DataArray:
    """Compute log p(frame | earlier frames, draw), as (chain, draw, time).

    The frames are those of the last clip's second half.
    """
    cut, posterior = (draws.edges[-2:].sum() + 1) // 2, draws.posterior
    draws.unseen_after(cut)
    past, later = draws.footage(cut), draws.video.values[cut:]
    if not (seen := seen_values(later, draws.inside)).any():
        raise InputError("The second half of the last clip has no values. Fit a longer clip.")
    following = Series.from_video(later, past.pixel_mean, seen)
    chains, length = posterior.sizes["chain"], posterior.sizes["draw"]
    kept = np.arange(0, length, -(-chains * length // SCORED))
    places = [(chain, draw) for chain in range(chains) for draw in kept]
    frames = [
        predictor.log_predictive(following).sum(axis=0)[following.present]
        for predictor in draws.predictors(Series.of(past), places)
    ]
    coords = {"chain": posterior["chain"].values, "draw": posterior["draw"].values[kept]}
    coords["time"] = cut + np.flatnonzero(following.present)
    values = np.reshape(frames, (chains, len(kept), -1))
    return xr.DataArray(values, coords=coords, dims=list(coords), name="video")


def pixel_log_likelihood(posterior: xr.Dataset, model: pm.Model) -> xr.DataArray:
    """Compute log Σⱼ p(zᵢ = j | neighbours) p(yᵢ | zᵢ = j, states), as (chain, draw, pixel)."""
    model = remove_value_transforms(model)
    fields = [rv for rv in model.free_RVs if isinstance(rv.owner.op, Potts)]
    if len(fields) != 1:
        raise InputError(f"The model has {len(fields)} free Potts variables. Pass one with one.")
    texture = find_texture(model, fields)
    read, memo = Reader(texture), Memo()
    summed_out = {read.free[role] for role in read.with_labels if role in read.free}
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
        table, field = read.table(point, memo)[0], read.field(point)
        pull = potts.neighbor_pull(field, potts.one_hot(labels[at], len(table)))
        pull += field.bias if field.bias.size else 0.0
        prior = log_softmax(pull + field.log_weights[:, None], axis=0)
        result[at] = logsumexp(prior + table, axis=0)[field.inside]
    # az.loo raises an error if a pixel's lowest values are all equal, as they are where nothing
    # that it depends on ever moves. Only those pixels have their ties broken, in the last digits.
    by_pixel = result.reshape(-1, result.shape[-1])
    tied = np.sum(by_pixel == by_pixel.min(axis=0), axis=0) >= SHORTEST_TAIL
    by_pixel[:, tied] *= 1 + 1e-11 * np.random.default_rng(0).standard_normal(
        (len(by_pixel), tied.sum())
    )
    coords = {
        "chain": posterior["chain"],
        "draw": posterior["draw"],
        "pixel": np.flatnonzero(inside),
    }
    return xr.DataArray(result, coords=coords, dims=list(coords), name=texture.video)
