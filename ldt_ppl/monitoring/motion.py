"""Find patches that move otherwise than their layer, though their colours are usual.

One frame's evidence is weak, but an intruder's points the same way frame after frame, while the
background's averages out. So each cell's departure from its usual motion is averaged along nine
straight paths, of up to a pixel a frame, and the path with the largest Mahalanobis distance speaks
for the cell. The covariances come from the frames being watched, so the test follows the weather.
"""

import numpy as np
from scipy import ndimage

from ldt_ppl.monitoring.images import blurred, moved, surround
from ldt_ppl.monitoring.texture import CELL, STEPS

DELAY = 6  # later frames that are seen before a frame is judged
POOL, SURROUND = 1.5, 8.0  # sds, in cells
MEMORY = 0.92  # the share of a path's average that is kept from frame to frame
RATE = 0.03  # how much of a cell's usual motion each frame renews
RIDGE = 3e-4  # the least variance of a departure
FEWEST = 50  # paths, below which no covariance can be told
EVEN = 4.3  # a peak this many sds high is as likely an intruder as not
SLOPE = 2.0  # nats for each further sd
NOTHING = -7.0  # the log odds where there is no peak
FAINTEST = -1.5  # the log odds of the lowest peak that is outlined
PEAKS = 8  # the most in a frame
REACH = 8  # cells from a peak within which its outline is sought
PRESENT = 0.6  # of a path's average must show in the frame itself, or the intruder has gone
OUTLINE = 0.4  # of a peak's height
STILL = 0.75  # of the distance counts on the path that stays put, as the scene's own oddities do


