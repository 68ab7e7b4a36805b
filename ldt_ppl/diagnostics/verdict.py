"""`summary`: whether chains can be trusted."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ldt_ppl.checks import MAX_LAYERS
from ldt_ppl.diagnostics.draws import Draws, disagreement
from ldt_ppl.errors import InputError
from ldt_ppl.labels.stats import stat_dtypes

_APART = 0.9  # two chains are apart at a pixel when their label frequencies differ by this much
_STUCK_SHARE = 0.01


@dataclass(frozen=True, repr=False)
class Summary:
    """`status` is "ok", "stuck", "frozen", "unchecked", "unconverged" or "approximate", and
    `message` says why."""

    status: str
    message: str
    table: pd.DataFrame

    def __repr__(self) -> str:
        return f"{self.status}: {self.message}\n\n{self.table.to_string(float_format='%.2f')}"


def summary(source: Any) -> Summary:
    """Judge the chains on their labels, and on per-draw statistics that depend on neither layer
    order nor state basis. A statistic that never changes gets NaN for its ESS and R-hat."""
    draws = Draws.of(source)
    tree, labels = draws.tree, draws.labels
    if labels.shape[0] < 2 or labels.shape[1] < 4:
        raise InputError("A summary compares chains. Run at least 2, of at least 4 draws each.")
    table = _table(draws)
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
    elif unchecked := [x for x in stat_dtypes(1) if not np.isfinite(table["mean"].get(x, np.nan))]:
        status = "unchecked"
        message = (
            f"sample_stats has no whole record of {unchecked[0]}, so the chains were not judged. "
            "Keep that group, and draw the labels with the MRF step."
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


def _table(draws: Draws) -> pd.DataFrame:
    import arviz as az  # seconds to import, and nothing else here needs it

    stats, rows = draws.stats, {}
    for name in (
        name for name in stat_dtypes(MAX_LAYERS) if name in stats and stats[name].ndim == 2
    ):
        values = stats[name].transpose("chain", "draw", ...).values.astype(float)
        ess = r_hat = np.nan
        if np.ptp(values) and not np.ptp(values, axis=1).any():
            r_hat = np.inf  # each chain stands still, at a value of its own
        elif np.ptp(values):
            with np.errstate(invalid="ignore", divide="ignore"):
                ess, r_hat = float(az.ess(values)), float(az.rhat(values))
        rows[name] = (values.mean(), values.std(), ess, r_hat)
    return pd.DataFrame.from_dict(rows, "index", float, ["mean", "sd", "ess_bulk", "r_hat"])
