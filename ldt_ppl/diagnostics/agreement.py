"""How well two segmentations agree, whatever numbers they give their layers."""

from typing import Any

import numpy as np
from sklearn.metrics import adjusted_rand_score, rand_score

from ldt_ppl.checks import label_image, real_array
from ldt_ppl.errors import InputError


def _labels(value: Any, name: str) -> np.ndarray:
    labels = real_array(value, name, ("time", "row", "col"))
    if labels.ndim != 3 or not labels.size:
        return label_image(value, name)
    return label_image(np.concatenate(labels), name).reshape(labels.shape)


def _labelled_in_both(a: Any, b: Any) -> tuple[np.ndarray, np.ndarray]:
    a, b = _labels(a, "a"), _labels(b, "b")
    if a.shape != b.shape:
        raise InputError(f"The label images have shapes {a.shape} and {b.shape}. Pass equal ones.")
    known = (a >= 0) & (b >= 0)
    if not known.any():
        raise InputError("No pixel has a label in both images. Pass images that overlap.")
    return a[known], b[known]


def rand_index(a: Any, b: Any) -> float:
    """Return the share of pixel pairs that two label images both join or both separate.

    Parameters
    ----------
    a, b : array_like of int, shape ([time, ]row, col)
        Label images, or the labels of two tracks.
        A pixel that is -1 in either is left out.

    Returns
    -------
    float
        From 0 to 1, which is full agreement.

    Raises
    ------
    InputError
        If the shapes differ, or no pixel has a label in both.

    Examples
    --------
    >>> ldt.diagnostics.rand_index([[0, 0, 1]], [[1, 1, 0]])
    1.0
    """
    return float(rand_score(*_labelled_in_both(a, b)))


def adjusted_rand_index(a: Any, b: Any) -> float:
    """Return the Rand index, corrected for chance.

    Parameters
    ----------
    a, b : array_like of int, shape ([time, ]row, col)
        Label images, or the labels of two tracks.
        A pixel that is -1 in either is left out.

    Returns
    -------
    float
        0 on average for unrelated images, and 1 for full agreement.

    Raises
    ------
    InputError
        If the shapes differ, or no pixel has a label in both.

    Examples
    --------
    >>> ldt.diagnostics.adjusted_rand_index(fit.labels, scene["labels"]) > 0.9
    True
    """
    return float(adjusted_rand_score(*_labelled_in_both(a, b)))
