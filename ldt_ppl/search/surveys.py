"""Everything about a video that the search needs, whatever the number of layers."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from ldt_ppl.records.footage import Footage
from ldt_ppl.search.sketch import make_sketch


@dataclass(frozen=True)
class Survey:
    features: np.ndarray
    step: int
    inside: np.ndarray


def survey(footage: Footage, rng: np.random.Generator) -> Survey:
    sketch = make_sketch(footage)
    y = sketch.series.mean(axis=2)
    y /= np.sqrt(np.sum(y**2, axis=2, keepdims=True) + 1e-6)
    basis = np.linalg.eigh(np.tensordot(y, y, ((0, 1), (0, 1))))[1][:, -24:]
    features = np.sqrt(np.abs(ndimage.gaussian_filter((y @ basis) ** 2, (3, 3, 0))))
    return Survey(features, sketch.step, footage.inside)
