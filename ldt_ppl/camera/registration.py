"""How far each frame is shifted, in a clip where most things move.

Frames are matched to their own mean, with each pixel weighted by how still it is once they are
lined up. Mean, weights and shifts improve in turns: first by whole pixels, with every shift
tried at once by FFT, and then by fractions, with Gauss-Newton steps (Lucas and Kanade, 1981).
"""

from collections.abc import Callable, Iterator

import numpy as np
from scipy import fft, ndimage

from ldt_ppl.camera.measures import Summary, quantile, ratio, shrunk

SIDE = 128  # the search by whole pixels shrinks frames to about this
REACH = 0.15  # of the shorter side
TAPS = 4  # of the Lanczos filter, on each side
STILLER = 1.5  # times, over a quarter of the frame
ROUNDS = 8
SETTLED = 0.01  # pixels


def find_shifts(
    video: np.ndarray, times: np.ndarray, usable: np.ndarray, expected: bool
) -> np.ndarray:
    """(time, 2): how far down and right of its usual place the picture lies in these frames.

    Where nothing is still, some shift always fits a little better than none. So unless shake is
    `expected`, the shifts must make the picture clearly stiller, or they are all 0.
    """

    def detail(i: int, factor: int = 1) -> np.ndarray:
        return _detail(shrunk(np.where(usable, video[times[i]], np.nan), factor))

    factor = max(1, round(min(video.shape[1:3]) / SIDE))
    small, none = [detail(i, factor) for i in range(len(times))], np.zeros((len(times), 2))
    shifts = _improve(small.__getitem__, none, _search, 0)
    shifts = _improve(small.__getitem__, shifts, _step, SETTLED)
    if not expected:
        before, after = (_summary(map(moved_back, small, x)).sd.ravel() for x in (none, shifts))
        if not quantile(ratio(before, after), 0.75) > STILLER:
            return none
    return _improve(detail, factor * shifts, _step, 5 * SETTLED) if factor > 1 else shifts


def moved_back(frame: np.ndarray, shift: np.ndarray) -> np.ndarray:
    """The frame read at (row, col) + `shift`; NaN where that lies outside it or in a gap."""
    gaps = np.isnan(frame)
    if gaps.all():
        return frame
    if gaps.any():  # so that a gap doesn't spread by the filter's width
        nearest = ndimage.distance_transform_edt(gaps, return_distances=False, return_indices=True)
        frame = frame[tuple(nearest)]
    for axis, distance in enumerate(shift):
        whole, size = round(distance), frame.shape[axis]
        if fraction := distance - whole:
            taps = np.arange(-TAPS, TAPS + 1) - fraction
            weights = np.sinc(taps) * np.sinc(taps / TAPS) * (np.abs(taps) < TAPS)
            frame = ndimage.correlate1d(frame, weights / weights.sum(), axis, mode="nearest")
        source = np.arange(size) + whole
        frame, gaps = frame.take(source, axis, mode="clip"), gaps.take(source, axis, mode="clip")
        gaps.swapaxes(0, axis)[
            np.abs(source + fraction - (size - 1) / 2) > (size - 1) / 2 + 0.05
        ] = True
    return np.where(gaps, np.nan, frame)


def _detail(grey: np.ndarray) -> np.ndarray:
    """Without the finest scale, which aliases, and the broad ones, in which light changes."""
    seen = ~np.isnan(grey)
    known = np.where(seen, grey, 0)
    fine, broad = (
        ndimage.gaussian_filter(known, sd)
        / np.maximum(ndimage.gaussian_filter(1.0 * seen, sd), 1e-9)
        for sd in (0.7, 2.5)
    )
    return np.where(seen, fine - broad, np.nan)


def _summary(frames: Iterator[np.ndarray]) -> Summary:
    return Summary.of((frame[..., None] for frame in frames), np.ones((1, 1), dtype=bool))


type Matcher = Callable[[Iterator[np.ndarray], np.ndarray, np.ndarray], Iterator[np.ndarray]]


def _improve(
    frame_at: Callable[[int], np.ndarray], shifts: np.ndarray, match: Matcher, settled: float
) -> np.ndarray:
    def lined_up() -> Iterator[np.ndarray]:
        return (moved_back(frame_at(t), shift) for t, shift in enumerate(shifts))

    for _ in range(ROUNDS):
        summary = _summary(lined_up())
        mean, sd = summary.mean[..., 0], summary.sd[..., 0]
        if not summary.moves:
            break
        unit = quantile(sd[sd > 0], 0.5)
        noise = ndimage.uniform_filter(np.nan_to_num(sd / unit, nan=10) ** 2, 3)
        weights = ~np.isnan(mean) / (noise + 0.01)
        steps = np.array(
            list(match((x / unit for x in lined_up()), np.nan_to_num(mean) / unit, weights))
        )
        moved = shifts + steps
        moved -= np.median(moved, axis=0) if settled else np.rint(np.median(moved, axis=0))
        shifts, change = moved, np.abs(moved - shifts)
        if np.quantile(change, 0.9) <= settled:
            break
    return shifts


def _search(
    frames: Iterator[np.ndarray], mean: np.ndarray, weights: np.ndarray
) -> Iterator[np.ndarray]:
    """The whole shift with the highest weighted correlation."""
    reach = max(1, int(REACH * min(mean.shape)))
    shape = [fft.next_fast_len(size + reach, real=True) for size in mean.shape]
    near = np.array(sorted(range(-reach, reach + 1), key=abs))  # a tie goes to the least shift
    pattern, window = np.conj(fft.rfft2([weights * mean, weights], shape))
    for frame in frames:
        frame = np.nan_to_num(frame)
        spectra = fft.rfft2([frame, frame**2], shape) * [pattern, window]
        match, energy = fft.irfft2(spectra, shape)[:, near[:, None], near]
        score = match / np.sqrt(np.maximum(energy, 0) + 1e-6)
        yield near[list(np.unravel_index(np.argmax(score), score.shape))]


def _step(
    frames: Iterator[np.ndarray], mean: np.ndarray, weights: np.ndarray
) -> Iterator[np.ndarray]:
    """One Gauss-Newton step for the shift, with the frame's gain free."""
    terms = np.reshape([*np.gradient(mean), mean], (3, -1))
    for frame in frames:
        misfit = np.nan_to_num(frame - mean).ravel()
        trust = weights.ravel() * ~np.isnan(frame).ravel()
        weighted = terms * (trust / (1 + trust * misfit**2 / 9))
        step = np.linalg.solve(weighted @ terms.T + np.eye(3), weighted @ misfit)
        yield np.clip(-step[:2] / max(1 + step[2], 0.5), -1, 1)
