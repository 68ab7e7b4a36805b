"""Move a segmentation's borders from the cells' outlines to where the pixels put them.

Each pixel near a border votes for the layer whose pixels it is most like. Votes and labels
then diffuse, but not across an edge at which the correlation of neighbours dips, so a sharp
border stays exactly where it is and a blurred one comes out smooth.
"""

import numpy as np
from scipy import ndimage, special

from ldt_ppl.search.borders import NOISE
from ldt_ppl.search.cell_graph import Pixels
from ldt_ppl.search.reduced import step_of

BAND = 5  # pixels: how far a border may move
MARGIN = 1  # pixels: how far off a settled border may well be
ROUNDS, STEPS = 3, 8
ENOUGH = 120  # frames; with more, a pixel's own evidence reaches further and is smoothed less
SURE = 1.5  # the log odds of a lead of one label's worth
VOTE = 3.0  # a pixel's vote, against its present label


def passages(alike: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How open the edges to the right and down are, from 0 to 1."""

    def down(rho: np.ndarray) -> np.ndarray:
        rho = np.maximum(rho[:-1], 0) + NOISE
        usual = ndimage.maximum_filter(
            ndimage.uniform_filter1d(rho, 3, axis=1), footprint=[[1], [0], [1]], mode="nearest"
        )
        return np.minimum(rho / usual, 1) ** 4

    return down(alike[0].T).T, down(alike[1])


def settled(pixels: Pixels, layers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(row, col) labels from each cell's layer, and the probability of each one's runner-up."""
    labels, each = layers[pixels.cells], np.arange(layers.max() + 1)[:, None, None]
    if len(each) == 1:
        return labels, np.zeros(labels.shape)
    plenty, (right, down) = max(pixels.frames / ENOUGH, 1), passages(pixels.alike)
    near = ndimage.maximum_filter(labels == each, 2 * int(BAND * plenty) + 1, axes=(1, 2))
    for _ in range(ROUNDS):
        field = (labels == each) + VOTE * plenty * _votes(pixels, labels == each, near)
        for _ in range(round(STEPS / plenty)):
            for image, passage in ((field.mT, right.T), (field, down)):
                flow = 0.25 * passage * (image[:, 1:] - image[:, :-1])
                image[:, :-1] += flow
                image[:, 1:] -= flow
        moved = field.argmax(axis=0)
        if len(np.unique(moved[pixels.seen])) < len(each):
            break
        labels = moved
    second, first = np.sort(field, axis=0)[-2:]
    return labels, special.expit(SURE * (second - first))


def _votes(pixels: Pixels, member: np.ndarray, near: np.ndarray) -> np.ndarray:
    """Score each pixel for each layer by linear discriminants, as (layer, row, col).

    The nearest layer gets 0, and a layer from which the pixel is as far as the nearest one's mean
    is gets -1.
    """
    x = pixels.features.reshape(-1, pixels.features.shape[-1])
    flat = member.reshape(len(member), -1).astype(np.float32)
    means = flat @ x / flat.sum(axis=1, keepdims=True)
    rest = x - means[member.argmax(axis=0).ravel()]
    cov = (rest.T @ rest).astype(float) / len(x)
    slopes = np.linalg.solve(cov + np.diag(0.05 * cov.diagonal() + 1e-6), means.T).T
    products = slopes @ means.T
    own = products.diagonal()
    fit = np.where(
        near.reshape(flat.shape), 2 * slopes.astype(np.float32) @ x.T - own[:, None], -np.inf
    )
    apart = (own[:, None] + own - 2 * products)[:, fit.argmax(axis=0)]
    votes = np.maximum((fit - fit.max(axis=0)) / (apart + 2), -1).reshape(member.shape)
    return (votes * pixels.seen).astype(np.float32)


def interior(labels: np.ndarray) -> np.ndarray:
    """Full-size labels with -1 along the borders, except in a layer that is mostly border.

    A model learns its first parameters from these. A few pixels on the wrong side would claim some
    of a layer's states, and EM takes dozens of iterations to free those again.
    """
    result, size = labels.copy(), 2 * MARGIN * step_of(labels.shape) + 1
    for j in range(labels.max() + 1):
        own = labels == j
        near = own & ndimage.maximum_filter(~own & (labels >= 0), size)
        result[near & (2 * near.sum() < own.sum())] = -1
    return result
