"""Release 559468b, used as its manual says. Never edit this file: mend the package instead.

It pins the interface, not the numbers. Later releases may add names, optional arguments, fields,
columns, files and warnings, so those are checked as subsets.
"""

import dataclasses
import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import entry_points
from operator import attrgetter
from pathlib import Path

import av
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import tifffile
import xarray as xr
from PIL import Image

import ldt_ppl as ldt

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

MODELS = ["hierarchical", "ldt", "aldt"]
DYNAMICS = ["transition", "state_cov", "initial_mean", "initial_cov"]
RESULTS = {"labels.npy", "labels.png", "overlay.png", "fit.nc"}
STATISTICS = {"data_log_likelihood", "log_joint", "border_length", "layer_size_0", "flips"}
IMAGE, VIDEO = ("row", "col"), ("time", "row", "col")
T, ROWS, COLS = 24, 20, 24
MASK = np.zeros((ROWS, COLS), bool)
MASK[:2, :4] = True
QUICK = {"state_dim": 2, "max_iter": 3, "draws": 5, "random_seed": 0, "progressbar": False}
PLAIN = {"mode": "FAST_COMPILE"}  # PyTensor's own compiling is slow, and not ours to test

# Each name, with its arguments as they would stand in a `def`.
SIGNATURES = {
    "read_video": "path, *, frames=None, max_side=None, color=False",
    "fit": """video, n_layers, *, model=None, inference=None, state_dim=None, label_prior=None,
        label_update="site", mask=None, init=None, fixed=(), max_iter=100, tol=None, draws=25,
        chains=2, random_seed=None, progressbar=True, executor=None""",
    "load": "path",
    "compare": """video, n_layers, *, pairs=None, holdout=None, true_labels=None, init=None,
        mask=None, random_seed=None, **options""",
    "segment_many": """videos, n_layers, out, *, executor=None, force=False, frames=slice(0, 120),
        max_side=256, color=False, mask=None, **options""",
    "Params": """*, transition, state_cov, initial_mean, initial_cov, loadings=None, noise_var,
        pixel_mean=None, dof=4.0""",
    "LabelPrior": "coupling=1.0, weights=None, neighbors=4",
    "LabelPrior.from_labels": "labels, *, neighbors=4",
    "LabelPrior.from_video": "video, *, strength=0.4, neighbors=8, mask=None",
    "Fit.synthesize": "self, n_frames, *, noise=True, random_seed=None",
    "Fit.forecast": "self, n_frames, *, prob=0.9",
    "Fit.reconstruct": "self, *, prob=0.9",
    "Fit.score": "self, next_frames",
    "Fit.to_pymc": "self",
    "Fit.save": "self, path",
    "ldt_model": "video, params, label_prior=None, *, mask=None",
    "aldt_model": "video, params, label_prior=None, *, mask=None, explicit_states=False",
    "hierarchical_model": "video, params, label_prior=None, *, mask=None",
    "Potts.dist": "weights, coupling=1.0, *, neighbors=4, mask=None",
    "StatePaths.dist": "transition, state_cov, initial_mean, initial_cov",
    "PixelStates.dist": "labels, transition, state_cov, initial_mean, initial_cov",
    "PixelScales.dist": "dof=4.0",
    "PixelLoadings.dist": "scales",
    "LayeredVideo.dist": "labels, states, loadings, noise_var, *, pixel_mean=None, seen=None",
    "HierarchicalVideo.dist": """labels, states, loadings, scales, noise_var, *, pixel_mean=None,
        seen=None""",
    "MarginalVideo.dist": """labels, transition, state_cov, initial_mean, initial_cov, loadings,
        noise_var, *, pixel_mean=None, seen=None""",
    "FFBS.__init__": "self, vars=None",
    "MRF.__init__": "self, vars=None, *, label_update='site'",
    "diagnostics.summary": "source",
    "diagnostics.align": "source, reference=None",
    "diagnostics.entropy": "source",
    "diagnostics.disagreement": "source",
    "diagnostics.add_log_likelihood": "idata, model=None",
    "diagnostics.rand_index": "a, b",
    "diagnostics.adjusted_rand_index": "a, b",
    "plots.segmentation": "fit, *, frame=None, ax=None",
    "plots.labels": "image, *, ax=None",
    "plots.uncertainty": "source, *, ax=None",
    "plots.disagreement": "source, *, ax=None",
    "plots.history": "fit, *, ax=None",
    "plots.dynamics": "fit, *, axes=None",
    "datasets.rings": "n_layers=3, *, shape=(96, 96), frames=60, random_seed=None",
    "datasets.simulate": "n_layers=3, *, shape=(64, 64), frames=60, state_dim=4, random_seed=None",
}


