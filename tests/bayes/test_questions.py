"""The posterior's measures, priors on a frequency, several recordings, and comparison."""

import runpy
from contextlib import nullcontext
from functools import cache, partial
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import oracles
import pymc as pm
import pytest
import xarray as xr
from cases import quick_fit
from scipy import ndimage, special, stats

import ldt_ppl as ldt
from ldt_ppl.diagnostics.posterior import in_measures
from ldt_ppl.distributions.base import parameters_of
from ldt_ppl.errors import ConvergenceWarning, InputError, UnsupportedModelError
from ldt_ppl.sampling import chains, lines
from ldt_ppl.sampling.priors import graph_and_start
from ldt_ppl.sampling.start import Start

SCENE = ldt.datasets.simulate(2, shape=(8, 10), frames=24, state_dim=2, random_seed=0)
QUIET = {"cores": 1, "random_seed": 0, "progressbar": False}
pytestmark = pytest.mark.filterwarnings("ignore:The video looks like pure noise")


def pulse(*waves, frames=60):
    """White noise at 100 frames a second, with sinusoids of these (Hz, amplitude)."""
    rng = np.random.default_rng(0)
    video, phases = rng.normal(size=(frames, 8, 8)), rng.uniform(0, 2 * np.pi, (8, 8))
    for hz, amplitude in waves:
        video += amplitude * np.sin(
            2 * np.pi * hz * np.arange(frames)[:, None, None] / 100 + phases
        )
    return xr.DataArray(video, dims=("time", "row", "col"), attrs={"fps": 100.0})


@cache
def sampled(model="local"):
    video = SCENE["video"].assign_attrs(fps=10.0, pixel_size="0.5 um")
    fit = quick_fit(video, 2, model=model, state_dim=2, init=SCENE["labels"])
    return fit, fit.sample(12, tune=3, chains=2, **QUIET)


@pytest.mark.filterwarnings("ignore:invalid value:RuntimeWarning", "ignore:All-NaN:RuntimeWarning")
def test_arviz_sees_the_measures_and_the_arrays_stay_within_reach(tmp_path):
    idata = sampled()[1]
    idata.to_netcdf(tmp_path / "draws.nc")
    for tree in (idata, xr.load_datatree(tmp_path / "draws.nc"), ldt.diagnostics.align(idata)):
        posterior, found = tree["posterior"], ldt.diagnostics.dynamics(tree)
        assert len(az.summary(tree)) == 12
        for name in ("peak_frequency", "correlation_time", "drift"):
            np.testing.assert_allclose(posterior[name], found[name])
        area = (posterior["labels"].values == 1).sum(axis=(2, 3))
        np.testing.assert_array_equal(posterior["area"].sel(layer=1), area / 4)
        assert posterior["area"].attrs["units"] in ("um²", "µm²")
        assert posterior["peak_frequency"].attrs["units"] == "Hz"
        assert posterior["transition"].shape == (2, 12, 2, 2, 2)
    az.plot_trace(idata)
    plt.close("all")
    assert "correlation_time[1]" in ldt.diagnostics.summary(idata).table.index


def test_chains_that_disagree_on_a_measure_say_so():
    fit = sampled("hierarchical")[0]
    idata = chains.sample(fit, 100, tune=0, chains=2, **QUIET)
    idata["posterior"]["labels"].values[1, :, :2] = 0
    with pytest.warns(ConvergenceWarning, match=r"area\[0\]"):
        in_measures(fit, idata)


def test_draws_without_the_pixels_are_refused_a_posterior_predictive():
    fit, idata = sampled("hierarchical")
    with pytest.raises(UnsupportedModelError, match="keep=True"):
        pm.sample_posterior_predictive(idata, fit.with_priors(), progressbar=False)


def test_a_predictive_check_of_draws_passes_their_video_and_fails_other_dynamics():
    idata = sampled("hierarchical")[1].copy(deep=True)
    check = partial(ldt.diagnostics.predictive_check, replicates=8, random_seed=0)
    assert check(idata).status == "ok"
    idata["observed_data"]["video"].values[:] = idata["observed_data"]["video"].cumsum("time")
    assert check(idata).status == "misfit"


