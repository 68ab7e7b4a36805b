"""The labels and the label prior that a track starts from.

Single-site sweeps only polish borders, so this decides the regions. `fit`'s search segments the
whole clip, and a few windows of it in which little moves. Each segmentation grows through time on
coarse cells, and the best wins. Fine cells place its borders, unless moving gains little.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ldt_ppl.errors import InputError
from ldt_ppl.labels.prior import LabelPrior
from ldt_ppl.runtime.hooks import collecting
from ldt_ppl.runtime.progress import Report
from ldt_ppl.search import Found, explore
from ldt_ppl.tracking.cells import Cells
from ldt_ppl.tracking.grouping import Grouper, Grouping, indicators
from ldt_ppl.tracking.volumes import enlarged, shrunk
from ldt_ppl.video.footage import Footage, check_footage

WINDOW, MOST_WINDOWS = 14, 4  # the frames in one, and their number
CLEARLY = 0.25  # a gain in the score, where the layers are equally large
COUPLING = 2.0  # between neighbours in a frame, for each channel, where ties are typical


def explored(
    footage: Footage, n_layers: int | None, report: Report
) -> list[tuple[slice, np.ndarray]]:
    """The frames and the (row, col) labels of the whole clip, and then of each window.

    If the number of layers is open, it is the most that any window shows, as layers come and go.
    Over the whole clip, the area that a layer sweeps can pass for one more.
    """
    count = min(footage.n_frames // WINDOW, MOST_WINDOWS) * (footage.n_frames >= 2 * WINDOW)
    starts = ((np.arange(count) + 0.5) * footage.n_frames / max(count, 1) - WINDOW / 2).astype(int)
    parts = [(slice(None), footage)]
    for window in (slice(start, start + WINDOW) for start in starts):
        with suppress(InputError), collecting():  # nothing may move in it, or be seen
            part = check_footage(footage.video[window], ~footage.inside)
            inner = [t - window.start for t in footage.restarts if window.start < t < window.stop]
            parts.append((window, replace(part, rounding=footage.rounding, restarts=tuple(inner))))
    found: list[Found] = []
    for _, part in parts:
        report("Finding a start", len(found), len(parts))
        found.append(explore(part, n_layers))
    k = max(one.n_layers for one in found[1:] or found)
    return [
        (window, (one if one.n_layers == k else explore(part, k)).labels)
        for (window, part), one in zip(parts, found, strict=True)
    ]


def grown(cells: tuple[Cells, Cells], seeds: Iterable[np.ndarray], k: int) -> np.ndarray:
    """Grow each of some (time, row, col) labels, which are -1 where unknown, and return the best.

    One that loses a layer comes last. The first stands, if nothing gains by moving.
    """
    grouper, found, first = Grouper(cells[0]), [], None
    for seed in seeds:
        probs = grouper.relax(grouper.relax(_in_cells(seed, cells[0], k), 8, 1.0), 3, 2.0)
        found.append(grouper.judged(probs.argmax(axis=0), k))
        first = seed if first is None else first
    best = max(found, key=lambda one: (len(np.unique(one.labels)), one.score))
    return _placed(cells, grouper, best, np.asarray(first), k)


def _in_cells(labels: np.ndarray, cells: Cells, n_layers: int) -> np.ndarray:
    return np.array([shrunk(labels == j, cells.steps).ravel() for j in range(n_layers)])


def _placed(
    cells: tuple[Cells, Cells], grouper: Grouper, found: Grouping, first: np.ndarray, k: int
) -> np.ndarray:
    """Turn a grouping of cells into labels for each pixel.

    Unless `found` is clearly better for moving, they hold still, and are then the `first` ones if
    those are complete: their borders have seen every frame.
    """
    member = indicators(found.labels, k)
    sizes = member[:, grouper.known].mean(axis=1)
    margin = CLEARLY * k * sizes[sizes > 0].min()  # a small layer has little to gain
    still = any(
        grouper.judged(grouper.relax(probs, 4, 1.5, still=True).argmax(axis=0), k).score
        > found.score - margin
        for probs in (_in_cells(first, cells[0], k), member)
    )
    if still and (first[:, cells[0].inside] >= 0).all():
        return first
    fine = Grouper(cells[1], in_time=1.5, in_space=1.2)
    probs = enlarged(member.reshape(k, *grouper.shape), fine.shape, (2, 2, 2))
    probs = fine.relax(probs.reshape(k, -1), 3, 2.5, still).reshape(probs.shape)
    labels = enlarged(probs, first.shape, cells[1].steps).argmax(axis=0).astype(np.int16)
    return np.broadcast_to(labels[0], labels.shape) if still else labels


def frame_coupling(labels: np.ndarray, edges: np.ndarray, n_layers: int) -> float:
    """The log odds of a pixel's keeping its label for a frame, against taking a given other one."""
    pairs = (labels[1:] >= 0) & _continues(edges)[:-1, None, None]
    changes = np.sum((labels[1:] != labels[:-1]) & pairs)
    odds = (pairs.sum() - changes + 1) * max(n_layers - 1, 1) / (changes + 1)
    return max(float(np.log(odds)), 0.0)


def label_prior(footage: Footage, fine: Cells, between_frames: float) -> LabelPrior:
    """Like the likelihood, the couplings count each channel as evidence of its own."""
    shape = footage.video.shape[:3]
    coupling = np.empty((5, *shape), np.float32)
    coupling[:4] = COUPLING * enlarged(fine.ties, shape, fine.steps)
    coupling[4] = between_frames * _continues(footage.edges)[:, None, None]
    coupling *= footage.video[0, 0, 0].size
    return LabelPrior(coupling, neighbors=8)


def _continues(edges: np.ndarray) -> np.ndarray:
    """(time,): the next frame belongs to the same clip."""
    return ~np.isin(np.arange(edges[-1]) + 1, edges)