@pytest.fixture(scope="module")
def rings():
    return ldt.datasets.rings(2, shape=(ROWS, COLS), frames=T + 4, random_seed=0)


@pytest.fixture(scope="module")
def video(rings):
    """With one frame dropped."""
    return rings["video"][:T].where(xr.DataArray(np.arange(T) != 10, dims="time")).astype(float)


@pytest.fixture(scope="module")
def fits(rings, video):
    start = {"init": rings["labels"], "mask": MASK}
    return {model: ldt.fit(video, 2, model=model, **start, **QUICK) for model in MODELS}


@pytest.fixture(scope="module")
def truth():
    return ldt.datasets.simulate(2, shape=(4, 5), frames=6, state_dim=2, random_seed=0)


@pytest.fixture
def here(tmp_path, monkeypatch, rings):
    """A working folder with two clips and a mask."""
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", rings["video"])
    np.save("b.npy", rings["video"][::-1])
    Image.fromarray(MASK).save("mask.png")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def command(line):
    """The exit code of `ldt-ppl`."""
    try:
        return entry_points(group="console_scripts")["ldt-ppl"].load()(line.split())
    except SystemExit as stop:
        return stop.code


def names_in(folder):
    return {path.name for path in Path(folder).iterdir()}


def params_of(truth, loadings=True):
    names = [*DYNAMICS, "noise_var", "pixel_mean"] + ["loadings"] * loadings
    return ldt.Params(**{name: truth[name] for name in names})


def sample(draws=4, **options):
    quiet = {"progressbar": False, "compute_convergence_checks": False, "compile_kwargs": PLAIN}
    return pm.sample(draws, tune=2, chains=2, cores=1, random_seed=0, **quiet, **options)


# Names


@pytest.mark.parametrize("name", SIGNATURES)
def test_arguments_keep_their_names_places_and_defaults(name):
    old = inspect.signature(eval(f"(lambda {SIGNATURES[name]}: None)")).parameters
    new = inspect.signature(attrgetter(name)(ldt)).parameters
    for place, was in enumerate(old.values()):
        if was.kind is was.VAR_KEYWORD:
            assert any(now.kind is now.VAR_KEYWORD for now in new.values())
            continue
        now = new[was.name]
        assert now.kind in (was.kind, now.POSITIONAL_OR_KEYWORD)
        assert was.kind is was.KEYWORD_ONLY or list(new)[place] == was.name
        assert was.default is was.empty or now.default == was.default
    for added in (new[key] for key in new.keys() - old.keys()):
        assert added.default is not added.empty or added.kind.name.startswith("VAR_")


def test_names_are_listed_and_importable():
    scope = {}
    exec("from ldt_ppl import *", scope)
    assert {name.split(".")[0] for name in SIGNATURES} | {"errors"} <= set(scope) & set(dir(ldt))
    for name in SIGNATURES:
        module, _, member = name.partition(".")
        if module in ("diagnostics", "plots", "datasets"):
            exec(f"from ldt_ppl.{module} import {member}", scope)
            assert scope[member] is attrgetter(name)(ldt)


@pytest.mark.parametrize(
    ("name", "bases"),
    [
        ("LDTError", [Exception]),
        ("InputError", ["LDTError", ValueError]),
        ("VideoFileError", ["InputError"]),
        ("FitFileError", ["InputError"]),
        ("MissingFileError", ["LDTError", FileNotFoundError]),
        ("OutputError", ["LDTError", OSError]),
        ("TooLargeError", ["LDTError", MemoryError]),
        ("UnsupportedModelError", ["LDTError", ValueError]),
        ("ConvergenceWarning", [UserWarning]),
        ("VideoWarning", [UserWarning]),
    ],
)
def test_errors_keep_their_bases(name, bases):
    import ldt_ppl.errors as errors

    for base in bases:
        base = getattr(errors, base) if isinstance(base, str) else base
        assert issubclass(getattr(errors, name), base)


def test_each_cause_raises_its_error(here, fits, video):
    errors, fit = ldt.errors, fits["ldt"]
    Path("text.mp4").write_text("not a video")
    for error, call in [
        (errors.InputError, lambda: ldt.fit(video, 0)),
        (errors.InputError, lambda: ldt.fit(video, 2, model="no such model")),
        (errors.MissingFileError, lambda: ldt.read_video("absent.mp4")),
        (errors.MissingFileError, lambda: ldt.load("absent.nc")),
        (errors.VideoFileError, lambda: ldt.read_video("text.mp4")),
        (errors.FitFileError, lambda: ldt.load("text.mp4")),
        (errors.OutputError, lambda: fit.save("text.mp4/fit.nc")),
        (errors.TooLargeError, lambda: fit.synthesize(10**13)),
    ]:
        with pytest.raises(error):
            call()