@pytest.mark.parametrize("model", ["hierarchical", "local"])
def test_a_frames_log_likelihood_is_the_score_of_the_first_half_at_that_draw(model):
    fit, idata = sampled(model)
    idata = ldt.diagnostics.add_log_likelihood(idata.isel(draw=[3, 4]), by="frame")
    draw = idata["posterior"].isel(chain=1, draw=0)
    names = {*draw.variables} & {*ldt.params.DIMS}
    past, x = fit.video[:12], draw["states"].values[:, :12]
    params = fit.with_params(
        initial_mean=0, pixel_mean=past.mean("time"), **{k: draw[k].values for k in names}
    )
    fields = {"video": past, "labels": fit.labels.copy(data=draw["labels"]), "corrections": None}
    fields["states"] = xr.DataArray(x - x.mean(axis=1, keepdims=True))
    score = ldt.Fit(**vars(params) | fields).score(fit.video[12:]).sum("layer")
    np.testing.assert_allclose(idata["log_likelihood"]["video"][1, 0], score)


@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_arviz_ranks_two_layers_above_one():
    fits = {"one": quick_fit(SCENE["video"], 1, state_dim=2), "two": sampled("hierarchical")[0]}
    draws = {name: fit.sample(40, tune=3, chains=1, **QUIET) for name, fit in fits.items()}
    table = az.compare(
        {k: ldt.diagnostics.add_log_likelihood(x, by="frame") for k, x in draws.items()}
    )
    assert table.index[0] == "two" and abs(table["elpd_diff"].iloc[1]) > 2 * table["dse"].iloc[1]


def test_the_slice_step_matches_a_posterior_on_a_grid():
    """Two videos of one pixel, whose frequencies share a prior. Each is multivariate t."""
    time, grid, dof = np.arange(6), np.linspace(0.002, 0.45, 90), 5.0
    ys = [2 * np.cos(2 * np.pi * f * time) for f in (0.15, 0.25)]
    with pm.Model() as graph:
        centre = pm.Normal("centre", 0.2, 0.1)
        f = pm.TruncatedNormal("f", centre, 0.08, lower=0, upper=0.45, shape=2)
        for i, y in enumerate(ys):
            s = ldt.PixelScales(f"s{i}", dof, shape=(1, 1))
            c = ldt.PixelLoadings(f"c{i}", s, shape=(1, 1, 2))
            lines = {"line_frequency": f[i, None, None], "line_amplitude": [[2.0]]}
            given = [[0]], None, c, s, np.zeros((1, 40)), [1.0]
            ldt.LocalVideo(f"y{i}", *given, **lines, observed=y[:, None, None])
    step, draws = ldt.step_methods(graph)[-1], []
    point = {"centre": np.array(0.2), "f_interval__": np.zeros(2)}
    point |= {f"s{i}": np.ones((1, 1)) for i in (0, 1)}
    point |= {f"c{i}": np.ones((1, 1, 2)) for i in (0, 1)}
    step.setup_chain(np.random.default_rng(0), tune=20, draws=200)
    for _ in range(220):
        point = step.step(point)[0]
        draws.append([point["centre"], *0.45 * special.expit(point["f_interval__"])])

    waves = oracles.waves(grid[:, None], np.full((len(grid), 1), 2.0), 6)
    fits = [
        [stats.multivariate_t.pdf(y, None, x @ x.T + np.eye(6), dof) for x in waves] for y in ys
    ]
    centres = np.linspace(-0.2, 0.6, 81)[:, None]
    prior = stats.truncnorm.pdf(grid, -centres / 0.08, (0.45 - centres) / 0.08, centres, 0.08)
    joint = np.einsum(
        "c,ca,cb->cab", stats.norm.pdf(centres[:, 0], 0.2, 0.1), *prior * np.array(fits)[:, None]
    )
    values = np.stack(np.meshgrid(centres, grid, grid, indexing="ij"), -1).reshape(-1, 3)
    both = [np.c_[x, (x - 0.2) ** 2] for x in (np.array(draws[20:]), values)]
    oracles.assert_mean(both[0], joint.ravel() @ both[1] / joint.sum(), batches=20)


