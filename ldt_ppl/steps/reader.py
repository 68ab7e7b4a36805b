"""The current values of a texture's inputs, with work repeated only when one of them changes."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pytensor
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.traversal import explicit_graph_inputs, graph_inputs

from ldt_ppl.distributions.base import Tensor

type Point = dict[str, np.ndarray]


class Memo:
    """Keeps the last result under each name, for as long as its inputs are the same objects."""

    def __init__(self) -> None:
        self._kept: dict[str, tuple[Sequence[Any], Any]] = {}

    def __call__[R](self, name: str, inputs: Sequence[Any], compute: Callable[[], R]) -> R:
        kept = self._kept.get(name)
        if kept is None or any(a is not b for a, b in zip(kept[0], inputs, strict=True)):
            kept = self._kept[name] = (inputs, compute())
        return kept[1]

    def clear(self) -> None:
        self._kept.clear()


class Expression:
    """One input. It returns the same array object until `pm.set_data` changes it. If it depends
    on the point, which PyMC overwrites in place, it returns a new object every time."""

    def __init__(self, variable: Tensor) -> None:
        self._variable = variable
        self._values = list(explicit_graph_inputs([variable]))
        self._shared = [v for v in graph_inputs([variable]) if isinstance(v, SharedVariable)]
        self._memo = Memo()
        if variable.owner:
            self._function = pytensor.function(self._values, variable, mode="FAST_COMPILE")

    def __call__(self, point: Point) -> np.ndarray:
        variable = self._variable
        if not variable.owner:
            if self._values:
                return np.asarray(point[str(variable.name)]).view()
            return variable.get_value(borrow=True) if self._shared else variable.data
        if self._values:
            return np.array(self._function(*(np.asarray(point[str(v.name)]) for v in self._values)))
        data = [v.get_value(borrow=True) for v in self._shared]
        return self._memo("value", data, lambda: np.array(self._function()))
