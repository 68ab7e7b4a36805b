"""Checks of label images, on top of ArviZ, which misreads them.

ArviZ gives a label that never moves a perfect effective sample size, and takes chains that only
number their layers differently for chains that disagree. The functions here take a `Fit`, or what
`pm.sample` returned for a model whose Potts variable is named "labels".
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy.special import entr

from ldt_ppl.checks import MAX_LAYERS, label_image
from ldt_ppl.diagnostics import alignment
from ldt_ppl.diagnostics.pointwise import pixel_log_likelihood
from ldt_ppl.errors import InputError
from ldt_ppl.labels.agreement import adjusted_rand_index, rand_index
from ldt_ppl.labels.matching import best_order, frequencies, renumber
from ldt_ppl.labels.stats import stat_dtypes
from ldt_ppl.result import Result

__all__ = [
    "add_log_likelihood",
    "adjusted_rand_index",
    "align",
    "disagreement",
    "entropy",
    "rand_index",
    "summary",
]

_APART = 0.9  # two chains are apart at a pixel when their label frequencies differ by this much
_STUCK_SHARE = 0.01


def _tree(source: Any) -> xr.DataTree:
    tree = source.idata if isinstance(source, Result) else source
    if not (isinstance(tree, xr.DataTree) and "labels" in tree.children.get("posterior", ())):
        raise InputError("Pass a Fit, or a result of pm.sample whose posterior has 'labels'.")
    return tree


def _label_draws(tree: xr.DataTree) -> tuple[np.ndarray, int]:
    posterior = tree["posterior"].to_dataset()
    labels = posterior["labels"].transpose("chain", "draw", ...).values
    return labels, max(int(labels.max()) + 1, posterior.sizes.get("layer", 0))


def _chain_probs(source: Any) -> np.ndarray:
    """(chain, layer, row, col) label frequencies, as the chains number their layers."""
    labels, k = _label_draws(_tree(source))
    return np.stack([frequencies(chain, k) for chain in labels])


def _aligned_probs(source: Any) -> np.ndarray:
    chains = _chain_probs(source)
    return np.stack([probs[best_order(probs, chains[0])] for probs in chains])


def _probs(source: Any) -> np.ndarray:
    if isinstance(source, Result):
        return source.label_probs.values
    if isinstance(source, xr.DataTree):
        return _aligned_probs(source).mean(axis=0)
    image = label_image(source, "labels")
    return frequencies(image[None], max(int(image.max()) + 1, 1))


def _map(values: np.ndarray, probs: np.ndarray, name: str) -> xr.DataArray:
    return xr.DataArray(np.where(probs.any(axis=0), values, np.nan), dims=("row", "col"), name=name)


def align(source: Any, reference: Any = None) -> Any:
    """A copy of a `Fit`, a `pm.sample` result or a label image, with its layers renumbered to
    match `reference`, which may be any of the three. Each chain of a `pm.sample` result is
    renumbered on its own, by default to match the first."""
    if isinstance(source, xr.DataTree):
        chains = _chain_probs(source)
        target = chains[0] if reference is None else _probs(reference)
        return alignment.reorder_chains(source, [best_order(p, target) for p in chains])
    if reference is None:
        raise InputError("Only chains can be aligned with each other. Pass a reference.")
    probs, target = _probs(source), _probs(reference)
    if isinstance(source, Result):
        return alignment.reorder_fit(source, best_order(probs, target))
    probs = np.pad(probs, ((0, max(len(target) - len(probs), 0)), (0, 0), (0, 0)))
    labels = renumber(label_image(source, "labels"), best_order(probs, target))
    return xr.DataArray(labels, dims=("row", "col"), name="labels")


def entropy(source: Any) -> xr.DataArray:
    """Each pixel's label entropy in bits, over all chains once aligned. NaN where left out."""
    probs = _probs(source)
    return _map(entr(probs).sum(axis=0) / np.log(2), probs, "entropy")


