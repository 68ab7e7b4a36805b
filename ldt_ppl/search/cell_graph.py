"""Everything about a video that the search needs, whatever the number of layers."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy import ndimage

from ldt_ppl.runtime.threads import together
from ldt_ppl.search.borders import border_cues, touching_pairs
from ldt_ppl.search.cells import make_cells
from ldt_ppl.search.descriptors import DESCRIPTORS, cell_descriptors
from ldt_ppl.search.features import pixel_features
from ldt_ppl.search.reduced import Reduced, enlarged, nearest, reduce_video
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.grid import OFFSETS
from ldt_ppl.video.signals import TINY, correlation, dot, new_in_time, tamed, unit

CELLS = 500
TIED = 0.15  # a mean correlation of neighbours, from which on they are far from independent
# If they are independent, as the shared-state models assume, the other evidence is mostly noise.
EMPHASIS = 20.0
GRAIN = 4.0  # pixels over which a preferred direction is measured
STILL = 0.2  # of the frame's mean energy: a cell with this much counts half
SMALLEST = 6  # pixels in a typical cell of a small frame; with fewer, its features are mostly noise


@dataclass(frozen=True)
class CellGraph:
    area: np.ndarray  # (cell,), which sums to one
    descriptors: np.ndarray  # (descriptor, cell, coordinate)
    tied: float  # from 0, if neighbouring pixels are uncorrelated, to 1
    touching: np.ndarray  # (2, E): the pairs of cells that are neighbours
    lengths: np.ndarray  # (E,): of their borders, in sides of the frame
    sharpness: np.ndarray  # (E,): of their borders; 0 is usual, and from 1 on they cost nothing
    places: np.ndarray  # (cell, 2): their centres, in sides of a typical cell
    motion: np.ndarray  # (cell,): from 0 for a cell that stands still, to 1
    known: np.ndarray  # (cell,): the layer that the caller gave, or -1

    @cached_property
    def emphasis(self) -> np.ndarray:
        """(descriptor,): 1, but for the shared states of independent pixels.

        Those don't show how loud a cell is, so they yield where the activity differs more.
        """
        spread = dict(zip(DESCRIPTORS, (self.area @ self.descriptors**2).max(axis=1), strict=True))
        lead = min(spread["shared_states"] / (spread["activity"] + TINY), 1)
        return 1 + EMPHASIS * (lead * (1 - self.tied)) ** 2 * np.equal(DESCRIPTORS, "shared_states")


@dataclass(frozen=True)
class Pixels:
    """The reduced video's pixels. One that is never seen stands for the nearest one that is."""

    cells: np.ndarray  # (row, col)
    features: np.ndarray  # (row, col, feature)
    alike: np.ndarray  # (2, row, col): the correlation with the next pixel, right and down
    seen: np.ndarray  # (row, col)
    frames: int


def describe_cells(footage: Footage, known: np.ndarray | None = None) -> tuple[CellGraph, Pixels]:
    """Cut the frame into cells and describe them. No step of this is random."""
    reduced = reduce_video(footage)
    scaled = unit(reduced.series, 1e-4)
    images, alike = together(
        partial(pixel_features, reduced, scaled), partial(_alike, reduced, scaled)
    )
    outline = np.dstack([0.25 * images["spectrum"], 0.15 * images["activity"]])
    count = int(np.clip(reduced.seen.sum() // SMALLEST, 16, CELLS))
    # Scan lines and ripples favour one direction, which would draw the cells out into streaks.
    grain = ndimage.gaussian_filter(alike - alike.mean(axis=0), GRAIN, axes=(1, 2))
    cells = make_cells(np.maximum(1 - alike + grain, 0) + 1e-3, outline, reduced.seen, count)
    area, filled = np.bincount(cells[reduced.seen]), cells[nearest(reduced.seen)]
    touching = touching_pairs(filled)
    descriptors = cell_descriptors(reduced, cells, touching, images)
    models = descriptors[DESCRIPTORS.index("local_model")]
    lengths, sharpness = border_cues(filled, touching, scaled, reduced.seen, models)
    features = np.dstack(list(images.values())).astype(np.float32)[nearest(reduced.seen)]
    energy = dot(reduced.series, reduced.series) * reduced.seen + TINY
    tied = float(np.clip(np.average(alike.mean(axis=0), weights=energy) / TIED, 0, 1))
    places = np.array(ndimage.center_of_mass(reduced.seen, cells, np.arange(len(area))))
    graph = CellGraph(
        area=area / area.sum(),
        descriptors=descriptors,
        tied=tied,
        touching=touching,
        lengths=lengths,
        sharpness=sharpness,
        places=places / np.sqrt(area.mean()),
        motion=_motion(reduced, cells),
        known=_known_cells(filled, known),
    )
    return graph, Pixels(filled, features, alike, reduced.seen, scaled.shape[-1])


def _motion(reduced: Reduced, cells: np.ndarray) -> np.ndarray:
    """Each cell's energy, or that of its changes if it is more, against the frame's.

    What stands still has only the codec's noise to be described by, and that makes no layer.
    """
    energies = (dot(x, x) + TINY for x in (reduced.series, np.diff(reduced.series)))
    each = np.arange(cells.max() + 1)
    energy = np.max([ndimage.mean(x, cells, each) / x[reduced.seen].mean() for x in energies], 0)
    return energy / (energy + STILL)


def _alike(reduced: Reduced, scaled: np.ndarray) -> np.ndarray:
    news = unit(tamed(new_in_time(reduced.series)))
    both = [correlation(scaled, scaled, o) + correlation(news, news, o) for o in OFFSETS[:2]]
    return np.array(both) / 2


def _known_cells(cells: np.ndarray, known: np.ndarray | None) -> np.ndarray:
    """The layer that most of each cell's `known` pixels have, or -1."""
    if known is None:
        return np.full(cells.max() + 1, -1)
    votes = np.zeros((cells.max() + 1, known.max() + 2))
    np.add.at(votes, (enlarged(cells, known.shape), known + 1), known >= 0)
    return votes.argmax(axis=1) - 1
