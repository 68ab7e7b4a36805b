"""Layered dynamic textures in PyMC: split a video into regions that move differently.

Names load on first use, so that the command line can answer without importing PyMC.
"""

from importlib import import_module
from typing import Any

_HOMES = {
    "fitting.call": ["fit"],
    "fitting.fitted": ["Fit", "load"],
    "fitting.comparison": ["compare"],
    "batch.runner": ["segment_many"],
    "builders": ["aldt_model", "hierarchical_model", "ldt_model"],
    "distributions.labels": ["Potts"],
    "distributions.pixels": ["PixelLoadings", "PixelScales"],
    "distributions.states": ["PixelStates", "StatePaths"],
    "distributions.video": ["HierarchicalVideo", "LayeredVideo", "MarginalVideo"],
    "files.read": ["read_video"],
    "params": ["Params"],
    "labels.prior": ["LabelPrior"],
    "steps.methods": ["FFBS", "MRF"],
}
_MODULES = ["datasets", "diagnostics", "errors", "plots"]
__all__ = sorted([*_MODULES, *(name for names in _HOMES.values() for name in names)])


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    for home, names in _HOMES.items():
        if name in names:
            if home.startswith("distributions"):
                import_module(f"{__name__}.steps.methods")  # or pm.sample would pick Metropolis
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
