"""A stimulus: its response in the fit, the posterior, predictions, saved files and the command."""

from functools import cache

import numpy as np
import oracles
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from cases import quick_fit
from scipy import signal, stats

import ldt_ppl as ldt
from ldt_ppl.cli import main
from ldt_ppl.errors import InputError
from ldt_ppl.files.inputs import read_inputs

LABELS = np.tile(np.arange(10) >= 5, (8, 1)).astype(int)
LIGHT = np.arange(80) // 10 % 2 * 1.0
NOISE = signal.lfilter([1], [1, -0.3], np.random.default_rng(0).normal(size=(80, 8, 10)), axis=0)
DRIVEN = 3 * signal.lfilter([0, 0.3], [1, -0.7], LIGHT)[:, None, None] * LABELS
VIDEO = 50 + NOISE + DRIVEN
pytestmark = pytest.mark.filterwarnings("ignore:The video looks like pure noise")


@cache
def fitted(model="local"):
    options = {"model": model, "init": LABELS, "state_dim": int(model != "local")}
    return quick_fit(VIDEO[:60], 2, inputs=pd.DataFrame({"light": LIGHT[:60]}), **options)


@pytest.mark.parametrize("model", ["local", "hierarchical"])
def test_the_posterior_holds_the_response_of_one_layer_and_none_of_the_other(model):
    idata = fitted(model).sample(30, tune=6, chains=1, random_seed=0, progressbar=False)
    response = idata["posterior"]["response"].sel(input="light").values[0]
    assert (np.abs(response.mean(axis=0) - [0, 3]) < 3.5 * response.std(axis=0)).all()
    assert (response.std(axis=0) > 0.03).all() and (response.std(axis=0) < 0.2).all()
    assert (idata["posterior"]["labels"] == LABELS).mean() > 0.98  # only the response tells
    scored = ldt.diagnostics.add_log_likelihood(idata.isel(draw=[0]), by="frame")
    in_sample = stats.norm.logpdf(NOISE[30:60] - 0.3 * NOISE[29:59]).sum()
    assert 1.25 * in_sample < scored["log_likelihood"]["video"].sum() < in_sample


@pytest.mark.parametrize("dof", [None, [500.0]])
def test_a_covariate_takes_one_degree_of_freedom_from_a_pixels_scale(dof):
    """The conjugate posterior of a regression with a flat prior."""
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(6, 2)), rng.normal(size=(6, 1, 8))
    with pm.Model():
        z, s = ldt.Potts("z", [1], shape=(1, 8)), ldt.PixelScales("s", 5.0, shape=(1, 8))
        c = ldt.PixelLoadings("c", s, flat=2, shape=(1, 8, 2))
        given = z, None, c, s, np.zeros((1, 40)), [2.0]
        ldt.LocalVideo("y", *given, noise_dof=dof, covariates=x, observed=y)
        step, point, draws = ldt.MRF(rng=0), {"z": np.zeros((1, 8), np.int16)}, []
    point |= {"s": np.ones((1, 8)), "c": np.zeros((1, 8, 2))}
    for _ in range(300):
        point = step.step(point)[0]
        draws.append(np.r_[1 / point["s"][0], point["c"][0].ravel()])
    weights, squares = np.linalg.lstsq(x, y[:, 0])[:2]
    oracles.assert_mean(np.array(draws), np.r_[(5 + 4) / (5 + squares / 2), weights.T.ravel()])


def test_predictions_follow_the_inputs_that_are_given():
    fit, truth = fitted(), 50 + DRIVEN[60:]
    told, held = fit.forecast(20, inputs=LIGHT[60:]), fit.forecast(20)
    made = fit.synthesize(20, inputs=LIGHT[60:], random_seed=0)
    for video in (told["mean"], made):
        assert np.abs((video.values - truth)[..., 5:].mean(axis=(1, 2))).max() < 0.6
    assert abs(held["mean"][10:, :, 5:].mean() - 53) < 0.3
    assert 0.85 < ((told["lower"] < VIDEO[60:]) & (VIDEO[60:] < told["upper"])).mean() < 0.95
    assert fit.score(VIDEO[60:], inputs=LIGHT[60:]).sum() > fit.score(VIDEO[60:]).sum() + 300
    np.testing.assert_allclose(fit.reconstruct()["mean"], VIDEO[:60])


