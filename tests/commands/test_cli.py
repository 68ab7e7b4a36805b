import io
import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import av
import numpy as np
import pandas as pd
import pytest
import tifffile
from PIL import Image, ImageDraw

import ldt_ppl as ldt
from ldt_ppl.cli import main
from ldt_ppl.diagnostics import rand_index
from ldt_ppl.files.outputs import claiming
from ldt_ppl.fitting import em

RINGS = ldt.datasets.rings(2, shape=(45, 63), frames=30, random_seed=0)
RESULTS = ["fit.nc", "labels.npy", "labels.png", "layers.csv", "overlay.png", "traces.csv"]
RESULTS = sorted([*RESULTS, "maps.png", "maps.tif"])


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    with av.open("clip.mp4", "w") as movie:  # 4:4:4 allows odd sides
        stream = movie.add_stream(
            "libx264", 10, {"crf": "12"}, width=63, height=45, pix_fmt="yuv444p"
        )
        for frame in RINGS["video"].values:
            movie.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        movie.mux(stream.encode())
    return lambda line: (main(line.split()), *capsys.readouterr())


def test_segment_then_synthesize(run, tmp_path):
    code, out, err = run("segment clip.mp4 --layers 2 --out out")
    assert (code, err) == (0, "") and "frames 0:30 of 30 at 45×63" in out
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == RESULTS
    labels = np.load("out/labels.npy")
    assert rand_index(labels, RINGS["labels"]) > 0.95
    np.testing.assert_array_equal(Image.open("out/labels.png"), labels)
    assert pd.read_csv("out/layers.csv")["area"].tolist() == np.bincount(labels.ravel()).tolist()
    np.testing.assert_allclose(pd.read_csv("out/traces.csv")["time"], np.arange(30) / 10)
    for name, shape in (("new.mp4", (17, 46, 64)), ("new.gif", (17, 45, 63))):
        assert run(f"synthesize out/fit.nc --frames 17 --out {name}")[0] == 0
        made = ldt.read_video(name)
        assert made.shape == shape and made.attrs["fps"] == pytest.approx(10)
        assert 0.5 < made.std("time").mean() / RINGS["video"].std("time").mean() < 2
    assert "--force" in run("synthesize out/fit.nc --frames 3 --out new.gif")[2]
    assert run("synthesize out/fit.nc --frames 9 --out a.gif --loop --speed 0.5 --freeze 1")[0] == 0
    loop = ldt.load("out/fit.nc").synthesize(9, loop=True, speed=0.5, freeze=[1], random_seed=0)
    np.testing.assert_array_equal(ldt.read_video("a.gif"), loop)
    assert run("synthesize --freeze 0 1 out/fit.nc --frames 4 --out still.gif --no-noise")[0] == 0
    assert np.ptp(ldt.read_video("still.gif").values, axis=0).max() == 0
    assert "freeze" in run("synthesize out/fit.nc --frames 9 --out b.gif --freeze 2")[2]


def test_every_option_reaches_the_fit(run):
    Image.fromarray(np.broadcast_to(np.arange(63) < 21, (45, 63))).save("mask.png")
    options = (
        "--model ldt --inference variational --frames 5:25 --max-side 21 --color --mask mask.png"
    )
    code, out, err = run(
        f"segment clip.mp4 --layers auto --out out {options} --state-dim 3 --max-iter 2"
    )
    fit = ldt.load("out/fit.nc")
    assert code == 0 and "<- chosen" in out and "shrunk from 45×63" in out
    assert "frames 5:25 of 30" in out and "mask leaves out 33.3% of the pixels" in out
    assert err.startswith("ldt-ppl: warning: EM reached max_iter after 2")
    assert (fit.model, fit.inference, fit.params.state_dim) == ("ldt", "variational", 3)
    assert fit.video.shape == (20, 15, 21, 3) and (fit.labels == -1).sum() == 15 * 7


@pytest.mark.slow
def test_full_size_results_and_a_start_from_each_label_file(run, tmp_path):
    line = "segment clip.mp4 --layers 2 --max-side 21 --frames 4:24 --max-iter 1 --out"
    assert "labels-full.png, overlay.mp4" in run(f"{line} out --full-size")[1]
    assert np.shape(Image.open("out/labels-full.png")) == (45, 63)
    assert ldt.read_video("out/overlay.mp4").shape == (20, 46, 64)
    labels = np.load("out/labels.npy")
    for name in ("labels.png", "labels.npy", "labels-full.png"):
        assert run(f"{line} more --force --init out/{name} --seed 1")[0] == 0
        assert np.mean(np.load("more/labels.npy") == labels) > 0.9
    np.save("turned.npy", 1 - labels)
    assert run(f"{line} out --force --init turned.npy")[0] == 0
    assert np.mean(np.load("out/labels.npy") == labels) < 0.1
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == RESULTS


