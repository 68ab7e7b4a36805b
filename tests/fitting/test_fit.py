"""`fit` as users call it."""

import os
import signal
import threading
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from cases import DYNAMICS, MODELS, quick_fit
from threadpoolctl import threadpool_limits

import ldt_ppl as ldt
from ldt_ppl.diagnostics import rand_index
from ldt_ppl.errors import ConvergenceWarning
from ldt_ppl.models.base import SETTLING
from ldt_ppl.models.hierarchical.model import Hierarchical


def true_params(scene, model):
    arrays = {name: scene[name] for name in (*DYNAMICS, "noise_var", "loadings")}
    if model == "hierarchical":
        arrays["state_cov"] = arrays["state_cov"] * float(arrays.pop("loadings").var())
    return ldt.Params(**arrays)


@pytest.mark.parametrize("model", ["hierarchical", "ldt"])
@pytest.mark.parametrize("k", [2, 3, 4])
@pytest.mark.slow
def test_rings_are_segmented_with_no_start(model, k):
    scenes = [ldt.datasets.rings(k, random_seed=seed) for seed in range(5)]
    fits = [quick_fit(scene["video"], k, model=model, max_iter=15) for scene in scenes]
    assert (
        np.mean([rand_index(f.labels, s["labels"]) for f, s in zip(fits, scenes, strict=True)])
        >= 0.97
    )


@pytest.mark.parametrize("model", ["hierarchical", "ldt"])
@pytest.mark.slow
def test_simulated_video_is_segmented_with_no_start(model):
    scenes = [ldt.datasets.simulate(3, random_seed=seed) for seed in range(5)]
    fits = [quick_fit(scene["video"], 3, model=model, max_iter=100) for scene in scenes]
    assert (
        np.mean([rand_index(f.labels, s["labels"]) for f, s in zip(fits, scenes, strict=True)])
        >= 0.95
    )


@pytest.mark.parametrize("inference", ["gibbs", "variational"])
@pytest.mark.parametrize("model", [*MODELS, "local"])
def test_the_model_itself_mends_a_misplaced_border(model, inference):
    scene = ldt.datasets.rings(2, shape=(32, 32), frames=40, random_seed=0)
    truth = scene["labels"].values
    start = np.roll(truth, 3, axis=1)
    options = {"model": model, "inference": inference, "label_prior": ldt.LabelPrior(1.0)}
    fit = quick_fit(scene["video"], 2, init=start, state_dim=2, max_iter=8, **options)
    assert np.mean(start == truth) < 0.88 and np.mean(fit.labels.values == truth) > 0.97


def test_tol_and_label_update_take_effect(scene):
    options = {"init": scene["labels"], "state_dim": 2, "label_prior": ldt.LabelPrior(0.3)}
    loose, tight = (
        quick_fit(scene["video"], 2, tol=x, max_iter=12, inference="variational", **options)
        for x in (1.0, 1e-12)
    )
    assert (loose.history.sizes["iteration"], tight.history.sizes["iteration"]) == (6, 12)
    assert loose.converged and not tight.converged and loose.history["drift"][-1] < 1
    site, cluster = (
        quick_fit(scene["video"], 2, label_update=x, **options) for x in ("site", "cluster")
    )
    assert not site.states.equals(cluster.states)


def test_the_default_prior_has_the_strength_of_its_model():
    video = ldt.datasets.rings(2, shape=(24, 24), frames=20, random_seed=0)["video"]
    for model, strength in (("hierarchical", 0.4), ("ldt", 1.0)):
        used = quick_fit(video, 2, model=model, max_iter=0).label_prior
        np.testing.assert_allclose(
            used.coupling, ldt.LabelPrior.from_video(video, strength=strength).coupling
        )


