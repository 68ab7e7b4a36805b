"""One object for each model, free of PyMC. `NAMES` is the registry: for each name, `models.NAME`
holds its `MODEL`, and `graphs.NAME_graph` its `declare`. Neither is imported before it is needed.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ldt_ppl.models.base import Model

NAMES = ("hierarchical", "ldt", "aldt", "local")  # the first is the default


def named(name: str) -> "Model":
    return import_module(f"{__name__}.{name}").MODEL
