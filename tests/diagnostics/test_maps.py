"""Maps of rhythm and flow, on scenes whose truth is known."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from cases import quick_fit
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

import ldt_ppl as ldt
from ldt_ppl.errors import InputError
from ldt_ppl.export.map_picture import map_picture
from ldt_ppl.maps.pooling import enlarged, window_sum
from ldt_ppl.statespace.spectra import drift

ROW, COL = np.indices((48, 48))
HERTZ = 8 + 8 * COL / 47
BEATING = ROW >= 24


def timed(values, **attrs):
    return xr.DataArray(values, dims=("time", "row", "col"), attrs={"fps": 100} | attrs)


def beat(hertz, noise, phase=0.4 * ROW, frames=200, seed=0):
    seconds = (np.arange(frames)[:, None, None] - (frames - 1) / 2) / 100
    waves = np.cos(2 * np.pi * hertz * seconds + phase)
    return waves * BEATING + noise * np.random.default_rng(seed).normal(size=waves.shape)


def stream(step, noise=0.3, frames=40, seed=0, blur=1.2):
    """A texture that is shifted exactly, by its Fourier transform."""
    rng = np.random.default_rng(seed)
    waves = np.fft.fft2(ndimage.gaussian_filter(rng.normal(size=(128, 128)), blur, mode="wrap"))
    shifted = (ndimage.fourier_shift(waves, np.multiply(step, t)) for t in range(frames))
    video = np.array([np.fft.ifft2(x).real[:48, :48] for x in shifted])
    return video / video.std() + noise * rng.normal(size=video.shape)


def held(found, name, truth):
    """The share of the pixels with a value whose 90% interval holds the truth."""
    misses = (np.abs(found[name] - truth) / found[f"{name}_sd"]).values
    return np.mean(misses[np.isfinite(misses)] < 1.645)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(1, 40), st.integers(1, 40), st.sampled_from([0.6, 2, 8]), st.integers(0, 2))
def test_window_sums_are_dense_ones(rows, cols, sd, power):
    values = np.random.default_rng(0).normal(size=(rows, cols, 2))
    down, right = ((np.arange(n) - np.arange(n)[:, None]) / sd for n in (rows, cols))
    a, b = (np.exp(-(x**2) / 2) * (abs(x) <= 3) / (2.5 * sd) for x in (down, right))
    dense = np.einsum("ia,jb,abk->ijk", a * down**power, b * right, values, optimize=True)
    np.testing.assert_allclose(window_sum(values, sd, (power, 1)), dense, atol=1e-12)
    some = window_sum(values, sd, (power, 1), step=3)[: -(-rows // 3), : -(-cols // 3)]
    np.testing.assert_allclose(some, dense[::3, ::3], atol=1e-12)
    np.testing.assert_allclose(
        enlarged(3.0 * (ROW - COL), 3, values.shape), (ROW - COL)[:rows, :cols], atol=1e-9
    )


def test_a_gradient_has_its_frequency_amplitude_and_phase():
    found = ldt.diagnostics.maps(timed(100 + 5 * beat(HERTZ, 0.5)))
    assert found["peak_frequency"].units == "Hz" and found["amplitude"][24:].notnull().all()
    assert np.abs(found["peak_frequency"] - HERTZ).median() < 0.005
    assert found["amplitude"][:24].notnull().mean() < 0.01
    found["phase"] = found["phase"].copy(data=np.angle(np.exp(1j * (found.phase - 0.4 * ROW))))
    for name, truth in (("amplitude", 5), ("phase", 0)):
        assert 0.85 < held(found, name, truth) < 0.95


def test_in_strong_noise_it_beats_pooled_spectra_and_knows_its_error():
    shares = []
    for seed in range(3):
        video = beat(HERTZ, 3, seed=seed)
        found = ldt.diagnostics.maps(timed(video))
        power = ndimage.uniform_filter(abs(np.fft.rfft(video, 2000, 0)) ** 2, (1, 5, 5))
        ours, plain = found["peak_frequency"].fillna(0).values, power.argmax(axis=0) / 20
        assert np.median(abs(ours - HERTZ)[24:]) < np.median(abs(plain - HERTZ)[24:]) / 2
        shares.append(held(found, "peak_frequency", HERTZ))
    assert 0.8 < np.mean(shares) < 0.98  # each scene has only about twenty independent windows


@pytest.mark.parametrize("kick", [0.03, 0.1])
def test_intervals_allow_for_a_wandering_phase(kick):
    shares = []
    for seed in range(3):
        kicks = np.random.default_rng(seed).normal(size=(200, 48, 48))
        kicks = ndimage.gaussian_filter(kicks, (0, 3, 3))
        video = beat(HERTZ, 0.3, kick * kicks.cumsum(axis=0) / kicks.std())
        shares.append(held(ldt.diagnostics.maps(timed(video)), "peak_frequency", HERTZ))
    assert 0.8 < np.mean(shares) < 0.98


def test_two_close_rhythms_do_not_hide_each_other():
    found = ldt.diagnostics.maps(timed(beat(10, 0.3) + 0.7 * beat(12, 0)))["peak_frequency"]
    assert np.mean(abs(found[24:] - 10) < 0.1) > 0.95


def test_a_jump_in_frequency_stays_sharp_and_a_harmonic_is_not_the_beat():
    hertz = np.where(COL < 20, 6.0, 10.0)
    video = 0.8 * beat(hertz, 0.3) + beat(2 * hertz, 0)
    found = ldt.diagnostics.maps(timed(video))["peak_frequency"]
    assert np.mean(abs(found - hertz)[24:] < 0.05) > 0.95


@pytest.mark.parametrize("blur", [(0, 0, 0), (0, 1.5, 1.5), (1, 1, 1), (3, 2, 2), (8, 2, 2)])
def test_noise_has_no_rhythm_and_no_flow(blur):
    video = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(120, 64, 64)), blur)
    found = ldt.diagnostics.maps(video)
    assert found["amplitude"].notnull().mean() < 0.01 and found["flow"].notnull().mean() < 0.01


def test_what_changes_in_place_has_no_flow():
    rng = np.random.default_rng(0)
    courses = ndimage.gaussian_filter1d(rng.exponential(size=(300, 12)) ** 2, 3, axis=0)
    cells = [
        np.exp(-((ROW - r) ** 2 + (COL - c) ** 2) / 12) for r, c in rng.uniform(0, 48, (12, 2))
    ]
    video = np.tensordot(courses, cells, 1) + 0.2 * rng.normal(size=(300, 48, 48))
    assert ldt.diagnostics.maps(video)["flow"].notnull().mean() < 0.01


def test_a_flow_ends_where_the_scene_stands_still():
    video = stream((0.5, 2), 0) * BEATING + 0.1 * np.random.default_rng(1).normal(size=(40, 48, 48))
    flow = ldt.diagnostics.maps(video)["flow"]
    assert flow[:23].notnull().mean() < 0.02 and flow[25:].notnull().mean() > 0.95


@pytest.mark.parametrize(("period", "speed"), [(5.5, 1), (10, 2.3)])
def test_stripes_travel_across_themselves_and_the_sd_doubts_the_rest(period, speed):
    video = np.cos(2 * np.pi * (ROW - speed * np.arange(60)[:, None, None]) / period)
    found = ldt.diagnostics.maps(video + 0.01 * np.random.default_rng(0).normal(size=video.shape))
    assert np.mean(abs(found["flow"] - [speed, 0]) < 0.05 * speed) > 0.9
    assert found["flow_sd"].sel(axis="col").median() > speed / 2


def test_streaks_are_followed_along_themselves_at_an_odd_shift():
    flow = ldt.diagnostics.maps(stream((3, 7.4), 0.05, blur=(0.7, 5)))["flow"]
    assert np.mean(abs(flow - [3, 7.4]) < 0.15) > 0.75  # at the edges, the shift leaves the picture


def test_fine_detail_is_followed_and_not_the_large_waves_over_it():
    video = stream((0, 1), 0.05, blur=0.7) + stream((0, 2), 0, seed=1, blur=3)
    assert ldt.diagnostics.maps(video)["flow"][..., 1].median() == pytest.approx(1, rel=0.05)


@pytest.mark.parametrize("step", [(0.15, -0.2), (-1.3, 0.4), (0, 8), (-5.6, -5.6)])
def test_a_flow_is_seen_through_what_stands_still(step):
    bed = 3 * np.random.default_rng(1).normal(size=(48, 48))
    flow = ldt.diagnostics.maps(stream(step) + bed)["flow"].fillna(0).values
    assert np.median(np.linalg.norm(flow - step, axis=2)) < 0.03 * np.hypot(*step)


@pytest.mark.parametrize("step", [(0.7, -1.6), (0.3, 0.1)])
def test_the_flow_knows_its_error(step):
    found = (ldt.diagnostics.maps(stream(step, 1, seed=seed)) for seed in range(8))
    assert 0.84 < np.mean([held(x, "flow", np.array(step)) for x in found]) < 0.96


def test_masks_gaps_and_clips_leave_the_flow_true():
    video, mask = stream((1, 2), frames=30), (ROW < 10) & (COL < 20)
    video[7] = video[12, 30:33] = np.nan
    clips = ldt.join_clips([video, 5 + stream((1, 2), frames=20, seed=1)])
    found = ldt.diagnostics.maps(quick_fit(clips, 1, mask=mask, max_iter=0, state_dim=1))
    assert np.isnan(found["flow"].values[mask]).all() and found["flow"].units == "pixels/frame"
    assert np.quantile(abs(found["flow"].fillna(0).values[~mask] - (1, 2)), 0.9) < 0.05


def test_a_layers_speed_is_the_same_everywhere_and_near_the_models():
    video = timed(stream((-0.6, 0.8)), pixel_size="2 mm")
    fit = quick_fit(video, 1, model="local", max_iter=1)
    row, found = fit.to_dataframe().iloc[0], ldt.diagnostics.dynamics(fit)
    assert row["drift_speed"] == pytest.approx(200, rel=0.02) and row["length_unit"] == "mm"
    assert row["drift_direction"] == pytest.approx(36.9, abs=1)
    assert found["drift_speed"].item() == row["drift_speed"]
    np.testing.assert_allclose(drift(fit.params.local_terms.values), [[-0.6, 0.8]], atol=0.08)
    assert found["drift"].units == "mm/s" and row["area"] == 4 * 48**2


@pytest.mark.parametrize("shape", [(2, 8, 8), (40, 1, 9), (17, 3, 1), (20, 7, 7, 3)])
def test_tiny_and_constant_videos_give_empty_maps(shape):
    for video in (np.ones(shape), np.random.default_rng(0).normal(size=shape)):
        found = ldt.diagnostics.maps(video)
        assert found["flow"].shape == (*shape[1:3], 2) and found["amplitude"].isnull().all()
    assert map_picture(found).mode == "RGB"
    assert "none found" in ldt.plots.maps(found)[0].get_title()
    plt.close("all")


def test_arrows_point_along_the_flow_beside_a_true_scale_bar():
    found = ldt.diagnostics.maps(timed(stream((-1, 2)), pixel_size="0.5um")[:, ::2])
    ax = ldt.plots.maps(found)[1]
    (arrows,), (bar,) = ax.collections, ax.artists
    assert np.median(arrows.V / arrows.U) == pytest.approx(-0.25, abs=0.03)
    assert bar.txt_label.get_text() == "5 µm" and bar.size_bar.get_children()[0].get_width() == 10
    with pytest.raises(InputError, match="Pass four"):
        ldt.plots.maps(found, axes=[ax])
    plt.close("all")


def test_the_commands_picture_has_the_plots_colours():
    found = ldt.diagnostics.maps(timed(beat(HERTZ, 0.3), pixel_size="2 mm"))
    image, sheet = ldt.plots.maps(found)[0].images[1], np.asarray(map_picture(found))
    wanted = image.to_rgba(image.get_array(), bytes=True)[30, :, :3]
    np.testing.assert_allclose(sheet[34 + 305, 17:492:10], wanted, atol=8)
    plt.close("all")


def test_two_rhythms_are_both_modes_and_a_wave_has_its_length_and_direction():
    wave = 2 * beat(3, 0, -2 * np.pi * (0.8 * COL - 0.6 * ROW) / 10)
    video = timed((wave + beat(5 + 0 * ROW, 0.5, 0))[:, 24:, :24], pixel_size="2 um")
    fit = quick_fit(video, 1, model="local")
    found = ldt.diagnostics.dynamics(fit).isel(layer=0, mode=[0, 1])
    np.testing.assert_allclose(found["mode_frequency"], [3, 5], atol=0.03)
    np.testing.assert_allclose(found["mode_power"], [2, 0.5], rtol=0.2)
    np.testing.assert_allclose(abs(found["mode_shape"]).median(["row", "col"]), [2, 1], rtol=0.05)
    np.testing.assert_allclose(found["mode_wavelength"], [20, np.nan], rtol=0.02)
    np.testing.assert_allclose(found["mode_direction"], [36.9, np.nan], atol=1)
    assert (found["mode_damping"] < 0.5).all()
    assert "waves of 20 µm, to 37°" in ldt.plots.modes(fit)[0].get_title()
    plt.close("all")


def test_a_layer_that_goes_both_ways_has_no_drift_and_no_wavelength():
    lags = 2 * np.pi * ROW / 8 * np.where(COL < 32, 1, -1)
    video = np.cos(0.8 * np.arange(60)[:, None, None] - lags)
    video += 0.05 * np.random.default_rng(0).normal(size=video.shape)
    found = ldt.diagnostics.dynamics(quick_fit(video, 1, state_dim=2, max_iter=1)).isel(layer=0)
    assert found["mode_frequency"][0] == pytest.approx(0.8 / (2 * np.pi), rel=0.02)
    assert found["drift_speed"].isnull() and found["mode_wavelength"].isnull().all()


def test_a_damped_mode_has_its_damping():
    rng, pole, state = np.random.default_rng(0), np.exp(-0.1 + 0.2j * np.pi), [0j]
    for kick in rng.normal(size=(599, 2)) @ [1, 1j]:
        state.append(pole * state[-1] + kick)
    video = (np.array(state)[:, None, None] * np.exp(-1j * np.pi / 4 * ROW[:16, :8])).real
    fit = quick_fit(timed(video + 0.3 * rng.normal(size=video.shape)), 1, state_dim=2)
    mode = ldt.diagnostics.dynamics(fit).isel(layer=0, mode=0)
    assert mode["mode_frequency"] == pytest.approx(10, abs=0.6)  # three sds
    assert mode["mode_damping"] == pytest.approx(10, abs=4)
    assert mode["mode_power"] == pytest.approx(video.var(axis=0).mean(), rel=0.1)
    assert mode["mode_wavelength"] == pytest.approx(8, rel=0.02)
    assert mode["mode_direction"] == pytest.approx(-90, abs=2)
