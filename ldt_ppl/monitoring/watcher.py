"""Labels in time, run forwards: each value stays with its pixel's layer, or passes.

A frame is labelled at once by its look, which decides what the scene learns from it. `DELAY` frames
later its motion and the next frame's labels are known too. What passes may look wrong, move wrongly
or be too plain, and the likeliest kind gives the evidence.
"""

from collections import deque
from collections.abc import Iterable
from math import exp
from typing import NamedTuple

import cv2
import numpy as np
import pandas as pd
from scipy import linalg

from ldt_ppl.monitoring import flatness, outlines, pace
from ldt_ppl.monitoring.images import grown, moved, slopes
from ldt_ppl.monitoring.levels import Levels
from ldt_ppl.monitoring.look import Look
from ldt_ppl.monitoring.motion import CELL, DELAY, FEWEST, LocalTerms, Motion, describe
from ldt_ppl.monitoring.smoothing import couplings, pull, total_variation
from ldt_ppl.monitoring.view import Picture, View, steadied_clip

COST, LIVELY_COST = -1.0, 0.7  # nats against a passing value, where the scene is still or lively
TRUSTED = 5.0  # nats; one value's evidence beyond this counts a tenth, as neighbours err together
LEARN, REFRESH = 4, 16  # frames between steps of online EM, and between updates of what follows
PATIENCE = 25  # frames after which a region with no outline of its own becomes the scene
FROZEN = 5  # repeats of a frame, beyond twice the most in training, that show a frozen camera
GRAIN = 1.5  # times the least noise: the steepness of the edges that any scene has
SOLID = 3  # pixels: what passes, and holds a square of this radius, hides the motion around it
RANKED = 10_000  # pixels, at most, by which a frame is compared with the picture
UNSEEN = -7.0  # the log odds of what a camera's move brings into view


class _Frame(NamedTuple):
    """One frame, moved back by `shift` onto the usual picture. Arrays end in (row, col)."""

    shift: tuple[int, int]
    values: np.ndarray  # as from `Watcher.steadied`
    seen: np.ndarray
    greys: list[np.ndarray]  # this frame and the two before it; fewer at the start
    odds: np.ndarray  # given the frames so far
    pull: np.ndarray  # on the adjacent frames' log odds
    hollow: np.ndarray  # the regions with no outline of their own


