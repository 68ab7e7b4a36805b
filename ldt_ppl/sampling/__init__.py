"""Our PyMC step methods, and `Fit.sample`.

The public distributions and graphs are reached through here, so that PyMC knows our steps before
any graph can exist.
"""

from pytensor.graph.rewriting.basic import in2out

from ldt_ppl.distributions.compiled import plain_draws
from ldt_ppl.distributions.labels import Potts
from ldt_ppl.distributions.pixels import PixelLoadings, PixelScales
from ldt_ppl.distributions.priors import (
    ConjugateInverseGamma,
    ConjugateInverseWishart,
    ConjugateNormal,
    PixelMeans,
    StableTransition,
)
from ldt_ppl.distributions.refusals import refuse_noise
from ldt_ppl.distributions.states import PixelStates, StatePaths
from ldt_ppl.models.aldt.graph import MarginalVideo, aldt_model
from ldt_ppl.models.hierarchical.graph import HierarchicalVideo, hierarchical_model
from ldt_ppl.models.ldt.graph import LayeredVideo, ldt_model
from ldt_ppl.models.local.graph import LocalVideo, local_model
from ldt_ppl.models.moving.graph import MovingVideo
from ldt_ppl.runtime.hooks import before_compiling, join_pymc
from ldt_ppl.sampling.lines import step_methods
from ldt_ppl.sampling.steps import FFBS, MRF, Conjugate, GapSweep

__all__ = [
    "Conjugate",
    "ConjugateInverseGamma",
    "ConjugateInverseWishart",
    "ConjugateNormal",
    "FFBS",
    "HierarchicalVideo",
    "LayeredVideo",
    "LocalVideo",
    "MRF",
    "MarginalVideo",
    "MovingVideo",
    "PixelLoadings",
    "PixelMeans",
    "PixelScales",
    "PixelStates",
    "Potts",
    "StableTransition",
    "StatePaths",
    "aldt_model",
    "hierarchical_model",
    "ldt_model",
    "local_model",
    "step_methods",
]

join_pymc([FFBS, MRF, GapSweep, Conjugate])
before_compiling("ldt_ppl_refuse_noise", refuse_noise)
before_compiling("ldt_ppl_plain_draws", in2out(plain_draws), numba_only=True)
