"""Births from a spectral line: pixels with more power in a narrow band than beside it.

Under Whittle's likelihood a pixel's power at a frequency is exponential. The evidence for a line
is the likelihood ratio of "the band has a level of its own" to "it has that of its flanks".
"""

from typing import NamedTuple

import cv2
import numpy as np
from scipy import fft, ndimage

from ldt_ppl.runtime.threads import for_blocks
from ldt_ppl.search.patches import (
    LEAST_EVIDENCE,
    PATIENCE,
    SMALLEST,
    SQUARE,
    Birth,
    box_mean,
    dot,
    outline_cost,
    part_under,
    peaks,
    surroundings,
    widened,
)
from ldt_ppl.video.signals import TINY

# Frequencies are counted in half steps of the Fourier transform, so no line falls between two.
WIDTHS = (1, 4, 16)  # of a band. A rhythm whose phase wanders needs a wider one
GAP, FLANK = 3, 12  # between a band and each flank, and a flank's length, in the band's widths
LOWEST = 8  # widths: a line needs four cycles in the clip, and room for a flank below it
SEED = 5.0  # times the flanks' power, in the mean of 3 × 3 pixels
COMMON = 2.0  # a line that three quarters of the frame show this much is flicker, and no layer
NODE = 2  # pixels: half the width of the gaps that are closed, where a wave has no amplitude
CHUNK = 100_000  # values transformed at once


class Line(NamedTuple):
    frequency: float
    width: int
    patch: np.ndarray
    evidence: float


