"""Score a grouping of the cells: minus the log of its probability, up to a constant.

The score is linear in its `terms`. `benchmarks/tuning.py` fits the weights, so that the true
segmentation is as probable as it can be among its rivals.
"""

from typing import NamedTuple

import numpy as np

from ldt_ppl.search.objective import cost_of_layers, membership, moments
from ldt_ppl.search.surveys import Survey


class Weights(NamedTuple):
    spread: float  # of the cells within their layers, in every view alike
    length: float  # this and the next four are the `borders.CUES`
    dip: float
    reach: float
    jump: float
    flanks: float

    def prices(self, survey: Survey) -> np.ndarray:
        """(E,): what it costs to part two touching cells. Some borders earn a reward."""
        return np.array(self[1:]) @ survey.cues


WEIGHTS = Weights(spread=0.81, length=1.88, dip=-3.07, reach=8.41, jump=-3.07, flanks=2.66)


def terms(survey: Survey, groupings: list[np.ndarray]) -> np.ndarray:
    """(grouping, term), in the order of the `Weights`. A grouping holds each cell's layer."""
    sums, (first, second) = moments(survey.area, survey.views), survey.touching
    return np.array(
        [
            [
                cost_of_layers(membership(z) @ sums, survey.emphasis),
                *survey.cues @ (z[first] != z[second]),
            ]
            for z in groupings
        ]
    )
