"""Find what looks wrong in a frame, and learn the scene from the rest of it."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from ldt_ppl.monitoring import outlines
from ldt_ppl.monitoring.appearance import RATE, Appearance
from ldt_ppl.monitoring.images import blurred, grown
from ldt_ppl.monitoring.smoothing import smoothed
from ldt_ppl.monitoring.training import usual_look
from ldt_ppl.monitoring.view import View, aligned

COST = 1.0  # nats against each foreground pixel
TRUSTED = 5.0  # nats; one pixel's evidence beyond this counts a tenth, as neighbours err together
CARRIED = 0.5  # of the last frame's log odds, up to 2 nats, are this frame's prior
DOUBTFUL = -1.5  # log odds; a region that falls short by less than this is not learned either
PATIENCE = 25  # frames for which a place that something has left stays foreground
HASTE = 3.0  # how many times faster than usual a patch of light is learned


class Sighting(NamedTuple):
    """One frame, moved back by `shift` onto the usual picture. Arrays are (row, col)."""

    shift: tuple[int, int]
    odds: np.ndarray  # log odds of foreground
    seen: np.ndarray
    grey: np.ndarray  # as expected, where it was not seen
    change: np.ndarray  # of the grey frame, from what was expected


class Looks:
    def __init__(self, frames: np.ndarray, floor: float, reach: int) -> None:
        """From (time, channel, row, col) training frames. The camera may move by `reach` pixels."""
        picture, cov, changes = usual_look(frames, floor, reach)
        self.appearance, self._reach = Appearance(picture, cov, floor), reach
        self._edges = outlines.usual_edges(changes[:: -(-len(changes) // 16)])
        self.restart()

    def restart(self) -> None:
        self._odds = np.full(self._edges.shape, -2, np.float32)
        self._left_for = np.zeros(self._edges.shape, np.int16)

    def _aligned(self, frame: np.ndarray) -> tuple[tuple[int, int], np.ndarray, View, np.ndarray]:
        """As `aligned`, with the gaps filled in as expected, and then where there were none."""
        model = self.appearance
        noise = np.where(self._odds > 0, np.inf, model.noise)
        shift, frame, view = aligned(frame, model.picture, noise, self._reach)
        seen = ~np.isnan(frame[0]) & np.isfinite(model.noise)
        return shift, frame if seen.all() else np.where(seen, frame, view.expected), view, seen

    def is_familiar(self, frame: np.ndarray) -> bool:
        """Whether most of a frame is usual, and shows the picture if the training frames did."""
        model, (_, frame, view, seen) = self.appearance, self._aligned(frame)
        if not seen.any() or np.mean(model.evidence(frame, view)[seen] > COST) > 0.5:
            return False
        shown, usual = (x.mean(axis=0)[seen] for x in (frame, model.picture))
        explained = usual.var() / (usual.var() + model.noise[seen].mean())
        ranks = [(rankdata(x) - (len(x) + 1) / 2) / len(x) for x in (shown, usual)]
        spreads = np.linalg.norm(ranks, axis=1).prod()
        return bool(explained < 0.3 or ranks[0] @ ranks[1] > 0.35 * explained * spreads)

    def see(self, frame: np.ndarray, suspect: np.ndarray) -> Sighting:
        """Nothing is learned from the foreground, nor from the `suspect` pixels."""
        model = self.appearance
        shift, frame, view, seen = self._aligned(frame)
        evidence = model.evidence(frame, view) - COST
        evidence = 0.9 * np.clip(evidence, -TRUSTED, TRUSTED) + 0.1 * evidence
        evidence = np.where(seen, evidence, -COST)
        evidence += CARRIED * np.clip(blurred(self._odds, 1.5), -2, 2)
        pooled = smoothed(evidence, frame)
        odds, soft, left = outlines.judged(pooled, frame, view.expected, self._edges)
        foreground = (odds > 0) & seen
        if seen.any():
            self._odds = odds
            self._left_for = np.clip(self._left_for + (np.int16(4) * left - 3), 0, PATIENCE)
            weight = (~(grown((pooled > 0) & (odds > DOUBTFUL), 2) | suspect)).astype(np.float32)
            weight[grown(soft, 2) & ~suspect] = HASTE
            weight[grown(self._left_for == PATIENCE, 1)] = 1 / RATE  # at once
            model.learn(frame, view, foreground, weight * seen)
        grey = frame.mean(axis=0)
        return Sighting(shift, odds, seen, grey, grey - view.expected.mean(axis=0))