@pytest.mark.parametrize("flaw", [1.0, -1.0])
def test_the_slice_step_keeps_the_joint_distribution(flaw, monkeypatch):
    """Geweke's test, with heavy tails. A likelihood of the wrong sign must fail it."""
    right, rng = lines._Recording.log_likelihood, np.random.default_rng(0)
    monkeypatch.setattr(lines._Recording, "log_likelihood", lambda *x: flaw * right(*x))
    with pm.Model() as graph:
        f, s = pm.Normal("f", 0.2, 0.05, shape=(1, 1)), ldt.PixelScales("s", 8.0, shape=(1, 2))
        given = [[0, 0]], None, ldt.PixelLoadings("c", s, shape=(1, 2, 2)), s, np.zeros((1, 40))
        more = {"line_frequency": f, "line_amplitude": [[1.0]], "noise_dof": [5.0]}
        ldt.LocalVideo("y", *given, [1.0], **more, observed=pm.Data("frames", np.zeros((6, 1, 2))))
    step, found = ldt.step_methods(graph)[-1], []
    point = {"f": np.full((1, 1), 0.2), "s": np.ones((1, 2)), "c": np.ones((1, 2, 2))}
    step.setup_chain(rng, tune=0, draws=400)
    step._widths["f"] = np.full((1, 1), 0.15)

    def signal():
        return oracles.waves(point["f"], np.ones((1, 1)), 6)[0] @ point["c"][0].T

    for _ in range(400):
        y = signal() + np.sqrt(point["s"] * 3 / 5) * rng.standard_t(5, (6, 2))
        graph["frames"].set_value(y[:, None])
        point = step.step(point)[0]
        z, squares = (point["f"].item() - 0.2) / 0.05, np.mean(point["c"].T ** 2 / point["s"].T)
        inside = np.mean(np.abs(y - signal()) < np.sqrt(point["s"] * 3 / 5) * stats.t.isf(0.25, 5))
        found.append([z, z**2, np.mean(1 / point["s"]), squares, inside])
    with pytest.raises(AssertionError) if flaw != 1 else nullcontext():
        oracles.assert_mean(np.array(found), [0, 1, 1, 1, 0.5], batches=20)


