import tracemalloc

import av
import numpy as np
import pytest
import tifffile
from file_samples import CODECS, KINDS, LOSSLESS, assert_same, distance, encode, noise, save, waves
from PIL import Image, ImageOps

from ldt_ppl.files.read import read_video

pytestmark = pytest.mark.filterwarnings("error::ldt_ppl.errors.VideoWarning")
LUMA = [0.299, 0.587, 0.114]


@pytest.mark.parametrize("kind", KINDS)
def test_every_format_gives_its_frames(tmp_path, kind):
    video = read_video(save(tmp_path, kind, waves()))
    assert (video.dims, video.dtype) == (("time", "row", "col"), np.uint8)
    assert distance(video, waves()) <= (0 if kind in LOSSLESS else 2)
    timed = {"fps": 25} if kind in (*CODECS, "gif", "png") else {}
    place = {"first_frame": 0, "frame_step": 1, "source_frames": 12, "read_shape": (12, 32, 48)}
    assert video.attrs == {"source_shape": (32, 48), "source_dtype": "uint8", **place, **timed}


@pytest.mark.parametrize("kind", KINDS)
def test_colour_is_kept_or_turned_to_luma(tmp_path, kind):
    source = waves(color=True)
    path = save(tmp_path, kind, source)
    video = read_video(path, color=True)
    assert video.dims == ("time", "row", "col", "channel")
    assert distance(video, source) <= (4 if kind in (*CODECS, "gif") else 0)
    assert distance(read_video(path), source @ LUMA) < 2


def test_grey_read_in_colour_has_three_equal_channels(tmp_path):
    video = read_video(save(tmp_path, "npy", waves()), color=True)
    assert_same(video, np.stack([waves()] * 3, axis=-1))


@pytest.mark.parametrize("kind", KINDS)
def test_frames_select_as_a_slice_does(tmp_path, kind):
    path = save(tmp_path, kind, waves())
    whole = read_video(path).values
    counted_back = [slice(-3, None), slice(2, -2)]
    for frames in [slice(5), slice(3, 7), slice(8, 999), slice(1, 11, 3), slice(1), *counted_back]:
        assert_same(read_video(path, frames=frames), whole[frames])


def test_a_step_divides_the_frame_rate(tmp_path):
    assert read_video(save(tmp_path, "mp4", waves()), frames=slice(0, None, 2)).fps == 12.5


def test_frames_that_are_not_asked_for_are_not_opened(tmp_path):
    folder = save(tmp_path, "folder", waves())
    for name in ("1.png", "12.png"):
        (folder / name).write_text("not an image")
    assert_same(read_video(folder, frames=slice(1, 11)), waves()[1:11])


@pytest.mark.parametrize("kind", KINDS)
def test_shrinking_averages_areas_and_never_enlarges(tmp_path, kind):
    path = save(tmp_path, kind, waves())
    whole, small = read_video(path).values, read_video(path, max_side=12)
    assert (small.dtype, small.source_shape) == (np.float32, (32, 48))
    np.testing.assert_allclose(small, whole.reshape(12, 8, 4, 12, 4).mean(axis=(2, 4)), rtol=1e-6)
    assert_same(read_video(path, max_side=500), whole)


def test_shrinking_by_a_fraction_weighs_partly_covered_pixels(tmp_path):
    source = noise((2, 5, 7, 3), np.uint16)
    fine = source.repeat(2, axis=1).repeat(3, axis=2).reshape(2, 2, 5, 3, 7, 3)
    small = read_video(save(tmp_path, "npy", source), max_side=3, color=True)
    np.testing.assert_allclose(small, fine.mean(axis=(2, 4)), rtol=1e-6)


def test_shrinking_averages_over_the_values_that_are_there(tmp_path):
    source = np.full((2, 2, 4), np.nan)
    source[:, 0, :2] = 1.0, 2.0
    assert_same(read_video(save(tmp_path, "npy", source), max_side=2), [[[1.5, np.nan]]] * 2)