# Data


def test_datasets(rings, truth):
    assert rings["video"].dims == truth["video"].dims == VIDEO
    assert rings["labels"].dims == truth["labels"].dims == IMAGE
    assert rings["video"].dtype == np.uint8 and rings["video"].shape == (T + 4, ROWS, COLS)
    assert np.unique(rings["labels"]).tolist() == [0, 1]
    assert truth["states"].sizes == {"layer": 2, "time": 6, "state": 2}
    assert rings.equals(ldt.datasets.rings(2, shape=(ROWS, COLS), frames=T + 4, random_seed=0))


def test_params(truth):
    params = params_of(truth)
    assert (params.n_layers, params.state_dim, params.dof) == (2, 2, 4)
    for name in ("transition", "state_cov", "initial_cov"):
        assert getattr(params, name).dims == ("layer", "state", "state_bis")
    assert params.initial_mean.dims == ("layer", "state")
    assert params.loadings.dims == ("layer", *IMAGE, "state") and params.pixel_mean.dims == IMAGE
    assert params.noise_var.dims == params.spectral_radius.dims == ("layer",)
    np.testing.assert_allclose(params.spectral_radius, 0.95)
    changed = dataclasses.replace(params, noise_var=[2, 3], loadings=None, dof=8)
    assert changed.noise_var.values.tolist() == [2, 3] and changed.loadings is None
    with pytest.raises(AttributeError):
        params.dof = 5


def test_label_priors(rings, video):
    prior = ldt.LabelPrior(0.5, [1, 2], 8)
    assert (prior.coupling, list(prior.weights), prior.neighbors) == (0.5, [1, 2], 8)
    for labels in (rings["labels"], [rings["labels"]] * 2):
        learnt = ldt.LabelPrior.from_labels(labels, neighbors=8)
        assert learnt.coupling > 0 and len(learnt.weights) == 2 and learnt.neighbors == 8
    assert ldt.LabelPrior.from_video(video).coupling.shape == (4, ROWS, COLS)
    edges = ldt.LabelPrior.from_video(video, strength=1.0, neighbors=4, mask=MASK)
    assert edges.coupling.shape == (2, ROWS, COLS)


def test_read_video(here, rings):
    source = rings["video"].values
    np.savez("clip.npz", video=source, other=[1])
    tifffile.imwrite("clip.tif", source)
    images = [Image.fromarray(frame) for frame in source]
    images[0].save("clip.gif", save_all=True, append_images=images[1:], duration=100)
    Path("folder").mkdir()
    for t, image in enumerate(images):
        image.save(f"folder/{t}.png")
    for path in ("a.npy", "clip.npz", "clip.tif", "clip.gif", Path("folder")):
        read = ldt.read_video(path)
        assert read.dims == VIDEO and read.dtype == np.uint8
        np.testing.assert_array_equal(read, source)
    small = ldt.read_video("clip.gif", frames=slice(2, 12, 2), max_side=12, color=True)
    assert small.sizes == {"time": 5, "row": 10, "col": 12, "channel": 3}
    assert small.dtype.kind == "f" and small.attrs["fps"] == pytest.approx(5)
    assert tuple(small.attrs["source_shape"]) == (ROWS, COLS)
    assert small.attrs["source_dtype"] == "uint8"
    images[0].save("uneven.gif", save_all=True, append_images=images[1:6], duration=[40, 200] * 3)
    with pytest.warns(ldt.errors.VideoWarning):
        ldt.read_video("uneven.gif")


@pytest.mark.parametrize("suffix", ["mp4", "mov", "mkv", "webm", "avi", "mpg"])
def test_read_movies(tmp_path, rings, suffix):
    codec = {"webm": "libvpx", "mpg": "mpeg2video"}.get(suffix, "mpeg4")
    with av.open(path := tmp_path / f"clip.{suffix}", "w") as movie:
        stream = movie.add_stream(codec, 25, width=COLS, height=ROWS)
        for frame in rings["video"].values:
            movie.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        movie.mux(stream.encode())
    read = ldt.read_video(path)
    assert read.shape == rings["video"].shape and read.attrs["fps"] == pytest.approx(25, rel=0.01)


# Fitting


