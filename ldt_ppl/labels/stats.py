"""Numbers that describe one draw and depend on neither layer order nor state basis."""

import numpy as np

from ldt_ppl.labels import potts


def stat_dtypes(n_layers: int) -> dict[str, type]:
    counts = ["border_length", "flips", *(f"layer_size_{rank}" for rank in range(n_layers))]
    return {"log_joint": float, "data_log_likelihood": float} | dict.fromkeys(counts, int)


def draw_stats(
    field: potts.Field,
    table: np.ndarray,
    labels: np.ndarray,
    before: np.ndarray,
    state_log_prior: float,
) -> dict[str, float]:
    """`labels` and `before`, the last draw's, are flat."""
    likelihood, prior, border, sizes = potts.describe(field, table, labels)
    values = [likelihood + prior + state_log_prior, likelihood, border, np.sum(labels != before)]
    return dict(zip(stat_dtypes(len(table)), [*values, *np.sort(sizes)[::-1]], strict=True))
