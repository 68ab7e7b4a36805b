"""The parts from which the local model's forecasts and new video are made."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import fft, linalg, stats

from ldt_ppl.waves.burg import SIDE, Waves
from ldt_ppl.waves.patches import cover
from ldt_ppl.waves.shapes import Shapes
from ldt_ppl.waves.tones import Tones

FLAT = np.ones((SIDE, SIDE), np.float32)
quick = settings(max_examples=15, deadline=None, derandomize=True)


def fitted(video):
    return Waves.fit(video, np.arange(len(video)), FLAT)


def sliding(frames, rng):
    """On a torus: 0.6 of the last frame, one pixel further right, less 0.3 of the one before."""
    video = rng.standard_normal((frames + 30, 1, SIDE, SIDE), np.float32)
    for t in range(2, len(video)):
        video[t] += 0.6 * np.roll(video[t - 1], 1, axis=-1) - 0.3 * video[t - 2]
    return video[30:]


def test_the_fit_recovers_a_known_recursion_and_its_forecast():
    video = sliding(300, np.random.default_rng(0))
    waves = fitted(video)
    expected = np.zeros((4, 1, 1, SIDE // 2 + 1), complex)
    expected[2], expected[3] = -0.3, 0.6 * np.exp(-2j * np.pi * fft.rfftfreq(SIDE))
    error = 1.2 / np.sqrt(7 * 300)  # the pooling counts as 7 waves
    assert np.sqrt(np.mean(np.abs(waves.coefficients() - expected) ** 2)) < 1.3 * error
    assert waves.unpredictable().mean() == pytest.approx(1, abs=0.02)
    assert waves.variance() == pytest.approx(np.mean(video**2), rel=1e-4)
    best = 0.6 * np.roll(video[-1], 1, axis=-1) - 0.3 * video[-2]
    assert np.std(waves.forecast(video, 1)[0] - best) < 3 * error


def test_draws_have_the_fitted_covariances_from_the_first_frame_on():
    rng = np.random.default_rng(0)
    video = sliding(100, rng)
    waves = fitted(video)
    new = np.stack([waves.draw(6, FLAT.shape, rng) for _ in range(30)], axis=1)
    tolerance = 5 * video.var() * np.sqrt(2 / new[0].size)
    for lag, right in ((0, 0), (1, 1), (1, -1), (2, 0), (2, 2)):
        source, drawn = (x[lag:] * np.roll(x, right, -1)[: len(x) - lag] for x in (video, new))
        np.testing.assert_allclose(drawn.mean(axis=(1, 2, 3, 4)), source.mean(), atol=tolerance)


@quick
@given(st.integers(2, 30), st.floats(0.5, 1.3), st.floats(0, 3.2), st.sampled_from([0, 1e-4, 1]))
def test_every_fit_is_stable(frames, growth, turn, noise):
    t, col = np.ogrid[:frames, :SIDE]
    video = (growth ** (t - frames / 2) * np.cos(turn * t + col))[:, None, None] * FLAT
    video += noise * np.random.default_rng(0).standard_normal(video.shape)
    a = fitted(video.astype(np.float32)).coefficients()[::-1, 0, :3].reshape(-1, 75).T
    assert np.abs(np.linalg.eigvals(linalg.companion(np.c_[np.ones(75), -a]))).max() < 1


@quick
@given(st.integers(1, 130), st.integers(1, 130), st.floats(0.001, 0.5))
def test_patches_share_out_each_pixel_and_keep_to_one_layer(rows, cols, rare):
    labels = np.random.default_rng(0).choice([-1, 0, 2], (rows, cols), p=[0.1, 0.9 - rare, rare])
    total = np.zeros(labels.shape)
    for where, weight, taper in cover(labels):
        assert len(np.unique(labels[where][(weight > 0) | (taper > 0)])) == 1
        assert max(weight.shape) <= SIDE
        total[where] += weight**2
    np.testing.assert_allclose(total, labels >= 0, atol=1e-5)


def test_a_shared_wave_keeps_its_frequency_direction_and_contrast():
    t, x = np.ogrid[:60, :200]
    rng = np.random.default_rng(0)
    values = np.cos(2 * np.pi * (t / 12 - x / 100)) + 0.3 * rng.standard_normal((60, 200))
    shapes = Shapes.fit(values.astype(np.float32))
    new = shapes.draw(1200, rng) @ shapes.patterns
    assert len(shapes.patterns) == 2
    power = np.abs(fft.rfft2(new))
    assert np.unravel_index(power.argmax(), power.shape) == (pytest.approx(1100, abs=20), 2)
    np.testing.assert_allclose(new.reshape(20, -1).std(axis=1), 0.5**0.5, rtol=0.15)


def test_tones_give_back_skew():
    rng = np.random.default_rng(0)
    clip = rng.standard_exponential((200, 1, 8, 8), np.float32) - 1
    gaussian = rng.standard_normal(clip.shape, np.float32)
    bent = Tones(clip, gaussian)(gaussian)
    assert stats.skew(bent.ravel()) > 1.5 and bent.std() == pytest.approx(1, abs=0.05)


def test_tones_add_no_detail_that_the_clip_lacks():
    rng = np.random.default_rng(0)
    wave = np.sin(np.arange(400)[:, None, None, None] / 9 + np.arange(40) / 5 + np.zeros((4, 1)))
    clip = np.tanh(3 * wave)  # its curves are steep in the middle
    trial = np.sin(np.arange(400)[:, None, None, None] / 6 + np.arange(40) / 3.3 + rng.random())
    trial = np.broadcast_to(trial * clip.std() / trial.std(), clip.shape)
    grain = [np.diff(x).std() for x in (clip, trial, Tones(clip, trial)(trial))]
    assert grain[2] < 1.02 * max(1.1 * grain[0], grain[1])