def test_the_default_fit(rings):
    fit = ldt.fit(rings["video"].values, n_layers=2, random_seed=0)
    assert isinstance(fit, ldt.Fit) and "hierarchical" in repr(fit)
    assert (fit.model, fit.inference, fit.n_layers) == ("hierarchical", "gibbs", 2)
    assert fit.criterion is None and fit.params.dof == 4 and fit.params.state_dim <= (T + 4) / 2
    assert fit.converged == (fit.history.attrs["stop"] == "converged")
    assert (fit.idata.posterior.sizes["chain"], fit.idata.posterior.sizes["draw"]) == (2, 25)
    assert fit.label_prior.coupling.shape == (4, ROWS, COLS)
    assert ldt.diagnostics.rand_index(fit.labels, rings["labels"]) > 0.8
    assert fit.video.dtype == fit.synthesize(3).dtype == np.uint8


@pytest.mark.parametrize("model", MODELS)
def test_what_a_fit_has(fits, video, model):
    fit = fits[model]
    assert fit.model == model and fit.labels.dims == IMAGE and fit.video.dims == VIDEO
    np.testing.assert_array_equal(fit.video, video)
    assert fit.label_probs.dims == ("layer", *IMAGE)
    np.testing.assert_array_equal(fit.labels, np.where(MASK, -1, fit.label_probs.argmax("layer")))
    np.testing.assert_allclose(fit.label_probs.sum("layer").values[~MASK], 1, rtol=1e-5)
    assert isinstance(fit.params, ldt.Params) and isinstance(fit.label_prior, ldt.LabelPrior)
    assert (fit.params.loadings is None) == (model == "hierarchical")
    assert isinstance(fit.idata, xr.DataTree) and set(fit.idata.sample_stats) >= STATISTICS
    assert fit.idata.posterior["labels"].dims == ("chain", "draw", *IMAGE)
    if model == "aldt":
        assert fit.states is None
    else:
        assert fit.states.dims == ("layer", "time", "state") and fit.states.shape == (2, T, 2)
        assert fit.idata.posterior["states"].dims == ("chain", "draw", *fit.states.dims)
    for name in ("log_joint", "data_log_likelihood", "standard_error", "labels_changed"):
        assert fit.history[name].dims == ("iteration",)
    assert fit.history["noise_var"].dims == ("iteration", "layer")


@pytest.mark.parametrize("model", MODELS)
def test_what_a_fit_does(fits, rings, model):
    fit = fits[model]
    made = fit.synthesize(7, random_seed=0)
    assert made.dims == VIDEO and made.shape == (7, ROWS, COLS)
    assert made.equals(fit.synthesize(7, random_seed=0))
    assert not made.equals(fit.synthesize(7, noise=False, random_seed=0))
    ahead, filled = fit.forecast(3, prob=0.5), fit.reconstruct(prob=0.5)
    for result, times in ((ahead, range(T, T + 3)), (filled, range(T))):
        assert result["time"].values.tolist() == list(times) and result.attrs["prob"] == 0.5
        assert all(result[name].dims == VIDEO for name in ("mean", "sd", "lower", "upper"))
        inside = (result["lower"] < result["mean"]) & (result["mean"] < result["upper"])
        assert inside.values[:, ~MASK].all() and np.isnan(result["mean"].values[:, MASK]).all()
    assert (fit.forecast(3)["upper"] > ahead["upper"]).values[:, ~MASK].all()
    score = fit.score(rings["video"][T:])
    assert score.dims == ("time", "layer") and score.shape == (4, 2)
    assert score.attrs["n_values"] == 4 * (~MASK).sum()
    assert score.attrs["nats_per_value"] == pytest.approx(float(score.sum()) / (4 * (~MASK).sum()))


@pytest.mark.parametrize("model", MODELS)
def test_a_fit_is_saved_and_loaded(fits, tmp_path, model):
    fit = fits[model]
    fit.save(tmp_path / "fit.nc")
    again = ldt.load(str(tmp_path / "fit.nc"))
    assert isinstance(again, ldt.Fit) and (again.model, again.inference) == (model, "gibbs")
    for name in ("video", "labels", "label_probs", "history", "idata", "params.transition"):
        assert attrgetter(name)(again).equals(attrgetter(name)(fit))
    with xr.open_datatree(tmp_path / "fit.nc", engine="h5netcdf") as tree:
        assert tree.attrs["format"] == "ldt_ppl fit" and tree.attrs["model"] == model
        assert {"fit", "params", "label_prior", "history", "idata"} <= set(tree.children)
        np.testing.assert_array_equal(tree["fit/labels"], fit.labels)


def test_init_and_fixed(fits, video):
    first = ldt.fit(
        video, 2, model="ldt", inference="variational", init=fits["ldt"].params, mask=MASK, **QUICK
    )
    assert "bound" in first.history and first.idata.posterior.attrs["inference"] == "variational"
    assert ldt.diagnostics.summary(first).status == "approximate"
    again = ldt.fit(video, 2, init=first, fixed=["noise_var", "transition"], **QUICK)
    assert (again.model, again.inference) == ("ldt", "variational")
    np.testing.assert_array_equal(again.labels == -1, MASK)
    assert again.params.noise_var.equals(first.params.noise_var)
    assert again.params.transition.equals(first.params.transition)
    assert not again.params.state_cov.equals(first.params.state_cov)


