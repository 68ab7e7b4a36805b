"""Single images, folders of them, and animations such as GIF, through Pillow."""

import os
from pathlib import Path

import av
import numpy as np
from natsort import natsorted, ns
from PIL import ExifTags, Image
from PIL.ImageFile import ImageFile

from ldt_ppl.errors import VideoFileError
from ldt_ppl.files.clip import Clip, Frames, decoding, select, truncated
from ldt_ppl.files.pixels import oriented, without_alpha
from ldt_ppl.files.tiffs import TIFF_SUFFIXES, tiff_image

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".pgm", ".ppm", ".pbm")


def _pixels(path: Path, image: ImageFile) -> np.ndarray:
    """The current frame, upright, as grey or RGB. Alpha, if it has any, is the last channel."""
    deep_png = image.format == "PNG" and any(";16" in str(tile.args) for tile in image.tile)
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if image.mode.startswith(("I", "F")):
        pixels = np.asarray(image)
    elif deep_png:  # Pillow keeps only 8 bits of colour
        (frame,) = av.CodecContext.create("png", "r").decode(av.Packet(path.read_bytes()))
        pixels = frame.to_ndarray(format="rgba64le")
    elif image.has_transparency_data:
        pixels = np.asarray(image.convert("RGBA"))
    else:
        pixels = np.asarray(image.convert("L" if image.mode in ("1", "L") else "RGB"))
    return oriented(np.atleast_3d(pixels), orientation)


def read_image(path: Path) -> np.ndarray:
    """(row, col, channel): grey or RGB, then alpha if there is any."""
    with decoding(path, "an image"):
        if path.suffix.lower() in TIFF_SUFFIXES:
            return tiff_image(path)
        with Image.open(path) as image:
            return _pixels(path, image)


def folder_clip(path: Path, frames: slice) -> Clip:
    suffixes = IMAGE_SUFFIXES + TIFF_SUFFIXES
    files = [
        file
        for file in natsorted(sorted(path.iterdir()), lambda file: file.stem, alg=ns.IGNORECASE)
        if file.suffix.lower() in suffixes and not file.name.startswith(".") and not file.is_dir()
    ]
    if not files:
        raise VideoFileError(
            f"{path} is a folder with no images in it. "
            "Pass a video file, or a folder of frames such as PNG, JPEG or TIFF."
        )
    chosen = [files[index] for index in select(path, frames, len(files))]
    return Clip(((file.name, without_alpha(read_image(file))) for file in chosen), len(chosen))


def animation_clip(path: Path, frames: slice) -> Clip:
    with Image.open(path) as image:
        if image.format == "GIF" and not _has_gif_trailer(path):
            raise truncated(path)
        count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)  # MPO: a photo
    chosen = select(path, frames, count)
    times: list[float] = []

    def decode() -> Frames:
        now = 0.0
        with Image.open(path) as image:
            for index in range(chosen[0], chosen[-1] + 1):
                image.seek(index)
                if index in chosen:
                    yield f"frame {index}", without_alpha(_pixels(path, image))
                times.append(now)
                now += image.info.get("duration", 0) / 1000

    return Clip(decode(), len(chosen), times=times)


def _has_gif_trailer(path: Path) -> bool:
    with path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
        return file.read().rstrip(b"\0\r\n ").endswith(b"\0;")