def test_thin_scribbles_bind_and_number_the_layers(run):
    truth, picture = RINGS["labels"].values, Image.new("RGBA", (63, 45))
    assert (truth[22, 28:35] == 0).all() and (truth[1, 2:20] == 1).all()
    ImageDraw.Draw(picture).line([28, 22, 34, 22], "blue")
    ImageDraw.Draw(picture).line([2, 1, 19, 1], "red")
    picture.save("drawn.png")
    code, out, _ = run("segment clip.mp4 --layers 2 --max-side 21 --out out --known drawn.png")
    assert code == 0 and "red (#ff0000) is layer 0" in out and "blue (#0000ff) is layer 1" in out
    fit = ldt.load("out/fit.nc")
    assert np.mean(fit.labels.values == 1 - truth[1::3, 1::3]) > 0.85
    assert (fit.label_prior.known[0, :7] == 0).all()


def test_results_are_overwritten_only_by_force(run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/labels.png").write_text("mine")
    code, out, err = run("segment clip.mp4 --layers 2 --out out")
    assert (code, out) == (1, "") and "--force" in err
    assert (tmp_path / "out/labels.png").read_text() == "mine"
    assert run("segment clip.mp4 --layers 2 --out out --force")[0] == 0


def test_ctrl_c_saves_a_fit_that_init_continues(run, monkeypatch):
    def interrupt(*args):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(em, "drift", interrupt)
        assert run("segment clip.mp4 --layers 2 --out out --model ldt")[0] == 130
    assert not ldt.load("out/fit.nc").converged
    assert run("segment clip.mp4 --layers 2 --out more --init out/fit.nc")[0] == 0
    assert ldt.load("more/fit.nc").converged and ldt.load("more/fit.nc").model == "ldt"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("segment absent.mp4 --layers 2 --out out", "absent.mp4"),
        ("segment empty.mp4 --layers 2 --out out", "empty"),
        ("segment still.npy --layers 2 --out out", "no motion"),
        ("segment clip.mp4 --layers 0 --out out", "--layers"),
        ("segment clip.mp4 --layers 2 --out out --frames 7", "--frames"),
        ("segment clip.mp4 --layers 2 --out out --state-dim 29", "too few"),
        ("segment clip.mp4 --layers 2 --out out --mask absent.png", "absent.png"),
        ("segment clip.mp4 --layers 2 --out clip.mp4/out", "Cannot write"),
        ("segment clip.mp4 --layers 2 --out out --workers 2 --scheduler x", "Give one"),
        ("segment clip.mp4 --layers 2 --out out --fps nan", "--fps"),
        ("segment clip.mp4 --layers 2 --out out --select 1", "channel=0"),
        ("segment clip.mp4 --layers 2 --out out --select z=0 --select z=1", "two values"),
        ("segment clip.mp4 --layers 2 --out out --clips --parts", "Give one"),
        ("segment clip.mp4 --layers 2 --out out --known absent.png", "absent.png"),
        ("segment clip.mp4 --layers 2 --out out --init still.npy", "(row, col)"),
        ("synthesize clip.mp4 --frames 5 --out new.gif", "not a fit"),
        ("synthesize fit.nc --frames 5 --out new.txt", "gif"),
    ],
)
def test_a_mistake_gets_one_line_and_leaves_nothing(run, tmp_path, line, cause):
    (tmp_path / "empty.mp4").touch()
    np.save("still.npy", np.ones((9, 4, 4)))
    code, _, err = run(line)
    assert code != 0 and cause in err and err.count("\n") == 1
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("--version", 0),
        ("track --help", 0),
        ("segment absent.mp4", 1),
        ("segment clip.mp4 --layrs 2", 2),
        ("segment clip.mp4 --model lda", 2),
        ("segment clip.mp4 --select z=a", 2),
        ("synthesize fit.nc --frames 5", 2),
        ("segmnt", 2),
    ],
)
def test_exit_codes(run, line, code):
    found, out, err = run(line)
    assert (found, bool(out), bool(err)) == (code, not code, bool(code))
    assert os.listdir() == ["clip.mp4"]


@pytest.mark.parametrize("model", ["hierarchical", "ldt", "aldt"])
def test_a_fit_of_format_1_opens_predicts_and_continues(run, model):
    shutil.copy(Path(__file__).parents[1] / f"fixtures/fit-v1-{model}.nc", "old.nc")
    old = ldt.load("old.nc")
    assert old.model == model and np.isfinite(old.score(old.video)).all()
    assert run("synthesize old.nc --frames 3 --out new.gif")[0] == 0
    assert ldt.read_video("new.gif").shape == (3, *old.labels.shape)
    with warnings.catch_warnings(action="ignore"):
        again = ldt.fit(old.video, init=old, max_iter=1, draws=2, random_seed=0)
    assert again.model == model and (again.labels == old.labels).mean() > 0.9


