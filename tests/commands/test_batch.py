import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import ldt_ppl as ldt
from ldt_ppl.cli import main
from ldt_ppl.errors import InputError, MissingFileError


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clips")
    (folder / "other").mkdir()
    paths = [folder / name for name in ("=a, b.npy", "c.npy", "other/c.npy", "d.npy")]
    for seed, path in enumerate(paths):
        np.save(
            path, ldt.datasets.simulate(2, shape=(24, 24), frames=20, random_seed=seed)["video"]
        )
    return paths


@pytest.fixture(scope="module")
def serial(clips):
    return [ldt.fit(np.load(path), 2, random_seed=0).label_probs for path in clips]


def assert_serial(table, serial):
    for folder, probs in zip(table["folder"], serial, strict=True):
        np.testing.assert_array_equal(ldt.load(f"{folder}/fit.nc").label_probs, probs)
        np.testing.assert_array_equal(np.load(f"{folder}/labels.npy"), probs.argmax("layer"))


def test_a_bad_clip_is_reported_and_a_rerun_skips_the_rest(clips, serial, tmp_path, capsys):
    bad = tmp_path / "bad.npy"
    bad.write_text("not an array")
    line = ["segment", str(bad), *map(str, clips), "--layers", "2", "--out", str(tmp_path / "out")]
    assert main(line) == 1 and "bad.npy" in capsys.readouterr().err
    table = pd.read_csv(tmp_path / "out/summary.csv")
    assert table["status"].tolist() == ["failed"] + ["done"] * 4 and table["video"][1] == str(
        clips[0]
    )
    assert_serial(table[1:], serial)
    written = [os.stat(f"{folder}/fit.nc").st_mtime_ns for folder in table["folder"][1:]]
    bad.write_bytes(clips[0].read_bytes())
    assert main(line) == 0
    assert (
        pd.read_csv(tmp_path / "out/summary.csv")["status"].tolist() == ["done"] + ["skipped"] * 4
    )
    assert [os.stat(f"{folder}/fit.nc").st_mtime_ns for folder in table["folder"][1:]] == written


def test_other_options_are_neither_skipped_nor_overwritten_without_force(clips, tmp_path):
    with ThreadPoolExecutor(1) as pool:

        def status(**options):
            return ldt.segment_many(clips[:1], 2, tmp_path, executor=pool, **options)["status"][0]

        assert [status(), status(), status(model="ldt")] == ["done", "skipped", "failed"]
        assert status(model="ldt", force=True) == "done"


@pytest.mark.slow
def test_a_dask_cluster_gives_the_serial_labels_even_if_a_worker_dies(clips, serial, tmp_path):
    shape = {"n_workers": 2, "threads_per_worker": 1, "processes": True}
    clips, serial = clips[:2], serial[:2]
    with (
        LocalCluster(
            host="127.0.0.1", scheduler_port=0, dashboard_address=None, **shape
        ) as cluster,
        Client(cluster) as client,
        ThreadPoolExecutor(1) as background,
    ):
        pids = client.run(os.getpid)
        options = {"executor": client.get_executor(), "random_seed": 0}
        running = background.submit(ldt.segment_many, clips, 2, tmp_path / "killed", **options)
        while not (busy := [worker for worker, tasks in client.processing().items() if tasks]):
            assert not running.done()
            time.sleep(0.05)
        time.sleep(0.5)
        assert client.processing()[busy[0]]
        os.kill(pids[busy[0]], signal.SIGKILL)
        assert_serial(running.result(timeout=400), serial)
        line = ["--layers", "2", "--scheduler", cluster.scheduler_address, "--out"]
        assert main(["segment", *map(str, clips), *line, str(tmp_path / "calm")]) == 0
        assert_serial(pd.read_csv(tmp_path / "calm/summary.csv"), serial)
        assert main(["segment", str(clips[0]), *line, str(tmp_path / "one")]) == 0
        np.testing.assert_array_equal(ldt.load(tmp_path / "one/fit.nc").label_probs, serial[0])


def test_another_clip_of_the_same_name_and_size_is_not_taken_for_finished(clips, tmp_path):
    with ThreadPoolExecutor(1) as pool:
        tables = [ldt.segment_many([clip], 2, tmp_path, executor=pool) for clip in clips[1:3]]
    assert [table["status"][0] for table in tables] == ["done", "failed"]