def test_the_other_keywords_of_fit(rings):
    colour = rings["video"] * xr.DataArray([1.0, 0.5, 0.8], dims="channel")
    colour += np.random.default_rng(0).normal(0, 5, colour.shape)
    options = QUICK | {"label_update": "cluster", "tol": 0, "chains": 3}
    options |= {"label_prior": ldt.LabelPrior(0.7), "init": np.where(MASK, -1, rings["labels"])}

    def run(video):
        with pytest.warns(ldt.errors.ConvergenceWarning):
            return ldt.fit(video, 2, **options | {"random_seed": np.random.default_rng(1)})

    fit = run(colour.transpose("channel", "col", "time", "row"))
    assert fit.video.dims == fit.synthesize(2).dims == (*VIDEO, "channel")
    assert fit.history.sizes["iteration"] == 3 and fit.history.attrs["stop"] == "max_iter"
    assert not fit.converged and fit.label_prior.coupling == 0.7 and (fit.labels >= 0).all()
    assert fit.idata.posterior["labels"].shape == (3, 5, ROWS, COLS)
    assert run(np.ma.masked_invalid(colour.values)).idata.posterior.equals(fit.idata.posterior)


def test_repeated_frames_get_a_warning(rings):
    with pytest.warns(ldt.errors.VideoWarning):
        ldt.fit(rings["video"].values[:12].repeat(2, axis=0), 2, init=rings["labels"], **QUICK)


def test_auto_on_an_executor(rings):
    with ThreadPoolExecutor(1) as pool:
        fit = ldt.fit(rings["video"], "auto", executor=pool, **QUICK)
    criterion = fit.criterion.to_series()
    assert criterion.index.tolist() == [1, 2, 3, 4, 5, 6] and criterion.idxmin() == fit.n_layers


def test_compare(rings):
    six = [(model, scheme) for model in MODELS for scheme in ("gibbs", "variational")]
    result = ldt.compare(rings["video"], 2, true_labels=rings["labels"], **QUICK)
    assert sorted(result.table.index) == sorted(result.fits) == sorted(six)
    assert result.table.index.names == ["model", "scheme"]
    columns = {"score", "seconds", "ess_per_second", "converged", "agreement", "rand_index"}
    assert columns <= set(result.table) and np.isfinite(result.table["score"]).all()
    assert isinstance(result.figure, plt.Figure)
    for pair, fit in result.fits.items():
        assert (fit.model, fit.inference) == pair and len(fit.video) == T + 2
    pair, start = ("ldt", "cluster"), {"init": rings["labels"], "mask": MASK}
    result = ldt.compare(rings["video"], 2, pairs=[pair], holdout=4, **start, **QUICK)
    assert result.table.index.tolist() == [pair] and len(result.fits[pair].video) == T
    np.testing.assert_array_equal(result.fits[pair].labels == -1, MASK)


# PyMC


@pytest.mark.parametrize(
    ("builder", "options", "free"),
    [
        ("ldt_model", {}, {"labels", "states"}),
        ("aldt_model", {}, {"labels"}),
        ("aldt_model", {"explicit_states": True}, {"labels", "states"}),
        ("hierarchical_model", {}, {"labels", "states", "scales", "loadings"}),
    ],
)
def test_built_graphs_and_their_data(truth, builder, options, free):
    drawn = "loadings" in free
    params, shorter = params_of(truth, not drawn), truth["video"].values[:5]
    model = getattr(ldt, builder)(truth["video"], params, ldt.LabelPrior(0.5), **options)
    assert {rv.name for rv in model.free_RVs} == free
    assert [rv.name for rv in model.observed_RVs] == ["video"]
    names = [*DYNAMICS, "noise_var", "pixel_mean", "dof" if drawn else "loadings"]
    data = {name: getattr(params, name) for name in names}
    data |= {"frames": shorter, "seen": shorter < 2, "mask": np.eye(4, 5, dtype=bool)}
    with model:
        pm.set_data(data | {"weights": [1.0, 2.0], "coupling": 0.3})
        idata = sample()
    assert free <= set(idata.posterior) and set(idata.sample_stats) >= STATISTICS
    labels = idata.posterior["labels"]
    assert labels.dims == ("chain", "draw", *IMAGE) and ((labels == -1) == data["mask"]).all()
    assert "states" not in free or idata.posterior["states"].sizes["time"] == 5


