"""Bars: bands of one colour along the frame's edges, which end in a straight, sharp line.

A wall or a burnt-out sky can look like that too. So a band counts only if it is black, or if
the opposite edge has one of the same colour and width.
"""

from typing import NamedTuple

import numpy as np

from ldt_ppl.camera.measures import Summary, average, quantile

NOISE = 0.04  # of the span: the most that a bar may vary
APART = 0.015  # of the span: the least by which the picture differs from a bar
WHOLE = 0.85  # of a bar's length
ECHOES = 8  # rows
PICTURE = 0.28  # the least share of the frame that bars leave; upright video leaves 0.32


class Band(NamedTuple):
    width: int
    colour: np.ndarray
    edge: float  # the share of its length along which the picture beside it differs


def find_bars(summary: Summary) -> np.ndarray:
    """True for the pixels of bars."""
    bars = np.zeros(summary.seen.shape, dtype=bool)
    coloured = []
    for axis in (0, 1):
        mean, sd, lines = (x.swapaxes(0, axis) for x in (summary.mean, summary.sd, bars))
        bands = [_band(mean[::way], sd[::way], summary.span) for way in (1, -1)]
        if not any(band and band.edge > WHOLE for band in bands):
            continue
        for way, band in zip((1, -1), bands, strict=True):
            if band and _is_black(band, mean[::way][band.width :], summary.span):
                lines[::way][: band.width] = True
        if bands[0] and bands[1] and _match(bands[0], bands[1], summary.span):
            coloured.append((lines, bands[0].width, bands[1].width))
    if len(coloured) == 1:  # what surrounds the picture on all four sides is a backdrop
        lines, first, last = coloured[0]
        lines[:first] = lines[-last:] = True
    bars &= summary.seen
    return bars & (bars.sum() <= (1 - PICTURE) * summary.seen.sum())


def _band(mean: np.ndarray, sd: np.ndarray, span: float) -> Band | None:
    """The flat band that begins at the first row, if there is one. It may carry some text."""
    edge = int(np.argmax(~np.isnan(mean).all(axis=(1, 2))))
    colour, half = quantile(mean[edge], 0.5, 0), len(mean) // 2
    if edge >= half:
        return None
    distance = np.fmax.reduce(np.hypot(mean[edge:half] - colour, sd[edge:half]), axis=-1)
    noise = quantile(distance[0], 0.8)
    if not noise <= NOISE * span:
        return None
    differs = average(np.heaviside(distance - max(2 * noise, APART * span), 0), 1)
    width = int(np.argmax(differs > 0.55))
    if not width:
        return None
    # A codec leaves faint echoes of the picture in the bar, and resizing smears the line.
    usual = np.nan_to_num(quantile(distance[: width + ECHOES], 0.5))
    width += int(np.argmax(usual[width:] >= min(0.1 * usual.max(), NOISE * span)))
    if usual[max(width - 3, 0) : width].min() > 0.3 * usual[width : width + 2].max():
        return None
    if np.sum(differs[:width] > 0.25) > ECHOES + width / 4:  # a scene at night, with its lights
        return None
    band = Band(edge + width, colour, float(np.fmax.reduce(differs[width : width + 3])))
    return band if quantile(differs[:width], 0.25) < 0.25 else None


def _is_black(band: Band, rest: np.ndarray, span: float) -> bool:
    darkest, brightest = (quantile(rest.ravel(), share) for share in (0.05, 0.99))
    near_zero = np.abs(band.colour).max() <= 0.12 * brightest
    return bool(near_zero and band.colour.max() <= darkest + 0.1 * span)


def _match(first: Band, second: Band, span: float) -> bool:
    alike = np.abs(first.colour - second.colour).max() <= APART * span
    return bool(alike and abs(first.width - second.width) <= 2 + 0.1 * first.width)
