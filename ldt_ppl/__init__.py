"""Layered dynamic textures in PyMC: split a video into regions that move differently.

`__init__.pyi` lists the public names. They load on first use, so that the command line can answer
without importing PyMC.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
