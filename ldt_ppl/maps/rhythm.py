"""The frequency, amplitude and phase of each pixel's strongest rhythm.

Each pixel is a sinusoid with an amplitude and a phase of its own, above a smooth spectrum, and the
frequency changes smoothly between neighbours. A peak of the pooled periodograms proposes it, and
Newton's method on the pooled likelihood refines it. Arrays are (row, col, time).
"""

from typing import NamedTuple

import numpy as np

from ldt_ppl.maps.peaks import peaks
from ldt_ppl.maps.pooling import Evidence, dots, enlarged, members, pooled, window_mean, window_sum
from ldt_ppl.runtime.threads import map_blocks

WINDOWS = (0, 1.5, 3, 6)
REPLICATES = 14
SLOWEST = 4  # of them show whether the phase wanders, if they have twice the others' power
FEWEST_FRAMES = 16


class RhythmMap(NamedTuple):
    """Each is (2, row, col): the value and its sd, NaN without a rhythm."""

    peak_frequency: np.ndarray  # cycles a frame
    amplitude: np.ndarray
    phase: np.ndarray  # radians, of a cosine, in the middle of the clip


def rhythm_map(series: np.ndarray, seen: np.ndarray) -> RhythmMap:
    """Of centred `series`, which are 0 where they are not `seen`."""
    nothing = RhythmMap(*np.full((3, 2, *series.shape[:2]), np.nan))
    if series.shape[2] < FEWEST_FRAMES:
        return nothing
    # Without what the frame before predicts, slow changes can't leak into every frequency.
    linked, now, before = seen[..., 1:] & seen[..., :-1], series[..., 1:], series[..., :-1]
    products = (window_sum(dots(x, before), 1) for x in (now, before))
    memory = np.clip(next(products) / (next(products) + 1e-30), 0, 1)
    errors = memory[..., None] * before
    np.subtract(now, errors, out=errors)
    errors[~linked] = 0
    frequency = peaks(errors, memory)
    possible = np.isfinite(frequency)
    possible[possible] = linked[possible].sum(axis=1) >= FEWEST_FRAMES - 1
    if not possible.any():
        return nothing
    frequency, has = np.nan_to_num(frequency), possible
    for windows in (WINDOWS[::2], WINDOWS):
        amplitude, variance, said = _line(errors, linked, frequency, possible)
        power = np.abs(amplitude) ** 2 / variance
        usual = np.exp(window_mean(np.log1p(power), has, 4)) + 1
        has = members(power * usual / (1 + usual) - np.log1p(usual) - 0.5, possible)
        better, sd = (x[..., 0] for x in pooled(frequency[..., None], said.times(has), windows))
        frequency += np.clip(better - frequency, *np.array([-0.5, 0.5]) / errors.shape[2])
    half_step = np.exp(1j * np.pi * frequency)
    gain = half_step - memory / half_step + 1e-30
    size, spread = np.abs(amplitude / gain) + 1e-30, np.sqrt(variance / 2) / np.abs(gain)
    found = (
        (0.5 - np.abs(0.5 - frequency), sd),
        (size, spread),
        (np.angle(amplitude / gain), np.minimum(spread / size, np.pi / 3**0.5)),
    )
    return RhythmMap(*np.where(has & np.isfinite(sd), found, np.nan))


