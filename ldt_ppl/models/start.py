"""First paths and dynamics, from each layer's rhythms and principal components."""

from collections.abc import Callable, Iterable

import numpy as np

from ldt_ppl.models.state import Problem
from ldt_ppl.runtime.threads import map_tasks
from ldt_ppl.statespace.dynamics import Dynamics, first_and_later
from ldt_ppl.statespace.linalg import floored
from ldt_ppl.statespace.rhythms import Lines, Rhythm, find_rhythms, without
from ldt_ppl.video.series import Series

SAMPLE = 4000  # series per layer that the PCA looks at
POWER_STEPS = 3


def _principal_path(y: np.ndarray, n: int, floor: float) -> tuple[np.ndarray, float]:
    """Find X and r such that Cov(y) ≈ XXᵀ + rI, by probabilistic PCA of (rows, T) series.

    Subspace iteration keeps the cost linear in T. Its starting directions are arbitrary, and
    constant.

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


def _sample(series: Series, labels: np.ndarray, layer: int, size: int) -> np.ndarray:
    """Evenly spaced series of a layer, or of the whole video if the layer has none."""
    alive = series.count > 0
    member = alive & (series.per_series(labels.ravel()) == layer)
    rows = np.flatnonzero(member if member.any() else alive)
    return rows[np.linspace(0, len(rows) - 1, min(len(rows), size)).astype(int)]


def to_one_contrast(y: np.ndarray) -> np.ndarray:
    """(series, time) values with about equal variances, and their old mean variance."""
    variance = np.mean(y**2, axis=1)
    weights = 1 / (variance + 0.1 * np.median(variance) + 1e-3 * variance.mean() + 1e-100)
    return y * np.sqrt(weights / weights.mean())[:, None]


def layer_rhythms(problem: Problem, labels: np.ndarray, k: int) -> list[list[Rhythm]]:
    series = problem.series

    def find(layer: int) -> list[Rhythm]:
        rows = _sample(series, labels, layer, SAMPLE // 4)
        return find_rhythms(to_one_contrast(series.values[rows]), series.seen[rows], series.edges)

    return problem.memo("rhythms", (series, labels), lambda: list(map_tasks(find, range(k))))


def _stacked(rhythms: Iterable[Rhythm], frames: int) -> np.ndarray:
    return np.hstack([np.empty((frames, 0)), *(rhythm.paths for rhythm in rhythms)])


def steady_lines(series: Series, labels: np.ndarray, rhythms: list[list[Rhythm]]) -> Lines:
    """The steady ones among each layer's rhythms, with the amplitude that its pixels show."""
    layers = []
    for j, own in enumerate(rhythms):
        rows = _sample(series, labels, j, SAMPLE)
        y, seen, lines = series.values[rows], series.seen[rows], []
        for rhythm in own:
            rest = without(y, seen, rhythm.paths)[0]
            if rhythm.steady:
                lines.append((rhythm.frequency, np.sqrt(2 * np.sum((y - rest) ** 2) / seen.sum())))
            y = rest
        layers.append(lines)
    return Lines.of(layers)


def _lacks(basis: np.ndarray, rhythm: Rhythm) -> bool:
    """Whether orthonormal paths need a steady rhythm's pair, which crowds out two components.

    They need it only if they hold one of its phases and lack the other. If they hold
    neither well, it is only a part of some component.
    """
    best, worst = np.linalg.svdvals(basis.T @ np.linalg.qr(rhythm.paths).Q) ** 2
    return best > 0.8 and worst < 0.5


def first_paths(
    series: Series,
    labels: np.ndarray,
    rhythms: list[list[Rhythm]],
    n: int,
    floor: float,
    prepare: Callable[[np.ndarray], np.ndarray] = np.asarray,
    lines: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Find starting paths, (K, T, n), and noise variances, (K,), for the `prepare`d series.

    The paths are as many of each layer's `rhythms` as fit, and then the principal components of
    what those leave. In a model that has `lines`, the steady rhythms need no states.
    """
    frames = series.n_frames
    paths, noise_var = np.empty((len(rhythms), frames, n)), np.empty(len(rhythms))
    for j, own in enumerate(rhythms):
        rows = _sample(series, labels, j, SAMPLE)
        y = series.of_layer(j)[rows] * np.sqrt(frames / series.count[rows, None])
        seen = series.seen[rows]
        y = without(y, seen, _stacked((x for x in own if lines and x.steady), frames))[0]
        free = [x for x in own if not (lines and x.steady)] if n > 1 else []
        if any(x.steady for x in free):
            plain = np.linalg.qr(_principal_path(prepare(y), n, floor)[0]).Q
            free = [x for x in free if not x.steady or _lacks(plain, x)]
        pairs = _stacked(free, frames)[:, : n - n % 2]
        y, loadings = without(prepare(y), seen, pairs)
        rest, noise_var[j] = _principal_path(y, n - pairs.shape[1], floor)
        spread = floored(loadings.T @ loadings / len(y), noise_var[j] / frames)
        paths[j] = np.c_[pairs @ np.linalg.cholesky(spread), rest]
    return paths, noise_var


def least_squares(x: np.ndarray, edges: np.ndarray) -> Dynamics:
    """Dynamics of (K, T, n) paths, with a little ridge, and a first state like any other."""
    spread = x.mT @ x / x.shape[1]
    later = first_and_later(edges, x.shape[1])[1]
    before, after = x[:, later - 1], x[:, later]
    a = np.linalg.solve(before.mT @ before + 0.1 * spread, before.mT @ after).mT
    errors = after - before @ a.mT
    q = floored(errors.mT @ errors / errors.shape[1] + 1e-3 * spread, 0.0)
    return Dynamics(a, q, np.zeros(a.shape[:2]), floored(spread, 0.0))
