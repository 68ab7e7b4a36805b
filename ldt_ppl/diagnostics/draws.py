"""The label draws of a fit or of a `pm.sample` result, whatever their name, and maps of them."""

import re
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from scipy.special import entr

from ldt_ppl.checks import label_image
from ldt_ppl.errors import InputError
from ldt_ppl.labels.matching import best_order, frequencies
from ldt_ppl.record import FitRecord

MEASURES = ("peak_frequency", "correlation_time", "drift", "area", "response")


class Draws(NamedTuple):
    """Posterior draws, with the variable that holds the labels identified."""

    tree: xr.DataTree
    name: str  # of the labels
    stats: dict[str, xr.DataArray]  # without the prefix that a Zarr trace gives them
    coordinates: list[str]  # drawn arrays that the source holds as coordinates; here as variables

    @classmethod
    def of(cls, source: Any) -> "Draws":
        tree = getattr(source, "idata", source)
        if not (isinstance(tree, xr.DataTree) and "posterior" in tree.children):
            raise InputError("Pass a Fit, or a result of pm.sample that has a posterior.")
        posterior = tree["posterior"].to_dataset()
        hidden = [str(k) for k, x in posterior.coords.items() if x.ndim > 2 and "draw" in x.dims]
        if hidden:
            tree = tree.copy()
            tree["posterior"] = xr.DataTree(posterior.reset_coords(hidden))
        images = {str(k): x for k, x in tree["posterior"].data_vars.items() if x.ndim >= 4}
        names = [k for k in images if k.rpartition("::")[2] == "labels"]
        names = names or [k for k, x in images.items() if x.dtype in (np.int8, np.int16)]
        if len(names) != 1:
            raise InputError(
                f"The posterior has {len(names)} label images{f', {names}' * bool(names)}. Keep "
                "exactly one Potts variable in it, or name the one that you mean 'labels'."
            )
        stats = tree.children.get("sample_stats", xr.DataTree()).data_vars
        plain = {re.sub(r"^sampler_\d+__", "", str(k)): stats[k] for k in stats}
        return cls(tree, names[0], plain, hidden)

    @property
    def posterior(self) -> xr.Dataset:
        return self.tree["posterior"].to_dataset()

    @property
    def labels(self) -> np.ndarray:
        return self.posterior[self.name].transpose("chain", "draw", ...).values

    @property
    def n_layers(self) -> int:
        sizes = sum(name.startswith("layer_size_") for name in self.stats)
        return max(int(self.labels.max()) + 1, self.posterior.sizes.get("layer", 0), sizes)

    @property
    def n_frames(self) -> int:
        """The number of frames, or 0 if the draws do not show it."""
        observed = self.tree.children.get("observed_data", xr.DataTree()).data_vars.values()
        lengths = [len(x) for x in observed if x.ndim >= 3]
        known = self.posterior.sizes.get("time") or self.posterior.attrs.get("frames")
        return int(known or max(lengths, default=0))

    def probs(self) -> np.ndarray:
        """(chain, layer, row, col) label frequencies, as the chains number their layers."""
        k = self.n_layers
        return np.stack([frequencies(chain, k) for chain in self.labels])

    def aligned_probs(self) -> np.ndarray:
        """`probs`, with each chain's layers renumbered to match the first chain."""
        chains = self.probs()
        return np.stack([probs[best_order(probs, chains[0])] for probs in chains])


def probs_of(source: Any) -> np.ndarray:
    """(layer, row, col) label probabilities of a fit, of draws or of a label image."""
    if isinstance(source, FitRecord):
        return source.label_probs.values
    if isinstance(source, xr.DataTree):
        return Draws.of(source).aligned_probs().mean(axis=0)
    image = label_image(source, "labels")
    return frequencies(image[None], max(int(image.max()) + 1, 1))


def _map(values: np.ndarray, probs: np.ndarray, name: str) -> xr.DataArray:
    dims = ("time", "row", "col")[-values.ndim :]
    return xr.DataArray(np.where(probs.any(axis=0), values, np.nan), dims=dims, name=name)


def entropy(source: Any) -> xr.DataArray:
    """Return the entropy of each pixel's label, over all chains once they are aligned.

    Parameters
    ----------
    source : Fit or xarray.DataTree
        A fit, or what `pm.sample` or `Fit.sample` returned.

    Returns
    -------
    xarray.DataArray, shape (row, col)
        In bits. NaN at pixels that are left out.

    Raises
    ------
    InputError
        If the posterior has not exactly one label image.

    Examples
    --------
    >>> bits = ldt.diagnostics.entropy(fit)
    """
    probs = probs_of(source)
    return _map(entr(probs).sum(axis=0) / np.log(2), probs, "entropy")


def disagreement(source: Any) -> xr.DataArray:
    """Return how far the chains disagree on each pixel's label.

    Parameters
    ----------
    source : Fit or xarray.DataTree
        A fit, or what `pm.sample` or `Fit.sample` returned.

    Returns
    -------
    xarray.DataArray, shape (row, col)
        The largest gap between two aligned chains in how often they give the pixel some label:
        0 if they agree, 1 if each is sure of another. NaN at pixels that are left out.

    Raises
    ------
    InputError
        If the posterior has not exactly one label image.

    Examples
    --------
    >>> apart = ldt.diagnostics.disagreement(fit.idata) > 0.5
    """
    chains = Draws.of(source).aligned_probs()
    return _map(np.ptp(chains, axis=0).max(axis=0), chains[0], "disagreement")
