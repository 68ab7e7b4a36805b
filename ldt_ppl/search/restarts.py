"""The search's answer without its rivals."""

from concurrent.futures import Executor

import numpy as np
import xarray as xr

from ldt_ppl.search.exploration import AUTO_LAYERS, explore
from ldt_ppl.video.footage import Footage

__all__ = ["AUTO_LAYERS", "find_labels"]


def find_labels(
    footage: Footage, n_layers: int | None, rng: np.random.Generator, executor: Executor | None
) -> tuple[np.ndarray, int, xr.DataArray | None]:
    found = explore(footage, n_layers, rng, executor)
    return found.labels, found.n_layers, found.criterion