def frequency(fit, prior, draws=25, fixed=()):
    idata = fit.sample(draws, tune=3, chains=1, fixed=fixed, priors={"frequency": prior}, **QUIET)
    return idata["posterior"].isel(chain=0, layer=0, draw=slice(draws // 3, None))


def test_a_wide_prior_leaves_the_frequency_to_the_data_and_a_tight_one_pulls_it():
    fit = quick_fit(pulse((12.3, 0.8)), 1, model="local", state_dim=0)
    wide = frequency(fit, partial(pm.LogNormal, mu=np.log(12), sigma=0.2))
    for name in ("frequency", "peak_frequency"):
        assert abs(wide[name].mean() - 12.3) < 3 * wide[name].std() < 0.4
    tight = frequency(fit, partial(pm.Normal, mu=12.8, sigma=0.01))
    assert abs(tight["peak_frequency"].mean() - 12.8) < 0.05


@cache
def shared_noise(variance):
    """A pulse in step in 64 pixels of unit noise, and a noise of this `variance` that all share."""
    rng, time = np.random.default_rng(0), np.arange(200)[:, None, None]
    video = rng.normal(size=(200, 8, 8)) + np.sin(0.8 * time)
    fit = quick_fit(
        video + variance**0.5 * rng.normal(size=time.shape), 1, state_dim=0, model="local"
    )
    return fit.with_params(local_terms=0 * fit.params.local_terms, opening_var=np.ones((1, 2)))


@pytest.mark.parametrize("variance", [0.0, 0.1])
def test_a_lines_error_is_the_cramer_rao_bound_of_the_mean_trace(variance):
    sd, excess = Start.of(fit := shared_noise(variance), ()).line_noise
    noise = fit.video.values.mean(axis=(1, 2)) - np.sin(0.8 * np.arange(200))
    bound = np.sqrt(24 * noise.var() / 200**3) / (2 * np.pi)
    np.testing.assert_allclose(sd * np.sqrt(1 + excess), bound, 0.1)


@pytest.mark.parametrize("priors", [None, {"frequency": partial(pm.Normal, mu=0.13, sigma=0.01)}])
def test_the_pixels_show_the_frequency_with_that_error(priors):
    graph, start = graph_and_start(shared_noise(0.1), priors, ())
    error = parameters_of(graph["video"])["line_frequency"] - graph["line_frequency"]
    z = pm.draw(error, 300, random_seed=0, mode="FAST_COMPILE").ravel()
    z /= (start.line_noise.sd * start.line_noise.excess**0.5).item()
    oracles.assert_mean(np.c_[z, z**2], [0, 1])


def test_a_plain_graphs_amplitude_is_that_in_the_errors():
    """A term of 0.9 on the pixel's last value leaves |1 - 0.9 exp(iω)| of a line."""
    video = pulse((12.3, 3)).values
    with pm.Model() as graph:
        size, s = pm.HalfNormal("size", 9, shape=(1, 1)), ldt.PixelScales("s", 1e6, shape=(8, 8))
        given = np.zeros((8, 8), int), None, ldt.PixelLoadings("c", s, shape=(8, 8, 2)), s
        line = {"line_frequency": [[0.123]], "line_amplitude": size}
        ldt.LocalVideo("y", *given, 0.9 * np.eye(40)[[18]], [2.0], **line, observed=video)
    step, point, sizes = ldt.step_methods(graph)[-1], graph.initial_point(), []
    step.setup_chain(np.random.default_rng(0), tune=9, draws=20)
    for _ in range(29):
        sizes.append(np.exp((point := step.step(point)[0])["size_log__"]))
    wanted = 3 * abs(1 - 0.9 * np.exp(2j * np.pi * 0.123))
    assert abs(np.mean(sizes[9:]) - wanted) < np.std(sizes[9:]) < 0.1 * wanted


def test_the_prior_of_a_lines_loadings_has_their_size_in_the_errors():
    """The terms leave little of a pulse in step in a smooth texture."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(60, 12, 12)), (0, 1, 1))
    video = noise / noise.std() + 2 * np.sin(0.8 * np.arange(60))[:, None, None]
    video[9, 3:5] = np.nan
    fit = quick_fit(video, 1, model="local", state_dim=1)
    draw = fit.sample(1, tune=3, chains=1, keep=True, **QUIET)["posterior"]
    assert (
        0.3 < np.mean(draw["loadings"].values[..., 1:] ** 2 / draw["scales"].values[..., None]) < 2
    )


def test_the_prior_takes_the_line_nearest_to_it_and_says_if_the_peak_is_another():
    fit = quick_fit(pulse((12.3, 1), (31, 3)), 1, state_dim=1)
    with pytest.warns(UserWarning, match="does not bear"):
        found = frequency(fit, partial(pm.Uniform, lower=5, upper=20), 9)
    assert abs(found["frequency"] - 12.3).max() < 0.3
    assert abs(found["peak_frequency"] - 31).max() < 0.3 and found["peak_frequency"].std() > 0


def test_a_prior_finds_a_rhythm_too_faint_for_the_fit():
    fit = quick_fit(pulse((12.3, 0.25)), 1, model="local", state_dim=0)
    assert fit.params.line_frequency is None
    found = frequency(fit, partial(pm.Normal, mu=13, sigma=2), 60, "local_terms")["frequency"]
    assert abs(found.median() - 12.3) < 0.5


@pytest.mark.parametrize(
    ("model", "name", "words"),
    [("ldt", "frequency", "no spectral lines"), ("aldt", "damping", "or modes")],
)
def test_a_prior_that_cannot_be_had_is_refused_with_its_cause(model, name, words):
    with pytest.raises(InputError, match=words):
        quick_fit(pulse(), 1, model=model, state_dim=1).with_priors({name: pm.Normal})


@pytest.mark.slow
def test_the_two_groups_differ_by_what_their_recordings_do(monkeypatch):
    monkeypatch.setattr(pm, "sample", partial(pm.sample, cores=1))
    example = runpy.run_path(str(Path(__file__).parents[2] / "models/two_groups.py"))
    true, treated = np.array([11.9, 12.1, 12.0, 13.1, 12.9, 13.0]), np.repeat([0, 1], 3)
    videos = example["recordings"](true, np.random.default_rng(0))
    posterior = example["sample"](videos, treated, 30)["posterior"]
    low, high = posterior["difference"].quantile([0.1, 0.9])
    assert 0.3 < low < 1 < high
    assert abs(posterior["frequency"].mean(["chain", "draw"]) - true).max() < 0.2
