"""Join what looks wrong and what moves wrongly into each frame's log odds of foreground."""

from collections import deque
from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from ldt_ppl.monitoring.images import blurred, grown, moved
from ldt_ppl.monitoring.looks import Looks, Sighting
from ldt_ppl.monitoring.motion import DELAY, NOTHING, Motion
from ldt_ppl.monitoring.texture import CELL, Texture, cells_of, learn_terms
from ldt_ppl.monitoring.training import middle
from ldt_ppl.video.grid import OPENING

SURE = 1.0  # log odds; a patch that moves wrongly is learned, and so fades, if it stays below this
LIVELY = 6.0  # levels: where the scene varies less, colour alone is the better judge
LARGE = 16  # cells: what colour has found of this size needs no help, and would swamp the rest
UNSEEN = -7.0  # the log odds of what a camera's move brings into view


class Watcher:
    """Takes frames one at a time, and gives each one's log odds `DELAY` frames later.

    Args:
        sampled: training frames from all over the clip, (time, channel, row, col).
        last: successive training frames, which are watched as a rehearsal.
        labels: (row, col) layers.
        terms: (layer, offset) local terms, or None to learn them.
        floor: the least noise of a pixel, in levels.
        reach: how many pixels the camera may move.
    """

    def __init__(
        self,
        sampled: np.ndarray,
        last: Iterable[np.ndarray],
        labels: np.ndarray,
        terms: np.ndarray | None,
        floor: float,
        reach: int,
    ) -> None:
        self.looks = Looks(sampled, floor, reach)
        self._suspect = np.zeros(labels.shape, bool)
        self._hidden: deque[np.ndarray] = deque(maxlen=OPENING + 1)
        self._waiting: deque[Sighting] = deque()
        self._motion: Motion | None = None
        rehearsed = [self.looks.see(frame, self._suspect) for frame in last]
        if len(rehearsed) > OPENING + 1 and min(labels.shape) >= 4 * CELL:
            if terms is None:
                terms = learn_terms(np.array([sighting.change for sighting in rehearsed]), labels)
            noise = np.minimum(self.looks.appearance.noise - floor**2, (2 * LIVELY) ** 2)
            self._lively = blurred(noise, 4, cells_of(noise).shape) > LIVELY**2
            self._texture = Texture(terms, labels)
            self._motion = self._rehearse(rehearsed)
            self._texture.restart()
        self.looks.restart()  # the new frames need not follow these
        self._hidden.clear()
        self._flushed = 0

    def _rehearse(self, sightings: list[Sighting]) -> Motion:
        described = [
            (self._texture.describe(s.grey, s.change), self._counted(s)) for s in sightings
        ]
        every, counts = map(np.array, zip(*described[OPENING:], strict=True))
        usual = middle(np.where(counts[:, None], every, np.nan))
        motion = Motion(np.where(np.isnan(usual), every[-1], usual))
        for errors, counted in described[-20:]:
            motion.add(errors, counted, counted)
        motion.restart()
        return motion

    def _counted(self, sighting: Sighting) -> np.ndarray:
        """The cells whose motion can be judged: lively ones, with nothing hidden nearby of late."""
        found, _ = ndimage.label(cells_of(sighting.odds > 0))
        large = np.bincount(found.ravel()) >= LARGE
        large[0] = False
        self._hidden.append(grown(large[found], 2) | grown(cells_of(~sighting.seen), 1))
        return self._lively & ~np.any(self._hidden, axis=0)

    def push(self, frame: np.ndarray) -> np.ndarray | None:
        """The (row, col) log odds of an earlier frame, once there is one to judge."""
        sighting = self.looks.see(frame, self._suspect)
        self._waiting.append(sighting)
        if self._motion:
            errors = self._texture.describe(sighting.grey, sighting.change)
            self._motion.add(errors, self._counted(sighting), ~cells_of(self._suspect))
        return self._judge() if len(self._waiting) > DELAY else None

    def pop(self) -> np.ndarray:
        """The log odds of the earliest frame still waiting, when no more frames will come."""
        nowhere = cells_of(np.zeros_like(self._suspect))
        while self._motion and len(self._waiting) + self._flushed <= DELAY:
            self._motion.add(None, nowhere, nowhere)
            self._flushed += 1
        return self._judge()

    def _judge(self) -> np.ndarray:
        sighting = self._waiting.popleft()
        odds, self._suspect = sighting.odds, np.zeros_like(self._suspect)
        if self._motion and (cells := self._motion.log_odds()).max() > NOTHING:
            motion = blurred(cells, 0.4, odds.shape)
            odds, self._suspect = np.maximum(odds, motion), grown(motion > SURE, 5)
        return moved(np.where(sighting.seen, odds, UNSEEN), *sighting.shift, UNSEEN)