def _cov(vectors: np.ndarray, counted: np.ndarray) -> np.ndarray:
    """Of (…, entry, row, col) vectors, about 0, from some of those that are `counted`."""
    cells = np.flatnonzero(counted)
    flat = vectors.reshape(*vectors.shape[:-2], -1).take(cells[:: 1 + len(cells) // 1500], axis=-1)
    return flat @ flat.swapaxes(-1, -2) / flat.shape[-1]


def _whitener(cov: np.ndarray, ridge: float) -> np.ndarray:
    root = np.linalg.cholesky(cov + ridge * np.eye(cov.shape[-1]))
    return np.linalg.inv(root).astype(np.float32)


def _distance(whitener: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    white = (whitener @ vectors.reshape(*vectors.shape[:-2], -1)).reshape(vectors.shape)
    return np.einsum("...kij,...kij->...ij", white, white)


def _renewed(old: np.ndarray | None, new: np.ndarray) -> np.ndarray:
    return new if old is None else 0.7 * old + 0.3 * new


class Motion:
    """Takes the descriptions of `Texture`, and gives each cell's log odds `DELAY` frames ago."""

    def __init__(self, usual: np.ndarray) -> None:
        self._usual, self._learned = usual, 0
        self._scale = np.ones(usual.shape[1:], np.float32)
        self._frame_cov: np.ndarray | None = None
        self.restart()

    def restart(self) -> None:
        entries, rows, cols = self._usual.shape
        # Paths start from every second cell, on a grid that travels with them.
        self._paths = np.zeros((len(STEPS), entries, rows // 2, cols // 2), np.float32)
        self._counted = np.zeros(self._paths.shape[2:], bool)
        self._ordinary = self._counted
        self._recent = np.zeros((2 * DELAY + 1, entries, rows, cols), np.float32)
        self._path_cov: np.ndarray | None = None
        self._time = 0

    def add(self, errors: np.ndarray | None, counted: np.ndarray, ordinary: np.ndarray) -> None:
        """The next frame. Only `counted` cells are judged, and `ordinary` ones also learned."""
        self._time += 1
        departure = self._recent[self._time % len(self._recent)]
        rows, cols = 2 * np.array(self._counted.shape)
        if errors is None or (counted & ordinary)[:rows:2, :cols:2].sum() < FEWEST:
            departure[:] = tamed = np.zeros_like(departure)
        else:
            self._counted = counted[:rows:2, :cols:2]
            self._ordinary = self._counted & ordinary[:rows:2, :cols:2]
            departure[:], size = self._departure(errors, counted, ordinary)
            tamed = departure * ((1 - MEMORY) / np.sqrt(1 + size))  # a splash is no path
        self._paths *= MEMORY
        for path, step in zip(self._paths, STEPS, strict=True):
            (down, row), (right, col) = (self._travelled(s) for s in step)
            if down or right:
                path[:] = moved(path, down, right, 0)
            path += tamed[:, row:rows:2, col:cols:2]

    def _travelled(self, step: int) -> tuple[int, int]:
        """By how many of its points a path's grid has just moved on, and the cell it starts at."""
        now, before = (step * (time // CELL) for time in (self._time, self._time - 1))
        return now // 2 - before // 2, now % 2

    def _departure(
        self, errors: np.ndarray, counted: np.ndarray, ordinary: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """How each neighbourhood differs from its past and its surround, and the mean square of
        that. What a whole area does at once, as in a gust or at a codec's key frame, cancels."""
        self._learned += 1
        weight = counted.astype(np.float32)
        rate = max(RATE, 1 / (self._learned + 4)) * weight * ordinary
        errors = (errors - self._usual) * weight
        self._usual += rate * errors
        errors -= surround(errors, SURROUND) * (weight / (surround(weight, SURROUND) + 1e-6))
        departure = blurred(errors, POOL)
        self._frame_cov = _renewed(self._frame_cov, _cov(departure, counted & ordinary))
        size = _distance(_whitener(self._frame_cov, RIDGE), departure) / len(departure)
        nearby = blurred(np.minimum(size, 3 * self._scale) * weight, 3) / (
            blurred(weight, 3) + 1e-6
        )
        self._scale += rate * (nearby + 0.05 - self._scale)
        return departure / np.sqrt(self._scale), size / self._scale

    def log_odds(self) -> np.ndarray:
        odds, counted = np.full(self._scale.shape, NOTHING, np.float32), self._counted
        if not counted.any():
            return odds
        self._path_cov = _renewed(self._path_cov, _cov(self._paths, self._ordinary))
        whiteners = _whitener(self._path_cov, RIDGE * (1 - MEMORY) / (1 + MEMORY))
        distances = _distance(whiteners, self._paths)
        distances /= distances[:, counted].mean(axis=1)[:, None, None] + 1e-6
        distances[STEPS.index((0, 0))] *= STILL
        score = np.log(distances.max(axis=0) + 0.1) * counted
        score -= surround(score, 6) / (surround(counted.astype(np.float32), 6) + 1e-6)
        low, middle, high = np.percentile(score[counted], [25, 50, 75])
        score = (score - middle) / max((high - low) / 1.35, 0.15) * counted
        higher: list[tuple[int, int, np.ndarray]] = []
        for _ in range(PEAKS):
            row, col = divmod(int(score.argmax()), score.shape[1])
            if (strength := SLOPE * (float(score[row, col]) - EVEN)) < FAINTEST:
                break
            score[max(row - 2, 0) : row + 3, max(col - 2, 0) : col + 3] = 0
            best = distances[:, row, col].argmax()
            white = whiteners[best] @ self._paths[best, :, row, col]
            direction = whiteners[best].T @ white / (white @ white)
            # A strong patch is part of its neighbours' surround, which leaves them its opposite.
            if any(
                np.hypot(r - row, c - col) < 1.5 * SURROUND and other @ direction < 0
                for r, c, other in higher
            ):
                continue
            higher.append((row, col, self._paths[best, :, row, col]))
            centre = [
                min(max(2 * point + self._travelled(step)[1] - step * DELAY // CELL, 0), size - 1)
                for point, step, size in zip((row, col), STEPS[best], odds.shape, strict=True)
            ]
            self._outline(odds, centre, STEPS[best], direction, strength)
        return odds

    def _outline(
        self,
        odds: np.ndarray,
        centre: list[int],
        step: tuple[int, int],
        direction: np.ndarray,
        strength: float,
    ) -> None:
        """Mark the cells about a peak that depart from the usual in the peak's own direction."""
        window = tuple(slice(max(c - REACH, 0), c + REACH + 1) for c in centre)
        along = np.einsum("k,tkij->tij", direction, self._recent[:, :, *window])
        likeness = np.zeros_like(along[0])
        span = int(np.clip(DELAY + 1 - strength, 1, DELAY))  # a plain intruder needs few frames
        weights = np.hanning(2 * span + 3)[1:-1]
        for lag, weight in enumerate(weights / weights.sum(), -span):
            down, right = (round(-s * lag / CELL) for s in step)
            likeness += weight * moved(
                along[(self._time - DELAY + lag) % len(along)], down, right, 0
            )
        near = tuple(slice(max(min(c, REACH) - 2, 0), min(c, REACH) + 3) for c in centre)
        by_frame = along[:, *near].max(axis=(1, 2))
        now = by_frame[(self._time - DELAY) % len(along)]
        if (top := likeness[near].max()) < PRESENT or now < 0.2 * by_frame.max():
            return
        parts, _ = ndimage.label(likeness > 0.5 * OUTLINE * top)
        mine = parts == parts[near].flat[likeness[near].argmax()]
        own = min(strength, 0) + (likeness / top - OUTLINE) * 4 * max(strength, 1)
        odds[window] = np.maximum(odds[window], np.where(mine, np.minimum(own, strength), NOTHING))
