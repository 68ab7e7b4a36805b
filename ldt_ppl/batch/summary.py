"""The table of a batch: a row for each clip that has been run into a folder."""

import csv
from pathlib import Path

import pandas as pd

from ldt_ppl.batch.job import Job, Row
from ldt_ppl.batch.receipts import digest
from ldt_ppl.files.atomic import replacing
from ldt_ppl.files.outputs import locked
from ldt_ppl.runtime.text import printable

FINISHED = ("done", "skipped")
_FIRST = ["video", "folder", "status"]


def write_summary(rows: list[Row], job: Job, out: Path) -> pd.DataFrame:
    """Add the rows to those of other runs, and return them as a table.

    Paths are absolute, so no file name can start a cell and pass for a formula.
    """
    columns = [*_FIRST, *job.columns, "seconds", "message"]
    cells = [
        {name: printable("" if row.get(name) is None else row[name]) for name in columns}
        for row in rows
    ]
    path = out / job.summary
    with locked(out, wait=True, name=f".{job.summary}.lock"):
        cells = _not_replaced(_earlier(path), cells) + cells
        names = dict.fromkeys([*columns, *(name for row in cells for name in row)])
        with replacing(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
            writer = csv.DictWriter(file, names, lineterminator="\n")
            writer.writeheader()
            writer.writerows(cells)
    numbers = {name: "Int64" for name, kind in job.columns.items() if kind is int}
    table = pd.DataFrame(rows, columns=columns, dtype=object)  # pandas' own text must be UTF-8
    rest = [name for name in columns if name not in ("video", "folder", "message")]
    return table.assign(**table[rest].infer_objects().astype(numbers))


def _not_replaced(earlier: list[Row], rows: list[Row]) -> list[Row]:
    """A row gives way to a new one for its video, or for the results that are now in its folder."""
    videos = {row["video"] for row in rows}
    folders = {Path(row["folder"]).name for row in rows if row["status"] in FINISHED}
    return [
        row
        for row in earlier
        if row["video"] not in videos and Path(row["folder"]).name not in folders
    ]


def _earlier(path: Path) -> list[Row]:
    """The rows that are there. A file that is not such a table is kept under another name."""
    if not path.exists():
        return []
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.DictReader(file, restval="", strict=True)
            rows = list(reader)
            if set(_FIRST) <= set(reader.fieldnames or _FIRST) and all(None not in r for r in rows):
                return rows
    except (UnicodeError, csv.Error):
        pass
    path.replace(path.with_stem(f"{path.stem}-old-{digest(path.read_bytes())}"))
    return []