def declare(kind, truth, observed, noise_var=None, coupling=1.0):
    """The graphs of models/, and the explicit ALDT, in the enclosing model."""
    dynamics, c = [truth[name] for name in DYNAMICS], truth["loadings"]
    r = truth["noise_var"] if noise_var is None else noise_var
    given = {"pixel_mean": truth["pixel_mean"], "observed": observed, "dims": VIDEO}
    z = ldt.Potts("labels", [1, 1], coupling, neighbors=8, mask=np.eye(4, 5) > 0, dims=IMAGE)
    if kind == "aldt":
        seen = np.ones(observed.shape, bool)
        return ldt.MarginalVideo("video", z, *dynamics, c, r, seen=seen, **given)
    if kind == "explicit":
        x = ldt.PixelStates("states", z, *dynamics, dims=(*IMAGE, "time", "state"))
    else:
        x = ldt.StatePaths("states", *dynamics, shape=(2, 6, 2))
    if kind == "hierarchical":
        s = ldt.PixelScales("scales", 4.0, dims=IMAGE)
        c = ldt.PixelLoadings("loadings", s, dims=(*IMAGE, "state"))
        return ldt.HierarchicalVideo("video", z, x, c, s, r, **given)
    return ldt.LayeredVideo("video", z, x, c, r, **given)


def empty_model(truth):
    return pm.Model(coords={dim: range(size) for dim, size in truth.sizes.items()})


@pytest.mark.parametrize("kind", [*MODELS, "explicit"])
def test_graphs_by_hand(truth, kind):
    with empty_model(truth) as model:
        observed = declare(kind, truth, truth["video"].values)
        pm.Deterministic("share", (model["labels"] > 0).mean())
        idata = sample(mrf={"label_update": "cluster"})
        replicas = pm.sample_posterior_predictive(idata, progressbar=False, compile_kwargs=PLAIN)
    assert idata.posterior["share"].shape == (2, 4) and set(idata.sample_stats) >= STATISTICS
    assert replicas.posterior_predictive["video"].dims == ("chain", "draw", *VIDEO)
    assert pm.draw(observed, random_seed=0, **PLAIN).shape == (6, 4, 5)
    point = {rv.name: idata.posterior[rv.name].values[0, -1] for rv in model.free_RVs}
    assert model.logp().ndim == 0
    if kind != "aldt":  # whose filter takes PyTensor long to compile
        assert np.isfinite(model.compile_logp(**PLAIN)(point))


def test_steps_by_name(truth):
    with ldt.ldt_model(truth["video"], params_of(truth)) as model:
        assert isinstance(ldt.MRF(), ldt.MRF) and isinstance(ldt.FFBS(), ldt.FFBS)
        steps = [ldt.FFBS([model["states"]]), ldt.MRF([model["labels"]], label_update="cluster")]
        idata = sample(step=steps)
    assert (idata.posterior["states"].std("draw") > 0).all() and "flips" in idata.sample_stats


def test_nuts_draws_a_parameter_between_our_steps(truth):
    with empty_model(truth):
        r = pm.LogNormal("noise_var", 0, 0.3, dims="layer")
        declare("ldt", truth, truth["video"].values, noise_var=r)
        idata = sample(nuts={"max_treedepth": 2})
    assert {"noise_var", "labels", "states"} <= set(idata.posterior)
    assert {"tree_depth", "flips"} <= set(idata.sample_stats)


def test_a_random_coupling_is_refused(truth):
    with empty_model(truth), pytest.raises(ldt.errors.UnsupportedModelError):
        declare("ldt", truth, truth["video"].values, coupling=pm.HalfNormal("coupling"))
        sample()


@pytest.mark.parametrize("model", MODELS)
def test_a_fit_goes_back_into_pymc(fits, model):
    fit = fits[model]
    start = {"labels": fit.labels} | ({} if fit.states is None else {"states": fit.states})
    with fit.to_pymc() as graph:
        idata = sample(initvals=start, var_names=list(start))
        assert ldt.diagnostics.add_log_likelihood(idata) is idata
    assert (idata.posterior["labels"] == fit.labels).mean() > 0.8
    assert idata.log_likelihood["video"].dims == ("chain", "draw", "pixel")
    assert "log_likelihood" in ldt.diagnostics.add_log_likelihood(fit.idata.copy(), graph).children
    assert "labels" not in [rv.name for rv in pm.do(graph, {"labels": fit.labels}).free_RVs]


