import signal

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from watched import TRAIN, fit_of, painted, shore, square

import ldt_ppl as ldt
from ldt_ppl.cli import main
from ldt_ppl.monitoring.watcher import Watcher

VIDEO = shore(TRAIN + 20, color=True).round().astype(np.uint8)
WALKER = square(20, 8, {t: 3 * t for t in range(2, 14)})


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    fit_of(VIDEO[:TRAIN]).save(folder / "fit.nc")
    np.save(folder / "walker.npy", painted(VIDEO[TRAIN:], WALKER).repeat(2, 1).repeat(2, 2))
    np.save(folder / "quiet.npy", VIDEO[TRAIN:])
    np.save(folder / "narrow.npy", VIDEO[TRAIN:, :, :40])
    return folder


@pytest.fixture
def monitor(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(inputs)
    return lambda *words: main(["monitor", *words, "--out", str(tmp_path / "out")])


def test_it_writes_what_the_library_finds(monitor, tmp_path, capsys):
    assert monitor("fit.nc", "walker.npy") == 0
    assert "frames: 20, events: 1" in capsys.readouterr().out
    table = pd.read_csv(tmp_path / "out/events.csv", index_col="event")
    wanted = ldt.find_events(ldt.load("fit.nc").monitor_stream("walker.npy"))
    pd.testing.assert_frame_equal(table, wanted, atol=0.06)
    assert "first_seconds" not in table
    assert table.values[0, :6].tolist() == [2, 13, 16, 12, 36, 98]
    overlay = ldt.read_video(tmp_path / "out/overlay.mp4", color=True, max_side=64).values
    redness = overlay[..., 0] - overlay[..., 1]
    assert redness[WALKER].mean() > 45 > 15 > redness[~WALKER].mean()
    assert np.ptp(Image.open(tmp_path / "out/surprise.png")) > 0
    assert monitor("fit.nc", "walker.npy") == 1
    assert "--force" in capsys.readouterr().err


def test_its_options_take_effect(monitor, tmp_path):
    assert monitor("fit.nc", "walker.npy", "--frames", "5:10", "--stabilize", "--fps", "8") == 0
    table = pd.read_csv(tmp_path / "out/events.csv").filter(regex="first|last")
    assert table.values.tolist() == [[5, 9, 0.625, 1.125]]
    assert monitor("fit.nc", "walker.npy", "--false-alarm-rate", "1e-30", "--force") == 0
    assert pd.read_csv(tmp_path / "out/events.csv").empty


def test_events_are_timed_by_the_source_and_not_by_the_frames_kept(inputs):
    fit, path = ldt.load(inputs / "fit.nc"), inputs / "walker.npy"
    video = ldt.read_video(path, frames=slice(1, None, 2), max_side=64, color=True, fps=8)
    for watch in (fit.monitor(video), fit.monitor_stream(video)):
        table = ldt.find_events(watch).filter(regex="first|last")
        assert table.values.tolist() == [[3, 13, 3 / 8, 13 / 8]]


def test_ctrl_c_keeps_what_is_done(monitor, tmp_path, monkeypatch):
    push, calls = Watcher.push, iter(range(100))

    def interrupted(self, frame):
        if next(calls) == 9:
            signal.raise_signal(signal.SIGINT)
        return push(self, frame)

    monkeypatch.setattr(Watcher, "push", interrupted)
    assert monitor("fit.nc", "walker.npy") == 130
    assert pd.read_csv(tmp_path / "out/events.csv")["last_frame"].tolist() == [9]
    assert len(ldt.read_video(tmp_path / "out/overlay.mp4")) == 10


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["fit.nc", "narrow.npy"], "same camera"),
        (["fit.nc", "nothing.mp4"], "nothing.mp4"),
        (["quiet.npy", "quiet.npy", "walker.npy"], "quiet.npy"),
        (["fit.nc", "quiet.npy", "--workers", "2"], "Drop --workers"),
        (["fit.nc", "quiet.npy", "--false-alarm-rate", "5"], "below 1"),
    ],
)
def test_a_refusal_leaves_nothing(monitor, tmp_path, capsys, words, message):
    assert monitor(*words) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_many_videos_run_on_a_cluster_and_only_once(monitor, tmp_path):
    from distributed import LocalCluster

    videos = "walker.npy", "quiet.npy", "narrow.npy"
    options = {"processes": False, "dashboard_address": None, "protocol": "inproc://"}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        for finished in ("done", "skipped"):
            assert monitor("fit.nc", *videos, "--scheduler", cluster.scheduler_address) == 1
            summary = pd.read_csv(tmp_path / "out/summary.csv")
            assert summary["status"].tolist() == [finished, finished, "failed"]
            assert summary["events"][:2].tolist() == [1, 0]


def test_the_plot_shows_each_frames_highest_surprise(inputs):
    watch = ldt.load(inputs / "fit.nc").monitor(inputs / "walker.npy")
    curve, threshold = ldt.plots.surprise(watch).lines
    assert np.array_equal(curve.get_ydata(), watch["surprise"].max(["row", "col"]))
    assert threshold.get_ydata()[0] == pytest.approx(np.log(1000))