def disagreement(source: Any) -> xr.DataArray:
    """The largest gap between two aligned chains in how often they give a pixel some label: 0 if
    they agree, 1 if each is sure of another. NaN where left out."""
    chains = _aligned_probs(source)
    return _map(np.ptp(chains, axis=0).max(axis=0), chains[0], "disagreement")


@dataclass(frozen=True, repr=False)
class Summary:
    """`status` is "ok", "stuck", "frozen", "unconverged" or "approximate"; `message` says why."""

    status: str
    message: str
    table: pd.DataFrame

    def __repr__(self) -> str:
        return f"{self.status}: {self.message}\n\n{self.table.to_string(float_format='%.2f')}"


def summary(source: Any) -> Summary:
    """Judge the chains on their labels, and on per-draw statistics that depend on neither layer
    order nor state basis. A statistic that never changes gets NaN for its ESS and R-hat."""
    tree = _tree(source)
    labels, _ = _label_draws(tree)
    if labels.shape[0] < 2 or labels.shape[1] < 4:
        raise InputError("A summary compares chains. Run at least 2, of at least 4 draws each.")
    table = _table(tree)
    limit = max(1.1, 1 + 8 / labels.shape[1])  # R-hat of short chains is noisy
    apart = float((disagreement(tree) > _APART).sum() / np.sum(labels[0, 0] >= 0))
    if tree["posterior"].attrs.get("inference") == "variational":
        status = "approximate"
        message = "These are independent draws from a mean-field approximation, not from chains."
    elif apart > _STUCK_SHARE:
        status = "stuck"
        message = (
            f"The chains stay on different labels at {apart:.1%} of the pixels. Look at "
            "disagreement(), and start every chain from a good segmentation, such as fit.labels."
        )
    elif (labels == labels[:, :1]).all():
        status = "frozen"
        message = (
            "No label ever changed. The posterior may be that sharp, but these chains cannot "
            "show it: see whether chains from other starts end in the same place."
        )
    elif (table["r_hat"] > limit).any():
        status = "unconverged"
        message = (
            f"R-hat is {table['r_hat'].max():.3g} for {table['r_hat'].idxmax()}, above "
            f"{limit:.3g}. Run longer chains."
        )
    else:
        status, message = (
            "ok",
            f"The labels move, the chains agree and R-hat is below {limit:.3g}.",
        )
    return Summary(status, message, table)


def _table(tree: xr.DataTree) -> pd.DataFrame:
    import arviz as az  # seconds to import, and nothing else here needs it

    stats = tree.children.get("sample_stats", xr.DataTree())
    rows = {}
    for name in (name for name in stat_dtypes(MAX_LAYERS) if name in stats):
        values = stats[name].transpose("chain", "draw").values.astype(float)
        ess = r_hat = np.nan
        if np.ptp(values, axis=1).any():
            with np.errstate(invalid="ignore", divide="ignore"):
                ess, r_hat = float(az.ess(values)), float(az.rhat(values))
        rows[name] = (values.mean(), values.std(), ess, r_hat)
    return pd.DataFrame.from_dict(rows, "index", float, ["mean", "sd", "ess_bulk", "r_hat"])


def add_log_likelihood(idata: xr.DataTree, model: pm.Model | None = None) -> xr.DataTree:
    """Add a `log_likelihood` group for `az.loo` to `idata`, and return it.

    Each pixel's whole series is one observation, with its label summed out under the prior's
    conditional given its neighbours. `pixel` is the index into the flattened image. This finds
    pixels that fit badly. It cannot rank models or numbers of layers, because the parameters were
    fitted to the same pixels: use `Fit.score` for that.

    `model` defaults to the enclosing one. For a fit, pass `fit.idata` and `fit.to_pymc()`.
    """
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise InputError("idata has no posterior. Pass fit.idata, or what pm.sample returned.")
    values = pixel_log_likelihood(idata["posterior"].to_dataset(), pm.modelcontext(model))
    idata["log_likelihood"] = xr.DataTree(xr.Dataset({"video": values}))
    return idata
