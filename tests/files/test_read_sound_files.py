"""Files that are unusual, but not damaged."""

import wave

import av
import numpy as np
import pytest
from file_samples import assert_same, distance, encode, noise, refusal, save, waves

from ldt_ppl.errors import VideoFileError
from ldt_ppl.files.read import read_video

pytestmark = pytest.mark.filterwarnings("error")


def coded(path, codec, video, rate=25, pix_fmt="yuv420p", **options):
    """With the times that the encoder and the muxer choose."""
    with av.open(str(path), "w") as container:
        rows, cols = video.shape[1:3]
        stream = container.add_stream(
            codec, rate, width=cols, height=rows, pix_fmt=pix_fmt, options=options
        )
        for frame in video:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize("kind", ["avi", "mpg", "ts", "mp4", "mkv", "flv", "h264"])
def test_b_frames_leave_the_rate_alone(tmp_path, kind):
    path = coded(
        tmp_path / f"clip.{kind}",
        "libx264",
        noise((24, 32, 48)),
        10,
        bf="2",
        x264opts="b-adapt=0:scenecut=0",
    )
    for frames in (None, slice(2, 5)):
        assert read_video(path, frames=frames).fps == pytest.approx(10)


def test_a_bare_stream_has_its_codecs_rate_or_none(tmp_path):
    assert read_video(coded(tmp_path / "clip.m2v", "mpeg2video", waves(), 30)).fps == 30
    for name in ("clip.mjpeg", "clip.mjpg"):
        video = read_video(encode(tmp_path / name, waves(), "mjpeg", "yuvj420p"))
        assert distance(video, waves()) < 2
        assert "fps" not in video.attrs


@pytest.mark.parametrize(("layout", "source"), [("rgb48be", "rgb48le"), ("gray16be", "gray16le")])
def test_an_animated_png_of_sixteen_bits(tmp_path, layout, source):
    color = layout.startswith("rgb")
    video = noise((4, 8, 8, 3) if color else (4, 8, 8), np.uint16)
    path = encode(tmp_path / "clip.apng", video, "apng", layout, source)
    assert_same(read_video(path.rename(tmp_path / "clip.png"), color=color), video)


@pytest.mark.parametrize(
    ("kind", "suffix"),
    [("tif", "lsm"), ("tif", "png"), ("mp4", "gif"), ("gif", "mp4"), ("npz", "npy"), ("npy", "")],
)
def test_the_content_says_what_a_file_is(tmp_path, kind, suffix):
    path = save(tmp_path, kind, waves())
    expected = read_video(path).values
    assert_same(read_video(path.rename(tmp_path / f"renamed.{suffix}")), expected)


@pytest.mark.parametrize("end", [b"", b";made with a website"])
def test_a_gif_that_does_not_end_with_its_trailer(tmp_path, end):
    path = save(tmp_path, "gif", waves())
    path.write_bytes(path.read_bytes()[:-1] + end)
    assert_same(read_video(path), waves())


def test_an_avi_that_overstates_its_size(tmp_path):
    path = save(tmp_path, "avi", waves())
    data = path.read_bytes()
    path.write_bytes(data[:4] + len(data).to_bytes(4, "little") + data[8:])
    assert distance(read_video(path), waves()) < 2


def test_a_broadcast_recorded_from_between_two_keyframes(tmp_path):
    path = coded(tmp_path / "tv.ts", "libx264", waves(270), g="250", bf="0", x264opts="scenecut=0")
    whole, data = read_video(path).values, path.read_bytes()
    with av.open(str(path)) as container:
        fourth = [packet.pos for packet in container.demux(video=0)][3]
    path.write_bytes(data[fourth:])
    video = read_video(path)
    assert_same(video, whole[250:])
    assert video.source_frames == 20


def test_a_file_of_another_kind_is_not_called_damaged(tmp_path):
    with wave.open(str(tmp_path / "sound.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes(bytes(1600))
    (tmp_path / "cells.nd2").write_bytes(noise().tobytes())
    unknown = save(tmp_path, "avi", waves())
    unknown.write_bytes(unknown.read_bytes().replace(b"FMP4", b"QQQQ"))
    for path in tmp_path.iterdir():
        assert "damaged" not in refusal(VideoFileError, "format that can be read|codec", path)
