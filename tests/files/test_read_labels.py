import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageFilter

from ldt_ppl.errors import InputError, VideoFileError
from ldt_ppl.files.drawings import read_labels, write_labels
from ldt_ppl.labels.pictures import PALETTE

SOURCE, SHAPE = (120, 160), (30, 40)
VIDEO = xr.DataArray(np.zeros((2, *SHAPE)), attrs={"source_shape": SOURCE})
LINES = [(10, 14, 70, 22), (20, 50, 150, 58), (10, 100, 140, 88), (100, 20, 150, 20)]  # x, y, x, y
OWNERS = [0, 1, 2, 0]
PAINTS = {
    "pure": ["red", "lime", "blue"],
    "warm": ["#ed1c24", "#ff7f27", "#22b14c"],
    "ours": [tuple(PALETTE[j]) for j in (2, 0, 1)],
}
NAMES = {"pure": "red green blue", "warm": "red orange green", "ours": "blue orange green"}
BRUSHES = {"pencil": (1, 1, 0), "pen": (1, 4, 0), "brush": (7, 4, 0), "airbrush": (9, 1, 3)}


def draw(colors, ground, brush="brush"):
    width, zoom, blur = BRUSHES[brush]
    picture = Image.new("RGBA", SOURCE[::-1], ground or (0, 0, 0, 0))
    for line, owner in zip(LINES, OWNERS, strict=True):
        cover = Image.new("L", (SOURCE[1] * zoom, SOURCE[0] * zoom))
        ImageDraw.Draw(cover).line([zoom * x for x in line], 255, width * zoom)
        stroke = Image.new("RGBA", picture.size, colors[owner])
        stroke.putalpha(cover.reduce(zoom).filter(ImageFilter.GaussianBlur(blur)))
        picture.alpha_composite(stroke)
    return picture.convert("RGB") if ground else picture


def assert_strokes(labels, numbers):
    near = np.zeros(SHAPE, bool)
    for line, owner in zip(LINES, OWNERS, strict=True):
        band, middle = Image.new("1", SHAPE[::-1]), np.linspace(line[:2], line[2:], 20)[1:-1] // 4
        ImageDraw.Draw(band).line([x / 4 for x in line], 1, 7)
        for end in (line[:2], line[2:]):
            ImageDraw.Draw(band).circle([x / 4 for x in end], 3, 1)
        near |= np.asarray(band)
        assert set(labels.values[np.asarray(band)]) == {-1, numbers[owner]}
        assert np.mean(labels.values[tuple(middle.astype(int).T[::-1])] >= 0) > 0.8
    assert (labels.values[~near] == -1).all()


@pytest.mark.parametrize("brush", BRUSHES)
@pytest.mark.parametrize("paints", PAINTS)
@pytest.mark.parametrize(
    ("ground", "name"),
    [
        (None, "a.png"),
        ("white", "a.png"),
        ("black", "a.png"),
        ("white", "a.jpg"),
        ("black", "a.jpg"),
    ],
)
def test_scribbles_as_paint_programs_save_them(tmp_path, ground, name, paints, brush):
    thin_jpeg = name == "a.jpg" and BRUSHES[brush][0] == 1  # which keeps only strong colours
    if thin_jpeg and paints == "ours":
        paints = "pure"
    draw(PAINTS[paints], ground, brush).save(tmp_path / name)
    labels = read_labels(tmp_path / name, VIDEO)
    names = {layer: text.split()[0] for layer, text in labels.attrs["colors"].items()}
    assert names == dict(enumerate(NAMES[paints].split()))
    assert_strokes(labels, [2, 0, 1] if paints == "ours" else [0, 1, 2])


@pytest.mark.parametrize("ground", [None, "white", "#fff8dc"])
def test_shades_of_one_hue_are_layers_and_are_named(tmp_path, ground):
    draw(["black", "grey", "red"], ground).save(tmp_path / "a.png")
    labels = read_labels(tmp_path / "a.png", VIDEO)
    assert labels.attrs["colors"] == {0: "black (#000000)", 1: "grey (#808080)", 2: "red (#ff0000)"}
    assert_strokes(labels, [0, 1, 2])


def test_other_colours_take_the_numbers_that_ours_leave(tmp_path):
    draw(["red", tuple(PALETTE[0]), tuple(PALETTE[3])], "white").save(tmp_path / "a.png")
    assert_strokes(read_labels(tmp_path / "a.png", VIDEO), [1, 0, 3])
    assert_strokes(read_labels(tmp_path / "a.png", VIDEO, 3), [1, 0, 2])


@settings(max_examples=10)
@given(st.integers(1, 20), st.integers(0, 99), st.sampled_from([-1, 0]), st.sampled_from([1, 5]))
def test_our_own_labels_come_back(tmp_path_factory, k, seed, lowest, block):
    small = np.random.default_rng(seed).integers(lowest, k, (30 // block, 40 // block), np.int8)
    labels = small.repeat(block, 0).repeat(block, 1)
    for name in ("labels.png", "labels.npy"):
        for zoom in (1, 4):
            path = tmp_path_factory.getbasetemp() / name
            write_labels(labels.repeat(zoom, 0).repeat(zoom, 1), path)
            np.testing.assert_array_equal(read_labels(path, VIDEO, k), labels)


def test_what_cannot_be_labels_is_refused(tmp_path):
    def refused(picture, cause, k=None):
        picture.save(tmp_path / "a.png")
        with pytest.raises(InputError, match=cause):
            read_labels(tmp_path / "a.png", VIDEO, k)

    three = draw(PAINTS["pure"], "white")
    refused(three, r"3 colours, red .* 2 layers", 2)
    refused(three.crop((0, 0, 100, 100)), "120×160 or 30×40")
    refused(Image.new("RGB", SOURCE[::-1], "white"), "Nothing is drawn")
    refused(Image.new("RGBA", SOURCE[::-1]), "Nothing is drawn")
    for shape in ((12, 16), (12, 16, 3)):
        photo = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        photo = Image.fromarray(photo).resize(SOURCE[::-1]).convert("RGB")
        ImageDraw.Draw(photo).line(LINES[0], "red", 5)
        refused(photo, "blank or transparent")
    (tmp_path / "a.npy").write_text("not an array")
    with pytest.raises(VideoFileError, match="labels"):
        read_labels(tmp_path / "a.npy", VIDEO)