@pytest.fixture
def many(clips, tmp_path):
    def many(n_layers=2, videos=clips[:1], **options):
        with ThreadPoolExecutor(2) as pool:
            quick = {"max_iter": 1, "draws": 2, "random_seed": 0} | options
            return ldt.segment_many(videos, n_layers, tmp_path, executor=pool, **quick)

    return many


def test_options_are_compared_by_meaning(many):
    assert many()["status"][0] == "done"
    for same in [
        {"n_layers": np.int64(2), "max_side": np.int32(256), "color": np.False_},
        {"model": "local", "inference": "gibbs"},
        {"frames": "auto", "fixed": set(), "select": {}, "chains": 2},
        {"random_seed": np.random.default_rng(0), "progressbar": False},
    ]:
        assert many(**same)["status"][0] == "skipped", same
    for other in [
        {"n_layers": 3},
        {"state_dim": 3},
        {"frames": slice(1, 120)},
        {"random_seed": np.random.default_rng(1)},
        {"random_seed": None},
        {"fps": 3},
        {"mask": np.eye(24)},
    ]:
        assert "other options" in many(**other)["message"][0], other


@pytest.mark.filterwarnings("ignore:EM reached")
@pytest.mark.slow
def test_a_fit_a_mask_and_a_generator_reach_every_clip(many, clips):
    mask, rng = np.arange(24) < np.full((24, 1), 4), np.random.default_rng(5)
    start = ldt.fit(np.load(clips[0]), 2, max_iter=1, random_seed=0)
    options = {"init": start, "mask": mask, "random_seed": rng}
    table = many(videos=clips[:2], fixed=iter(["noise_var"]), **options)
    options["fixed"] = "noise_var"
    for clip, folder in zip(clips, table["folder"], strict=False):
        alone = ldt.fit(np.load(clip), 2, max_iter=1, draws=2, **options | {"random_seed": 5})
        assert ldt.load(f"{folder}/fit.nc").params.transition.equals(alone.params.transition)
        assert ((np.load(f"{folder}/labels.npy") < 0) == mask).all()
    assert many(**options)["status"][0] == "skipped"
    assert many(**options | {"init": alone})["status"][0] == "failed"


def test_a_mask_array_is_shrunk_with_the_video(many):
    (folder,) = many(mask=np.arange(24) < np.full((24, 1), 3), max_side=12)["folder"]
    assert (np.load(f"{folder}/labels.npy") < 0).sum(axis=0).tolist() == [12] * 2 + [0] * 10


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"modle": "ldt"}, InputError),
        ({"random_seed": "x"}, InputError),
        ({"mask": np.full((24, 24), 0.5)}, InputError),
        ({"mask": "absent.png"}, MissingFileError),
    ],
)
def test_an_option_that_no_clip_could_use_is_refused_at_once(many, tmp_path, options, error):
    with pytest.raises(error, match=next(iter(options))):
        many(**options)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_full_size_and_scribbles_are_part_of_a_clips_job(clips, tmp_path):
    known = np.full((24, 24), -1)
    known[0, :5], known[-1, :5] = 1, 0
    np.save(tmp_path / "known.npy", known)

    def status(**more):
        options = {"known": str(tmp_path / "known.npy"), "max_iter": 1, "random_seed": 0}
        with ThreadPoolExecutor(1) as pool:
            table = ldt.segment_many(clips[3:], 2, tmp_path, executor=pool, **options | more)
        return table["status"].item()

    assert [status(full_size=x) for x in (True, True, False)] == ["done", "skipped", "failed"]
    assert (np.load(tmp_path / "d/labels.npy") == known)[known >= 0].all()
    for name in ("overlay.mp4", "traces.csv"):
        (tmp_path / "d" / name).unlink()
        assert status(full_size=True) == "done" and (tmp_path / "d" / name).exists()
    np.save(tmp_path / "known.npy", known.T)
    assert status(full_size=True) == "failed"
    assert status(force=True) == "done" and not (tmp_path / "d/labels-full.png").exists()