@pytest.mark.parametrize("kind", ["avi", "tif", "npy", "npz", "folder"])
def test_shrinking_never_holds_the_whole_video(tmp_path, kind):
    source = np.zeros((200, 160, 240), np.uint8)
    path = save(tmp_path, kind, source)
    tracemalloc.start()
    try:
        video = read_video(path, max_side=12)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(video) == 200
    assert peak < source.nbytes / 2


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("kind", ["mp4", "mov"])
def test_rotation_metadata_is_applied(tmp_path, kind, turns, mirrored):
    def prepare(stream):
        stream.set_display_rotation(90 * turns, hflip=mirrored)

    path = encode(tmp_path / f"phone.{kind}", waves(), prepare=prepare)
    expected = np.rot90(waves(), turns, (1, 2))[:, :, :: -1 if mirrored else 1]
    assert distance(read_video(path), expected) < 2
    small = read_video(path, max_side=24)
    assert small.source_shape == expected.shape[1:] == (2 * small.shape[1], 2 * small.shape[2])


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_exif_orientation_is_applied(tmp_path, suffix, orientation):
    expected = []
    for index, frame in enumerate(waves(2)):
        image = Image.fromarray(frame)
        image.getexif()[0x0112] = orientation
        image.save(tmp_path / f"{index}.{suffix}", exif=image.getexif())
        expected.append(ImageOps.exif_transpose(image))
    assert distance(read_video(tmp_path), np.array(expected)) < 2


@pytest.mark.parametrize("bits", [8, 10, 12, 16])
def test_deep_grey_video_keeps_its_numbers(tmp_path, bits):
    layout, dtype = ("gray", np.uint8) if bits == 8 else (f"gray{bits}le", np.uint16)
    source = noise(dtype=dtype, top=2**bits - 1)
    assert_same(read_video(encode(tmp_path / "deep.mkv", source, "ffv1", layout, layout)), source)


