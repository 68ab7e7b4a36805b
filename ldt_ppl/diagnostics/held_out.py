"""`compare_scores`: which fit predicts best, and whether the difference is more than chance."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
import xarray as xr

from ldt_ppl.errors import InputError


def compare_scores(scores: Mapping[Hashable, xr.DataArray]) -> pd.DataFrame:
    """For results of `Fit.score` on the same frames: each `score` in nats a value, its `difference`
    from the best, and the `standard_error` of that difference.

    The units are the frames, as pixels are far from independent, and the error allows for the
    correlation of each frame's difference with the next. It is NaN for one frame.

    Example:
        >>> ldt.diagnostics.compare_scores({"local": a.score(later), "ldt": b.score(later)})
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
