"""The commands as a new user types them: with a path and nothing else."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from PIL import Image
from scipy import ndimage

import ldt_ppl as ldt
from ldt_ppl.cli import main, reading
from ldt_ppl.cli.results import describe
from ldt_ppl.labels import pictures

QUICK = "--layers 2 --max-iter 1 --state-dim 2"


def pond(seconds, seed=0):
    """A wave of 2 Hz travels over the left half of a still picture."""
    rng, (_, col) = np.random.default_rng(seed), np.indices((32, 48))
    still = ndimage.gaussian_filter(rng.normal(size=col.shape), 1.5)
    wave = 15 * np.sin(4 * np.pi * np.reshape(seconds, (-1, 1, 1)) - 0.6 * col) * (col < 24)
    return 120 + 25 * still / still.std() + wave + 2 * rng.normal(size=wave.shape)


POND = pond(np.arange(80) / 20)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.save("pond.npy", POND)

    def run(line, code=0):
        found, (out, err) = main(line.split()), capsys.readouterr()
        assert found == code, err
        return err if code else out

    return run


def wave_row(out, folder):
    layer = np.load(f"{folder}/labels.npy")[16, 8]
    return re.search(rf"^  {layer} .*", out, re.MULTILINE)[0]


def hertz(out, folder):
    return float(re.search(r"([\d.]+) Hz", wave_row(out, folder))[1])


def test_a_path_alone_gives_layers_in_words_and_a_folder_named_after_the_clip(run):
    ldt.write_video(POND, "pond.mp4", fps=20, value_range=(0, 255))
    out = run("segment pond.mp4")
    assert "frames 0:80 of 80" in out and "Dropped" not in out and "shake" not in out
    assert hertz(out, "pond-layers") == pytest.approx(2, rel=0.03)
    labels, row = np.load("pond-layers/labels.npy"), wave_row(out, "pond-layers")
    assert f"{np.mean(labels == labels[16, 8]):.1%}" in row
    assert pictures.color_name(labels[16, 8]) in row
    legend = np.asarray(Image.open("pond-layers/overlay.png"))[:, 480:]
    for layer in np.unique(labels):
        assert (legend == pictures.PALETTE[layer]).all(axis=2).sum() > 100


def test_without_a_rate_the_rhythm_is_in_cycles_a_frame(run):
    out = run("segment pond.npy --layers 2")
    cycles = re.search(r"([\d.]+) cycles a frame", wave_row(out, "pond-layers"))[1]
    assert float(cycles) == pytest.approx(0.1, rel=0.03) and "--fps" in out and "Hz" not in out


@pytest.mark.slow
def test_the_default_folder_is_new_unless_forced(run):
    Path("pond-layers").write_text("mine")
    assert run(f"segment pond.npy {QUICK}").endswith(" to pond-layers-2\n")
    assert run(f"segment pond.npy {QUICK}").endswith(" to pond-layers-3\n")
    assert run(f"segment pond.npy {QUICK} --force").endswith(" to pond-layers-2\n")
    assert Path("pond-layers").read_text() == "mine"
    assert run("track pond.npy --layers 2 --frames 0:8 --max-iter 1").endswith(" to pond-track\n")
    assert run("monitor pond-layers-2/fit.nc pond.npy --frames 0:9").endswith(" to pond-events\n")


def test_results_never_go_into_or_over_an_input(run):
    os.mkdir("shots")
    for t, frame in enumerate(POND[:12].astype(np.uint8)):
        Image.fromarray(frame).save(f"shots/{t}.png")
    before = sorted(os.listdir("shots"))
    assert "input" in run("segment shots --out shots --force", code=1)
    np.save("labels.npy", POND)
    assert "input" in run("segment labels.npy --out . --force", code=1)
    assert run(f"segment shots/ {QUICK} --force").endswith(" to shots-layers\n")
    with ThreadPoolExecutor(1) as pool:
        table = ldt.segment_many(["shots"], 2, ".", executor=pool, max_iter=1)
    assert table["status"].item() == "done" and sorted(os.listdir("shots")) == before


@pytest.mark.slow
def test_several_clips_need_no_options(run):
    np.save("lake.npy", pond(np.arange(30) / 20, seed=1))
    assert "2 of 2 clips" in run("segment pond.npy lake.npy --workers 1")
    table = ldt.segment_many(["pond.npy", "lake.npy"], random_seed=0)
    assert table["status"].tolist() == ["skipped"] * 2 and (table["layers"] > 1).all()
    assert sorted(os.listdir("ldt-layers")) == ["lake", "pond", "summary.csv"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ("", "0:150 of 400"),
        ("--color", "0:120 of 400"),
        ("--max-side 12", "0:400 of 400"),
        ("--frames 30:", "30:400 of 400"),
    ],
)
def test_a_budget_of_values_sets_the_number_of_frames(run, monkeypatch, options, said):
    monkeypatch.setattr(reading, "BUDGET", 150 * 16 * 24)
    np.save("long.npy", pond(np.arange(400) / 20)[:, :16, 12:36])
    assert f"frames {said}" in run(f"segment long.npy {QUICK} {options}")


@pytest.mark.parametrize(
    ("shown", "fps", "repeats"),
    [
        (np.arange(160) // 2, 40, 80),
        (np.arange(120) * 2 // 3, 30, 40),
        (np.arange(100) * 4 // 5, 25, 20),
        (np.r_[0:30, [29] * 3, 33:80], 20, 3),
    ],
    ids=["doubled", "20 as 30", "20 as 25", "the camera stalls"],
)
def test_repeats_are_dropped_and_the_frequency_stays_true(run, shown, fps, repeats):
    np.save("copy.npy", POND[shown])
    out = run(f"segment copy.npy --layers 2 --fps {fps}")
    assert f"Dropped {repeats} frames" in out and ("leaves 20" in out) == (fps > 20)
    assert hertz(out, "copy-layers") == pytest.approx(2, rel=0.02)
    assert "Dropped" not in run(f"segment copy.npy {QUICK} --keep-repeats --out kept")
    np.testing.assert_array_equal(ldt.load("kept/fit.nc").video, POND[shown])


def test_repeats_do_not_use_up_the_budget(run, monkeypatch):
    monkeypatch.setattr(reading, "BUDGET", 1)
    np.save("long.npy", pond(np.arange(150) / 20).repeat(3, axis=0))
    assert "frames 0:360 of 450" in run(f"segment long.npy {QUICK}")


@pytest.mark.slow
def test_shake_is_removed_and_the_frequency_stays_true(run):
    jolts = np.random.default_rng(0).normal(scale=0.8, size=(len(POND), 2))
    shaky = [ndimage.shift(x, jolt, mode="nearest") for x, jolt in zip(POND, jolts, strict=True)]
    np.save("shaky.npy", shaky)
    out = run("segment shaky.npy --layers 2 --fps 20")
    assert float(re.search(r"shake of ([\d.]+) pixels", out)[1]) == pytest.approx(0.8, abs=0.25)
    assert hertz(out, "shaky-layers") == pytest.approx(2, rel=0.03)
    still = np.s_[:, 6:-6, 30:-6]
    steadied = ldt.load("shaky-layers/fit.nc").video.values[still]
    assert steadied.std(axis=0).mean() < 0.4 * np.array(shaky)[still].std(axis=0).mean()
    assert "Removed" not in run(f"segment shaky.npy {QUICK} --no-stabilize --out raw")
    np.testing.assert_array_equal(ldt.load("raw/fit.nc").video, shaky)


def test_a_dataset_is_chosen_by_name_and_a_changed_zarr_is_noticed(run):
    with h5py.File("run.h5", "w") as file:
        file["7"], file["other"] = POND[:20], POND[:30]
    assert "of 20" in run(f"segment run.h5 --select dataset=7 {QUICK}")
    store = zarr.open_group("run.zarr", mode="w").create_array("mov", data=POND[:20])
    assert run(f"segment run.zarr/ {QUICK}").endswith(" to run-layers-2\n")
    statuses = []
    with ThreadPoolExecutor(1) as pool:
        for frames in (POND[:20], POND[:20], POND[20:40]):
            store[:] = frames
            statuses += [ldt.segment_many(["run.zarr"], 2, executor=pool, max_iter=1)["status"][0]]
    assert statuses == ["done", "skipped", "failed"]


def test_words_for_many_layers_and_for_each_direction():
    count = 300
    layers = pd.DataFrame({"area": np.arange(count, 0.0, -1), "time_unit": "s"})
    layers["length_unit"] = "pixels"
    layers = layers.assign(share=layers["area"] / layers["area"].sum(), peak_frequency=0.0)
    layers = layers.assign(drift_speed=np.nan, drift_direction=np.nan)
    layers.loc[:3, ["drift_speed", "drift_direction"]] = [[1234, 3], [5, 92], [5, -178], [5, -50]]
    lines, legend = describe(layers)
    assert len(lines) == 15 and "288 smaller" in lines[-1] and list(legend) == list(range(12))
    assert "1230 pixels a second, right (3°)" in lines[2] and "none measured" in lines[6]
    headings = [re.search(r"second, (.*) \(", line)[1] for line in lines[3:6]]
    assert headings == ["up", "left", "down and right"]


def test_a_speck_is_neither_hidden_by_its_number_nor_rounded_away():
    labels = np.zeros((240, 240), int)
    labels[100:103, 100:103] = 1
    picture = pictures.overlay(np.zeros(labels.shape), labels)
    sheet = pictures.with_legend(picture, labels, {1: "Layer 1"})
    np.testing.assert_array_equal(sheet[200:206, 200:206], picture[200:206, 200:206])
    layers = pd.DataFrame({"area": [9.4], "share": 2e-4, "peak_frequency": 0.0})
    assert "<0.1% (9 pixels)" in describe(layers.assign(time_unit="s", length_unit="pixels"))[0][2]


def test_each_layer_has_its_own_colour_and_the_legend_leaves_the_picture_in_view():
    assert len(np.unique(pictures.PALETTE, axis=0)) == len(pictures.PALETTE)
    labels = np.arange(120).reshape(10, 12).repeat(4, axis=0).repeat(4, axis=1)
    picture = pictures.overlay(np.zeros(labels.shape), labels)
    sheet = pictures.with_legend(picture, labels, {j: f"Layer {j}" for j in range(12)})
    assert len(sheet) == len(picture) and sheet.shape[1] < 1.3 * picture.shape[1]
    assert 0.7 < np.mean(sheet[:, : picture.shape[1]] == picture) < 1