def test_ten_bit_luma_keeps_every_level(tmp_path):
    levels = np.arange(64, 940, dtype=np.uint16).reshape(12, 73)
    source = np.array([[levels, *[np.full_like(levels, 512)] * 2]] * 2)
    with av.open(str(tmp_path / "deep.mkv"), "w") as container:
        stream = container.add_stream("ffv1", 25, width=73, height=12, pix_fmt="yuv444p10le")
        for planes in source:
            frame = av.VideoFrame(73, 12, "yuv444p10le")
            for plane, values in zip(frame.planes, planes, strict=True):
                plane.update(np.pad(values, ((0, 0), (0, plane.line_size // 2 - 73))))
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    for color in (False, True):
        video = read_video(tmp_path / "deep.mkv", color=color).values
        ramp = video[0].reshape(levels.size, -1)[:, 0]
        assert video.dtype == np.uint16
        assert (np.diff(ramp.astype(int)) > 0).all()
        np.testing.assert_allclose(ramp / 65535, (levels.ravel() - 64) / 876, atol=0.005)


def test_deep_colour_video_keeps_its_numbers(tmp_path):
    source = noise((3, 16, 24, 3), np.uint16)
    path = encode(tmp_path / "deep.mov", source, "png", "rgb48be", "rgb48le")
    assert_same(read_video(path, color=True), source)


def test_hd_video_is_converted_with_its_own_colour_matrix(tmp_path):
    color = np.full((16, 16, 3), (200, 40, 90), np.uint8)
    frame = av.VideoFrame.from_ndarray(color, "rgb24")
    frame = frame.reformat(format="yuv420p", dst_colorspace="itu709", dst_color_range=1)
    with av.open(str(tmp_path / "hd.mp4"), "w") as container:
        stream = container.add_stream("libx264", 25, width=16, height=16)
        stream.codec_context.colorspace = 1
        for frame.pts in range(2):
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    assert distance(read_video(tmp_path / "hd.mp4", color=True), np.array([color] * 2)) < 2


def test_a_title_that_is_not_utf8(tmp_path):
    path = encode(
        tmp_path / "old.avi", waves(), prepare=lambda s: s.metadata.update(title="Riviere")
    )
    path.write_bytes(path.read_bytes().replace(b"Riviere", "Rivière".encode("latin-1")))
    assert distance(read_video(path), waves()) < 2


def test_full_range_video_is_not_stretched(tmp_path):
    path = encode(tmp_path / "webcam.avi", waves(), "mjpeg", "yuvj420p")
    assert distance(read_video(path), waves()) < 2


@pytest.mark.parametrize("kind", ["tif", "npy", "npz", "folder"])
def test_sixteen_bit_grey_keeps_its_numbers(tmp_path, kind):
    source = noise(dtype=np.uint16)
    assert_same(read_video(save(tmp_path, kind, source)), source)


def test_sixteen_bit_colour_images_keep_their_numbers(tmp_path):
    source = noise((2, 16, 24, 3), np.uint16)
    tifffile.imwrite(tmp_path / "1.tif", source[0])
    codec = av.CodecContext.create("png", "w")
    codec.height, codec.width, codec.pix_fmt = 16, 24, "rgb48be"
    (packet,) = codec.encode(av.VideoFrame.from_ndarray(source[1], "rgb48le"))
    (tmp_path / "2.png").write_bytes(bytes(packet))
    assert_same(read_video(tmp_path, color=True), source)


def test_a_folder_is_read_in_natural_order_without_its_stray_files(tmp_path):
    for index, frame in enumerate(waves()):
        name = f"Frame {index + 1}.PNG" if index % 2 else f"frame {index + 1}.png"
        Image.fromarray(frame).save(tmp_path / name)
    for name in (".DS_Store", "._frame 1.png", "Thumbs.db", "notes.txt"):
        (tmp_path / name).write_bytes(b"\0\5\26\7")
    (tmp_path / "old.png").mkdir()
    assert_same(read_video(tmp_path), waves())


@pytest.mark.parametrize("kind", KINDS)
def test_a_path_is_only_ever_a_file_name(tmp_path, kind, monkeypatch):
    path = save(tmp_path, kind, waves())
    expected = read_video(path).values
    monkeypatch.chdir(tmp_path)
    for stem in ("rivière 川 100%", "take:2", "%03d", "[a]*?", "-x"):
        path = path.rename(tmp_path / f"{stem}.{kind.upper()}")
        assert_same(read_video(path.name), expected)


@pytest.mark.parametrize("kind", ["png", "tif", "npy", "folder", "mov"])
def test_alpha_is_dropped(tmp_path, kind):
    source = noise((5, 16, 24, 4))
    if kind == "mov":
        path = encode(tmp_path / "clip.mov", source, "png", "rgba", "rgba")
    else:
        path = save(tmp_path, kind, source)
    assert_same(read_video(path, color=True), source[..., :3])
    assert distance(read_video(path), source[..., :3] @ LUMA) < 0.5


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_grey_with_alpha_is_grey(tmp_path, suffix):
    source = noise((2, 16, 24, 2))
    for index, frame in enumerate(source):
        Image.fromarray(frame).save(tmp_path / f"{index}.{suffix}")
    assert_same(read_video(tmp_path), source[..., 0])


@pytest.mark.parametrize("suffix", ["png", "gif", "bmp", "tif"])
def test_palettes_are_looked_up(tmp_path, suffix):
    palette, indices = noise((256, 3)), waves(2)
    for index, frame in enumerate(indices):
        image = Image.fromarray(frame)
        image.putpalette(palette.tobytes())
        image.save(tmp_path / f"{index}.{suffix}")
    assert_same(read_video(tmp_path, color=True), palette[indices])


def test_gif_frames_that_hold_only_a_change_are_completed(tmp_path):
    source = waves(1).repeat(5, axis=0)
    source[range(5), range(5)] = 255
    assert_same(read_video(save(tmp_path, "gif", source), frames=slice(2, None)), source[2:])


@pytest.mark.parametrize("stated", [0, 5, 4000])
def test_the_headers_frame_count_is_not_believed(tmp_path, stated):
    path = save(tmp_path, "avi", waves())
    data = bytearray(path.read_bytes())
    for at in (data.index(b"avih") + 24, data.index(b"strh") + 40):
        assert data[at] == 12
        data[at : at + 4] = stated.to_bytes(4, "little")
    path.write_bytes(data)
    assert distance(read_video(path), waves()) < 2


@pytest.mark.parametrize(
    ("kind", "options"), [("webm", {"live": "1"}), ("mp4", {"movflags": "empty_moov"})]
)
def test_a_live_recording_with_no_stated_length(tmp_path, kind, options):
    path = encode(tmp_path / f"live.{kind}", waves(), options=options)
    assert distance(read_video(path), waves()) < 2


@pytest.mark.parametrize("kind", ["mp4", "avi", "mkv"])
def test_data_after_the_end_is_ignored(tmp_path, kind):
    path = save(tmp_path, kind, waves())
    path.write_bytes(path.read_bytes() + b"appended by the camera")
    assert distance(read_video(path), waves()) < 2


def test_a_gifs_rounded_delays_are_an_even_rate(tmp_path):
    first, *others = map(Image.fromarray, waves(13))
    delays = [30, 30, 40] * 4 + [30]
    first.save(tmp_path / "clip.gif", save_all=True, append_images=others, duration=delays)
    assert read_video(tmp_path / "clip.gif").fps == pytest.approx(30, rel=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True},
        {"imagej": True, "truncate": True, "byteorder": ">"},
        {"ome": True},
        {"bigtiff": True, "byteorder": ">"},
        {"compression": "zlib", "predictor": True},
        {"metadata": None, "tile": (16, 16)},
    ],
    ids=str,
)
def test_tiff_dialects(tmp_path, options):
    source = noise(dtype=np.uint16)
    tifffile.imwrite(tmp_path / "stack.tiff", source, **options)
    assert_same(read_video(tmp_path / "stack.tiff", frames=slice(1, None)), source[1:])


def test_a_tiff_written_page_by_page_with_a_thumbnail(tmp_path):
    path = tmp_path / "stack.tif"
    tifffile.imwrite(path, waves()[0, ::4, ::4], subfiletype=1)
    for frame in waves():
        tifffile.imwrite(path, frame, append=True)
    assert_same(read_video(path), waves())


def test_an_lzw_tiff(tmp_path):
    pytest.importorskip("imagecodecs")
    first, *others = map(Image.fromarray, waves())
    first.save(tmp_path / "lzw.tif", save_all=True, append_images=others, compression="tiff_lzw")
    assert_same(read_video(tmp_path / "lzw.tif"), waves())


def test_a_tiff_in_which_zero_is_white(tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", waves(), photometric="miniswhite")
    assert_same(read_video(tmp_path / "stack.tif"), 255 - waves())


@pytest.mark.parametrize(
    ("channels", "options"),
    [
        (2, {"imagej": True, "metadata": {"axes": "TCYX"}}),
        (4, {"imagej": True, "metadata": {"axes": "TCYX"}}),
        (3, {"photometric": "rgb", "planarconfig": "separate"}),
    ],
)
def test_tiff_channels_in_planes_are_not_frames(tmp_path, channels, options):
    source = noise((5, channels, 16, 24), np.uint16)
    tifffile.imwrite(tmp_path / "stack.tif", source, **options)
    assert_same(read_video(tmp_path / "stack.tif", color=True), np.moveaxis(source, 1, -1))


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["bool", "int16", ">u2", "int64", "float16", "float64"])
@pytest.mark.parametrize("kind", ["npy", "npz"])
def test_arrays_keep_their_dtype_values_and_nan(tmp_path, kind, dtype, order):
    source = (noise() // 100).astype(dtype, order)
    if source.dtype.kind == "f":
        source[2, 3] = np.nan
    video = read_video(save(tmp_path, kind, source))
    assert_same(video, source.astype(source.dtype.newbyteorder("=")))
    assert video.values.flags.writeable


def test_an_archives_only_array_is_the_video(tmp_path):
    np.savez(tmp_path / "clip.npz", waves())
    assert_same(read_video(tmp_path / "clip.npz"), waves())