def _line(
    errors: np.ndarray, seen: np.ndarray, frequency: np.ndarray, where: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Evidence]:
    """Fit a sinusoid at its `frequency` to each of the pixels `where`.

    Returns the complex amplitude, its variance, and what the pixel says of the frequency. The
    residual is brought down to frequency 0. There its slope in time is the score, and its slow
    cosine components show the noise.
    """
    frames, (rows, cols) = errors.shape[2], np.nonzero(where)
    time = np.arange(frames, dtype=np.float32) - (frames - 1) / 2
    orders = np.arange(2, min(2 * REPLICATES, frames // 2) + 2)
    cosines = np.cos(np.pi * np.outer(time / frames + 0.5, orders))
    basis = np.linalg.qr(np.c_[time**0, time, cosines])[0].astype(np.float32)
    basis[:, 1] = time

    def fit(part: slice) -> np.ndarray:
        at = rows[part], cols[part]
        y, known = errors[at], seen[at].astype(np.float32)
        angle = (2 * np.pi * frequency[at]).astype(np.float32)[:, None] * time
        cos, sin = np.cos(angle) * known, np.sin(angle) * known
        count, first, second = (known @ np.vander(time, 3, True).astype(np.float32)).T
        total = dots(cos, y) - 1j * dots(sin, y)
        mirror = 2 * dots(cos, cos) - count - 2j * dots(cos, sin)
        amplitude = 2 * (count * total - mirror * total.conj())  # by least squares
        amplitude /= np.maximum(count**2 - np.abs(mirror) ** 2, 0.1 * count**2)
        y -= amplitude.real[:, None] * cos - amplitude.imag[:, None] * sin
        rest = (y * cos) @ basis[:, 1:] - 1j * ((y * sin) @ basis[:, 1:])
        return np.c_[amplitude, count, second - first**2 / count, rest]

    def image(values: np.ndarray) -> np.ndarray:
        whole = np.zeros(where.shape + values.shape[1:], values.dtype)
        whole[where] = values
        return whole

    def nearby(values: np.ndarray, sd: float) -> np.ndarray:
        return window_mean(image(values), where, sd)[where]

    sums = np.concatenate(list(map_blocks(fit, len(rows), 512)))
    amplitude, (count, leverage) = sums[:, 0].astype(complex), sums[:, 1:3].real.T
    slope, beside = sums[:, 3], sums[:, 4:] * np.sqrt(frames / count)[:, None]
    logs = np.log(np.abs(beside[:, 2:]) ** 2 + 1e-12).mean(axis=1)
    floor = np.exp(nearby(logs, 1) + np.euler_gamma).astype(float)
    beside, orders = beside[:, :REPLICATES], orders[:REPLICATES]  # the floor needed more
    variance, pull = 4 * floor / count, 2 * np.pi * amplitude.conj() / floor
    information = np.maximum(np.abs(amplitude) ** 2 - variance, variance / 10) / floor
    information *= 2 * np.pi**2 * leverage
    noise = ((pull * np.sqrt(leverage))[:, None] * beside).imag.astype(np.float32)
    # The spread of a phase that wanders far takes power from the line, and hides part of itself.
    lost = (np.abs(beside[:, :SLOWEST]) ** 2 / floor[:, None] - 1).sum(axis=1)
    lost = nearby(lost, 4) / nearby(np.abs(amplitude) ** 2 / variance, 4)
    noise *= 1 + lost.clip(0)[:, None] ** 2
    noise *= _wandering(image(noise), 1 / orders**2, where)
    said = Evidence(
        image((pull * slope).imag[:, None]),
        image(information[:, None, None]),
        image(noise[:, None]),
    )
    return image(amplitude), image(variance) + ~where, said


def _wandering(noise: np.ndarray, falls: np.ndarray, where: np.ndarray) -> np.ndarray:
    """(pixel, component): the factors that give the phase's cosines the noise of its slope.

    A phase that wanders adds to them a power that `falls` with their order, and the slope has order
    1. Neighbours wander together, so it shows best in their sum. The ratio that measures it is
    taken one sd high, since an interval loses more by too little than it gains by too much.
    """
    powers = np.split(window_sum(noise, 2, step=2) ** 2, [SLOWEST], axis=2)
    slow, fast = (enlarged(window_sum(x.mean(axis=2), 2.5), 2, where.shape)[where] for x in powers)
    excess = np.where(slow > 2 * fast, 1.3 * slow / (fast + 1e-30) - 1, 0)[:, None]
    a, b = falls[:SLOWEST].mean(), falls[SLOWEST:].mean()
    wander = excess / np.maximum(a - b * (1 + excess), a / 20)
    return np.sqrt((1 + wander) / (1 + wander * falls))