@pytest.mark.parametrize("line", ["segment clip.mp4 --layrs 2", "segment clip.mp4 --max-iter 1"])
def test_segment_loads_none_of_the_slow_libraries(run, line):
    slow = {"pymc", "pytensor", "arviz", "matplotlib", "sklearn", "scipy.stats", "scipy.signal"}
    code = f"import sys; from ldt_ppl.cli import main; print(main(), {slow} & {{*sys.modules}})"
    said = subprocess.check_output([sys.executable, "-c", code, *line.split()], text=True)
    assert said.endswith("2 set()\n" if "layrs" in line else "0 set()\n")


def test_help_imports_no_array_library():
    code = "import sys; from ldt_ppl.cli import main\n"
    code += "sys.exit(main(['segment', '-h']) or 'numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_parts_with_two_channels_and_repeated_frames(run):
    frames = RINGS["video"].values.repeat(2, axis=0)
    for name, part in (("b.tif", frames[:24]), ("a.tif", frames[24:])):
        channels = np.stack([part[:, ::-1], part], axis=1)
        tifffile.imwrite(name, channels, imagej=True, metadata={"axes": "TCYX"})
    line = "segment b.tif a.tif --parts --layers 2 --out out --max-iter 1"
    code, out, _ = run(f"{line} --select channel=1 --fps 20")
    video = ldt.load("out/fit.nc").video
    assert code == 0 and "0:60 of 60" in out and "Dropped 30 frames" in out
    np.testing.assert_array_equal(video, RINGS["video"])
    assert video.attrs["fps"] == pytest.approx(10, rel=0.05)


def test_clips_of_one_scene_get_one_fit(run):
    np.save("a.npy", RINGS["video"][:18])
    np.save("b.npy", RINGS["video"][20:])
    line = "segment a.npy b.npy --clips --layers 2 --out out --frames 0:15 --max-iter 1"
    code, out, _ = run(f"{line} --model local --state-dim 0")
    fit = ldt.load("out/fit.nc")
    assert code == 0 and "0:15 of 18" in out and "0:10 of 10" in out
    assert fit.video["clip"].values.tolist() == [0] * 15 + [1] * 10
    assert (fit.model, fit.params.state_dim) == ("local", 0)


def test_stabilize_reaches_the_fit(run):
    video = RINGS["video"].values.copy()
    video[1::2] = np.roll(video[1::2], 1, axis=2)
    np.save("shaky.npy", video)
    assert run("segment shaky.npy --layers 2 --max-iter 1 --out out --stabilize")[0] == 0
    fitted = ldt.load("out/fit.nc").video
    np.testing.assert_array_equal(fitted, ldt.stabilize(video, force=True))
    assert fitted.dtype != video.dtype


def test_no_correct_reaches_the_fit(run):
    np.save("blink.npy", RINGS["video"].values * (np.arange(30) != 8)[:, None, None])
    line = "segment blink.npy --layers 2 --max-iter 1 --out"
    assert run(f"{line} usual")[0] == run(f"{line} other --no-correct")[0] == 0
    assert ldt.load("usual/fit.nc").corrections["dropped"][8]
    assert ldt.load("other/fit.nc").corrections is None


def test_a_folder_that_another_run_is_writing_is_refused(run, tmp_path):
    with claiming(tmp_path / "out", [], force=False):
        code, out, err = run("segment clip.mp4 --layers 2 --out out --force")
    assert (code, out) == (1, "") and "Another run" in err


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize(
    ("encoding", "letter", "size"), [("utf-8", "é", "45×63"), ("ascii", r"\xe9", "45x63")]
)
def test_any_name_stays_text_on_any_console(run, monkeypatch, encoding, letter, size):
    console = io.TextIOWrapper(io.BytesIO(), encoding)
    name = os.fsdecode(b"\x1b[2J\n\xff\xc3\xa9")
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", console)
        patch.setattr(sys, "stderr", console)
        assert main(["segment", "clip.mp4", "--layers", "2", "--out", name]) == 0
        assert main(["segment", f"{name}.mp4", "--layers", "2", "--out", "out"]) == 1
        assert main(["demo", name]) == 2
    text = console.buffer.getvalue().decode(encoding)
    assert (
        text.count(rf"\xff{letter}") == text.count(r"\x1b[2J") == 3
        and size in text
        and "\x1b" not in text
    )


def test_demo(run, tmp_path):
    (tmp_path / "ldt-demo").mkdir()
    code, out, err = run("demo")
    assert (code, err) == (0, "") and float(out.split("Rand index: ")[1].split()[0]) > 0.97
    assert {"demo.png", "synthesized.gif", *RESULTS} < {
        p.name for p in (tmp_path / "ldt-demo-2").iterdir()
    }


def test_synthesis_from_a_shrunk_clip_keeps_its_brightness(run):
    np.save("dim.npy", RINGS["video"].values // 8 + 20)
    run("segment dim.npy --layers 2 --out out --max-side 21")
    run("synthesize out/fit.nc --frames 9 --out new.gif")
    assert float(ldt.read_video("new.gif").mean()) == pytest.approx(
        np.load("dim.npy").mean(), abs=2
    )
