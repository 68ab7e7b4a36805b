"""The batch runner, with a job that takes no time."""

import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pandas as pd
import psutil
import pytest

from ldt_ppl.batch.job import Job
from ldt_ppl.batch.runner import run_batch
from ldt_ppl.errors import InputError, VideoWarning
from ldt_ppl.runtime.hooks import warn


@dataclass
class Copying(Job):
    suffix: str = ""
    meanwhile: object = None

    files = ("copy.txt",)
    receipt = "copy.json"
    columns = {"letters": int, "empty": bool}

    def run(self, source, stage):
        text = "".join(part.read_text() for part in source) + self.suffix
        if self.meanwhile:
            self.meanwhile(text)
        stage("copy.txt").write_text(text)
        return {"letters": len(text), "empty": not text}

    def settings(self):
        return {"suffix": self.suffix}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "abc":
        (tmp_path / name).write_text(name)

    def run(videos, job=None, force=False):
        with ThreadPoolExecutor(2) as pool:
            return run_batch(videos, job or Copying(), tmp_path / "out", pool, force)

    return run


def statuses(table):
    return table["status"].tolist()


def test_a_job_has_its_own_files_receipt_and_columns(run, tmp_path):
    table = run([["a", "b"], "c", "absent"])
    assert list(table) == ["video", "folder", "status", "letters", "empty", "seconds", "message"]
    assert statuses(table) == ["done", "done", "failed"] and "not exist" in table["message"][2]
    assert table["letters"].tolist() == [2, 1, pd.NA]
    assert sorted(os.listdir("out")) == ["a", "c", "summary.csv"]
    assert sorted(os.listdir("out/a")) == ["copy.json", "copy.txt"]
    assert statuses(run([["a", "b"], "c"])) == ["skipped"] * 2
    assert statuses(run([["a", "c"]])) == statuses(run(["c"], Copying("!"))) == ["failed"]
    with pytest.raises(InputError, match="Pass its path"):
        run([3])


def test_a_second_list_adds_to_the_summary(run, tmp_path):
    run(["a", "b"])
    assert statuses(run(["b", "c"])) == ["skipped", "done"]
    summary = pd.read_csv("out/summary.csv")
    assert summary["video"].tolist() == [str(tmp_path / name) for name in "abc"]
    assert statuses(summary) == ["done", "skipped", "done"] and summary["letters"].dtype == int


@pytest.mark.parametrize("mine", [b"a;b\n1;2\n", b"\xff\xfe", b"video,folder,status\n1,2,3,4\n"])
def test_a_summary_that_cannot_be_added_to_is_kept(run, tmp_path, mine):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/summary.csv").write_bytes(mine)
    run(["a"])
    assert statuses(pd.read_csv("out/summary.csv")) == ["done"]
    assert [path.read_bytes() for path in tmp_path.glob("out/summary-old-*.csv")] == [mine]


@pytest.mark.parametrize(
    "damage",
    [
        lambda receipt: "",
        lambda receipt: "[]",
        lambda receipt: "[" * 100_000,
        lambda receipt: json.dumps({"job": receipt["job"]}),
        lambda receipt: json.dumps(receipt | {"job": None}),
        lambda receipt: json.dumps(receipt | {"row": receipt["row"] | {"letters": "x"}}),
        lambda receipt: json.dumps(receipt | {"row": receipt["row"] | {"letters": 1.5}}),
    ],
)
def test_a_damaged_receipt_fails_only_its_own_clip(run, tmp_path, damage):
    run(["a"])
    path = tmp_path / "out/a/copy.json"
    path.write_text(damage(json.loads(path.read_text())))
    table = run(["a", "b"])
    assert statuses(table) == ["failed", "done"] and "copy.json is damaged" in table["message"][0]
    assert statuses(run(["a"], force=True)) == ["done"]


@pytest.mark.parametrize(("suffix", "status"), [("", "skipped"), ("!", "failed")])
def test_a_second_run_at_the_same_time_overwrites_nothing(run, tmp_path, suffix, status):
    second = []

    def start_another(_):
        second.append(background.submit(run, ["a", "b"], Copying(suffix)))
        while not (tmp_path / "out/b/copy.json").exists() and not second[0].done():
            time.sleep(0.01)

    with ThreadPoolExecutor(1) as background:
        assert statuses(run(["a"], Copying(meanwhile=start_another))) == ["done"]
    assert statuses(second[0].result()) == [status, "done"]
    assert (tmp_path / "out/a/copy.txt").read_text() == "a"
    assert len(pd.read_csv("out/summary.csv")) == 2


def test_a_waiting_run_takes_over_from_one_that_fails(run, tmp_path):
    second = []

    def fail(_):
        second.append(background.submit(run, ["a", "b"]))
        while not (tmp_path / "out/b/copy.json").exists() and not second[0].done():
            time.sleep(0.01)
        raise InputError("No.")

    with ThreadPoolExecutor(1) as background:
        assert statuses(run(["a"], Copying(meanwhile=fail))) == ["failed"]
    assert statuses(second[0].result()) == ["done", "done"]


def test_clips_on_threads_keep_their_own_warnings(run):
    both = threading.Barrier(2, timeout=60)

    def complain(text):
        both.wait()
        warn(f"About {text}.", VideoWarning)
        both.wait()

    assert run(["a", "b"], Copying(meanwhile=complain))["message"].tolist() == [
        "About a.",
        "About b.",
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_odd_names_stay_text_in_the_summary(run, tmp_path):
    name = os.fsdecode(b"=\x1b[2J\r\n\xff \xc3\xa9")
    (tmp_path / name).write_text("x")
    for status in ("done", "skipped"):
        table = run([name, name + " absent"])
        assert statuses(table) == [status, "failed"] and os.path.isdir(table["folder"][0])
        lines = (tmp_path / "out/summary.csv").read_bytes().decode().split("\n")
        assert len(lines) == 4 and all(map(str.isprintable, lines))
        assert lines[1].startswith(rf"{tmp_path}/=\x1b[2J\r\n\xff é,")


BUSY_WORKERS = """
import multiprocessing, sys, time
from ldt_ppl.batch.workers import local_processes
with local_processes(2) as pool:
    busy = [pool.submit(time.sleep, 600) for _ in range(2)]
    print(*(child.pid for child in multiprocessing.active_children()), flush=True)
"""


def test_workers_end_with_a_killed_parent():
    def alive(worker):
        try:
            return worker.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    with subprocess.Popen([sys.executable, "-c", BUSY_WORKERS], stdout=subprocess.PIPE) as parent:
        workers = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
        parent.kill()
    deadline = time.monotonic() + 60
    while (left := list(filter(alive, workers))) and time.monotonic() < deadline:
        time.sleep(0.05)
    for worker in left:
        worker.kill()
    assert len(workers) == 2 and not left