@pytest.mark.parametrize("seed", range(5))
def test_the_ldt_recovers_simulated_parameters(seed):
    scene = ldt.datasets.simulate(3, random_seed=seed)
    fit = ldt.fit(scene["video"], 3, model="ldt", state_dim=4, random_seed=0, progressbar=False)
    params = ldt.diagnostics.align(fit, scene["labels"]).params
    assert fit.converged
    np.testing.assert_allclose(params.noise_var, scene["noise_var"] * (60 - 4 - 1) / 60, rtol=0.05)
    for x, a in zip(scene["states"].values, params.transition.values, strict=True):
        x = x - x.mean(axis=0)  # no fit can tell the states' own mean from the pixels'
        wanted = np.linalg.eigvals(np.linalg.lstsq(x[:-1], x[1:])[0])
        gaps = np.abs(wanted[:, None] - np.linalg.eigvals(a))
        assert max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) < 0.1


def test_what_a_fit_holds(fitted):
    assert fitted.labels.dims == ("row", "col") and fitted.labels.dtype.kind == "i"
    np.testing.assert_allclose(fitted.label_probs.sum("layer"), 1)
    np.testing.assert_array_equal(fitted.label_probs.argmax("layer"), fitted.labels)
    draws = fitted.idata.posterior["labels"]
    np.testing.assert_allclose((draws == 1).mean(["chain", "draw"]), fitted.label_probs[1])
    assert draws.shape[:2] == (2, 30) and "loadings" not in fitted.idata.posterior
    assert (draws[0] != draws[1]).any()
    assert len(repr(fitted)) < 400 and len(repr(fitted.params)) < 200


@pytest.mark.parametrize("model", MODELS)
def test_variational_draws_are_marked(scene, model):
    fit = quick_fit(scene["video"], 2, model=model, inference="variational", init=scene["labels"])
    assert fit.idata.posterior.attrs["inference"] == "variational" and "bound" in fit.history
    assert ldt.diagnostics.summary(fit).status == "approximate"


def test_the_seed_settles_the_fit_whatever_the_threads_or_the_executor():
    video = ldt.datasets.rings(2, shape=(130, 130), frames=12, random_seed=0)["video"]
    with threadpool_limits(1):
        alone = quick_fit(video, 2)
    with threadpool_limits(2), ProcessPoolExecutor(2) as pool:
        shared = quick_fit(video, 2, executor=pool)
    xr.testing.assert_equal(alone.idata, shared.idata)
    assert not alone.states.equals(quick_fit(video, 2, random_seed=1).states)


@pytest.mark.parametrize("inference", ["gibbs", "variational"])
@pytest.mark.parametrize("model", MODELS)
def test_fixed_fields_keep_their_values_and_the_others_move(scene, model, inference):
    given = true_params(scene, model)
    given = replace(given, pixel_mean=np.full(scene["labels"].shape, 0.01))
    names = [
        name
        for name in (*DYNAMICS, "noise_var", "loadings", "pixel_mean")
        if getattr(given, name) is not None
    ]
    for name in names:
        params = quick_fit(
            scene["video"],
            2,
            model=model,
            inference=inference,
            init=given,
            fixed=[name],
            max_iter=1,
        ).params
        assert [
            other for other in names if getattr(params, other).equals(getattr(given, other))
        ] == [name]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_params_alone_give_each_region_its_own_layer(scene, model, order):
    given = true_params(scene.isel(layer=order), model)
    fit = quick_fit(scene["video"], 2, model=model, init=given, fixed=DYNAMICS)
    assert np.mean(np.array(order)[fit.labels] == scene["labels"].values) > 0.9


def test_a_start_may_be_scribbles(scene):
    scribbles = np.where(np.random.default_rng(0).random((20, 24)) < 0.2, scene["labels"], -1)
    assert (quick_fit(scene["video"], 2, init=scribbles).labels == scene["labels"]).mean() > 0.95


def test_auto_reports_its_candidates(scene):
    fit = quick_fit(ldt.datasets.rings(3, random_seed=0)["video"], "auto")
    assert fit.criterion["n_layers"].values.tolist()[-2:] == [3, 4]
    assert fit.criterion.idxmin() == fit.n_layers == 3


