import numpy as np
import pytest
from file_samples import assert_same, noise, refusal, waves
from PIL import Image

from ldt_ppl.errors import InputError, VideoFileError, VideoWarning
from ldt_ppl.files.read import read_video

pytestmark = pytest.mark.filterwarnings("error")
VIDEO = noise((24, 4, 6))


def fill(folder, name, video=VIDEO):
    for t, frame in enumerate(video):
        Image.fromarray(frame).save(folder / name(t))


ONE_SERIES = {
    "decimal": lambda t: f"{t / 8}.png",
    "decimal without zeros": lambda t: f"t={t / 4:g}s.png",
    "decimal of one width": lambda t: f"{t / 2:.1f}.png",
    "decimal comma": lambda t: f"{t / 8}".replace(".", ",") + ".png",
    "negative": lambda t: f"run_{(t - 9) / 4:g}.png",
    "hyphen": lambda t: f"run-{t}.png",
    "dot before the counter": lambda t: f"take1.{t + 1}.png",
    "chain of dots": lambda t: f"v1.2.{t}.png",
    "clock": lambda t: f"10-{t // 6:02}-{t % 6 * 10:02}.png",
    "clock with letters": lambda t: f"10h{t // 6:02}m{t % 6 * 10:02}s.png",
    "days": lambda t: f"IMG_2024010{1 + t // 4}_{t % 4 * 6:02}0000.png",
    "hours of days": lambda t: f"day{t // 12}_hour{t % 12}.png",
    "counter and time": lambda t: f"n{t}_{t * 33.3:.1f}ms.png",
    "counter and free text": lambda t: f"{t}_{chr(122 - t)}.png",
    "one channel": lambda t: f"run_Ch2_{t:04}.tif",
    "cycles": lambda t: f"run_Cycle{t // 8}_Ch2_{t % 8}.tif",
    "letters": lambda t: f"{chr(97 + t)}.png",
}


@pytest.mark.parametrize("style", ONE_SERIES)
def test_frames_come_in_the_order_of_their_numbers(tmp_path, style):
    fill(tmp_path, ONE_SERIES[style])
    assert_same(read_video(tmp_path), VIDEO)


TWO_SERIES = {
    "channel first": lambda s, t: f"run_Ch{s + 1}_{t:04}.tif",
    "channel last": lambda s, t: f"run_t{t:03}_c{s:03}.tif",
    "channel before a dot": lambda s, t: f"ch{s}.{t:03}.png",
    "positions": lambda s, t: f"s{s + 1}_{t}.png",
    "bare digit": lambda s, t: f"{t:03}_{s}.png",
    "words": lambda s, t: f"{('dapi', 'gfp')[s]}_{t}.png",
    "words last": lambda s, t: f"{t}_{('left', 'right')[s]}.png",
    "cameras with their own clocks": lambda s, t: f"cam{s}_{1000 + 40 * t + s}.png",
    "formats": lambda s, t: f"{t}.{('bmp', 'png')[s]}",
}


@pytest.mark.parametrize("style", TWO_SERIES)
def test_two_series_are_refused_until_one_is_chosen(tmp_path, style):
    name, videos = TWO_SERIES[style], (VIDEO[:12], VIDEO[12:])
    for s, video in enumerate(videos):
        fill(tmp_path, lambda t, s=s: name(s, t), video)
    message = refusal(VideoFileError, "2 series.*--select series=0", tmp_path)
    for s, video in enumerate(videos):
        assert f"{s}: {name(s, 0)} to {name(s, 11)}" in message
        assert_same(read_video(tmp_path, select={"series": s}), video)
    refusal(InputError, "from 0 to 1", tmp_path, select={"series": 2})


def test_more_slices_than_moments(tmp_path):
    fill(tmp_path, lambda n: f"t{n // 8}_z{n % 8}.png")
    assert_same(read_video(tmp_path, select={"series": 2}), VIDEO[2::8])


def test_an_image_named_unlike_the_frames_is_left_out(tmp_path):
    fill(tmp_path, lambda t: f"frame{t}.png")
    Image.fromarray(waves()[0]).save(tmp_path / "mask.png")
    with pytest.warns(VideoWarning, match="left out, such as mask.png") as caught:
        assert_same(read_video(tmp_path), VIDEO)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("top", [1023, 4095, 65535])
@pytest.mark.parametrize("magic", ["P2", "P3", "P5", "P6"])
def test_deep_netpbm_keeps_its_numbers(tmp_path, magic, top):
    color = magic in ("P3", "P6")
    source = noise((2, 4, 6, 3) if color else (2, 4, 6), np.uint16, top)
    for t, frame in enumerate(source):
        plain = " ".join(map(str, frame.ravel())).encode()
        data = plain if magic in ("P2", "P3") else frame.astype(">u2").tobytes()
        header = f"{magic}\n# camera\n6 4\n{top}\n".encode()
        (tmp_path / f"{t}.{'ppm' if color else 'pgm'}").write_bytes(header + data)
    assert_same(read_video(tmp_path, color=color), source)
