"""The price of a border between two cells: how much their pixels tell about each other."""

import numpy as np

from ldt_ppl.search.sketch import Sketch
from ldt_ppl.video.grid import ends
from ldt_ppl.video.signals import correlation, dot

LENGTH = 0.9  # paid by every border
EVEN_CONTRAST = 1.0  # paid where the two sides vary equally much
# Distance in pixels: weight. The longer ones see across a blurred border.
SERIES_TIES = {1: 2.0, 3: 7.0}
NEWS_TIES = {6: 5.0}


def cell_ties(
    sketch: Sketch, cells: np.ndarray, scaled: np.ndarray, news: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The (cell, cell) ties, in units of the frame's side, and the (2, E) pairs that touch.
    `scaled` and `news` are unit series: the sketch's, and what is new in each of its frames."""
    count = cells.max() + 1
    variance = dot(sketch.series, sketch.series) / sketch.series[0, 0].size + 1e-4
    ties, touching = np.zeros((2, count, count))
    for values, weights in ((scaled, SERIES_TIES), (news, NEWS_TIES)):
        for distance, weight in weights.items():
            for offset in ((0, distance), (distance, 0)):
                here, there = ends(cells.shape, offset)
                a, b = variance[here], variance[there]
                evenness = 2 * np.sqrt(a * b) / (a + b)
                rho = np.maximum(correlation(values, values, offset)[here], 0) * evenness
                price = -weight / distance * np.log1p(-(rho**2) / 1.01)  # mutual information
                both = sketch.seen[here] & sketch.seen[there]
                pairs = cells[here][both], cells[there][both]
                if distance == 1:
                    price += LENGTH + EVEN_CONTRAST * evenness**4
                    touching[pairs] = 1
                np.add.at(ties, pairs, price[both])
    ties = (ties + ties.T) / np.sqrt(sketch.seen.sum())
    np.fill_diagonal(ties, 0.0)
    return ties, np.array(np.nonzero(np.triu(touching + touching.T, 1)))
