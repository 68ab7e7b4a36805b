"""The local model's gaps and one-step errors, against its dense Gaussian."""

from dataclasses import replace

import numpy as np
import pytest
from cases import quick_fit
from local_oracle import Dense, tiny_local
from scipy import integrate, stats

from ldt_ppl.models.local.predict import LocalPredictor
from ldt_ppl.models.local.score import log_densities
from ldt_ppl.models.local.state import LocalTheta
from ldt_ppl.models.predict import PointEstimate
from ldt_ppl.video.series import Series


class Case:
    """Random parameters, labels, scales and loadings, for a random video."""

    def __init__(self, shape, frames, n=0, missing=0.0, dof=None):
        self.video, self.params = tiny_local(frames=frames, shape=shape, n=n, dof=dof)
        rng = np.random.default_rng(1)
        self.video[1:][rng.random(self.video[1:].shape) < missing] = np.nan
        self.labels, self.scales = rng.integers(2, size=shape[:2]), rng.uniform(0.5, 2, shape[:2])
        self.loadings, self.n = rng.normal(size=(np.prod(shape), n)), n

    def series(self, video):
        return Series.from_video(video, self.params.pixel_mean.values, np.isfinite(video))

    @property
    def fitted(self):
        theta = LocalTheta.of(vars(self.params))
        return PointEstimate(theta, self.labels.ravel(), self.loadings, self.scales.ravel())

    def log_densities(self, frames, following):
        """(time, row, col, channel), after some `frames`. The states start with covariance I."""
        series, fitted = self.series(self.video[:frames]), self.fitted
        states = np.zeros((2, self.n)), np.tile(np.eye(self.n), (2, 1, 1))
        given = self.series(following), series.values[:, -2:], states, 1e-9
        return np.moveaxis(list(log_densities(fitted, fitted.theta, series, *given)), 1, -1)


@pytest.mark.parametrize("shape", [(4, 5), (3, 3, 3)])
@pytest.mark.parametrize("clip", [[0] * 6, [0, 0, 0, 0, 1, 1]])
def test_gaps_have_the_dense_posterior(shape, clip):
    case = Case(shape, 6, missing=0.35)
    case.video[3], case.video[:, 1, 1], case.labels[1, 1] = np.nan, np.nan, -1
    seen = np.isfinite(case.video)
    same = seen.sum(axis=0).reshape(*shape[:2], -1)
    if len(shape) == 3:  # so that a pixel's channels share the factor for its uncertain mean
        same[:] = 4
    point = {"labels": case.labels, "scales": case.scales * (1 + 1 / np.maximum(same[..., 0], 1))}
    mean, cov = Dense(case.params, seen, clip).gaps_given(case.video, point)

    edges = np.r_[np.unique(clip, return_index=True)[1], 6]
    series = replace(case.series(case.video), edges=edges)
    series = replace(series, count=same.ravel() * (series.count > 0) * 1.0)
    field, rng = LocalPredictor(case.fitted, series)._gaps, np.random.default_rng(0)
    sd = np.sqrt(np.diag(cov))
    np.testing.assert_allclose(field.mean() / sd, mean / sd, atol=0.02)
    np.testing.assert_allclose(field.variance(1600, rng), sd**2, rtol=4.5 * (2 / 1600) ** 0.5)
    draws = np.array([field.mean(rng) for _ in range(10)])
    whitened = np.linalg.solve(np.linalg.cholesky(cov), (draws - mean).T)
    assert np.mean(whitened**2) == pytest.approx(1, abs=4 * (2 / whitened.size) ** 0.5)


@pytest.mark.parametrize("shape", [(3, 4), (2, 3, 3)])
@pytest.mark.parametrize("n", [0, 2])
def test_one_step_errors_factor_the_dense_density(shape, n):
    case = Case(shape, 5, n)
    dense = Dense(case.params, np.isfinite(case.video))
    t, r, c, d = dense.places.T
    z, centred = case.labels[r, c], dense.filled(case.video, [])
    matrix, rho = dense.operator(case.labels)
    noise = rho**2 * case.scales[r, c] * case.params.noise_var.values[z]
    later = t >= 3
    cov, loadings = np.diag(noise), np.tile(case.loadings, (5, 1)) * rho[:, None]
    for j in range(2):
        a, q = case.params.transition.values[j], case.params.state_cov.values[j]
        powers = np.array([np.linalg.matrix_power(a, lag) if n else a for lag in range(5)])
        for born in range(2, 5):  # the noise that enters the states in this frame
            reach = np.vecmat(loadings, powers[t - born]) * ((z == j) & (t >= born))[:, None]
            cov += reach @ (q if born > 2 else np.eye(n)) @ reach.T
    errors = (matrix @ centred)[later]
    expected = stats.multivariate_normal(cov=cov[np.ix_(later, later)]).logpdf(errors)
    assert case.log_densities(3, case.video[3:]).sum() == pytest.approx(expected)


@pytest.mark.parametrize("place", [(0, 0, 0, 0), (1, 1, 1, 1), (1, 2, 0, 2)])
def test_each_density_integrates_to_1_and_reads_nothing_later(place):
    case = Case((3, 3, 3), 12, n=1, missing=0.15, dof=[3.0, 6.0])
    following = case.video[10:].copy()

    def logs(value):
        following[place] = value
        return case.log_densities(10, following)

    before = np.ravel_multi_index(place, following.shape)
    np.testing.assert_array_equal(logs(-3.0).ravel()[:before], logs(5.0).ravel()[:before])
    steps = np.linspace(-6, 6, 121)
    density = [np.exp(logs(2 * np.sinh(x))[place]) * 2 * np.cosh(x) for x in steps]
    assert integrate.trapezoid(density, steps) == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("blank", [0, 20])
def test_a_blank_frame_is_as_unsure_as_the_flicker_that_it_hides(blank):
    rng = np.random.default_rng(1)
    video = rng.normal(100, 20, (10, 10)) * rng.normal(1, 0.06, (40, 1, 1))
    video += rng.normal(0, 0.5, video.shape)
    video[blank] = np.nan
    fit = quick_fit(video, 1, model="local", state_dim=1, correct=False)
    assert 0.7 < fit.reconstruct()["sd"][blank].mean() / np.nanstd(video, axis=0).mean() < 1.6
