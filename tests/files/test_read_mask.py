import numpy as np
import pytest
from file_samples import assert_same, waves
from PIL import Image

from ldt_ppl.errors import InputError, MissingFileError, VideoFileError
from ldt_ppl.files.read import read_mask

SHAPE = (32, 48)
MASK = np.zeros(SHAPE, bool)
MASK[5:19, 10:31] = True


def two_tones(kept, left_out, dtype=np.uint8):
    return Image.fromarray(np.array([kept, left_out], dtype)[MASK.astype(int)])


def with_palette(image, palette):
    image.putpalette(palette)
    return image


SAVED = {
    "one_bit.png": Image.fromarray(MASK),
    "one_bit.tif": Image.fromarray(MASK),
    "grey.bmp": two_tones(0, 255),
    "zero_one.png": two_tones(0, 1),
    "deep.png": two_tones(0, 65535, np.uint16),
    "deep_zero_one.tif": two_tones(0, 1, np.uint16),
    "float.tif": two_tones(0, 1, np.float32),
    "lossy.JPG": two_tones([0] * 3, [255] * 3),
    "red.png": two_tones([0, 0, 0], [128, 0, 0]),
    "viridis.png": two_tones([68, 1, 84, 255], [253, 231, 36, 255]),
    "opaque.png": two_tones([0, 0, 0, 255], [255] * 4),
    "on_transparent.png": two_tones([255, 255, 255, 0], [255] * 4),
    "grey_alpha.png": two_tones([0, 0], [255, 255]),
    "white_first.png": with_palette(two_tones(1, 0), [255] * 3 + [0] * 3),
    "palette.gif": with_palette(two_tones(0, 1), [0] * 3 + [255] * 3),
}


@pytest.mark.parametrize("name", SAVED)
def test_white_is_left_out_however_it_was_saved(tmp_path, name):
    SAVED[name].save(tmp_path / name)
    assert_same(read_mask(tmp_path / name, SHAPE, SHAPE), MASK)


def test_a_mask_may_have_the_sources_size_or_the_shrunk_one(tmp_path):
    Image.fromarray(MASK).save(tmp_path / "mask.png")
    touched = MASK.reshape(8, 4, 12, 4).any(axis=(1, 3))
    assert_same(read_mask(tmp_path / "mask.png", SHAPE, (8, 12)), touched)
    assert_same(read_mask(tmp_path / "mask.png", (64, 96), SHAPE), MASK)


@pytest.mark.parametrize("tone", [0, 255])
def test_a_mask_of_one_tone(tmp_path, tone):
    two_tones(tone, tone).save(tmp_path / "mask.png")
    assert_same(read_mask(tmp_path / "mask.png", SHAPE, SHAPE), np.full(SHAPE, tone > 0))


@pytest.mark.parametrize(
    ("image", "cause"),
    [
        (Image.fromarray(MASK.T), "is 48×32.*32×48 or 8×12"),
        (Image.fromarray(waves()[0]), "not black and white"),
        (two_tones([0] * 4, [0, 0, 0, 255]), "black and transparent"),
    ],
)
def test_an_image_that_is_no_mask_for_this_video(tmp_path, image, cause):
    image.save(tmp_path / "mask.png")
    with pytest.raises(InputError, match=cause):
        read_mask(tmp_path / "mask.png", SHAPE, (8, 12))


def test_a_mask_that_is_missing_or_no_image(tmp_path):
    with pytest.raises(MissingFileError, match="does not exist"):
        read_mask(tmp_path / "mask.png", SHAPE, SHAPE)
    (tmp_path / "mask.png").write_text("the left half")
    with pytest.raises(VideoFileError, match="not an image"):
        read_mask(tmp_path / "mask.png", SHAPE, SHAPE)
