"""Notice a segmentation that means nothing. A fit always returns one, whatever it is given."""

import numpy as np

from ldt_ppl.camera.measures import Sample, average, ratio, with_channels
from ldt_ppl.video.footage import Footage

FEWEST_FRAMES = 6
FEWEST_PIXELS = 12
LAGS = (1, 2, 3)
SIGNIFICANT = 4.0  # standard errors


def doubts(footage: Footage, labels: np.ndarray) -> list[str]:
    """Reasons not to trust these (row, col) labels, each with its remedy."""
    video = with_channels(footage.video)
    if (frames := footage.present.sum()) < FEWEST_FRAMES:
        return [
            f"The video has only {frames} frames with data, too few to tell one motion from "
            "another, so the layers may mean nothing. Pass 20 frames or more."
        ]
    if _is_noise(video, footage.inside, labels):
        return [
            "The video looks like pure noise: no pixel is related to its neighbours or to its own "
            "past, so the layers mean nothing. Check that it was read correctly, or film at a "
            "higher frame rate."
        ]
    sizes = np.bincount(labels[labels >= 0])
    few = min(max(FEWEST_PIXELS, sizes.sum() / 5000), sizes.mean() / 4)
    return [
        f"Layer {layer} has only {size} pixel{'s' * int(size > 1)}, too few to learn a motion "
        "from. Ask for fewer layers, or mask these pixels."
        for layer, size in enumerate(sizes)
        if 0 < size < few
    ]


def _is_noise(video: np.ndarray, inside: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the layers are equally loud, and no correlation is more than chance would give."""
    loudness = []
    for layer in np.unique(labels[inside]):
        sample = Sample.of(inside & (labels == layer), video.shape[3], len(video))
        here = _centred(sample.take(video))
        loudness.append(np.sqrt(np.mean(here**2)))
        # A layer is picked to look alike, so a small one is somewhat correlated even in noise.
        if _excess(video, inside, sample, 0.5) > SIGNIFICANT:
            return False
    everywhere = Sample.of(inside, video.shape[3], len(video))
    return (
        max(loudness) < 1.3 * min(loudness) and _excess(video, inside, everywhere, 0) < SIGNIFICANT
    )


def _excess(video: np.ndarray, inside: np.ndarray, sample: Sample, allowed: float) -> float:
    """By how many standard errors the squared correlations exceed 1 + `allowed` times those that
    the same pixels have once their frames are shuffled."""
    beside = [
        Sample(np.minimum(sample.rows + 1, inside.shape[0] - 1), sample.cols),
        Sample(sample.rows, np.minimum(sample.cols + 1, inside.shape[1] - 1)),
    ]
    here = _centred(sample.take(video))
    shuffled = np.random.default_rng(0).permuted(here, axis=0)
    pairs = [((here[lag:], here[:-lag]), (shuffled[lag:], shuffled[:-lag])) for lag in LAGS]
    for other in beside:
        real = inside[other.rows, other.cols] & (
            other.rows + other.cols > sample.rows + sample.cols
        )
        there = _centred(np.where(real, other.take(video), np.nan))
        pairs.append(((here, there), (shuffled, there)))
    energy, scores = np.sum(here**2, axis=0), []
    for real_pair, chance_pair in pairs:
        scale = energy * np.sum(real_pair[1] ** 2, axis=0)
        found, chance = (
            ratio(np.sum(a * b, axis=0) ** 2, scale) for a, b in (real_pair, chance_pair)
        )
        gap = (found - (1 + allowed) * chance).mean(axis=0)  # channels may be copies
        scores.append(float(ratio(gap.mean() * np.sqrt(gap.size), gap.std())))
    return max(scores)


def _centred(values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(values - average(values, 0))
