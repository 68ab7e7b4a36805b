"""The state paths of models in which all of a layer's pixels share one: (15)-(21)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ldt_ppl.errors import InputError
from ldt_ppl.models.state import State, Theta
from ldt_ppl.statespace import chain
from ldt_ppl.video.series import Series

PATHS = ("layer", "time", "state")
SLICES = 3  # in one sweep


def given(theta: Theta, evidence: chain.Evidence, series: Series) -> chain.Conditional:
    """The states' conditional. `evidence` may be about the lines' waves too."""
    if evidence.shift.shape[-1] > theta.dynamics.transition.shape[-1]:
        evidence = evidence.given(theta.lines.waves(series.n_frames))
    return chain.condition(theta.dynamics, evidence.over(theta.noise_var), series.edges)


def draw_paths(conditional: chain.Conditional, rng: np.random.Generator) -> np.ndarray:
    return chain.sample(conditional, rng.standard_normal(conditional.offset.shape))


def slice_paths(
    conditional: chain.Conditional,
    x: np.ndarray,
    factor: Callable[[np.ndarray], float],
    rng: np.random.Generator,
) -> np.ndarray:
    """Elliptical slice steps from `x`, on the conditional times exp(`factor`)."""
    mean, height = chain.sample(conditional, np.zeros(x.shape)), factor(x)
    if not np.isfinite(height):
        raise InputError("The states start where a likelihood rules them out. Pass other initvals.")
    for _ in range(SLICES):
        other, level = draw_paths(conditional, rng) - mean, height - rng.standard_exponential()
        high = angle = rng.uniform(0, 2 * np.pi)
        low = high - 2 * np.pi
        while (
            not (
                height := factor(
                    trial := x + (x - mean) * (np.cos(angle) - 1) + other * np.sin(angle)
                )
            )
            >= level
        ):
            low, high = (low, angle) if angle > 0 else (angle, high)
            angle = rng.uniform(low, high)
        x = trial
    return x


def with_paths(state: State, probs: np.ndarray, evidence: chain.Evidence, series: Series) -> State:
    paths = given(state.theta, evidence, series)
    return replace(state, probs=probs, paths=chain.moments(paths), entropy=chain.entropy(paths))
