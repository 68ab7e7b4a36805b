"""Matplotlib plots of a fit. Each draws into the axes given, or a new figure, and returns them."""

import lazy_loader

# The names load on first use, as some of them need PyMC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
