"""The folder of results for one video."""

import os
import tempfile
from collections.abc import Collection, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from PIL import Image

from ldt_ppl.errors import OutputError
from ldt_ppl.files.atomic import replacing
from ldt_ppl.files.fitfile import write_fit
from ldt_ppl.labels import pictures
from ldt_ppl.result import Result

RESULT_FILES = ("fit.nc", "labels.npy", "labels.png", "overlay.png")


def check_folder(folder: Path, names: Collection[str], force: bool) -> None:
    """Raise unless the named files can be written there. Nothing is created."""
    try:
        existing = next(p for p in (folder, *folder.absolute().parents) if os.path.lexists(p))
        tempfile.TemporaryFile(dir=existing).close()
        taken = [folder / name for name in names if (folder / name).exists()]
    except OSError as error:
        raise OutputError(
            f"Cannot write into {folder}: {error.strerror}. Choose a folder that is writable."
        ) from error
    if blocked := [path for path in taken if path.is_dir()]:
        raise OutputError(f"{blocked[0]} is a folder. Move it, or write somewhere else.")
    if taken and not force:
        raise OutputError(f"{taken[0]} exists. Write somewhere else, or overwrite with --force.")


def write_results(result: Result, folder: Path, texts: Mapping[str, str] | None = None) -> None:
    """Write all files beside their places, and only then move them in, the `texts` last."""
    labels, video = result.labels.values, result.video.values
    indexed = Image.fromarray(labels.astype(np.uint8))  # label -1 becomes 255, which is black
    indexed.putpalette(pictures.PALETTE.tobytes().ljust(768, b"\0"))
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        for name, text in (texts or {}).items():
            stack.enter_context(replacing(folder / name)).write_text(text, encoding="utf-8")
        fit, array, image, overlay = (
            stack.enter_context(replacing(folder / n)) for n in RESULT_FILES
        )
        write_fit(result, fit)
        np.save(array, labels)
        indexed.save(image)
        Image.fromarray(pictures.overlay(video[pictures.fullest_frame(video)], labels)).save(
            overlay
        )
