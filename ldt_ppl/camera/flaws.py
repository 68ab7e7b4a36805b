"""Detect blank frames, cuts, bars, hot pixels and burnt-in clocks.

Videos are (time, row, col, channel). Thresholds on values are shares of `PixelStats.span`.
"""

import numpy as np
from scipy import ndimage

from ldt_ppl.camera.statistics import PixelStats, average, quantile, sample_pixels, values_at

RINGING = 16  # pixels: how far a codec's block can carry the picture's changes into a bar
FAINT = 0.02  # the most that a bar's pixel differs from the bar's colour
BRIEF = 6  # frames: the shortest shot
SPECK = 4  # pixels: the largest hot spot
LEAP, HOLD = 0.2, 0.03  # a digit's pixel changes by more than the first, or less than the second
ABRUPT = 0.75  # the least share of a clock's squared change that comes in leaps


def flat_frames(video: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """(time,): the frames of exactly one colour, unless that is a saturated white."""
    values = values_at(video, *sample_pixels(inside, video.shape))
    low, high = np.fmin.reduce(values, axis=-1), np.fmax.reduce(values, axis=-1)
    flat = (low == high).all(axis=1) & (high < np.fmax.reduce(high)).any(axis=1)
    flat &= np.sum(~np.isnan(values), axis=(1, 2)) > SPECK**2
    for t in np.flatnonzero(flat):
        flat[t] = not (np.abs(video[t][inside] - low[t]) > 0).any()
    return flat


def blank_frames(video: np.ndarray, inside: np.ndarray) -> np.ndarray:
    """(time,): the flat frames, unless they are frequent or regular, as under a strobe."""
    flat = flat_frames(video, inside)
    periods = np.diff(np.flatnonzero(flat[1:] & ~flat[:-1]))
    return flat & (flat.mean() <= 0.25) & (len(periods) < 2 or np.ptp(periods) > 1)


def find_cuts(video: np.ndarray, times: np.ndarray, usable: np.ndarray) -> np.ndarray:
    """Those of the frames `times` at which the picture's detail is replaced for good.

    Detail is the sign of the difference between nearby pixels, which no change of light alters.
    """
    rows, cols = sample_pixels(usable[2:, 2:] & usable[:-2, :-2], video.shape)
    detail = values_at(video, rows + 2, cols + 2) - values_at(video, rows, cols)
    detail = np.nan_to_num(np.sign(detail[times])).reshape(len(times), -1)
    counts = np.abs(detail).sum(axis=1)
    detail /= np.sqrt(np.maximum(counts, 1))[:, None]
    alike, cuts = np.vecdot(detail[1:], detail[:-1]), []
    for t in range(BRIEF, len(times) - BRIEF + 1):
        within = np.delete(alike[t - BRIEF : t + BRIEF - 1], BRIEF - 1).min()
        if alike[t - 1] < 0.4 * within and within > 0.2 and counts[t - 1 : t + 1].min() > 50:
            across = detail[t - BRIEF : t] @ detail[t : t + BRIEF].T
            cuts += [t] * bool(across.max() < 0.4 * within)
    return times[cuts]


def find_bars(stats: PixelStats) -> np.ndarray:
    """(row, col): bands of one colour that never change and end in a straight, sharp line.

    A band must be black, or have a twin at the opposite edge. Only twins may hold subtitles,
    which are left in the video, and a codec's ringing beside the picture.
    """
    bars, span, coloured = np.zeros(stats.seen.shape, dtype=bool), stats.span, []
    for axis in (0, 1):
        mean, sd, found = (x.swapaxes(0, axis) for x in (stats.mean, stats.sd, bars))
        bands = [_band(mean[::way], sd[::way], span) for way in (1, -1)]
        (top, bottom), (first, last), sharp = zip(*bands, strict=True)
        if not any(sharp):
            continue
        twins = abs(len(top) - len(bottom)) <= 2 + 0.1 * len(top) and len(top) * len(bottom) > 0
        twins = twins and np.abs(first - last).max() <= FAINT * span
        for way, band, colour in ((1, top, first), (-1, bottom, last)):
            lines = found[::way][: len(band)]
            if np.abs(colour).max() > 0.12 * quantile(mean.ravel(), 0.99):
                coloured += [(lines, band)] * bool(twins)
            elif twins or not (sd[::way][: len(band)] > 0).any():
                lines |= band
    if len(coloured) == 2:  # a colour on all four sides is a backdrop
        for lines, band in coloured:
            lines |= band
    bars &= stats.seen
    return bars & (bars.sum() <= 0.72 * stats.seen.sum())  # upright video leaves 0.32 of the frame


def _band(mean: np.ndarray, sd: np.ndarray, span: float) -> tuple[np.ndarray, np.ndarray, bool]:
    """Find a bar in the first rows.

    Returns a (width, col) image of it, its colour, and whether the picture differs from it nearly
    all along its edge.
    """
    colour = quantile(mean[np.argmax(~np.isnan(mean).all(axis=(1, 2)))], 0.5, 0)
    half = len(mean) // 2
    distance = np.fmax.reduce(np.hypot(mean[:half] - colour, sd[:half]), axis=-1) / span
    differs = average(np.heaviside(distance - FAINT, 0), 1)
    width = int(np.argmax(differs > 0.55)) if half else 0
    changes = np.fmax.reduce(sd[:width], axis=-1)
    still = average(np.heaviside(-changes, 1), 1)
    if not (width and (still > 0.5).any()):
        return np.zeros((0, mean.shape[1]), dtype=bool), colour, False
    # Ringing runs along the picture's edge. A faint patch elsewhere is a signal.
    faint = (np.arange(width) >= width - RINGING)[:, None] & (distance[:width] < 2 * FAINT)
    faint &= (changes > 0) & (still[-1] < 0.5)
    ringing = ndimage.binary_propagation(
        faint & (np.arange(width) == width - 1)[:, None], np.ones((3, 3)), faint
    )
    return (changes == 0) | ringing, colour, np.fmax.reduce(differs[width : width + 3]) > 0.85


def find_hot_pixels(video: np.ndarray, times: np.ndarray, stats: PixelStats) -> np.ndarray:
    """Mark the specks that are stuck, or that change at random and far more than all around.

    The result is (row, col). A speck with a rhythm, or one that keeps its state for some frames, is
    a lamp and is not marked.
    """
    seen, span = stats.seen, stats.span
    step = np.nan_to_num(np.fmax.reduce(stats.step, axis=-1)) / span
    loud = step > np.maximum(2 * ndimage.median_filter(step, 3, mode="mirror"), 0.04)
    size = _piece_sizes(loud)
    margin = 4 * np.sqrt(size * max(1, 40 / len(times)))  # a raindrop is loud in a short clip
    hot = loud & (size <= SPECK) & (step > margin * _largest_neighbour(step, seen & ~loud))
    if hot.any():
        series = average(video[:, hot][times].astype(float), -1) / span
        series = np.nan_to_num(series - average(series, 0))
        power = np.abs(np.fft.rfft(series, 2 * len(times), axis=0)) ** 2
        lagged = np.fft.irfft(power, axis=0)[: len(times)]
        hot[hot] = np.abs(lagged[1:]).max(axis=0) < min(4 / len(times) ** 0.5, 0.7) * lagged[0]
    frozen = seen & (step == 0)
    grey, others = stats.mean.mean(axis=-1) / span, seen & ~frozen
    apart = np.maximum(*(x - _largest_neighbour(x, others) for x in (grey, -grey))) > 0.15
    noisy_around = -_largest_neighbour(-step, others) > 0.002  # so no codec has frozen them
    return hot | (frozen & (_piece_sizes(frozen) <= SPECK) & apart & noisy_around)


def _piece_sizes(marked: np.ndarray) -> np.ndarray:
    pieces = ndimage.label(marked, np.ones((3, 3)))[0]
    return np.bincount(pieces.ravel())[pieces]


def _largest_neighbour(image: np.ndarray, among: np.ndarray) -> np.ndarray:
    largest = ndimage.maximum_filter(np.where(among, image, -np.inf), 3)
    return np.where(np.isinf(largest), np.nan, largest)


def find_clocks(video: np.ndarray, times: np.ndarray, stats: PixelStats) -> np.ndarray:
    """(row, col): the line of text around each small patch near the edge that ticks like digits."""
    clocks, span = np.zeros(stats.seen.shape, dtype=bool), stats.span
    reach = max(1, min(clocks.shape) // 100)
    for switching in _switching(video, times, stats):
        joined = ndimage.maximum_filter(switching, (2 * reach + 1, 4 * reach + 1))
        pieces = ndimage.label(joined)[0] * switching
        for number, (rows, cols) in enumerate(ndimage.find_objects(pieces), 1):
            piece = pieces[rows, cols] == number
            starts, stops = np.array([[rows.start, cols.start], [rows.stop, cols.stop]]) / (
                clocks.shape
            )
            near_edge, size = stops.min() <= 0.3 or starts.max() >= 0.7, stops - starts
            digits = piece.any(axis=0)
            small = size[0] <= 0.2 and size.prod() <= 0.08
            if near_edge and small and len(piece) >= 4 and piece[:, digits].mean() >= 0.4:
                values = video[:, rows, cols][times][:, :, digits].astype(float) / span
                if _ticks(np.nan_to_num(values).reshape(len(times), -1)):
                    contrast = span * (np.nanmax(values) - np.nanmin(values))
                    clocks[_line_of_text(rows, cols, stats, contrast)] = True
    return clocks & stats.seen


def _switching(video: np.ndarray, times: np.ndarray, stats: PixelStats) -> np.ndarray:
    """Mark the pixels that switch between steady values, as a clock's digits do.

    Returns two images. The lenient one finds text with the scene moving behind it, and the strict
    one text that has motion close by.
    """
    span, images = stats.span, np.zeros((2, *stats.seen.shape), dtype=bool)
    rows, cols = np.nonzero((stats.step * np.sqrt(len(times)) > LEAP * span).any(axis=-1))
    for start in range(0, len(rows), 4096):
        some = rows[start : start + 4096], cols[start : start + 4096]
        change = np.abs(np.diff(values_at(video, *some)[times], axis=0)).max(axis=1) / span
        leaps, held, squares = change[1:-1] > LEAP, change < HOLD, np.fmax(change[1:-1] ** 2, 0)
        rests = np.sum(leaps & (held[:-2] | held[2:]), axis=0)
        holds = np.any(leaps & held[:-2] & held[2:], axis=0)
        abrupt = np.sum(squares * leaps, axis=0) / (squares.sum(axis=0) + 1e-12)
        images[0][some] = (2 * rests >= leaps.sum(axis=0)) & (abrupt > ABRUPT)
        images[1][some] = holds & (abrupt > 0.95)
    return images


def _ticks(values: np.ndarray) -> bool:
    """Whether (time, series) values switch at a regular beat into ever new patterns.

    A clock does. Lights that blink or take turns return to their old patterns, a thing that
    crosses does not stay in one place, and the noise of a bright spot has changes of every size.
    """
    change = np.diff(values, axis=0)
    up, down = (change > LEAP).sum(axis=1), (change < -LEAP).sum(axis=1)
    ticks = np.flatnonzero(up + down >= max(3, 0.15 * (up + down).max()))
    if len(ticks) < 3 or np.mean(np.minimum(up, down)[ticks] > 0) < 0.5:
        return False
    size, most = np.abs(change), np.abs(change).max(axis=0)
    middling = np.mean(((size > most / 6) & (size < most / 2))[:, most > LEAP])
    abrupt = np.sum(size**2, where=size > LEAP) >= ABRUPT * np.sum(size**2) and middling < 0.2
    gaps = np.diff(ticks, prepend=-1, append=len(change))
    beat = np.median(gaps[1:-1])
    on_time = np.mean(np.abs(gaps[1:-1] - beat) <= 1 + 0.2 * beat) >= 0.75
    shown = values[np.append(ticks[0], ticks + 1)[:12]]
    same = (np.abs(shown[:, None] - shown) > LEAP).sum(axis=-1) < 2
    new = np.sum(~np.tril(same, -1).any(axis=1)) >= min(len(shown), 7)
    early, _, late = (x.any(axis=0) for x in np.array_split(np.abs(change[ticks]) > LEAP, 3))
    stays = (early & late).any()
    return bool(abrupt and on_time and gaps.max() <= 2 * beat + 2 and new and stays)


def _line_of_text(
    rows: slice, cols: slice, stats: PixelStats, contrast: float
) -> tuple[slice, slice]:
    """Widen the box of the digits that change over the strokes beside them that don't."""
    height = rows.stop - rows.start
    pad = max(1, height // 4)
    rows = slice(max(rows.start - pad, 0), rows.stop + pad)
    steady = stats.step[rows] < HOLD * stats.span
    edges = np.abs(np.diff(stats.mean[rows], axis=1)) > 0.4 * contrast
    strokes = np.append((edges & (steady[:, 1:] | steady[:, :-1])).any(axis=(0, 2)), False)
    strokes[cols] = True
    words = ndimage.label(ndimage.maximum_filter1d(strokes, height | 1))[0]
    line = np.flatnonzero(strokes & (words == words[cols.start]))
    line = line[np.abs(line - cols.start) <= 12 * height + cols.stop - cols.start]
    return rows, slice(max(line[0] - pad, 0), line[-1] + 1 + pad)
