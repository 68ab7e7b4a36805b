"""Judge whether MCMC chains have converged."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ldt_ppl.checks import MAX_LAYERS
from ldt_ppl.diagnostics.alignment import align
from ldt_ppl.diagnostics.draws import MEASURES, Draws, disagreement
from ldt_ppl.diagnostics.measures import dynamics, has_parameters
from ldt_ppl.errors import InputError
from ldt_ppl.labels.potts import stat_dtypes
from ldt_ppl.params import DYNAMICS

_APART = 0.9  # two chains are apart at a pixel when their label frequencies differ by this much
_STUCK_SHARE = 0.01  # of the pixels
_REPORTED = ("peak_frequency", "correlation_time", "drift_speed")
_LISTED = 12  # a variable with more elements gets one row, for its worst element
_BASIS_DEPENDENT = (*DYNAMICS, "line_frequency", "loading_spread")


@dataclass(frozen=True, repr=False)
class ChainSummary:
    """The result of `summary`.

    Attributes
    ----------
    status : {"ok", "stuck", "frozen", "unchecked", "unconverged", "approximate"}
        Whether the chains can be trusted.
    message : str
        The reason for the status, and what to do.
    table : pandas.DataFrame
        The `mean`, `sd`, `ess_bulk` and `r_hat` of each quantity.
    """

    status: str
    message: str
    table: pd.DataFrame

    def __repr__(self) -> str:
        return f"{self.status}: {self.message}\n\n{self.table.to_string(float_format='%.2f')}"


def summary(source: Any) -> ChainSummary:
    """Judge whether the chains have converged.

    It looks at the labels, and at statistics of each draw that depend on neither layer order
    nor state basis. Where parameters were drawn, the table also has each layer's `dynamics` and
    every other variable of the posterior; of a large one, its worst element.

    Parameters
    ----------
    source : Fit or xarray.DataTree
        A fit, or what `pm.sample` or `Fit.sample` returned.

    Returns
    -------
    ChainSummary
        A `status`, a `message` and a `table`. A quantity that never changes has NaN for its ESS
        and R-hat.

    Raises
    ------
    InputError
        If there are fewer than 2 chains or 4 draws.

    Examples
    --------
    >>> status = ldt.diagnostics.summary(fit).status
    """
    draws = Draws.of(source)
    labels = draws.labels
    if labels.shape[0] < 2 or labels.shape[1] < 4:
        raise InputError("A summary compares chains. Run at least 2, of at least 4 draws each.")
    of_labels = {
        name: draws.stats[name].transpose("chain", "draw").values
        for name in stat_dtypes(MAX_LAYERS)
        if name in draws.stats and draws.stats[name].ndim == 2
    }
    of_parameters = dict(_parameters(draws))
    rows = {name: _row(values) for name, values in (of_labels | of_parameters).items()}
    table = pd.DataFrame.from_dict(rows, "index", float, ["mean", "sd", "ess_bulk", "r_hat"])
    limit = max(1.1, 1 + 8 / labels.shape[1])  # R-hat of short chains is noisy
    high = table["r_hat"][table["r_hat"] > limit].sort_values(ascending=False)
    apart = float((disagreement(draws.tree) > _APART).sum() / np.sum(labels[0, 0] >= 0))
    unchecked = [x for x in [*stat_dtypes(1), *rows] if np.isnan(table["mean"].get(x, np.nan))]
    if draws.posterior.attrs.get("inference") == "variational":
        status = "approximate"
        message = "These are independent draws from a mean-field approximation, not from chains."
    elif apart > _STUCK_SHARE:
        status = "stuck"
        message = f"The chains stay on different labels at {apart:.1%} of the pixels. Look at "
        if of_parameters:
            message += f"disagreement(). {_disagreements(high, limit, of_parameters.keys())}"
        else:
            message += "disagreement(), and start every chain from a good one, such as fit.labels."
    elif (labels == labels[:, :1]).all() and not of_parameters.keys() & {*high.index}:
        status = "frozen"
        message = (
            "No label ever changed. The posterior may be that sharp, but these chains cannot "
            "show it: see whether chains from other starts end in the same place."
        ) + " They agree on the parameters." * bool(of_parameters)
    elif unchecked:
        status = "unchecked"
        message = (
            f"There is no whole record of {unchecked[0]}, so the chains were not judged. "
            "Keep the sample_stats group, and draw the labels with the MRF step."
        )
    elif len(high):
        status, message = "unconverged", _disagreements(high, limit, of_parameters.keys())
    else:
        status = "ok"
        message = f"The labels move, the chains agree and R-hat is below {limit:.3g}."
    return ChainSummary(status, message, table)


def _disagreements(high: pd.Series, limit: float, parameters: Collection[str]) -> str:
    """A message that says where the chains disagree, and what to do."""
    said = (
        [f"R-hat is {high.iloc[0]:.3g} for {high.index[0]}, above {limit:.3g}."]
        if len(high)
        else []
    )
    if any(name.startswith(("layer_size", "border_length")) for name in high.index):
        said.append("The borders still creep, so take the layers' areas from fit.alternatives.")
    if unsure := [name for name in high.index if name in parameters]:
        said.append(f"Don't report {', '.join(unsure[:4])}{' and others' * (len(unsure) > 4)} yet.")
    if sure := [name for name in parameters if name.startswith(_REPORTED) and name not in unsure]:
        said.append(f"The chains agree on {', '.join(sure)}.")
    return " ".join([*said, "Run longer chains, or hold the labels with pm.do."])


def _parameters(draws: Draws) -> Iterator[tuple[str, np.ndarray]]:
    """Names and (chain, draw) values of what was drawn besides labels, states and pixels."""
    image, posterior = draws.labels.shape[2:], draws.posterior
    paths = (draws.n_layers, draws.n_frames)
    free_basis = "loading_spread" in posterior  # then the matrices are not identified
    measured = posterior.attrs.get("inference") == "bayes" and "correlation_time" in posterior
    names = [
        name
        for name, x in posterior.data_vars.items()
        if image not in (x.shape[2:4], x.shape[3:5], x.shape[2:5])
        and x.shape[2:-1] != paths
        and str(name).rpartition("::")[2] not in ("states", *_BASIS_DEPENDENT * free_basis)
        and not str(name).endswith("gaps")
        and not (measured and name in MEASURES)
    ]
    if not names:
        return
    aligned = align(draws.tree)["posterior"].to_dataset()
    variables = dict(aligned[names].data_vars)
    if has_parameters(draws):
        found = aligned if measured else dynamics(draws.tree)
        variables |= {
            name: found[name] for name in ("correlation_time", "response") if name in found
        }
        if "drift" in found:
            speed = (found["drift"] ** 2).sum("axis", skipna=False) ** 0.5
            drifting = speed.notnull().mean(["chain", "draw"]) > 0.5
            variables["drift_speed"] = speed[..., drifting].fillna(0)
        if (rhythmic := (found["peak_frequency"] > 0).mean(["chain", "draw"]) > 0.5).any():
            variables["peak_frequency"] = found["peak_frequency"][..., rhythmic]
    for name, variable in variables.items():
        x = variable.transpose("chain", "draw", ...)
        places = list(np.ndindex(x.shape[2:]))
        if len(places) > _LISTED:
            values = x.values.reshape(*x.shape[:2], -1).astype(float)
            halves = np.concatenate(np.split(values[:, values.shape[1] % 2 :], 2, axis=1))
            between = halves.mean(axis=1).var(axis=0) / (values.var(axis=(0, 1)) + 1e-300)
            places = [places[between.argmax()]]
        for at in places:
            index = ", ".join(str(x[dim].values[i]) for dim, i in zip(x.dims[2:], at, strict=True))
            yield f"{name}{f'[{index}]' * bool(at)}", x.values[:, :, *at]


def _row(draws: np.ndarray) -> tuple[float, ...]:
    import arviz as az  # seconds to import, and nothing else here needs it

    values, ess, r_hat = draws.astype(float), np.nan, np.nan
    if np.ptp(values) > 0 and not np.ptp(values, axis=1).any():
        r_hat = np.inf  # each chain stands still, at a value of its own
    elif np.ptp(values) > 0:
        with np.errstate(invalid="ignore", divide="ignore"):
            ess, r_hat = float(az.ess(values)), float(az.rhat(values))
    return values.mean(), values.std(), ess, r_hat
