"""The receipt in a clip's folder, by which a rerun knows that the same job has finished."""

import hashlib
import json
import os
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ldt_ppl.batch.recipe import Recipe
from ldt_ppl.errors import OutputError
from ldt_ppl.files.outputs import RESULT_FILES, check_folder

type Row = dict[str, Any]

RECEIPT = "clip.json"  # moved into the folder last
_END = 1 << 16  # bytes


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:8]


def _content(path: Path) -> str:
    """A digest of the size and both ends of a file, or of each file in a folder of frames."""
    parts = []
    for file in filter(Path.is_file, sorted(path.glob("[!.]*")) if path.is_dir() else [path]):
        with file.open("rb") as data:
            head, size = data.read(_END), data.seek(0, os.SEEK_END)
            data.seek(max(size - _END, 0))
            parts.append(f"{size} {digest(head + data.read())}")
    return digest(" ".join(parts).encode())


def fingerprint(video: Path, recipe: Recipe) -> dict[str, Any]:
    """What was asked of which file, in the form in which it comes back from JSON."""

    def plain(value: Any) -> Any:
        if isinstance(value, Path):
            return [value.name, _content(value)]
        if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        return digest(np.asarray(value).tobytes()) if np.ndim(value) else str(value)

    return json.loads(json.dumps({"video": video, "recipe": recipe}, default=plain))


def finished(folder: Path, job: dict[str, Any]) -> Row | None:
    """The row of an earlier run of this job, if that finished. Other results are left alone."""
    try:
        receipt = json.loads((folder / RECEIPT).read_text(encoding="utf-8"))
    except (OSError, ValueError):
        check_folder(folder, RESULT_FILES, force=False)
        return None
    if receipt["job"] != job:
        raise OutputError(
            f"{folder} holds results for another file or other options. "
            "Write somewhere else, or overwrite with --force."
        )
    whole = receipt["row"]["status"] == "done" and all((folder / n).exists() for n in RESULT_FILES)
    return receipt["row"] if whole else None


def receipt_file(job: dict[str, Any], row: Row) -> dict[str, str]:
    return {RECEIPT: json.dumps({"job": job, "row": row}, indent=1)}