def test_a_saved_fit_and_one_that_is_continued_keep_the_inputs(tmp_path):
    fitted().save(tmp_path / "fit.nc")
    loaded = ldt.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(loaded.inputs, fitted().inputs)
    np.testing.assert_array_equal(loaded.label_prior.weights, fitted().label_prior.weights)
    xr.testing.assert_allclose(quick_fit(VIDEO[:60], 2, init=loaded).inputs, loaded.inputs)


def test_named_inputs_may_come_in_any_order_and_gaps_clips_and_colour_change_no_response():
    both = pd.DataFrame({"light": LIGHT, "sound": np.random.default_rng(1).normal(size=80)})
    video = (VIDEO - both["sound"].values[:, None, None])[..., None] + NOISE[::-1, ..., None] * [
        0,
        1,
    ]
    video[7], video[20:25, 2] = np.nan, np.nan
    clips = ldt.join_clips([video[:50], video[50:]])
    fit = quick_fit(clips, 2, model="local", state_dim=0, init=LABELS, inputs=both, correct=False)
    draws = fit.sample(24, tune=4, chains=1, random_seed=0, progressbar=False)["posterior"]
    np.testing.assert_allclose(draws["response"][0].mean("draw"), [[0, -1], [3, -1]], atol=0.6)
    xr.testing.assert_equal(*(fit.forecast(3, inputs=x[:3]) for x in (both, both.iloc[:, ::-1])))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: quick_fit(VIDEO, 2, inputs=LIGHT[:70]), "each of the 80 frames"),
        (lambda: quick_fit(VIDEO, 2, inputs=np.ones(80)), "never changes"),
        (lambda: quick_fit(VIDEO, 2, inputs=np.c_[LIGHT, 1 - LIGHT]), "combination"),
        (lambda: quick_fit(VIDEO, 2, inputs=LIGHT + np.nan), "NaN"),
        (lambda: quick_fit(VIDEO, 2, inputs=NOISE[:, 0]), "too few"),
        (lambda: quick_fit(VIDEO, 2, inputs=LIGHT, model="ldt"), "takes no inputs"),
        (lambda: fitted().forecast(2, inputs=pd.DataFrame({"dark": [0, 1]})), "light"),
        (lambda: fitted().synthesize(2, inputs=[0, 1], loop=True), "loop"),
        (lambda: quick_fit(VIDEO, 2, init=LABELS).forecast(2, inputs=[0, 1]), "had no inputs"),
    ],
)
def test_inputs_that_cannot_be_used_are_refused(call, words):
    with pytest.raises(InputError, match=words):
        call()


@pytest.mark.parametrize(
    "text",
    ["0\n1.5\n", "light\n0\n1.5\n\n", "\ufefftime, light\r\n0, 0\r\n0.1, 1.5", ",a\n0,0\n1,1.5"],
)
def test_a_table_is_read_as_people_save_it(text, tmp_path):
    (tmp_path / "u.csv").write_text(text, newline="")
    np.testing.assert_array_equal(read_inputs(tmp_path / "u.csv"), [[0], [1.5]])


@pytest.mark.parametrize("text", ["", "a;b\n0,5;1\n", "a\n1\n\n2\n", "a\non\n", "time\n1\n"])
def test_a_table_that_is_not_one_of_numbers_is_refused(text, tmp_path):
    (tmp_path / "u.csv").write_text(text)
    with pytest.raises(InputError, match=r"u\.csv"):
        read_inputs(tmp_path / "u.csv")


def test_the_command_takes_the_rows_of_the_frames_that_it_reads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("cells.npy", VIDEO)
    pd.DataFrame({"light": LIGHT}).to_csv("u.csv")
    line = "segment cells.npy --layers 1 --frames 5:65 --max-iter 1 --state-dim 0 --no-correct"
    assert main(f"{line} --inputs u.csv --out a".split()) == 0
    assert pd.read_csv("a/layers.csv")["response_light"][0] == pytest.approx(1.5, abs=0.2)
    assert main(["synthesize", "a/fit.nc", "--frames=9", "--inputs=u.csv", "--out=b.gif"]) == 0
