"""One PyMC graph for each model. The public distributions and steps are reached through here, so
that PyMC knows our steps before any graph can exist."""

from ldt_ppl.distributions.labels import Potts
from ldt_ppl.distributions.pixels import PixelLoadings, PixelScales
from ldt_ppl.distributions.priors import (
    ConjugateInverseGamma,
    ConjugateInverseWishart,
    ConjugateNormal,
    PixelMeans,
    StableTransition,
)
from ldt_ppl.distributions.replicates import refuse_noise
from ldt_ppl.distributions.states import PixelStates, StatePaths
from ldt_ppl.runtime.hooks import before_compiling, join_pymc
from ldt_ppl.steps.conjugate import Conjugate
from ldt_ppl.steps.methods import FFBS, MRF, GapSweep

__all__ = [
    "FFBS",
    "MRF",
    "Conjugate",
    "ConjugateInverseGamma",
    "ConjugateInverseWishart",
    "ConjugateNormal",
    "PixelMeans",
    "StableTransition",
    "PixelLoadings",
    "PixelScales",
    "PixelStates",
    "Potts",
    "StatePaths",
]

join_pymc([FFBS, MRF, GapSweep, Conjugate])
before_compiling("ldt_ppl_refuse_noise", refuse_noise)
