"""The receipt in a clip's folder, by which a rerun knows that the same job has finished."""

import hashlib
import json
import os
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ldt_ppl.batch.job import Job, Row, Source
from ldt_ppl.errors import OutputError
from ldt_ppl.files.clip import existing
from ldt_ppl.files.outputs import check_folder
from ldt_ppl.result import Result

type Order = dict[str, Any]  # what was asked of which clip, as it comes back from JSON

_END = 1 << 16  # bytes
_REMEDY = "Write somewhere else, or overwrite with --force."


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


def plain(value: Any) -> Any:
    """`value` as it would come back from JSON. Files, arrays and fits become digests."""

    def simpler(value: Any) -> Any:
        match value:
            case Path():
                return [value.name, _content(value)]
            case slice():
                return [value.start, value.stop, value.step]
            case np.random.Generator() | np.random.BitGenerator() | np.random.RandomState():
                return np.random.default_rng(value).bit_generator.state
            case Result():
                used = "model", "inference", "params", "label_prior", "labels", "video"
                return {name: getattr(value, name) for name in used}
        if is_dataclass(value):
            return {field.name: getattr(value, field.name) for field in fields(value)}
        array = np.asarray(value)
        if array.ndim:
            return digest(array.tobytes())
        return array.item() if array.dtype.kind in "biuf" else str(value)

    return json.loads(json.dumps(value, default=simpler))


def order(source: Source, settings: Any) -> Order:
    parts = plain([existing(part) for part in source])
    return {"video": parts if len(parts) > 1 else parts[0], "recipe": settings}


def finished(folder: Path, job: Job, asked: Order) -> Row | None:
    """The row of an earlier run of this job, if that finished. Other results are left alone."""
    path = folder / job.receipt
    if not path.is_file():
        check_folder(folder, job.claimed, force=False)
        return None
    try:
        receipt = json.loads(path.read_text(encoding="utf-8"))
        done, row = receipt["job"], _checked(receipt["row"], job)
        earlier = done["video"], job.meaning(done["recipe"], row)
        whole = all((folder / name).exists() for name in job.needed(done["recipe"]))
    except Exception as error:  # it may hold anything
        if any((folder / name).exists() for name in job.files):
            raise OutputError(
                f"{path} is damaged, so the results beside it may be of another job. {_REMEDY}"
            ) from error
        return None
    if earlier != (asked["video"], job.meaning(asked["recipe"], row)):
        raise OutputError(f"{folder} holds results for another file or other options. {_REMEDY}")
    return row if row["status"] == "done" and whole else None


def _checked(row: Row, job: Job) -> Row:
    kinds = {"status": str, **job.columns, "seconds": float, "message": str}
    for name, kind in kinds.items():
        if row[name] is not None and np.array(row[name], kind).item() != row[name]:
            raise ValueError(f"{name} is {row[name]!r}.")
    return {name: row[name] for name in kinds}


def write_receipt(path: Path, asked: Order, row: Row) -> None:
    path.write_text(json.dumps({"job": asked, "row": row}, indent=1), encoding="utf-8")
