"""Draws of a Gaussian matrix, given that its eigenvalues lie inside the unit circle.

On real footage hardly any draw of the untruncated Gaussian is stable, and a slice step along an
ellipse moves only a little. So it takes many, and their test of stability must be cheap.
"""

import numpy as np

from ldt_ppl.runtime.compiling import kernel
from ldt_ppl.statespace.linalg import back_substitute

TRIES = 4  # independent draws
STEPS = 60  # of elliptical slice sampling, if all of those fail
SHRINKS = 60  # after these, the slice is narrower than rounding error
SQUARINGS = 40  # a radius within 1e-11 of 1 counts as unstable


def radius(transition: np.ndarray) -> np.ndarray:
    """The spectral radius of each matrix."""
    return np.abs(np.linalg.eigvals(transition)).max(axis=-1, initial=0)


@kernel(fastmath=True)
def is_stable(a: np.ndarray) -> bool:
    """Whether all eigenvalues lie inside the unit circle, by repeated squaring.

    A power with a norm below 1 proves it, and one with a trace of n or more disproves it.
    """
    n, power, square = len(a), a.copy(), np.empty(a.shape)
    for _ in range(SQUARINGS):
        trace = norm = 0.0
        for u in range(n):
            trace += power[u, u]
            for v in range(n):
                norm += power[u, v] ** 2
        if norm < 1.0 or abs(trace) >= n or norm > 1e100:
            return norm < 1.0
        np.dot(power, power, square)
        power, square = square, power
    return False


@kernel()
def _draw(lower: np.ndarray, mean: np.ndarray, a: np.ndarray, rng: np.random.Generator) -> None:
    """Replace `a`. `lower` is the Cholesky factor of the precision of its flattened entries."""
    trial, error = np.empty(a.shape), np.empty(a.size)
    old, new = a.ravel(), trial.ravel()
    for step in range(TRIES + STEPS):
        for i in range(a.size):
            error[i] = rng.standard_normal()
        back_substitute(lower, error)
        afresh = step < TRIES
        angle = np.pi / 2 if afresh else 2 * np.pi * rng.random()
        low, high = angle - 2 * np.pi, angle
        for _ in range(1 if afresh else SHRINKS):
            cos, sin = np.cos(angle), np.sin(angle)
            for i in range(a.size):
                new[i] = mean[i] + (old[i] - mean[i]) * cos + error[i] * sin
            if is_stable(trial):
                for i in range(a.size):
                    old[i] = new[i]
                if afresh:
                    return
                break
            low, high = (low, angle) if angle > 0 else (angle, high)
            angle = low + (high - low) * rng.random()


def draw_stable(
    precision: np.ndarray, shift: np.ndarray, old: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw each layer's A from a Gaussian that is restricted to stable matrices.

    It takes the first stable one of a few draws. Whether there is one doesn't depend on `old`, so
    if there is none, any valid move may follow: elliptical slice sampling, which is never stuck.
    """
    a, means = np.array(old, float, order="C"), np.linalg.solve(precision, shift[..., None])[..., 0]
    for layer in zip(np.linalg.cholesky(precision), means, a, strict=True):
        _draw(*layer, rng)
    return a
