"""Everything about a video that the search needs, whatever the number of layers."""

from dataclasses import dataclass

import numpy as np

from ldt_ppl.search.cells import make_cells
from ldt_ppl.search.features import pixel_features, shared_states
from ldt_ppl.search.objective import Regions, membership
from ldt_ppl.search.sketch import make_sketch, nearest
from ldt_ppl.search.ties import cell_ties
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.grid import OFFSETS
from ldt_ppl.video.signals import correlation, new_in_time, tamed, unit

CELLS = 500
SMALLEST = 6  # pixels in a typical cell of a small frame; with fewer, its features are mostly noise
# Each group's weight in the cost, and the variance below which differences in it count little.
# Twice the variance within cells is added to that floor.
GROUPS = {
    "level": (12.0, 1e-4),
    "activity": (175.0, 25.0),
    "burstiness": (4.0, 1e-4),
    "spectrum": (12.0, 1e-4),
    "rhythm": (95.0, 1e-4),
    "detail_rhythm": (35.0, 1e-4),
    "coherence": (52.0, 1e-4),
    "smoothness": (18.0, 1e-4),
    "orientation": (35.0, 1e-4),
    "reach": (32.0, 1e-4),
    "drift": (15.0, 1e-4),
    "shared_states": (700.0, 0.1),
}


@dataclass(frozen=True)
class Survey:
    regions: Regions  # one for each cell; their areas sum to one
    touching: np.ndarray  # (2, E): the pairs of cells that are neighbours
    cells: np.ndarray  # each sketch pixel's cell, or the nearest one if the pixel is never seen
    step: int  # video pixels along the side of a sketch pixel
    inside: np.ndarray  # (row, col) of the video


def survey(footage: Footage, rng: np.random.Generator) -> Survey:
    """Cut the frame into cells and describe them. No step of this is random."""
    sketch = make_sketch(footage)
    scaled, news = unit(sketch.series, 1e-4), unit(tamed(new_in_time(sketch.series)))
    images = pixel_features(sketch, scaled)
    alike = [correlation(scaled, scaled, o) + correlation(news, news, o) for o in OFFSETS[:2]]
    outline = np.dstack([0.25 * images["spectrum"], 0.15 * images["activity"]])
    count = int(np.clip(sketch.seen.sum() // SMALLEST, 16, CELLS))
    cells = make_cells(1.001 - np.array(alike) / 2, outline, sketch.seen, count)

    owner = cells[sketch.seen]
    member, area = membership(owner), np.bincount(owner)[:, None]
    columns, weights = [], []
    for name, (weight, floor) in GROUPS.items():
        if name in images:
            values = images[name][sketch.seen].astype(float)
            means = member @ values / area
            within = np.mean((values - means[owner]) ** 2, axis=0)
        else:
            means, within = shared_states(sketch, cells), np.zeros(1)
        columns.append((means - means.mean(axis=0)) / np.sqrt(floor + 2 * within))
        weights += [weight / means.shape[1]] * means.shape[1]
    x = np.hstack(columns)
    sums = np.hstack([np.ones(area.shape), x, x**2]) * area / len(owner)
    ties, touching = cell_ties(sketch, cells, scaled, news)
    regions = Regions(sums, ties, np.array(weights))
    return Survey(regions, touching, cells[nearest(sketch.seen)], sketch.step, footage.inside)
