"""The `select` option, which picks one video out of a source that holds several."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from ldt_ppl.checks import whole_number
from ldt_ppl.errors import InputError, VideoFileError

LISTED = 4  # the most labels that a message shows


def how_to_select(name: str) -> str:
    return f"select={{{name!r}: 0}} (--select {name}=0)"


class Choices:
    """What the caller chose in one source. A reader takes the choices that it can act on."""

    def __init__(self, path: Path, select: Mapping[str, int] | None) -> None:
        if not isinstance(select, Mapping | None):
            raise InputError(f"select is {select!r}. Pass a dict, such as {{'channel': 0}}.")
        self.path = path
        self.left = {k: whole_number(n, f"select[{k!r}]", 0) for k, n in (select or {}).items()}

    def take(self, name: str, count: int) -> int | None:
        index = self.left.pop(name, None)
        if index is not None and index >= count:
            raise InputError(
                f"select asks for {name} {index}, but {self.path} has {count}. "
                f"Choose from 0 to {count - 1}."
            )
        return index

    def series(self, labels: Sequence[str]) -> int:
        index = self.take("series", len(labels))
        if index is None and len(labels) > 1:
            listed = ", ".join(f"{n}: {label}" for n, label in enumerate(labels[:LISTED]))
            raise VideoFileError(
                f"{self.path} holds {len(labels)} series, such as channels or positions "
                f"({listed}{', …' * (len(labels) > LISTED)}). "
                f"Choose one with {how_to_select('series')}."
            )
        return index or 0

    def channel(self) -> int | None:
        """The last choice, made in the decoded frames. Any other that is left has no meaning."""
        if unused := [name for name in self.left if name != "channel"]:
            raise InputError(
                f"select names {unused[0]!r}, but {self.path} has no such choice. Leave it out."
            )
        return self.left.get("channel")
