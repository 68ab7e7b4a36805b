"""Repeat work only when one of its inputs has changed."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


class Memo:
    """Keeps the last result under each name, for as long as its inputs are the same objects."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Sequence[Any], Any]] = {}

    def copy(self) -> "Memo":
        """One that starts with the same results."""
        other = Memo()
        other._kept = dict(self._kept)
        return other

    def __call__[R](self, name: str, inputs: Sequence[Any], compute: Callable[[], R]) -> R:
        kept = self._kept.get(name)
        if kept is None or any(a is not b for a, b in zip(kept[0], inputs, strict=True)):
            kept = self._kept[name] = (inputs, compute())
        return kept[1]

    def steady(self, name: str, array: np.ndarray) -> np.ndarray:
        """A copy of `array` that stays the same object for as long as the values are the same."""
        if name not in self._kept or not np.array_equal(self._kept[name][1], array):
            self._kept[name] = ((), array.copy())
        return self._kept[name][1]
