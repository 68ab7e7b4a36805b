"""New video: each layer's shared shapes, plus the patches' waves, in each pixel's own tones."""

import numpy as np

from ldt_ppl.waves.burg import ORDER
from ldt_ppl.waves.patches import Patchwork
from ldt_ppl.waves.shapes import Shapes
from ldt_ppl.waves.tones import Tones

TRIAL = 24  # frames on which the tones are tried
JOIN = 16  # frames over which the clip's last ones give way
BLOCK = 8  # frames


def _gaussian(
    clip: np.ndarray,
    ages: np.ndarray,
    labels: np.ndarray,
    frames: int,
    noise: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Stationary frames with the clip's covariances in space, time and colour."""
    layers = [labels == layer for layer in np.unique(labels[labels >= 0])]
    rest, shared = clip.copy(), []
    for inside in layers:
        values = clip[..., inside].reshape(len(clip), -1)
        shared.append(shapes := Shapes.fit(values))
        values -= shapes.strengths @ shapes.patterns
        rest[..., inside] = values.reshape(*clip.shape[:2], -1)
    video = Patchwork(rest, ages, labels).draw(frames, noise, rng)
    video *= rest.std(axis=0)
    strengths = np.concatenate([shapes.draw(frames, rng) for shapes in shared], axis=1)
    patterns = np.zeros((strengths.shape[1], *clip.shape[1:]), np.float32)
    ends = np.cumsum([len(shapes.patterns) for shapes in shared])
    for part, inside, shapes in zip(np.split(patterns, ends[:-1]), layers, shared, strict=True):
        part[..., inside] = shapes.patterns.reshape(len(part), clip.shape[1], inside.sum())
    for start in range(0, frames, BLOCK):
        video[start : start + BLOCK] += np.tensordot(strengths[start : start + BLOCK], patterns, 1)
    return video


def synthesize(
    clip: np.ndarray,
    ages: np.ndarray,
    labels: np.ndarray,
    frames: int,
    noise: bool,
    rng: np.random.Generator,
) -> np.ndarray:
    """Frames that go on from a centred clip whose gaps are filled.

    They are drawn freely, with a few before them. Adding the forecast of the difference between
    those few and the clip's last ones then conditions them on the clip.
    """
    lead = min(ORDER, ages[-1] + 1)
    video = _gaussian(clip, ages, labels, max(lead + frames, TRIAL), noise, rng)
    tones = Tones(clip, video[:TRIAL])
    for start in range(0, len(video), BLOCK):
        video[start : start + BLOCK] = tones(video[start : start + BLOCK])
    fade = np.cos(np.linspace(0, np.pi / 2, JOIN, dtype=np.float32))[:, None, None, None]
    recent = Patchwork(clip[-JOIN:], ages[-JOIN:], labels)
    join = recent.forecast(clip[-lead:] - video[:lead], JOIN)
    video[lead : lead + JOIN] += fade * join
    return video[lead : lead + frames]
