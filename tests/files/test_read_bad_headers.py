import struct
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import tifffile
from file_samples import refusal, save, waves

from ldt_ppl.errors import TooLargeError, VideoFileError


def refused_without_allocating(error, cause, path):
    tracemalloc.start()
    try:
        refusal(error, cause, path, max_side=16)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


@pytest.fixture(autouse=True)
def a_gigabyte_is_available(monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=10**9))


@pytest.mark.parametrize("in_folder", [False, True])
@pytest.mark.parametrize(
    ("options", "tags", "error"),
    [
        ({}, "ImageWidth ImageLength RowsPerStrip", VideoFileError),
        ({"compression": "zlib"}, "ImageWidth ImageLength", VideoFileError),
        ({"compression": "zlib"}, "ImageWidth ImageLength RowsPerStrip", TooLargeError),
        ({"compression": "zlib", "tile": (32, 48)}, "TileWidth TileLength", TooLargeError),
    ],
)
def test_a_tiff_that_claims_a_huge_frame(tmp_path, options, tags, error, in_folder):
    path = tmp_path / "1.tif"
    tifffile.imwrite(path, waves()[0] if in_folder else waves(), metadata=None, **options)
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for tag in tags.split():
            tiff.pages.first.tags[tag].overwrite(20_000)
    tifffile.imwrite(tmp_path / "2.tif", waves()[0])
    refused_without_allocating(error, "20000×20000", tmp_path if in_folder else path)


@pytest.mark.parametrize(
    ("options", "count"),
    [
        ({"truncate": True}, "[12"),
        ({"ome": True}, 'SizeT="12'),
        ({"imagej": True, "truncate": True}, "=12"),
    ],
)
def test_a_tiff_that_claims_a_billion_frames(tmp_path, options, count):
    path = tmp_path / "stack.tif"
    tifffile.imwrite(path, waves(), metadata={"axes": "TYX"}, **options)
    tifffile.tiffcomment(path, tifffile.tiffcomment(path).replace(count, count + "0" * 8))
    refused_without_allocating(VideoFileError, "truncated", path)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [8000, 12_000, 65_535])
@pytest.mark.parametrize("where", ["gif", "a later frame of a gif", "png"])
def test_an_animation_that_claims_a_huge_frame(tmp_path, where, side):
    path = save(tmp_path, where[-3:], waves())
    data = bytearray(path.read_bytes())
    if where == "png":
        struct.pack_into(">II", data, 16, side, side)
        struct.pack_into(">I", data, 29, zlib.crc32(data[12:29]))
    else:
        at = 6 if where == "gif" else data.rindex(b",\0\0\0\0\x30\0\x20\0") + 5
        struct.pack_into("<HH", data, at, side, side)
    path.write_bytes(data)
    refused_without_allocating(TooLargeError, "smaller size", path)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_files_with_changed_bytes_are_read_or_refused():
    command = [sys.executable, Path(__file__).with_name("fuzz_readers.py"), "15"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
