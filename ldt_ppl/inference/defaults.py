"""The defaults of `fit` that were chosen by measurement."""

from ldt_ppl.records.correlation import edge_strengths
from ldt_ppl.records.footage import Footage
from ldt_ppl.records.prior import LabelPrior

STATE_DIMS = {"ldt": 10, "aldt": 4, "hierarchical": 15}  # at most half the number of frames
SWEEPS = {"ldt": 4, "aldt": 10, "hierarchical": 2}  # Gibbs sweeps in one EM iteration, at least
SETTLING = 3  # rounds in which the parameters adapt to the starting labels before those move
MAX_ITER = 100
TOL = 5e-4  # nats per observed value and iteration
DRAWS = 25  # per chain, in the last E-step
AUTO_LAYERS = range(1, 7)
# Per value of a pixel, on an edge of full strength. With one noise variance for a whole layer,
# the LDT sorts pixels by contrast unless it is held more firmly.
COUPLINGS = {"ldt": 1.0, "aldt": 0.4, "hierarchical": 0.4}


def label_prior(footage: Footage, model: str) -> LabelPrior:
    """Per-edge couplings on 8 neighbours. The models count neighbouring pixels as independent
    evidence, an error that grows with the values seen at each pixel, so the couplings do too."""
    values = footage.seen().sum() / footage.inside.sum()
    return LabelPrior(COUPLINGS[model] * values * edge_strengths(footage), neighbors=8)
