"""The whole search: propose on any executor, judge, settle the borders, and weigh the rivals."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from ldt_ppl.runtime.threads import map_tasks, serial_blas
from ldt_ppl.search import rivals
from ldt_ppl.search.counting import PAIR_WEIGHTS, PairWeights, criterion
from ldt_ppl.search.judge import WEIGHTS, Weights, terms
from ldt_ppl.search.proposals import propose
from ldt_ppl.search.settling import border_doubt, settled
from ldt_ppl.search.sketch import enlarged
from ldt_ppl.search.surveys import Survey, survey
from ldt_ppl.video.footage import Footage

AUTO_LAYERS = range(1, 7)
SPARE = 3  # K layers are made from draws of K to K + SPARE groups
REPEATS = 3  # draws of each number of groups


@dataclass(frozen=True)
class Found:
    labels: np.ndarray  # (row, col) int8, with every layer in use; -1 where masked out
    alternatives: xr.DataArray  # (alternative, row, col), with `weight` and `border_doubt`
    criterion: xr.DataArray | None  # (n_layers,), if their number was open; the lowest won

    @property
    def n_layers(self) -> int:
        return int(self.labels.max()) + 1


@serial_blas()
def explore(
    footage: Footage,
    n_layers: int | None,
    rng: np.random.Generator,
    executor: Executor | None = None,
    known: np.ndarray | None = None,
    weights: Weights = WEIGHTS,
    pair_weights: PairWeights = PAIR_WEIGHTS,
) -> Found:
    """Segment a video into `n_layers`, at most one for each pixel, or into the best number.
    `known` is (row, col): labels below `n_layers` that bind, and -1 elsewhere."""
    inside = footage.inside
    known = np.where(inside, -1 if known is None else known, -1).astype(np.int8)
    cells, pixels = survey(footage, known)
    fewest = max(int(known.max()) + 1, 1)
    most = max(min(AUTO_LAYERS[-1], len(cells.area)), fewest)
    options = [n_layers] if n_layers else list(range(fewest, most + 1))
    possible = np.minimum(options, len(cells.area))
    pool = candidates(cells, weights, sorted(set(possible)), int(rng.integers(2**63)), executor)
    scores = {k: terms(cells, groupings) @ weights for k, groupings in pool.items()}
    values = criterion(cells, [pool[k][scores[k].argmin()] for k in possible], pair_weights)
    chosen, k = options[values.argmin()], possible[values.argmin()]

    groupings, shares = rivals.distinct(pool[k], scores[k], cells.area)
    small = [settled(pixels, layers) for layers in groupings]
    images = [_complete(enlarged(z, inside.shape), inside, known, chosen) for z in small]
    doubt = enlarged(border_doubt(pixels, small[0]), inside.shape) * (known < 0)
    alternatives = xr.DataArray(
        np.array(images),
        dims=("alternative", "row", "col"),
        coords={
            "weight": ("alternative", shares),
            "border_doubt": (("row", "col"), doubt.astype(np.float32)),
        },
        name="alternatives",
    )
    choice = xr.DataArray(values, {"n_layers": options}, name="criterion")
    return Found(rivals.consensus(alternatives), alternatives, None if n_layers else choice)


def candidates(
    cells: Survey, weights: Weights, sizes: list[int], seed: int, executor: Executor | None = None
) -> dict[int, list[np.ndarray]]:
    """Groupings of the cells, for each number of layers in `sizes`. Those for one number don't
    depend on which others are asked for."""
    jobs = [
        (count, repeat, wanted)
        for count in range(2, min(max(sizes) + SPARE, len(cells.area)) + 1)
        if (wanted := [k for k in sizes if k > 1 and k <= count <= k + SPARE])
        for repeat in range(REPEATS)
    ]
    found = (executor.map if executor else map_tasks)(partial(_job, cells, weights, seed), jobs)
    every = [np.zeros(len(cells.area), np.intp), *(z for some in found for z in some)]
    return {k: [z for z in every if z.max() + 1 == k] for k in sizes}


def _job(
    cells: Survey, weights: Weights, seed: int, job: tuple[int, int, list[int]]
) -> list[np.ndarray]:
    count, repeat, wanted = job
    with serial_blas():
        return propose(cells, weights, count, wanted, np.random.default_rng([seed, count, repeat]))


def _complete(labels: np.ndarray, inside: np.ndarray, known: np.ndarray, k: int) -> np.ndarray:
    """Mask the labels, obey the `known` ones, and give each empty layer half of the largest."""
    free = inside & (known < 0)
    if (known >= 0).any():
        labels = rivals.aligned(labels, rivals.members(known, k))
    labels = np.where(free, labels, known).astype(np.int8)
    for empty in np.setdiff1d(np.arange(k), labels):
        largest = np.flatnonzero(free & (labels == np.bincount(labels[free], minlength=1).argmax()))
        labels.flat[largest[: len(largest) // 2]] = empty
    return labels
