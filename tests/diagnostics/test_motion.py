"""`diagnostics.dynamics` against closed forms, Fourier transforms and known flows."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from cases import quick_fit, sample, tiny
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, ndimage, optimize

import ldt_ppl as ldt
from ldt_ppl import diagnostics
from ldt_ppl.errors import InputError
from ldt_ppl.labels.potts import stat_dtypes
from ldt_ppl.statespace.spectra import PlaneWaves, Spectrum
from ldt_ppl.video.grid import STENCIL

GRID = np.linspace(0, 0.5, 2001)


def turn(cycles, radius):
    angle = 2 * np.pi * cycles
    return radius * np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def measured(motion, grid=GRID):
    gain = motion.gain(grid[None])
    spectrum = motion.spectrum(grid[None], gain)
    peak = motion.peak(grid, gain)
    return spectrum[0], peak[0], motion.correlation_time(gain, peak)[0]


@settings(max_examples=15)
@given(seed=st.integers(0, 1000), n=st.integers(1, 5))
def test_the_spectrum_is_the_transfer_functions_in_any_basis(seed, n):
    rng = np.random.default_rng(seed)
    a, q, gram, basis = rng.normal(size=(4, n, n))
    a, q, gram = 0.8 * a / np.linalg.norm(a, 2), q @ q.T + np.eye(n), gram @ gram.T
    response = np.linalg.inv(np.exp(2j * np.pi * GRID)[:, None, None] * np.eye(n) - a)
    expected = np.einsum("ab,fba->f", gram, response @ q @ response.conj().mT).real + 0.3
    basis += 3 * np.eye(n) * np.sign(np.diag(basis))
    inverse, spread = np.linalg.inv(basis), linalg.solve_discrete_lyapunov(a, q)
    states = basis @ a @ inverse, np.zeros(n), basis @ spread @ basis.T, inverse.T @ gram @ inverse
    motion = Spectrum(tuple(x[None] for x in states), np.array([0.3]), None, 2000)
    np.testing.assert_allclose(measured(motion)[0], expected, rtol=1e-4)


@pytest.mark.parametrize(("cycles", "radius"), [(0.1234, 0.95), (0.31, 0.8), (0.0, 0.9)])
def test_peak_and_correlation_time_of_a_damped_rotation(cycles, radius):
    eye = np.eye(2)[None]
    motion = Spectrum(
        (turn(cycles, radius)[None], np.zeros((1, 2)), eye, eye), np.ones(1), None, 200
    )
    _, peak, time = measured(motion, np.linspace(0, 0.5, 201))

    def dip(f):
        return -sum(
            1 / abs(np.exp(2j * np.pi * f) - x) ** 2
            for x in np.linalg.eigvals(turn(cycles, radius))
        )

    best = optimize.minimize_scalar(dip, bounds=(0, 0.45), options={"xatol": 1e-9}).x
    assert peak == pytest.approx(best, abs=1e-5) and time == pytest.approx(-1 / np.log(radius))


def terms_of(**weights):
    offsets = {
        "left": (0, 0, -1),
        "up": (0, -1, 0),
        "last": (1, 0, 0),
        "before": (2, 0, 0),
        "from_left": (1, 0, -1),
    }
    return sum(w * (np.array(offsets[name]) == STENCIL).all(axis=1) for name, w in weights.items())[
        None
    ]


def local_motion(terms):
    none = np.empty((1, 0, 0))
    return Spectrum(
        (none, np.empty((1, 0)), none, none), np.ones(1), PlaneWaves.of(terms, 500, 500), 500
    )


def test_local_terms_give_the_integral_over_spatial_frequencies():
    terms = terms_of(left=0.3, up=0.2, from_left=0.3, before=-0.1)
    k, grid = np.arange(64) * np.pi / 32, GRID[::50]
    lag, down, right = STENCIL.T[..., None, None, None]
    phase = down * k[:, None, None] + right * k[:, None] - 2 * np.pi * lag * grid
    expected = np.mean(np.abs(1 - np.tensordot(terms[0], np.exp(1j * phase), 1)) ** -2, axis=(0, 1))
    np.testing.assert_allclose(local_motion(terms).spectrum(grid[None])[0], expected, rtol=0.05)


def test_local_terms_have_a_memory_and_a_rhythm_of_their_own():
    _, peak, time = measured(local_motion(terms_of(last=0.8)))
    assert peak == 0 and time == pytest.approx(-1 / np.log(0.8))
    _, peak, time = measured(
        local_motion(terms_of(last=1.9 * np.cos(0.4 * np.pi), before=-(0.95**2)))
    )
    assert peak == pytest.approx(0.2, abs=1e-3) and time == pytest.approx(
        -1 / np.log(0.95), rel=0.03
    )


def test_a_fit_gives_hertz_seconds_and_the_sources_pixels():
    rng, step = np.random.default_rng(0), np.array([-0.5, 1.0])
    field, frames = np.zeros((40, 40)), []
    for _ in range(70):
        field = 0.97 * np.fft.ifft2(ndimage.fourier_shift(np.fft.fft2(field), step)).real
        field += ndimage.gaussian_filter(rng.normal(size=field.shape), 1.5, mode="wrap")
        frames.append(field + 0.02 * rng.normal(size=field.shape))
    attrs = {"fps": 10.0, "source_shape": (80, 80)}
    fit = quick_fit(xr.DataArray(frames[30:], attrs=attrs), 1, model="local", state_dim=0)
    found = diagnostics.dynamics(fit).isel(layer=0)
    np.testing.assert_allclose(found["drift"], 20 * step, atol=2)
    assert found["drift_direction"] == pytest.approx(np.degrees(np.arctan2(0.5, 1)), abs=6)
    plain = diagnostics.dynamics(
        replace(fit, video=fit.video.drop_attrs().reset_coords(drop=True))
    ).isel(layer=0)
    assert (found.time_unit, plain.time_unit) == ("s", "frames") and found["frequency"][-1] == 5
    assert found["correlation_time"] == pytest.approx(plain["correlation_time"] / 10)
    lines = {"line_frequency": [[0.2]] * fit.n_layers, "line_amplitude": [[1.0]] * fit.n_layers}
    for shown in (fit, fit.with_params(**lines)):
        assert "Drift" in ldt.plots.dynamics(shown)[0].get_title()
    plt.close("all")


def test_the_spectrum_adds_up_to_a_typical_pixels_variance():
    rng = np.random.default_rng(0)
    video = rng.lognormal(0, 0.8, (16, 16)) * rng.normal(size=(200, 16, 16))
    found = diagnostics.dynamics(quick_fit(video, 1, state_dim=1, correct=False, max_iter=20))
    typical = np.exp(np.log(video.var(axis=0)).mean())
    assert 2 * found["spectrum"].integrate("frequency").item() == pytest.approx(typical, rel=0.15)


@pytest.mark.parametrize("model", ["hierarchical", "ldt", "aldt", "local"])
def test_the_rings_turn_at_the_frequency_of_their_fourier_transform(model):
    scene = ldt.datasets.rings(2, shape=(24, 24), frames=60, random_seed=0)
    video = scene["video"].assign_attrs(fps=25.0)
    found = diagnostics.dynamics(quick_fit(video, 2, model=model, init=scene["labels"]))
    for j in range(2):
        y = video.values[:, scene["labels"] == j]
        power = np.abs(np.fft.rfft(y - y.mean(axis=0), 6000, axis=0)) ** 2
        assert found["peak_frequency"][j] == pytest.approx(power.mean(1).argmax() / 240, abs=0.03)
        variance = 2 * np.trapezoid(found["spectrum"][j], found["frequency"])
        assert variance == pytest.approx(y.var(axis=0).mean(), rel=0.35)
    assert (found["rhythm_probability"] == 1).all() and "chain" not in found.dims


def made_up_draws(shift=0.0):
    """Layer 0 turns at about 0.2 cycles a frame and layer 1 only decays. Chain 1 swaps them."""
    rng = np.random.default_rng(0)
    cycles = 0.2 + 0.004 * rng.normal(size=(2, 200)) + [[0], [shift]]
    a = np.array(
        [[[turn(f, 0.9), turn(0, 0.6 + 0.01 * rng.normal())] for f in row] for row in cycles]
    )
    labels = np.where(rng.random((2, 200, 3, 5)) < 0.1, 1, [0, 0, 0, 1, 1]).astype(np.int8)
    a[1], labels[1] = a[1, :, ::-1].copy(), 1 - labels[1]
    lead, x = ("chain", "draw", "layer"), rng.normal(size=(2, 200, 2, 400, 2))
    posterior = {
        "labels": (("chain", "draw", "row", "col"), labels),
        "states": ((*lead, "time", "state"), x),
        "transition": ((*lead, "state", "state_bis"), a),
        "loading_spread": ((*lead, "state", "state_bis"), np.broadcast_to(np.eye(2), a.shape)),
        "noise_var": (lead, rng.uniform(0.5, 0.6, (2, 200, 2))),
    }
    stats = {name: (lead[:2], rng.normal(size=(2, 200))) for name in stat_dtypes(2)}
    groups = {
        "posterior": xr.Dataset(posterior, attrs={"fps": 10.0}),
        "sample_stats": xr.Dataset(stats),
    }
    return xr.DataTree.from_dict(groups), cycles


def test_draws_are_aligned_and_keep_their_spread():
    tree, cycles = made_up_draws()
    found = diagnostics.dynamics(tree)
    assert found["peak_frequency"].dims == ("chain", "draw", "layer")
    np.testing.assert_allclose(found["peak_frequency"][..., 0], 10 * cycles, atol=0.03)
    assert found["rhythm_probability"].values.tolist() == [1, 0]
    assert ldt.plots.dynamics(found)[1].collections and plt.close("all") is None
    summary = diagnostics.summary(tree)
    assert summary.status == "ok" and "peak_frequency[1]" not in summary.table.index
    assert {"peak_frequency[0]", "correlation_time[1]", "noise_var[0]"} <= {*summary.table.index}


def test_the_summary_names_what_the_chains_disagree_about():
    summary = diagnostics.summary(made_up_draws(shift=0.02)[0])
    assert summary.status == "unconverged" and "Don't report peak_frequency[0]" in summary.message


def test_draws_without_parameters_are_refused():
    with pytest.raises(InputError, match="Fit.sample"):
        diagnostics.dynamics(sample(ldt.ldt_model(*tiny()), 5))
