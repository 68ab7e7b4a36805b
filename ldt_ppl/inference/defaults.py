"""The defaults of `fit` that were chosen by measurement."""

from ldt_ppl.labels.couplings import edge_couplings
from ldt_ppl.labels.prior import LabelPrior
from ldt_ppl.video.footage import Footage

STATE_DIMS = {"ldt": 10, "aldt": 4, "hierarchical": 15}  # at most half the number of frames
SWEEPS = {"ldt": 4, "aldt": 10, "hierarchical": 2}  # Gibbs sweeps in one EM iteration, at least
SETTLING = 3  # rounds in which the parameters adapt to the starting labels before those move
MAX_ITER = 100
# Nats per observed value and iteration. The ALDT's EM creeps on long after its labels have settled.
TOLS = {"ldt": 5e-4, "aldt": 3e-3, "hierarchical": 5e-4}
DRAWS = 25  # per chain, in the last E-step
# As in LabelPrior.from_video. With one noise variance for a whole layer,
# the LDT sorts pixels by contrast unless it is held more firmly.
STRENGTHS = {"ldt": 1.0, "aldt": 0.4, "hierarchical": 0.4}


def label_prior(footage: Footage, model: str) -> LabelPrior:
    return LabelPrior(edge_couplings(footage, STRENGTHS[model]), neighbors=8)