class Watcher:
    """Takes frames one at a time, and gives each one's log odds of passing `DELAY` frames later.

    `sampled` are (time, channel, row, col) frames from all over the training clip, and `last` are
    successive ones, which are watched as a rehearsal. `mean` and `terms` are the fit's. The camera
    may move by `reach` pixels.
    """

    def __init__(
        self,
        sampled: np.ndarray,
        last: Iterable[np.ndarray],
        mean: np.ndarray,
        terms: LocalTerms,
        levels: Levels,
        reach: int,
    ) -> None:
        self._terms, self._floor, camera = terms, levels.floor, (levels.floor, reach, levels.dark)
        self._mix = (linalg.helmert(len(mean), full=True) / len(mean) ** 0.5).astype(np.float32)
        steady = _mixed(self._mix, steadied_clip(sampled, *camera))
        self.look = look = Look(steady, _mixed(self._mix, np.nan_to_num(mean)), levels.floor)
        self._edges = outlines.usual_edges(steady[:: -(-len(steady) // 16)] - look.mean)
        greys = np.where(np.isnan(steady[:, 0]), look.mean[0], steady[:, 0])
        self._least = flatness.least_detail(greys, look.restless)
        self._lively, self._view = _cells(look.restless), View(len(mean), *camera)
        self._motion: Motion | None = None
        self._refresh()
        self._restart()
        self._rehearse(last)
        self._restart()  # the new frames need not follow these

    def _refresh(self) -> None:
        self.look.floor = self._floor / min(self._view.gain, 1)
        self.look.refresh()
        mean = _mixed(len(self._mix) * self._mix.T, self.look.mean)
        self._picture = Picture(mean, slopes(mean), self.look.noise)
        self.prior_odds = np.exp(-COST - (LIVELY_COST - COST) * self.look.lively)
        self.edges = self._edges + GRAIN * self.look.floor

    def _restart(self) -> None:
        shape = self.look.known.shape
        self._waiting: deque[_Frame] = deque()
        self._greys: list[np.ndarray] = []
        self._hidden: deque[np.ndarray] = deque(maxlen=3)
        self._passing, self._pull = np.zeros(shape, bool), pull(np.full(shape, -2, np.float32))
        self._hollow_for = np.zeros(shape, np.int16)
        self._previous, self._repeats, self._flushed, self._count = np.empty((0, 0)), 0, 0, 0
        if self._motion:
            self._motion.restart()

    def _rehearse(self, frames: Iterable[np.ndarray]) -> None:
        """Learn how the scene moves, and the colours and the speed of what passes through it."""
        described, speeds, self._most_repeats = [], [np.empty(0)], 0
        for raw in frames:
            frame = self._see(raw)
            self._most_repeats = max(self._most_repeats, self._repeats)
            errors, counted = self._describe(frame)
            if errors is not None:
                described.append((errors, counted))
            if len(frame.greys) > 1 and self._passing.any():
                speeds.append(pace.speeds(frame.greys, self._passing))
        self._speed = pace.usual_speed(np.concatenate(speeds))
        if len(described) >= DELAY:
            self._lively &= np.mean([counted for _, counted in described], axis=0) > 0.4
            usual = [np.where(counted[..., None], errors, np.nan) for errors, counted in described]
            self._motion = Motion(np.array(usual))
            for errors, counted in described[-16:]:
                self._motion.add(errors, counted)

    def steadied(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A frame as `Look` takes it, with the means in its gaps; and where it has none."""
        values = _mixed(self._mix, self._view.steadied(raw, self._picture, self._passing))
        seen = ~np.isnan(values[0]) & self.look.known
        return values if seen.all() else np.where(seen, values, self.look.mean), seen

    def _see(self, raw: np.ndarray) -> _Frame:
        """Label a frame by what is known at once."""
        look, (values, seen) = self.look, self.steadied(raw)
        if not 0.8 < look.floor * min(self._view.gain, 1) / self._floor < 1.25:
            self._refresh()
        same = (
            seen.any()
            and all(  # a part first, which settles most frames
                raw[part].tobytes() == self._previous[part].tobytes()
                for part in (np.s_[:1, :2], ...)
            )
        )
        self._previous, self._repeats = raw, self._repeats + 1 if same else 0
        self._greys, self._count = [values[0], *self._greys[:2]], self._count + 1
        flat = flatness.odds(values[0], self._least, look.floor) * seen
        ratio = np.maximum(look.ratio(values) * self.prior_odds, flat.clip(0, exp(TRUSTED)))
        evidence, change = cv2.log(ratio), values - look.mean
        evidence = cv2.addWeighted(evidence.clip(-TRUSTED, TRUSTED), 0.9, evidence, 0.1, 0)
        np.copyto(evidence, -0.5, where=~seen)
        odds = total_variation(evidence + self._pull, couplings(change, self.edges))
        odds, hollow = outlines.judged(
            odds, values, change, self.edges, look.lively, flat > 1, self._passing
        )
        self._passing, self._pull = odds > 0, pull(odds)
        if self._count % LEARN == 1:
            look.learn_passing(values, self._passing & seen, LEARN)
        return _Frame(self._view.shift, values, seen, self._greys, odds, self._pull, hollow)

    def _describe(self, frame: _Frame) -> tuple[np.ndarray | None, np.ndarray]:
        """A frame's motion, and the cells where it counts.

        Those are lively ones with nothing plainly passing nearby of late, which would swamp the
        rest.
        """
        if self._lively.sum() < FEWEST:
            return None, self._lively
        plain = _cells(~grown(frame.odds < 0, SOLID))
        self._hidden.append(grown(plain, 2) | _cells(grown(~frame.seen, 3)))
        counted = self._lively & ~np.any(self._hidden, axis=0)
        if len(frame.greys) < 3 or self._repeats or counted.sum() < FEWEST:
            return None, counted
        return describe(frame.greys, self.look.mean[0], self._terms), counted

    def push(self, raw: np.ndarray) -> np.ndarray | None:
        """The (row, col) log odds of an earlier frame, once there is one to judge."""
        self._waiting.append(frame := self._see(raw))
        if self._repeats >= FROZEN + 2 * self._most_repeats:
            for frozen in list(self._waiting)[-self._repeats :]:
                frozen.odds[:] = TRUSTED
        elif frame.seen.any() and not self._repeats and self._count % LEARN == 0:
            self._learn(frame)
        if self._motion:
            self._motion.add(*self._describe(frame))
        return self._judge() if len(self._waiting) > DELAY else None

    def _learn(self, frame: _Frame) -> None:
        self._hollow_for += np.int16(LEARN) * (np.int16(4) * frame.hollow - 3)
        self._hollow_for.clip(0, PATIENCE, out=self._hollow_for)
        staying, adopted = ~grown(self._passing, 2), grown(self._hollow_for == PATIENCE, 1)
        self.look.learn(frame.values, staying & frame.seen, adopted & frame.seen, LEARN)
        for grid, least in enumerate(self._least):
            least *= ~adopted[:: 2**grid, :: 2**grid]
        if self._count % REFRESH == 0:
            self._refresh()

    def pop(self) -> np.ndarray:
        """The log odds of the earliest frame still waiting, when no more frames will come."""
        while self._motion and len(self._waiting) + self._flushed <= DELAY:
            self._motion.add(None, self._lively)
            self._flushed += 1
        return self._judge()

    def _judge(self) -> np.ndarray:
        frame = self._waiting.popleft()
        odds = frame.odds + (self._waiting[0] if self._waiting else frame).pull
        if self._motion:
            moving = cv2.resize(np.minimum(self._motion.odds, TRUSTED), None, fx=CELL, fy=CELL)
            whole = odds[: len(moving), : moving.shape[1]]
            np.maximum(whole, moving, out=whole)
        if self._speed and len(frame.greys) > 1 and (passing := odds > 0).any():
            odds[passing] += pace.surprise(frame.greys, passing, self._speed)
        odds[~frame.seen] = UNSEEN
        return moved(odds, *frame.shift, UNSEEN)

    def is_familiar(self, raw: np.ndarray) -> bool:
        """Whether most of a frame is usual, and shows the picture if the training frames did."""
        look, (values, seen) = self.look, self.steadied(raw)
        if not seen.any() or np.mean((look.ratio(values) * self.prior_odds)[seen] > np.e) > 0.5:
            return False
        shown, usual = (x[0, seen][:: 1 + seen.sum() // RANKED] for x in (values, look.mean))
        explained = usual.var() / (usual.var() + look.noise[seen].mean())
        ranks = [
            (pd.Series(x).rank().to_numpy() - (len(x) + 1) / 2) / len(x) for x in (shown, usual)
        ]
        spreads = np.linalg.norm(ranks, axis=1).prod()
        return bool(explained < 0.3 or ranks[0] @ ranks[1] > 0.35 * explained * spreads)


def _mixed(mix: np.ndarray, frames: np.ndarray) -> np.ndarray:
    return (mix @ frames.reshape(*frames.shape[:-2], -1)).reshape(frames.shape)


def _cells(mask: np.ndarray) -> np.ndarray:
    """At the middle of each whole cell."""
    rows, cols = (n - n % CELL for n in mask.shape)
    return mask[CELL // 2 : rows : CELL, CELL // 2 : cols : CELL].copy()
