"""How well two label images agree, whatever numbers they give their layers."""

from typing import Any

import numpy as np

from ldt_ppl.checks import label_image
from ldt_ppl.errors import InputError


def _pair_counts(a: Any, b: Any) -> tuple[int, int, int, int]:
    """Pairs of pixels that share a layer in both images, in `a` and in `b`; and all pairs."""
    a, b = label_image(a, "a"), label_image(b, "b")
    if a.shape != b.shape:
        raise InputError(f"The label images have shapes {a.shape} and {b.shape}. Pass equal ones.")
    known = (a >= 0) & (b >= 0)
    if not known.any():
        raise InputError("No pixel has a label in both images. Pass images that overlap.")
    table = np.zeros((int(a.max()) + 1, int(b.max()) + 1), dtype=np.int64)
    np.add.at(table, (a[known], b[known]), 1)

    def pairs(sizes: np.ndarray) -> int:
        return int(np.sum(sizes * (sizes - 1) // 2))

    return pairs(table), pairs(table.sum(axis=1)), pairs(table.sum(axis=0)), pairs(known.sum())


def rand_index(a: Any, b: Any) -> float:
    """The share of pixel pairs that two (row, col) label images both join or both separate.
    Pixels that are -1 in either are left out.

    Example:
        >>> ldt.diagnostics.rand_index(fit.labels, true_labels)
    """
    both, in_a, in_b, total = _pair_counts(a, b)
    return 1 - (in_a + in_b - 2 * both) / total if total else 1.0


def adjusted_rand_index(a: Any, b: Any) -> float:
    """The Rand index, rescaled so that chance scores 0 and full agreement 1.
    Pixels that are -1 in either image are left out.

    Example:
        >>> ldt.diagnostics.adjusted_rand_index(fit.labels, true_labels)
    """
    both, in_a, in_b, total = _pair_counts(a, b)
    if both == in_a == in_b:
        return 1.0
    return 2 * (both * total - in_a * in_b) / ((in_a + in_b) * total - 2 * in_a * in_b)
