"""Checks of label images, on top of ArviZ, which misreads them.

ArviZ gives a label that never moves a perfect effective sample size, and takes chains that only
number their layers differently for chains that disagree. The functions here take a `Fit`, or what
`pm.sample` returned for a model with one Potts variable.
"""

import lazy_loader

# The names load on first use, as some of them need PyMC.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