def test_it_warns_when_it_stops_early_or_a_layer_empties(scene):
    lone = np.zeros((20, 24), int)
    lone[0, 0] = 1
    with pytest.warns(ConvergenceWarning) as caught:
        fit = ldt.fit(scene["video"], 2, init=lone, label_prior=ldt.LabelPrior(1e4), max_iter=2)
    assert not fit.converged
    assert ["max_iter" in str(caught[0].message), "no pixels" in str(caught[1].message)] == [
        True,
        True,
    ]


@pytest.mark.parametrize("inference", ["gibbs", "variational"])
def test_ctrl_c_keeps_the_last_whole_iteration_and_init_continues(scene, monkeypatch, inference):
    options = {"init": scene["labels"], "inference": inference, "state_dim": 2}
    whole = quick_fit(scene["video"], 2, max_iter=2, **options)
    maximize = Hierarchical.maximize
    calls = []

    def interrupted(*args):
        calls.append(maximize(*args))
        if len(calls) == SETTLING + 3:
            raise KeyboardInterrupt
        return calls[-1]

    monkeypatch.setattr(Hierarchical, "maximize", interrupted)
    with pytest.warns(ConvergenceWarning, match="interrupted after 2"):
        kept = ldt.fit(scene["video"], 2, model="hierarchical", random_seed=0, **options)
    assert not kept.converged
    xr.testing.assert_equal(kept.params.transition, whole.params.transition)
    resumed = ldt.fit(scene["video"], 2, inference=inference, init=kept, random_seed=0)
    name = "bound" if inference == "variational" else "data_log_likelihood"
    assert resumed.converged
    assert (
        resumed.history[name][0]
        > kept.history[name][-1] - 5 * kept.history["standard_error"][-1] - 5
    )


def test_a_fit_of_another_model_lends_its_labels(fitted, scene):
    fit = quick_fit(scene["video"], 2, model="ldt", state_dim=3, init=fitted)
    assert fit.params.state_dim == 3 and (fit.labels == scene["labels"]).mean() > 0.9


@pytest.mark.slow
def test_a_real_ctrl_c_at_any_moment_returns_a_fit(scene):
    options = {"init": scene["labels"], "max_iter": 10**6, "tol": 0}
    quick_fit(scene["video"], 2, init=scene["labels"])
    for delay in np.random.default_rng(0).uniform(0.3, 0.4, 15):
        threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
        try:
            assert quick_fit(scene["video"], 2, **options).history.attrs["stop"] == "interrupted"
        except KeyboardInterrupt:
            pytest.fail("Ctrl-C lost the fit")


def test_init_continues_with_the_same_model_scheme_and_mask(scene):
    mask = np.indices((20, 24))[0] < 3
    first = quick_fit(
        scene["video"],
        2,
        model="ldt",
        inference="variational",
        mask=mask,
        label_prior=ldt.LabelPrior(0.7),
    )
    more = quick_fit(scene["video"], 2, init=first)
    assert more.label_prior.coupling == 0.7
    assert (more.model, more.inference) == ("ldt", "variational")
    np.testing.assert_array_equal(more.labels < 0, mask)
    assert more.history["bound"][0] >= first.history["bound"][-1]


def test_a_dof_of_ones_own_is_kept_and_saved(scene, tmp_path):
    given = replace(true_params(scene, "hierarchical"), dof=7.5)
    quick_fit(scene["video"], 2, init=given).save(tmp_path / "fit.nc")
    assert ldt.load(tmp_path / "fit.nc").params.dof == 7.5


def test_fixed_refuses_a_name_that_the_model_lacks(scene):
    given = quick_fit(scene["video"], 2, model="ldt", state_dim=2, init=scene["labels"]).params
    with pytest.raises(ldt.errors.InputError, match="estimates no local_terms"):
        quick_fit(scene["video"], 2, model="ldt", init=given, fixed=["local_terms"])
