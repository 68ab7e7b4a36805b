"""The Potts prior on label images."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ldt_ppl.checks import MAX_LAYERS, finite_array, label_image, positive_number, real_array
from ldt_ppl.errors import InputError
from ldt_ppl.labels.estimation import edge_couplings, maximize_pseudolikelihood
from ldt_ppl.video.footage import check_footage


@dataclass(frozen=True, eq=False, repr=False)
class LabelPrior:
    """The Potts prior on label images, which favours equal labels at neighbouring pixels.

    p(z) ∝ Π weights[zᵢ] · exp(-Σ coupling over neighbours that differ), equations (2)-(3).

    Parameters
    ----------
    coupling : float or array_like, default 1.0
        The cost of two neighbours that differ, log(γ₁/γ₂), in nats and at least 0. One number,
        or one per edge as (direction, row, col). An edge is stored at its first pixel. The
        directions are right and down, then, for 8 neighbours, down-right and down-left. For
        labels that move it is (direction, time, row, col), with one more direction at the end:
        the next frame.
    weights : array_like, shape (layer[, row, col]), optional
        The prior weight α of each layer, above 0, or each pixel's own. By default they are equal.
    neighbors : {4, 8}, default 4
        The number of neighbours of a pixel.
    known : array_like of int, shape (row, col), optional
        Labels that are given, and -1 elsewhere. They hold in every draw.

    Raises
    ------
    InputError
        If an argument has the wrong shape or is out of range.

    Examples
    --------
    >>> smooth = ldt.fit(video, 2, label_prior=ldt.LabelPrior(1.5, neighbors=8))
    """

    coupling: Any = 1.0
    weights: Any = None
    neighbors: int = 4
    known: Any = None

    def __post_init__(self) -> None:
        directions = count_directions(self.neighbors)
        coupling = finite_array(self.coupling, "coupling", ("direction", "time", "row", "col"))
        allowed = (3, directions), (4, directions + 1)
        if coupling.ndim and (coupling.ndim, len(coupling)) not in allowed:
            raise InputError(
                f"coupling has shape {coupling.shape}. Pass one number or, for {self.neighbors} "
                f"neighbors, an array of shape ({directions}, row, col)."
            )
        if (coupling < 0).any():
            raise InputError("coupling is negative. Pass 0 or more: neighbours tend to agree.")
        object.__setattr__(self, "coupling", coupling if coupling.ndim else float(coupling))
        object.__setattr__(self, "neighbors", 2 * directions)
        if self.known is not None:
            object.__setattr__(self, "known", label_image(self.known, "known"))
        if self.weights is not None:
            weights = finite_array(self.weights, "weights", ("layer", "row", "col"))
            if weights.ndim not in (1, 3) or not weights.size or (weights <= 0).any():
                raise InputError("weights must be above 0, and (layer,) or (layer, row, col).")
            object.__setattr__(self, "weights", weights)

    @classmethod
    def from_labels(cls, labels: Any, *, neighbors: int = 4) -> "LabelPrior":
        """Estimate the weights and the coupling from label images, by pseudo-likelihood.

        Parameters
        ----------
        labels : array_like of int, shape (row, col), or a sequence of them
            Pixels labelled -1 are left out.
        neighbors : {4, 8}, default 4
            The number of neighbours of a pixel.

        Returns
        -------
        LabelPrior
            With one coupling for all edges, as in section 2.1 of the report.

        Raises
        ------
        InputError
            Unless the images use two or more layers, numbered from 0 without gaps.

        Examples
        --------
        >>> prior = ldt.LabelPrior.from_labels(scene["labels"], neighbors=8)
        """
        listed = isinstance(labels, list | tuple) and len(labels) > 0 and np.ndim(labels[0]) == 2
        stacked = listed or real_array(labels, "labels").ndim == 3
        images = [label_image(image, "labels") for image in (labels if stacked else [labels])]
        coupling, weights = maximize_pseudolikelihood(images, count_directions(neighbors))
        return cls(coupling, weights, neighbors)

    @classmethod
    def from_video(
        cls, video: Any, *, strength: float = 0.4, neighbors: int = 8, mask: Any = None
    ) -> "LabelPrior":
        """Estimate a coupling for each edge from how its two pixels change together.

        The prior then depends on the data: this is empirical Bayes.

        Parameters
        ----------
        video : array_like, shape (time, row, col[, channel])
            As for `fit`.
        strength : float, default 0.4
            The strongest coupling, in nats for each value seen at a pixel.
        neighbors : {4, 8}, default 8
            The number of neighbours of a pixel.
        mask : array_like of bool, optional
            As for `fit`.

        Returns
        -------
        LabelPrior
            With couplings of shape (direction, row, col), lower along likely borders.

        Raises
        ------
        InputError
            If `fit` would refuse the video or the mask, or `strength` is not positive.

        Examples
        --------
        >>> ldt.LabelPrior.from_video(video, strength=1.0).coupling.shape
        (4, 24, 24)
        """
        edges = edge_couplings(check_footage(video, mask), positive_number(strength, "strength"))
        return cls(edges[: count_directions(neighbors)], neighbors=neighbors)

    def __repr__(self) -> str:
        coupling = f"{np.mean(self.coupling):.3g}"
        if np.ndim(self.coupling):
            coupling = f"<per edge, mean {coupling}>"
        weights: Any = "<per pixel>" if np.ndim(self.weights) else None
        if np.ndim(self.weights) == 1:
            weights = [float(f"{w:.3g}") for w in self.weights]
        known = "" if self.known is None else f", known=<{np.sum(self.known >= 0)} pixels>"
        return (
            f"LabelPrior(coupling={coupling}, weights={weights}, neighbors={self.neighbors}{known})"
        )


def prior_arrays(
    prior: LabelPrior, n_layers: int, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Weights (K[, row, col]) and a coupling that broadcasts to (direction, *shape)."""
    if not isinstance(prior, LabelPrior):
        raise InputError(f"The label prior is a {type(prior).__name__}. Pass a LabelPrior.")
    weights = np.ones(n_layers) if prior.weights is None else prior.weights
    if len(weights) != n_layers:
        raise InputError(
            f"The label prior has {len(weights)} weights for {n_layers} layers. Give one per layer."
        )
    if weights.shape[1:] not in ((), shape):
        raise InputError(
            f"The label prior's weights are for labels of shape {weights.shape[1:]}, not {shape}."
            " Give one weight for each layer."
        )
    if prior.known is not None:
        check_known(prior.known, n_layers, shape[-2:])
    coupling, in_frame = prior.coupling, prior.neighbors // 2
    if not np.ndim(coupling):
        coupling = np.full((in_frame + len(shape) - 2, *(1,) * len(shape)), coupling)
    elif coupling.shape[1:] != shape:
        raise InputError(
            f"The label prior's couplings are for frames of shape {prior.coupling.shape[1:]}, but "
            f"the video's are {shape}. Build the prior from this video."
        )
    if len(shape) == 3 and in_frame == 2:  # the next frame comes after the diagonals
        coupling = np.insert(coupling, [2, 2], 0.0, axis=0)
    return weights, coupling


def check_known(known: Any, n_layers: int, shape: tuple[int, ...]) -> np.ndarray:
    image = label_image(known, "known", n_layers)
    if image.shape != shape:
        raise InputError(f"known has shape {image.shape}. Pass labels like a frame, {shape}.")
    return image


def label_frames(value: Any, name: str, n_layers: int = MAX_LAYERS) -> np.ndarray:
    """As `label_image`, for (time, row, col)."""
    labels = real_array(value, name, ("time", "row", "col"))
    if labels.ndim != 3 or not labels.size:
        raise InputError(f"{name} has shape {labels.shape}. Pass (time, row, col) labels.")
    return label_image(labels.reshape(len(labels), -1), name, n_layers).reshape(labels.shape)


def count_directions(neighbors: int) -> int:
    if np.ndim(neighbors) or neighbors not in (4, 8):
        raise InputError(f"neighbors is {neighbors!r}. Choose 4 or 8.")
    return int(neighbors) // 2


def binds(prior: LabelPrior, values: float) -> bool:
    """Whether a pixel pays over a nat for each of its `values` to leave all its neighbours."""
    return bool(prior.neighbors * np.mean(prior.coupling) > values)
