"""The whole search: births, then the regions of the rest of the frame, and their rivals."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import xarray as xr
from scipy import special

from ldt_ppl.checks import MAX_LAYERS, label_dtype
from ldt_ppl.errors import VideoWarning
from ldt_ppl.runtime.hooks import warn
from ldt_ppl.runtime.threads import map_tasks, serial_blas
from ldt_ppl.search import rivals
from ldt_ppl.search.births import Births, find_births
from ldt_ppl.search.cell_graph import CellGraph, describe_cells
from ldt_ppl.search.judge import Judge
from ldt_ppl.search.patches import widened
from ldt_ppl.search.proposals import Draw, draw, regrouped
from ldt_ppl.search.reduced import enlarged, nearest
from ldt_ppl.search.settling import settled
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.grid import orientation

MOST_REGIONS = 6  # that are found unasked
LARGE = 0.05  # of the frame
SAME = 0.8  # intersection over union
CRUMBS = 0.01  # of the frame: what births leave is no region if it is less
SPARE = 3  # K regions are made from draws of K to K + SPARE groups
REPEATS = 3  # draws of each number of groups


@dataclass(frozen=True)
class Found:
    alternatives: xr.DataArray  # (alternative, row, col), with `weight` and `doubt`
    criterion: xr.DataArray | None  # (n_layers,), if their number was open; the lowest won
    n_regions: int  # the layers after these were born
    least_states: int = 0  # that each layer needs

    @property
    def labels(self) -> np.ndarray:
        """(row, col), with every layer in use; -1 where masked out."""
        return rivals.consensus(self.alternatives)

    @property
    def n_layers(self) -> int:
        return int(self.alternatives.max()) + 1


@serial_blas()
def explore(
    footage: Footage,
    n_layers: int | None,
    executor: Executor | None = None,
    known: np.ndarray | None = None,
) -> Found:
    """Segment a video into `n_layers`, at most one for each pixel, or into the best number.

    `known` is (row, col): labels below `n_layers` that bind, and -1 elsewhere.

    The result depends on the video alone, and a mirrored video gives the mirrored result.
    """
    known = np.where(footage.inside, -1 if known is None else known, -1).astype(np.int16)
    rows, cols = flip = orientation(footage.video, footage.pixel_mean, footage.inside)
    footage, known = _flipped(footage, flip), known[flip]
    regions = partial(_regions, executor=executor)
    found, plain = None, cache(partial(regions, footage, n_layers, known))
    if n_layers != 1 and known.max() < 0:
        births = find_births(footage)
        if not _are_regions(births.labels, plain):
            found = _with_births(footage, births, n_layers, regions)
    found = found or plain()
    return replace(found, alternatives=found.alternatives[:, rows, cols].copy())


def _flipped(footage: Footage, flip: tuple[slice, slice]) -> Footage:
    inside, mean = footage.inside[flip], footage.pixel_mean[flip]
    return replace(footage, video=footage.video[:, *flip], inside=inside, pixel_mean=mean)


def _are_regions(births: np.ndarray, regions: Callable[[], Found]) -> bool:
    """Each born layer is large, and made of whole regions. Regions have the better borders."""
    born = [births == j for j in range(births.max() + 1)]
    if len(born) > MOST_REGIONS or any(own.mean() < LARGE for own in born):
        return False
    labels = regions().labels
    areas = np.bincount(labels[labels >= 0])
    held = (2 * np.bincount(labels[own], minlength=len(areas)) > areas for own in born)
    same = (np.isin(labels, np.flatnonzero(x)) for x in held)
    return all(np.sum(a & b) > SAME * np.sum(a | b) for a, b in zip(born, same, strict=True))


def _with_births(
    footage: Footage, births: Births, n_layers: int | None, regions: partial[Found]
) -> Found | None:
    """Split what the born layers leave into regions, and number the born layers after them.

    Returns None if `n_layers` is so small that it is better spent on regions.
    """
    labels, inside, count = births.labels, footage.inside, int(births.labels.max()) + 1
    fills = np.sum(inside & ~widened(labels >= 0, 1)) < CRUMBS * inside.sum()
    if fills and count == (n_layers or min(count, MAX_LAYERS)):
        image = np.where(inside, labels[nearest(labels >= 0)], -1)
        sure = None if n_layers else xr.DataArray([0.0], {"n_layers": [count]}, name="criterion")
        return Found(_alternatives(image[None], np.ones(1), 0 * image), sure, 0)
    born = min(count, n_layers - 1 if n_layers else MAX_LAYERS - MOST_REGIONS)
    if born < count and n_layers and n_layers <= MOST_REGIONS:
        return None
    if born < count and not n_layers:
        message = f"Kept the surest {born} of {count} small layers. Crop the video to fit them all."
        warn(message, VideoWarning)
    if fills and born == count:
        return None
    labels, unknown = np.where(labels < born, labels, -1), np.full(inside.shape, -1, np.int16)
    rest = replace(footage, inside=inside & ~widened(labels >= 0, 1))
    found = regions(rest, None, unknown)
    if n_layers and n_layers - born != found.n_regions:
        if max(n_layers - born, born) < found.n_regions:
            return None
        found = regions(rest, n_layers - born, unknown)
    old, criterion = found.alternatives, None if n_layers else found.criterion
    rows, cols = nearest(rest.inside)
    images = np.where(labels < 0, old.values[:, rows, cols], labels + found.n_regions)
    doubt = old.doubt.values * rest.inside
    return Found(
        _alternatives(np.where(inside, images, -1), old.weight.values, doubt),
        None if criterion is None else criterion.assign_coords(n_layers=criterion.n_layers + born),
        found.n_regions,
        int(births.need_states),
    )


def _regions(
    footage: Footage, n_layers: int | None, known: np.ndarray, executor: Executor | None
) -> Found:
    """If their number is open, add one after another until one is not worth its price."""
    cells, pixels = describe_cells(footage, known)
    first = n_layers or max(int(known.max()) + 1, 1)
    last = n_layers or max(min(MOST_REGIONS, len(cells.area)), first)
    judge, pools, worth = Judge(cells), [], list[float]()
    for pool in candidates(cells, min(first, len(cells.area)), executor):
        pools.append((pool, densities := np.array(list(map_tasks(judge.by_cell, pool)))))
        worth.append(densities.sum(axis=1).max() - judge.price(first + len(pools) - 1))
        if worth[-1] < max(worth) or first + len(pools) > last:
            break
    (pool, densities), k = pools[np.argmax(worth)], first + int(np.argmax(worth))
    groupings, shares = rivals.distinct(
        pool, densities.sum(axis=1), judge.shares(densities), cells.area
    )
    inside = footage.inside
    small, doubts = zip(*map_tasks(partial(settled, pixels), groupings), strict=True)
    # Among independent pixels, the model's own posterior can be trusted at a border.
    doubt = enlarged(cells.tied * doubts[0], inside.shape) * (known < 0)
    images = np.array([_complete(enlarged(z, inside.shape), inside, known, k) for z in small])
    tried = {"n_layers": first + np.arange(len(worth))}
    criterion = xr.DataArray(-special.log_softmax(worth), tried, name="criterion")
    return Found(_alternatives(images, shares, doubt), None if n_layers else criterion, k)


def _alternatives(images: np.ndarray, shares: np.ndarray, doubt: np.ndarray) -> xr.DataArray:
    return xr.DataArray(
        images.astype(label_dtype(images.max() + 1)),
        dims=("alternative", "row", "col"),
        coords={"weight": ("alternative", shares), "doubt": (("row", "col"), doubt.astype("f"))},
        name="alternatives",
    )


def candidates(
    cells: CellGraph, first: int, executor: Executor | None = None, seed: int = 0
) -> Iterator[list[np.ndarray]]:
    """Group the cells into `first` layers, then into one more, and so on.

    The groupings for one number don't depend on `first`.
    """
    run, draws = executor.map if executor else map_tasks, dict[tuple[int, int], Draw]()
    for k in itertools.count(first):
        if k == 1:
            yield [np.zeros(len(cells.area), np.intp)]
            continue
        sizes = range(k, min(k + SPARE, len(cells.area)) + 1)
        keys = [(size, repeat) for size in sizes for repeat in range(REPEATS)]
        new = [key for key in keys if key not in draws]
        draws |= zip(new, run(partial(draw, cells, seed), new), strict=True)
        found = run(partial(regrouped, cells, k), [draws[key] for key in keys])
        yield list({layers.tobytes(): layers for some in found for layers in some}.values())


def _complete(labels: np.ndarray, inside: np.ndarray, known: np.ndarray, k: int) -> np.ndarray:
    """Mask the labels, obey the `known` ones, and give each empty layer half of the largest."""
    free = inside & (known < 0)
    if (known >= 0).any():
        labels = rivals.aligned(labels, rivals.members(known, k))
    labels = np.where(free, labels, known).astype(np.int16)
    for empty in np.setdiff1d(np.arange(k), labels):
        largest = np.flatnonzero(free & (labels == np.bincount(labels[free], minlength=1).argmax()))
        labels.flat[largest[: len(largest) // 2]] = empty
    return labels