@pytest.mark.parametrize(
    "source", ["ldt.load('fit.nc')", "ldt.fit(np.load('a.npy'), 1, state_dim=2, max_iter=0)"]
)
def test_pymc_takes_a_data_array_when_no_other_name_was_used(here, fits, source):
    fits["ldt"].save("fit.nc")
    program = f"""
import numpy as np
import ldt_ppl as ldt
r = {source}.params.noise_var
import pymc as pm
with pm.Model():
    pm.Normal("x", r, 1e-9, shape=r.shape)
    idata = pm.sample(
        2, tune=0, chains=1, initvals={{"x": r}}, step=pm.Metropolis(compile_kwargs={PLAIN}),
        compile_kwargs={PLAIN}, progressbar=False, compute_convergence_checks=False,
    )
np.testing.assert_allclose(idata.posterior["x"][0, -1], r)
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


# Diagnostics and plots


def test_diagnostics(fits):
    fit, diagnostics = fits["hierarchical"], ldt.diagnostics
    swapped = np.where(MASK, -1, 1 - fit.labels.values)
    assert diagnostics.rand_index(fit.labels, swapped) == 1
    assert diagnostics.adjusted_rand_index(fit.labels, swapped) == 1
    np.testing.assert_array_equal(diagnostics.align(swapped, fit), fit.labels)
    aligned = diagnostics.align(fit, reference=swapped)
    assert isinstance(aligned, ldt.Fit)
    np.testing.assert_array_equal(aligned.params.noise_var, fit.params.noise_var[::-1])
    assert diagnostics.align(fit.idata).posterior["labels"].shape == (2, 5, ROWS, COLS)
    for source in (fit, fit.idata):
        summary = diagnostics.summary(source)
        assert summary.status in ("ok", "stuck", "frozen", "unconverged")
        assert summary.message in str(summary) and set(summary.table.index) >= STATISTICS
        assert {"mean", "sd", "ess_bulk", "r_hat"} <= set(summary.table)
        for image in (diagnostics.entropy(source), diagnostics.disagreement(source)):
            assert image.dims == IMAGE
            np.testing.assert_array_equal(image.isnull(), MASK)


def test_plots_draw_into_new_or_given_axes(fits):
    fit, plots = fits["hierarchical"], ldt.plots
    for plot, source, options in [
        (plots.segmentation, fit, {"frame": 3}),
        (plots.labels, fit.labels, {}),
        (plots.uncertainty, fit, {}),
        (plots.uncertainty, fit.idata, {}),
        (plots.disagreement, fit, {}),
        (plots.disagreement, fit.idata, {}),
        (plots.history, fit, {}),
    ]:
        ax = plt.figure().add_subplot()
        assert plot(source, ax=ax, **options) is ax and ax.has_data() and plot(source).has_data()
    axes = plt.subplots(1, 2)[1]
    assert tuple(plots.dynamics(fit, axes=axes)) == tuple(axes)
    assert [ax.has_data() for ax in (*axes, *plots.dynamics(fit))] == [True] * 4


# Many clips, and the command line


def test_segment_many(here):
    Path("bad.npy").write_text("not an array")
    table = ldt.segment_many(["a.npy", Path("bad.npy")], 2, "many", state_dim=2, max_iter=1)
    assert table["status"].tolist() == ["done", "failed"] and table["message"][1]
    counts = ["frames", "rows", "cols", "layers", "iterations"]
    assert table.loc[0, counts].tolist() == [T + 4, ROWS, COLS, 2, 1]
    columns = {"video", "folder", "status", *counts, "converged", "seconds", "message"}
    assert columns <= set(table) & set(pd.read_csv("many/summary.csv"))
    assert Path(table["folder"][0]).samefile("many/a") and Path(table["video"][0]).samefile("a.npy")
    assert RESULTS | {"clip.json"} <= names_in("many/a")

    def status(**more):
        options = {"frames": slice(2, 22), "max_side": 12, "color": True, "mask": "mask.png"}
        options |= {"model": "ldt", "state_dim": 2, "max_iter": 1, "random_seed": 0}
        with ThreadPoolExecutor(1) as pool:
            return ldt.segment_many(["a.npy"], 2, "many", executor=pool, **options, **more)[
                "status"
            ]

    assert [status()[0], status(force=True)[0], status()[0]] == ["failed", "done", "skipped"]
    fit = ldt.load("many/a/fit.nc")
    assert fit.model == "ldt" and fit.video.shape == (20, 10, 12, 3) and fit.labels[0, 0] == -1


def test_segment_with_every_option(here):
    line = "segment a.npy --layers 2 --out out --frames 2:22 --max-side 12 --color --state-dim 3"
    more = "--mask mask.png --model ldt --inference variational --max-iter 2 --seed 1"
    assert command(f"{line} {more}") == 0 and names_in("out") >= RESULTS
    fit, labels, image = (
        ldt.load("out/fit.nc"),
        np.load("out/labels.npy"),
        Image.open("out/labels.png"),
    )
    assert (fit.model, fit.inference, fit.params.state_dim) == ("ldt", "variational", 3)
    assert fit.video.shape == (20, 10, 12, 3) and fit.history.sizes["iteration"] <= 2
    assert labels.dtype == np.int8 and image.mode == "P"
    np.testing.assert_array_equal(labels, fit.labels)
    np.testing.assert_array_equal(labels == -1, MASK[::2, ::2])
    np.testing.assert_array_equal(image, labels.astype(np.uint8))
    assert command(f"{line} {more}") == 1
    assert command(f"{line} --init out/fit.nc --max-iter 1 --force") == 0
    again = ldt.load("out/fit.nc")
    assert again.model == "ldt" and again.history.sizes["iteration"] == 1


def test_the_defaults_of_segment(here):
    np.save("big.npy", ldt.datasets.rings(1, shape=(4, 512), frames=125, random_seed=0)["video"])

    def run(options):
        line = "segment big.npy --layers 1 --out out --state-dim 2 --max-iter 1 --force"
        assert command(f"{line} {options}") == 0
        return ldt.load("out/fit.nc")

    fit = run("")
    assert (fit.model, fit.inference, fit.video.shape) == ("hierarchical", "gibbs", (120, 2, 256))
    assert fit.states.equals(run("--seed 0").states)
    assert not fit.states.equals(run("--seed 1").states)
    assert run("--frames 0: --max-side 600 --model aldt --inference gibbs").video.shape == (
        125,
        4,
        512,
    )


def test_segment_chooses_the_layers_on_workers(here):
    options = "--model hierarchical --state-dim 2 --max-iter 1 --workers 1"
    assert command(f"segment a.npy --layers auto --out out {options}") == 0
    assert len(ldt.load("out/fit.nc").criterion) == 6


def test_segment_with_many_clips(here):
    from distributed import LocalCluster

    def run(clips, options=""):
        code = command(f"segment {clips} --layers 2 --out out --state-dim 2 --max-iter 1 {options}")
        return code, pd.read_csv("out/summary.csv")["status"].tolist()

    assert run("a.npy b.npy", "--workers 1") == (0, ["done", "done"])
    assert RESULTS | {"clip.json"} <= names_in("out/a") & names_in("out/b")
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **local) as cluster:
        on_dask = f"--scheduler {cluster.scheduler_address} --force"
        assert run("a.npy b.npy", on_dask) == (0, ["done", "done"])
    assert run("a.npy b.npy absent.npy") == (1, ["skipped", "skipped", "failed"])


@pytest.mark.parametrize("suffix", ["mp4", "gif"])
def test_synthesize(here, fits, suffix):
    fits["hierarchical"].save("fit.nc")

    def made(options):
        assert command(f"synthesize fit.nc --frames 6 --out new.{suffix} {options}") == 0
        return ldt.read_video(f"new.{suffix}")

    first = made("")
    assert first.shape == (6, ROWS, COLS) and first.attrs["fps"] == pytest.approx(25)
    assert command(f"synthesize fit.nc --frames 6 --out new.{suffix}") == 1
    assert first.equals(made("--force --seed 0"))
    assert not first.equals(made("--force --seed 1"))
    assert not first.equals(made("--force --no-noise"))


def test_demo(here):
    assert command("demo") == 0
    assert RESULTS | {"demo.png", "video.gif", "synthesized.gif"} <= names_in("ldt-demo")
    assert command("demo --out ldt-demo --seed 1") == 1
    assert command("demo --out a.npy/demo --force") == 1


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("--help", 0),
        ("--version", 0),
        ("segment --help", 0),
        ("segment absent.mp4 --layers 2 --out out", 1),
        ("synthesize a.npy --frames 5 --out new.gif", 1),
        ("segment a.npy --layrs 2 --out out", 2),
        ("segment a.npy --layers 2 --out out --model lda", 2),
        ("segmnt", 2),
    ],
)
def test_exit_codes(here, capsys, line, code):
    assert command(line) == code and names_in(".") == {"a.npy", "b.npy", "mask.png"}
    assert capsys.readouterr()[code != 0]  # an answer on stdout, or a complaint on stderr


def test_the_exit_code_after_ctrl_c(here, monkeypatch):
    def press(text):
        monkeypatch.setattr(sys.stdout, "write", len)
        raise KeyboardInterrupt

    monkeypatch.setattr(sys.stdout, "write", press)  # at the first thing that it prints
    assert command("segment a.npy --layers 2 --out out") == 130
