"""What release 559468b left on its users' disks. Never rewrite those files.

`batch_559468b/clips` holds two videos from `datasets.simulate` and a mask. That release's
`segment_many` wrote `plain` and `options` from them, by the calls below. Only the folder that
`summary.csv` names has been changed since, to /data.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import ldt_ppl as ldt
from ldt_ppl.cli import main

HERE = Path(__file__).parent
OPTIONS = {"frames": slice(2, 14), "max_side": 14, "mask": "clips/mask.png", "model": "ldt"}
OPTIONS |= {"inference": "variational", "state_dim": 2, "max_iter": 3, "random_seed": 1}
FLAGS = "--frames 2:14 --max-side 14 --mask clips/mask.png --model ldt --inference variational"
FLAGS += " --state-dim 2 --max-iter 3 --seed 1"


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    """The copy has other paths and other times."""
    shutil.copytree(HERE / "batch_559468b", tmp_path / "copy", copy_function=shutil.copyfile)
    monkeypatch.chdir(tmp_path / "copy")


def results():
    return {path: path.read_bytes() for path in Path().glob("*/*/*")}


@pytest.mark.parametrize(
    ("out", "clips", "options"), [("plain", "ab", {"random_seed": 0}), ("options", "a", OPTIONS)]
)
def test_a_finished_batch_stays_finished(out, clips, options):
    before = results()
    table = ldt.segment_many([f"clips/{clip}.npy" for clip in clips], 2, out, **options)
    assert table["status"].tolist() == ["skipped"] * len(clips)
    assert (table["cols"] == 14).all() and before.items() <= results().items()


def test_the_command_line_skips_it_too():
    line = "segment clips/a.npy clips/b.npy --layers 2 --out"
    assert main(f"{line} plain".split()) == 0
    assert pd.read_csv("plain/summary.csv")["status"].tolist()[-2:] == ["skipped", "skipped"]
    assert main(f"{line} options {FLAGS} --workers 1".split()) == 0
    assert pd.read_csv("options/summary.csv")["status"].tolist()[-2:] == ["skipped", "done"]


def test_it_is_not_finished_for_other_options():
    before = results()
    table = ldt.segment_many(["clips/a.npy"], 2, "plain", random_seed=1)
    assert table["status"].tolist() == ["failed"] and results() == before


@pytest.mark.parametrize(
    ("path", "model"),
    [
        ("plain/a/fit.nc", "hierarchical"),
        ("options/a/fit.nc", "ldt"),
        (HERE.parent / "fixtures/fit-v1-ldt.nc", "ldt"),
    ],
)
@pytest.mark.filterwarnings("ignore::ldt_ppl.errors.ConvergenceWarning")
def test_its_fits_open_predict_and_continue(path, model):
    fit = ldt.load(path)
    assert fit.model == model and fit.label_probs.shape == (2, 12, 14)
    assert np.isfinite(fit.score(fit.video)).all() and fit.synthesize(3).shape == (3, 12, 14)
    again = ldt.fit(fit.video, 2, init=fit, max_iter=1, draws=2, random_seed=0)
    assert again.model == model and (again.labels == fit.labels).mean() > 0.9
