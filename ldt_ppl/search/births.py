"""Small, thin and faint layers, born from what their surroundings leave unexplained."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from ldt_ppl.labels.estimation import PLAIN
from ldt_ppl.labels.prior import LabelPrior
from ldt_ppl.runtime.threads import together
from ldt_ppl.search.activity import active_patches, innovations
from ldt_ppl.search.lines import ringing_patches
from ldt_ppl.search.patches import (
    LEAST_EVIDENCE,
    SMALLEST,
    SQUARE,
    Birth,
    dot,
    outline_cost,
    widened,
)
from ldt_ppl.search.reduced import block_means, enlarged, step_of
from ldt_ppl.video.footage import Footage
from ldt_ppl.video.grid import OFFSETS, ends

MAX_PIXELS = 512 * 512  # a larger frame is averaged down
FEWEST_FRAMES = 20
OUTLYING = 6.0  # standard deviations of the frame's log variances
RARE = 0.05  # of the frame; more extra variance than this is a region
THICK = 17  # pixels across; the label prior can't wear away a layer as thick as this


class Births(NamedTuple):
    labels: np.ndarray  # (row, col): from 0 in the order of their evidence, or -1
    need_states: bool = False  # some were born from shared activity


def find_births(footage: Footage) -> Births:
    shape, step = footage.inside.shape, step_of(footage.inside.shape, MAX_PIXELS)
    if footage.present.sum() < FEWEST_FRAMES:
        return Births(np.full(shape, -1))
    video = block_means(footage, np.arange(footage.n_frames), step)
    video = video[..., 0] if video.shape[3] == 1 else video.mean(axis=3)
    seen = len(video) - (missing := np.isnan(video)).sum(axis=0)
    video[missing] = 0
    free, kinds = seen >= np.median(seen[seen > 0]) / 2, []
    if free.sum() <= SMALLEST:
        return Births(np.full(shape, -1))
    lines, news = together(partial(ringing_patches, video, free), partial(innovations, video))
    for find in (lambda _: lines, partial(active_patches, news), partial(_noisy_patches, video)):
        kinds.append(find(free) if free.sum() > SMALLEST else [])
        for birth in kinds[-1]:
            free.flat[birth.pixels] = False
    labels = np.full(free.shape, -1)
    for j, birth in enumerate(sorted(sum(kinds, []), key=lambda birth: -birth.evidence)):
        labels.flat[birth.pixels] = j
    return Births(np.where(footage.inside, enlarged(labels, shape, MAX_PIXELS), -1), bool(kinds[1]))


def outlined(prior: LabelPrior, labels: np.ndarray, first: int) -> LabelPrior:
    """Weaken the prior's coupling across the outline of each thin layer from `first` on.

    The couplings that suit regions would wear a faint cell away, pixel by pixel.
    """
    thick = ndimage.minimum_filter(labels, THICK) == ndimage.maximum_filter(labels, THICK)
    thin, coupling = (labels >= first) & ~np.isin(labels, labels[thick]), np.array(prior.coupling)
    for edges, offset in zip(coupling, OFFSETS, strict=True):
        here, there = ends(labels.shape, offset)
        edges[here][(labels[here] != labels[there]) & (thin[here] | thin[there])] = PLAIN
    return replace(prior, coupling=coupling)


def _noisy_patches(video: np.ndarray, free: np.ndarray) -> list[Birth]:
    """Make one layer of the few patches whose pixels change far more than the others.

    Log variances are taken as normal. A texture's vary so widely that none of its patches stands
    out.
    """
    change = dot(video[1:], video[1:]) + dot(video[:-1], video[:-1])
    change = np.maximum(change - 2 * dot(video[1:], video[:-1]), 0)
    logs = np.log(change + 1e-2 * change[free].mean() + 1e-12)
    logs = np.where(free, logs - np.median(logs[free]), 0)
    smooth = ndimage.median_filter(logs, 3)
    spread = np.median(np.abs(logs[free])) / 0.6745 + 1 / len(video)
    odd = (smooth > OUTLYING * spread) & ~widened(~free, 2)
    parts = ndimage.label(odd, SQUARE)[0]
    odd &= np.bincount(parts.ravel())[parts] >= SMALLEST
    evidence = np.sum((logs[odd] / spread) ** 2) / 2 - outline_cost(odd)
    born = evidence > LEAST_EVIDENCE and odd.sum() < RARE * free.sum()
    return [Birth(np.flatnonzero(odd), evidence)] if born else []
