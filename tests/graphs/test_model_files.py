"""The declarations in models/."""

import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pymc as pm
import pytest
from cases import GRAPHS, tiny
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


def test_the_local_models_file_runs_and_has_the_builders_logp(capsys):
    video, params = tiny_local(n=0)
    declare = runpy.run_path(str(FOLDER / "local.py"), run_name="__main__")["declare"]
    assert "border_length" in capsys.readouterr().out
    assert_same_logp(declare(video, params, PRIOR), ldt.local_model(video, params, PRIOR))


def test_the_model_with_priors_is_the_ldt_once_they_are_fixed():
    video, params = tiny()
    params = replace(params, state_cov=[np.diag([1, 2]), np.diag([3, 4])])
    values = {"transition": params.transition.values, "noise_var": params.noise_var.values}
    model = runpy.run_path(str(FOLDER / "with_priors.py"))["declare"](video, params, PRIOR)
    fixed = pm.do(model, values | {"state_var": np.array([[1.0, 2], [3, 4]])})
    assert_same_logp(fixed, ldt.ldt_model(video, params, PRIOR))