def ringing_patches(video: np.ndarray, free: np.ndarray) -> list[Birth]:
    """Find a layer for each frequency at which some of the `free` pixels oscillate.

    The video is centred, and has 0 for a missing value.
    """
    if len(video) < 4 * LOWEST:
        return []
    power = np.empty(video.shape, np.float32)

    def block(rows: slice) -> None:
        np.square(np.abs(_waves(video[:, rows])), out=power[:, rows])

    for_blocks(block, len(free), max(CHUNK // video[:, 0].size, 1))
    spectra = {w: _binned(power, w) for w in WIDTHS if len(power) >= 4 * LOWEST * w}
    heights, places = np.array([_highest(x, free) for x in spectra.values()]).swapaxes(0, 1)
    best, untried = heights.argmax(axis=0), free & (heights.max(axis=0) > SEED)
    lines: list[Line] = []
    taken, failures = np.zeros_like(free), 0
    for at in map(tuple, peaks(heights.max(axis=0), untried)):
        if not untried[at]:
            continue
        width, place = WIDTHS[best[at]], int(places[best[at]][at])
        patch, ratio = _grown(spectra[width], place, at, free & ~taken)
        untried &= ~patch
        own = patch & ~widened(taken, 1)  # a vibrating edge has overtones along its middle
        evidence = 0.0
        if patch.sum() >= SMALLEST and own.sum() > patch.sum() / 4:
            evidence = _evidence(video, patch, ratio, place, width)
        if evidence > LEAST_EVIDENCE:
            band = np.arange((place - 1) * width, min((place + 2) * width, len(power)))
            centre = np.average(band, weights=[power[f][patch].sum() ** 2 for f in band])
            lines.append(Line(centre, width, patch, evidence))
            taken, failures = taken | patch, 0
        elif (failures := failures + 1) == PATIENCE:
            break
    births = []
    for line in _by_frequency(lines):
        closed = ~widened(~widened(line.patch, NODE), NODE) & free & ~taken
        births.append(Birth(np.flatnonzero(line.patch | closed), line.evidence))
        taken |= closed
    return births


def _waves(video: np.ndarray) -> np.ndarray:
    """The Fourier transform of what each pixel's last value doesn't predict, at one contrast.

    That and the taper keep slow changes from leaking into every frequency.
    """
    memory = np.maximum(dot(video[1:], video[:-1]), 0) / (dot(video, video) + TINY)
    taper = np.sin(np.pi * np.arange(1, len(video), dtype=np.float32) / len(video))
    errors = ((video[1:] - memory * video[:-1]).T * taper).T
    errors /= np.sqrt(dot(errors, errors) + TINY)
    return fft.rfft(errors, 2 * len(video), axis=0)[:-1]


def _binned(power: np.ndarray, width: int) -> np.ndarray:
    count = len(power) // width
    bins = power[: count * width].reshape(count, width, *power.shape[1:])
    return bins.mean(axis=1) if width > 1 else power


def _flanks(place: int) -> tuple[slice, slice]:
    return slice(max(place - GAP - FLANK, 2), place - GAP), slice(
        place + GAP + 1, place + GAP + FLANK + 1
    )


def _floor(power: np.ndarray, place: int) -> np.ndarray:
    """(row, col): the mean power of 3 × 3 pixels in the higher flank."""
    sides = [power[side].mean(axis=0) for side in _flanks(place) if side.start < len(power) - 2]
    return box_mean(np.array(sides)).max(axis=0) + 1e-4


def _highest(power: np.ndarray, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(row, col): the highest ratio of power to its floor in 3 × 3 pixels, and where it is."""
    height, where = np.zeros((2, *power.shape[1:]), np.float32)
    for place in range(LOWEST, len(power)):
        ratio = box_mean(power[place : place + 1])[0] / _floor(power, place)
        if np.count_nonzero(ratio > COMMON) < 0.75 * np.count_nonzero(free):
            where[ratio > height] = place
            np.maximum(height, ratio, out=height)
    return height, where


def _log_ratio(ratio: np.ndarray, width: int) -> np.ndarray:
    """The log likelihood ratio for one series, whose band has `ratio` times its flanks' power."""
    inside, beside, ratio = max(width / 2.5, 1), width * FLANK, np.maximum(ratio, 1)
    both = inside + beside
    return both * np.log((inside * ratio + beside) / both) - inside * np.log(ratio)


def _grown(
    power: np.ndarray, place: int, seed: tuple[int, ...], free: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The patch around the seed in which the line is likelier than not, and each pixel's ratio.

    It is empty if the line goes on beyond it, only weaker: it is then that of a whole texture.
    """
    floor, patch = _floor(power, place), np.zeros_like(free)
    ratio, nearby = (
        power[place] / floor,
        power[max(place - GAP, 0) : place + GAP + 1].max(axis=0) / floor,
    )
    leaked = nearby > np.maximum(2 * ratio, SEED)  # from another line
    patch[seed] = True
    patch = ndimage.binary_dilation(patch, SQUARE)
    for _ in range(2):
        level = max(ratio[patch].mean(), 2)
        votes = np.clip(ratio * (1 - 1 / level) / np.log(level) - 1, -1, 1)
        votes[leaked] = -1
        patch = part_under(free & (votes + 2 * cv2.blur(votes, (3, 3)) > 0), patch)
        if not patch.any():
            return patch, ratio
    ring = surroundings(patch) & free
    beyond = ring & ~leaked & (ratio > max(SEED, np.median(ratio[patch]) / 5))
    return patch & (beyond.sum() <= ring.sum() / 10), ratio


def _evidence(
    video: np.ndarray, patch: np.ndarray, ratio: np.ndarray, place: int, width: int
) -> float:
    """Weigh the evidence for a line in a patch.

    The patch counts as so many independent series as would make its patterns at the flanks'
    frequencies as alike as they are. Its outline counts as that much coarser.
    """
    rows, cols = np.argwhere(patch)[:: patch.sum() // 500 + 1].T
    waves = _waves(video[:, rows, cols])
    beside = np.concatenate(
        [waves[x.start * width : x.stop * width : 3 * width] for x in _flanks(place)]
    )
    beside /= np.linalg.norm(beside, axis=1, keepdims=True) + TINY
    overlap = np.abs(beside @ beside.conj().T)[np.triu_indices(len(beside), 1)] ** 2
    count = min(1 / (overlap.mean() + TINY), len(rows))
    gain = count * (_log_ratio(ratio[patch], width).mean() - 1)
    return gain - outline_cost(patch) * np.sqrt(count / patch.sum())


def _by_frequency(lines: list[Line]) -> list[Line]:
    """Patches that ring at one frequency, such as those of a string between its nodes, are one."""
    layers: list[Line] = []
    for line in lines:
        for i, old in enumerate(layers):
            if abs(line.frequency - old.frequency) < max(line.width / 2, old.width / 2, 1):
                layers[i] = old._replace(
                    patch=old.patch | line.patch, evidence=old.evidence + line.evidence
                )
                break
        else:
            layers.append(line)
    return layers
