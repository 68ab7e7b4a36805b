"""The declarations in models/."""

import runpy
from pathlib import Path

import numpy as np
import pytest
from cases import GRAPHS, quick_fit, sample, tiny
from local_oracle import tiny_local

import ldt_ppl as ldt

FOLDER = Path(__file__).parents[2] / "models"
PRIOR = ldt.LabelPrior(0.7, [1, 2], neighbors=8)


def assert_same_logp(ours, built):
    rng = np.random.default_rng(0)
    point = {name: rng.gamma(2, 0.5, x.shape) for name, x in built.initial_point().items()}
    point["labels"] = rng.integers(2, size=(2, 3), dtype=np.int8)
    found, wanted = (model.compile_logp(mode="FAST_COMPILE")(point) for model in (ours, built))
    assert np.isfinite(wanted) and found == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("name", "graph"),
    [("layered", "ldt"), ("aldt", "aldt"), ("hierarchical", "hierarchical")],
)
def test_a_model_file_runs_and_has_the_builders_logp(name, graph, capsys):
    video, params = tiny(gaps="random")
    declare = runpy.run_path(str(FOLDER / f"{name}.py"), run_name="__main__")["declare"]
    assert "border_length" in capsys.readouterr().out
    assert_same_logp(declare(video, params, PRIOR), GRAPHS[graph](video, params, PRIOR))


@pytest.mark.slow
def test_the_local_models_file_runs_and_has_the_builders_logp(capsys):
    video, params = tiny_local(n=0)
    declare = runpy.run_path(str(FOLDER / "local.py"), run_name="__main__")["declare"]
    assert "border_length" in capsys.readouterr().out
    assert_same_logp(declare(video, params, PRIOR), ldt.local_model(video, params, PRIOR))


def test_the_model_with_priors_finds_the_fits_rhythms_from_its_labels_alone(scene):
    fit = quick_fit(scene["video"], 2, model="ldt", state_dim=2, init=scene["labels"])
    declare = runpy.run_path(str(FOLDER / "with_priors.py"))["declare"]
    model = declare(scene["video"].values, fit.params, fit.label_prior)
    idata = sample(model, 30, initvals={"labels": fit.labels})
    found, wanted = (ldt.diagnostics.dynamics(x)["peak_frequency"] for x in (idata, fit))
    low, high = found.quantile([0.1, 0.9], "draw")  # in a rare draw no peak stands out
    assert ((low < wanted) & (wanted < high) & (high - low < 0.1)).all()
