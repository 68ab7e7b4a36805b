"""From states to frames, in the image's own layout."""

import numpy as np


def own_loadings(labels: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """From (layer, row, col[, channel], state), each pixel's loadings in its own layer."""
    return loadings[labels, *np.indices(labels.shape)]


def signal(labels: np.ndarray, states: np.ndarray, loadings: np.ndarray) -> np.ndarray:
    """c·xₜ as (time, row, col[, channel]); 0 at pixels that are left out.

    `states` are (layer, time, state) or (row, col, time, state), and `loadings` are
    (row, col[, channel], state).
    """
    video = np.zeros((states.shape[-2], *loadings.shape[:-1]))
    if states.ndim == 4:
        inside = labels >= 0
        video[:, inside] = np.einsum("pta,p...a->tp...", states[inside], loadings[inside])
    else:
        for j, path in enumerate(states):
            video[:, labels == j] = np.tensordot(path, loadings[labels == j], (1, -1))
    return video
