"""The Potts distribution of a label image, or of one for each frame."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters
from pymc.distributions.distribution import Discrete
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.traversal import ancestors, explicit_graph_inputs
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.type import TensorType

from ldt_ppl.checks import MAX_LAYERS, label_image
from ldt_ppl.distributions.base import Tensor, WholeRV, make_variable, tensor, value_of
from ldt_ppl.errors import InputError, UnsupportedModelError
from ldt_ppl.labels import potts, simulation
from ldt_ppl.labels.prior import check_known, count_directions, label_frames
from ldt_ppl.video.grid import Lattice, offsets_of

_FIRST = {0: slice(None), 1: slice(None, -1), -1: slice(1, None)}


def field_of(inputs: Sequence[Any], shape: tuple[int, ...]) -> potts.Field:
    """The kernels' form of a Potts variable's inputs. Four neighbours have no diagonal edges."""
    weights, coupling, mask, known, least, strength = inputs
    if len(weights) > MAX_LAYERS or not ((weights > 0).all() and np.isfinite(weights).all()):
        raise InputError(f"Potts needs one weight above 0 for each of at most {MAX_LAYERS} layers.")
    coupling = coupling * strength
    if not ((coupling >= 0).all() and np.isfinite(coupling).all()):
        raise InputError("Potts has a negative or infinite coupling. Pass a number of 0 or more.")
    if coupling.shape[1:] not in ((), shape) or mask.shape not in ((), shape, shape[-2:]):
        raise InputError(f"Potts needs a coupling and a mask that suit its shape, {shape}.")
    if weights.shape[1:] not in ((), shape):
        raise InputError(f"Potts needs weights that suit its shape, {shape}.")
    inside = np.broadcast_to(mask == 0, shape)
    if (
        least.shape not in ((), weights.shape[:1])
        or np.full(len(weights), least).sum() > inside.sum()
    ):
        raise InputError("Potts needs one least size for each layer, and room for all. Lower them.")
    if known.ndim:
        check_known(known, len(weights), shape[-2:])
    edges = coupling if coupling.ndim > 1 else coupling.reshape(-1, *(1,) * len(shape))
    return potts.make_field(weights, edges, Lattice(inside), known, least)


def is_random(*inputs: Tensor) -> bool:
    """Whether any of them depends on a random variable, or on its value."""
    random = any(v.owner and isinstance(v.owner.op, RandomVariable) for v in ancestors(inputs))
    return random or bool(list(explicit_graph_inputs(inputs)))


def require_constants(*inputs: Tensor) -> None:
    if is_random(*inputs):
        raise UnsupportedModelError(
            "The weights or the edges' couplings of a Potts variable are random. Its normaliser "
            "depends on them and is intractable, so the posterior would be wrong. Make them "
            "constants; only one factor on all couplings, its strength, may be random."
        )


def _log_normalizer(inputs: Sequence[Tensor], shape: Tensor) -> tuple[np.ndarray, np.ndarray]:
    field = field_of([*map(value_of, inputs), 1.0], tuple(value_of(shape)))
    if field.least.any():
        raise UnsupportedModelError(
            "A Potts variable has a random coupling and a least size of its layers, with which its "
            "normaliser can't be measured. Leave out one of them."
        )
    return simulation.log_normalizer(field)


def _filter_labels(
    shape: tuple[int | None, ...], value: Tensor, allow_convert: bool = True
) -> Tensor:
    if not isinstance(value, Variable):
        value = label_frames(value, "labels") if len(shape) == 3 else label_image(value, "labels")
    return TensorType("int16", shape).filter_variable(value, allow_convert)


class PottsRV(WholeRV):
    name = "Potts"
    dtype = "int16"
    parameters = ("weights", "coupling", "mask", "known", "least", "strength")

    def make_node(self, rng: Any, size: Any, *dist_params: Tensor) -> Apply:  # type: ignore[override]
        node = super().make_node(rng, size, *dist_params)
        # pm.do and pm.observe pass labels through this method, which would refuse any but int16.
        # A subclass of the type is no way out: PyTensor's backends look types up by class.
        kind = node.outputs[1].type
        kind.filter_variable = partial(_filter_labels, kind.shape)
        return node

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        return simulation.draw_prior(field_of(args, shape), shape, rng).reshape(shape)


class Potts(Discrete):
    """The Potts distribution of a label image, which favours equal labels at neighbours.

    It has the shape (row, col), and is the prior (2)-(3) of the report. With (time, row, col), each
    label is also coupled to its pixel's in the next frame.

    The logp lacks its constant. If the coupling is one random number, or has a random `strength`,
    the logp includes how that constant changes with it, from a table that takes 3,200 sweeps.
    Nothing else can be random. A draw is the end of 100 sweeps; at a strong coupling it is one flat
    layer, unless layers have a `least` size.

    Parameters
    ----------
    name : str
        The variable's name in the model.
    weights : tensor_like, shape (layer[, row, col])
        The prior weight of each layer, above 0.
    coupling : tensor_like, default 1.0
        The cost in nats of two neighbours that differ: one number, or (direction, row, col) as in
        `LabelPrior`. With time it is one number or (direction, time, row, col), where the last
        direction is the next frame.
    neighbors : {4, 8}, default 4
        The number of neighbours of a pixel within its frame.
    mask : tensor_like of bool, shape ([time, ]row, col), optional
        True for pixels that are left out. Their label is -1.
    known : tensor_like of int, shape (row, col), optional
        The labels that are given, and -1 elsewhere.
    least : tensor_like of int, shape () or (layer,), default 0
        The fewest pixels that a layer may have.
    strength : tensor_like, default 1.0
        A factor on every coupling, which may be random.
    **kwargs
        PyMC's own keywords. One of `dims` and `shape` is needed.

    Raises
    ------
    InputError
        If an argument has the wrong number of axes, or the variable's shape is not given.

    Examples
    --------
    >>> with pm.Model():
    ...     z = ldt.Potts("labels", [1, 1], coupling=0.8, shape=(24, 24))
    """

    rv_type = PottsRV

    @classmethod
    def dist(  # type: ignore[override]
        cls,
        weights: Tensor,
        coupling: Tensor = 1.0,
        *,
        neighbors: int = 4,
        mask: Tensor = None,
        known: Tensor = None,
        least: Tensor = 0,
        strength: Tensor = 1.0,
        shape: Any = None,
        **kwargs: Any,
    ) -> Tensor:
        timed = int(shape is not None and not np.isscalar(shape) and len(tuple(shape)) == 3)
        in_frame = count_directions(neighbors)
        directions = in_frame + timed
        coupling = tensor(coupling, "coupling", (0, 3 + timed))
        strength = tensor(strength, "strength", (0,))
        if not coupling.ndim and is_random(coupling):
            coupling, strength = pt.constant(np.float64(1)), strength * coupling
        if coupling.ndim and coupling.type.shape[0] not in (None, directions):
            raise InputError(f"{neighbors} neighbors need a coupling with {directions} directions.")
        edges = pt.stack([coupling] * directions) if coupling.ndim == 0 else coupling
        edges = pt.specify_shape(edges, (directions, ...))
        if in_frame == 2:
            edges = pt.concatenate([edges[:2], pt.zeros_like(edges[:2]), edges[2:]])
        inputs = [
            tensor(weights, "weights", (1,) if timed else (1, 3)),
            edges,
            tensor(False if mask is None else mask, "mask", (0, 2, 2 + timed), "bool"),
            tensor(-1 if known is None else known, "known", (0, 2), "int16"),
            tensor(least, "least", (0, 1), "int64"),
            strength,
        ]
        return make_variable(PottsRV, inputs, "time, " * timed + "row, col", shape, kwargs)

    def support_point(rv: Tensor, size: Tensor, *inputs: Tensor) -> Tensor:
        """The layers interleaved, so that each starts with a share of every region."""
        weights, _, mask, known, *_, shape = inputs
        mixed = (pt.arange(shape[-2])[:, None] + pt.arange(shape[-1])) % weights.shape[0]
        return pt.broadcast_to(
            pt.where(mask, -1, pt.where(known < 0, mixed, known)), rv.shape
        ).astype("int16")

    def logp(value: Tensor, *inputs: Tensor) -> Tensor:
        weights, coupling, mask, known, least, strength, shape = inputs
        require_constants(*inputs[:5])
        k, inside, coupling = weights.shape[0], value >= 0, coupling * strength
        member = pt.eq(value, pt.shape_padright(pt.arange(k), value.ndim))
        logs = pt.shape_padright(pt.log(weights / weights.sum(axis=0)), member.ndim - weights.ndim)
        total = (member * logs).sum()
        if is_random(strength):
            total -= pt.interp(strength, *_log_normalizer(inputs[:5], shape))
        for direction, offset in enumerate(offsets_of(value.ndim)):
            here, there = (tuple(_FIRST[sign * step] for step in offset) for sign in (1, -1))
            cut = pt.neq(value[here], value[there]) & inside[here] & inside[there]
            beta = coupling[direction]
            total -= (cut * (beta[here] if beta.ndim else beta)).sum()
        allowed = inside & (value < k) & ((known < 0) | pt.eq(value, known))
        valid = pt.where(mask, pt.eq(value, -1), allowed).all()
        valid &= (member.flatten(2).sum(axis=1) >= least).all()
        return check_parameters(
            pt.where(valid, total, -np.inf),
            (weights > 0).all(),
            (coupling >= 0).all(),
            msg="weights > 0, coupling >= 0",
        )
