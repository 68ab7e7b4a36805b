"""Which reader a file is for. Its first bytes say so: microscopes have their own suffixes for
TIFF, and a download's suffix is often wrong."""

import re
from pathlib import Path

SIGNATURES = {
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "npy": rb"\x93NUMPY",
    "npz": rb"PK\x03\x04",
    "image": rb"\x89PNG|GIF8|RIFF....WEBP|BM....\0\0\0\0|P[1-6f]\s",
    "jpeg": rb"\xff\xd8\xff",
}
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".pgm", ".ppm", ".pbm", ".pnm")
TIFF_SUFFIXES = (".tif", ".tiff")


def kind_of(path: Path) -> str:
    """One of "folder", "tiff", "npy", "npz", "image" and, for all that is left, "movie"."""
    if path.is_dir():
        return "folder"
    with path.open("rb") as file:
        head = file.read(12)
    kind = next((k for k, start in SIGNATURES.items() if re.match(start, head, re.DOTALL)), "movie")
    if kind == "jpeg":  # motion JPEG starts as a photo does
        return "image" if path.suffix.lower() in IMAGE_SUFFIXES else "movie"
    return kind
