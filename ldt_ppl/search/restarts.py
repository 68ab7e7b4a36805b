"""Run the search: several restarts for each candidate number of layers, on any executor."""

from concurrent.futures import Executor

import numpy as np
import xarray as xr

from ldt_ppl import search
from ldt_ppl.runtime.threads import serial_blas
from ldt_ppl.video.footage import Footage

AUTO_LAYERS = range(1, 7)


def _propose(survey: search.Survey, n_layers: int, seed: int, restart: int) -> search.Proposal:
    with serial_blas():
        return search.propose(survey, n_layers, np.random.default_rng([seed, n_layers, restart]))


def find_labels(
    footage: Footage, n_layers: int | None, rng: np.random.Generator, executor: Executor | None
) -> tuple[np.ndarray, int, xr.DataArray | None]:
    """Starting labels, their number of layers and, if that was open, the criterion's values."""
    candidates = [n_layers] if n_layers else list(AUTO_LAYERS[: footage.inside.sum()])
    survey, seed = search.survey(footage, rng), int(rng.integers(2**63))
    layers, restarts = zip(
        *((k, i) for k in candidates for i in range(search.RESTARTS)), strict=True
    )
    jobs = ([survey] * len(layers), layers, [seed] * len(layers), restarts)
    best: dict[int, search.Proposal] = {}
    for k, found in zip(layers, (executor.map if executor else map)(_propose, *jobs), strict=True):
        if k not in best or found.cost < best[k].cost:
            best[k] = found
    chosen = min(best, key=lambda k: best[k].criterion)
    values = [best[k].criterion for k in candidates]
    criterion = xr.DataArray(values, coords={"n_layers": candidates}, name="criterion")
    return best[chosen].labels, chosen, None if n_layers else criterion
