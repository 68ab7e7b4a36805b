"""A fit's watch over one stream of frames: from the caller's frames to their surprise."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

import cv2
import numpy as np

from ldt_ppl.checks import positive_number, yes_or_no
from ldt_ppl.errors import LDTError, VideoWarning
from ldt_ppl.monitoring.levels import Levels
from ldt_ppl.monitoring.motion import LocalTerms
from ldt_ppl.monitoring.watcher import Watcher
from ldt_ppl.record import FitRecord, ignored
from ldt_ppl.runtime.hooks import holding_interrupts, warn
from ldt_ppl.runtime.threads import serial_blas

FALSE_ALARM_RATE = 1e-3  # the default, at which an intruder and the background have even odds
SAMPLED = 48  # training frames, spread over the clip, that give the usual picture
REHEARSED = 32  # training frames, the last, that are watched before the new ones
REACH, FAR_REACH = 0.03, 0.1  # how far the camera may move, as shares of the frame's longer side
OPENING = 25  # frames, of which one must look like the fitted scene


class Watch:
    """Learns the scene from a fit. `surprises` can then be called once."""

    def __init__(self, fit: FitRecord, false_alarm_rate: float, stabilize: bool) -> None:
        rate = positive_number(false_alarm_rate, "false_alarm_rate", below=1)
        self.threshold = -float(np.log(rate))
        labels, video = np.where(ignored(fit), -1, fit.labels.values.astype(int)), fit.video.values
        dropped = (
            np.zeros(len(video)) if fit.corrections is None else fit.corrections["dropped"].values
        )
        filled = [
            t for t in np.flatnonzero(dropped == 0) if not np.isnan(video[t][labels >= 0]).all()
        ]
        sampled = video[filled[:: -(-len(filled) // SAMPLED)]]
        self.levels = Levels(sampled, labels >= 0, fit.video.attrs)
        reach = max(
            round(max(labels.shape) * (FAR_REACH if yes_or_no(stabilize, "stabilize") else REACH)),
            2,
        )
        with serial_blas(), holding_interrupts():
            self.watcher = Watcher(
                np.array([self.levels.of(frame) for frame in sampled]),
                map(self.levels.of, video[filled[-REHEARSED:]]),
                self.levels.of(fit.params.pixel_mean.values),
                _local_terms(fit),
                self.levels,
                min(reach, min(labels.shape) // 5),
            )
        self._missing: deque[np.ndarray] = deque()
        self._familiar, self._strange = False, 0

    def surprises(self, frames: Iterable[Any]) -> Iterator[np.ndarray]:
        """Yield each frame's (row, col) surprise, `DELAY` frames after it was taken.

        If a frame is bad, the results of those before it come before the error.
        """
        try:
            for number, frame in enumerate(frames):
                levels = self.levels.of(frame, f"Frame {number}")
                with serial_blas(), holding_interrupts():
                    self._check_scene(levels)
                    odds = self.watcher.push(levels)
                    self._missing.append(np.isnan(levels[0]))
                if odds is not None:
                    yield self._surprise(odds)
        except LDTError:
            yield from self._rest()
            raise
        if 0 < self._strange < OPENING and not self._familiar:
            _warn_of_another_scene()
        yield from self._rest()

    def _rest(self) -> Iterator[np.ndarray]:
        while self._missing:
            with serial_blas():
                odds = self.watcher.pop()
            yield self._surprise(odds)

    def _surprise(self, odds: np.ndarray) -> np.ndarray:
        """Turn log odds into surprise.

        Above even odds it rises with them. Below, it falls quickly to 0: log odds of -2 are
        commonplace on water, where colour says little either way.
        """
        even = -float(np.log(FALSE_ALARM_RATE))
        surprise = even * cv2.exp(odds.clip(-30, 0)) + odds.clip(0, np.inf)
        surprise[self._missing.popleft()] = np.nan
        return surprise

    def _check_scene(self, frame: np.ndarray) -> None:
        if self._familiar or self._strange == OPENING or np.isnan(frame).all():
            return
        self._familiar = self.watcher.is_familiar(frame)
        self._strange += not self._familiar
        if self._strange == OPENING:
            _warn_of_another_scene()


def _local_terms(fit: FitRecord) -> LocalTerms:
    """In colour those of the first channel, the only one that is not a difference of channels.

    The other models have none, and get the mean of the two earlier neighbours.
    """
    labels = fit.labels.values.clip(0).astype(np.intp, order="C")
    if (terms := fit.params.local_terms) is None:
        weights = np.full((fit.n_layers, 2), 0.5, np.float32)
        return LocalTerms(weights, np.array([[0, 0, -1], [0, -1, 0]]), labels)
    weights = terms.isel(channel=0, missing_dims="ignore").values.astype(np.float32, order="C")
    offsets = np.column_stack([terms[name] for name in ("lag", "down", "right")]).astype(np.intp)
    return LocalTerms(weights, offsets, labels)


def _warn_of_another_scene() -> None:
    warn(
        "The new frames don't look like the fitted scene, so the results mean little. They may "
        "come from another camera or view, or be in other units. Fit a clip of this footage, or "
        "if the camera only moved, use stabilize=True (--stabilize).",
        VideoWarning,
    )
