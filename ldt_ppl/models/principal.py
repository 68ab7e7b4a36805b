"""First paths and dynamics, from each layer's principal components."""

from collections.abc import Callable

import numpy as np

from ldt_ppl.kernels.dynamics import Dynamics, first_and_later
from ldt_ppl.kernels.linalg import floored
from ldt_ppl.video.series import Series

SAMPLE = 4000  # series per layer that the PCA looks at
POWER_STEPS = 3


def _principal_path(y: np.ndarray, n: int, floor: float) -> tuple[np.ndarray, float]:
    """Probabilistic PCA of (rows, T) series: X and r such that Cov(y) ≈ XXᵀ + rI. Subspace
    iteration keeps the cost linear in T; its starting directions are arbitrary, and constant.

    Centred states move around a point other than 0, which takes a constant state to express. EM
    needs about a hundred iterations to grow one, so it replaces a last component that is noise.
    """
    frames = y.shape[1]
    arbitrary = np.random.default_rng(0).standard_normal((frames, min(n + 8, frames)))
    basis = np.linalg.qr(arbitrary).Q
    for _ in range(POWER_STEPS):
        basis = np.linalg.qr(y.T @ (y @ basis) / len(y) + floor * basis).Q
    scores = y @ basis
    values, vectors = np.linalg.eigh(scores.T @ scores / len(y))
    values, directions = values[::-1][:n], basis @ vectors[:, ::-1][:, :n]
    total = np.vdot(y, y) / len(y)
    noise = max((total - values.sum()) / (frames - n), 1e-3 * total / frames, floor)
    if n > 2 and values[-1] < noise * (1 + np.sqrt(frames / len(y))) ** 2:  # Marchenko-Pastur
        directions[:, -1] = frames**-0.5
    return directions * np.sqrt(np.maximum(values - noise, 0.1 * noise)), noise


def principal_paths(
    series: Series,
    labels: np.ndarray,
    shape: tuple[int, int],
    floor: float,
    prepare: Callable[[np.ndarray], np.ndarray] = np.asarray,
) -> tuple[np.ndarray, np.ndarray]:
    """(K, T, n) paths and (K,) noise variances for `shape` = (K, n), of the `prepare`d series."""
    layers, alive, found = series.per_series(labels.ravel()), series.count > 0, []
    for j in range(shape[0]):
        member = alive & (layers == j)
        rows = np.flatnonzero(member if member.any() else alive)
        rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), SAMPLE)).astype(int)]
        y = series.values[rows] * np.sqrt(series.n_frames / series.count[rows, None])
        found.append(_principal_path(prepare(y), shape[1], floor))
    return np.array([x for x, _ in found]), np.array([r for _, r in found])


def least_squares(x: np.ndarray, edges: np.ndarray) -> Dynamics:
    """Dynamics of (K, T, n) paths, with a little ridge, and a first state like any other."""
    spread = x.mT @ x / x.shape[1]
    later = first_and_later(edges, x.shape[1])[1]
    before, after = x[:, later - 1], x[:, later]
    a = np.linalg.solve(before.mT @ before + 0.1 * spread, before.mT @ after).mT
    errors = after - before @ a.mT
    q = floored(errors.mT @ errors / errors.shape[1] + 1e-3 * spread, 0.0)
    return Dynamics(a, q, np.zeros(a.shape[:2]), floored(spread, 0.0))
