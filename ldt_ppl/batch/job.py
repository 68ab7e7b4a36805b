"""What the runner needs to know of a job, and of the clips that it is done for."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from ldt_ppl.errors import InputError
from ldt_ppl.files.atomic import Stage

type Row = dict[str, Any]
type Source = tuple[Path, ...]  # a file or a folder of images, or the parts of one recording


class Job(ABC):
    """The same work for each clip. It is pickled, and may run on several threads at once."""

    files: ClassVar[tuple[str, ...]]  # what it writes into a clip's folder
    optional: ClassVar[tuple[str, ...]] = ()  # and with some settings; old ones are removed
    receipt: ClassVar[str]  # the file that says what was done there
    summary: ClassVar[str] = "summary.csv"
    columns: ClassVar[Mapping[str, type]]  # its own part of a row: int, float, bool or str

    @property
    def claimed(self) -> list[str]:
        """The files that a run may replace or remove."""
        return [*self.files, *self.optional, self.receipt]

    @abstractmethod
    def run(self, source: Source, stage: Stage) -> Row:
        """Write each of `files` to `stage(name)`, and return the `columns`. Work that Ctrl-C cut
        short adds `status="interrupted"`. The package's warnings become the row's message."""

    @abstractmethod
    def settings(self) -> Any:
        """Everything but the clip that decides the results. See `receipts.plain` for the types."""

    def needed(self, settings: Any) -> Iterable[str]:
        """The files without which an earlier run, with these `settings`, is not finished."""
        return self.files

    def meaning(self, settings: Any, row: Row) -> Any:
        """Two runs did the same if this is equal. `settings` have been through JSON, perhaps in
        an earlier release, and `row` is that of the earlier run."""
        return settings


def as_source(video: Any) -> Source:
    """Absolute paths, from one path or from several that are the parts of one recording."""
    several = isinstance(video, Iterable) and not isinstance(video, str | bytes)
    parts = list(video) if several else [video]
    if not parts or not all(isinstance(part, str | os.PathLike) for part in parts):
        raise InputError(
            f"A video is given as a {type(video).__name__}. Pass its path, or a list of the paths "
            "of its parts."
        )
    return tuple(Path(os.path.abspath(part)) for part in parts)
