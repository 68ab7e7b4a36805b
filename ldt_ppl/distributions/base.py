"""What the distributions share: a random variable whose draw is one whole image, path or video."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.ops import ViewOp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.tensor.random.op import RandomVariable

from ldt_ppl.checks import real_array
from ldt_ppl.errors import InputError
from ldt_ppl.params import DIMS
from ldt_ppl.runtime.hooks import allow_object_mode
from ldt_ppl.video.footage import VIDEO_DIMS

type Tensor = Any  # a PyTensor variable, or anything array-like that becomes one

_DIMS = DIMS | dict.fromkeys(["labels", "known", "mask", "scales", "seen"], VIDEO_DIMS)
_DIMS["coupling"] = ("direction", "row", "col")
_DIMS["states"] = ("layer", "row", "col", "time", "state")


class WholeRV(RandomVariable):
    """Its inputs are `parameters`, in that order, and then the shape of a draw."""

    name: str
    parameters: ClassVar[tuple[str, ...]]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._print_name = (self.name, rf"\operatorname{{{self.name}}}")
        allow_object_mode(self.name)

    def draw(self, rng: np.random.Generator, shape: tuple[int, ...], *args: Any) -> np.ndarray:
        raise NotImplementedError

    def rng_fn(self, rng: np.random.Generator, *args: Any, **kwargs: Any) -> np.ndarray:
        *parameters, shape, size = args
        if size or np.ndim(shape) > 1:
            raise InputError(f"{self.name} has no batch axes. Use pm.draw(variable, draws=...).")
        return self.draw(rng, tuple(shape), *parameters)

    def _supp_shape_from_params(self, dist_params: Any, param_shapes: Any = None) -> list[Tensor]:
        return [dist_params[-1][axis] for axis in range(self.ndim_supp)]


def tensor(value: Tensor, name: str, ndims: Sequence[int], dtype: str | None = "float64") -> Tensor:
    """A PyTensor variable with one of the allowed numbers of axes. One given stays itself."""
    if not isinstance(value, Variable):
        value = pt.constant(
            np.array(real_array(value, name, _DIMS.get(name, ())), dtype, order="C")
        )
    if value.ndim not in ndims:
        raise InputError(
            f"{name} has {value.ndim} axes. Pass an array with {' or '.join(map(str, ndims))}."
        )
    return value


def make_variable(
    op: type[WholeRV],
    parameters: Sequence[Tensor],
    axes: str,
    shape: Sequence[Tensor] | None,
    options: dict[str, Any],
) -> Tensor:
    """The variable of `op`, whose draws have the comma-separated `axes`."""
    ndim = len(axes.split(","))
    if (
        shape is None
        or np.isscalar(shape)
        or len(tuple(shape)) != ndim
        or options.pop("size", None)
    ):
        raise InputError(f"{op.name} is one array, ({axes}). Give these axes as dims= or shape=.")
    inputs = [*parameters, pt.stack([pt.as_tensor(size).astype("int64") for size in shape])]
    cores = [",".join(f"d{i}_{a}" for a in range(value.ndim)) for i, value in enumerate(inputs)]
    signature = f"({'),('.join(cores)})->({axes.replace(' ', '')})"
    with_rng = options.pop("return_next_rng", False)
    rng = options.pop("rng", None) or pt.random.shared_rng(seed=None)
    if options:
        raise InputError(f"{op.name} takes no {', '.join(options)}. Leave it out.")
    next_rng, variable = op(signature=signature)(*inputs, rng=rng, return_next_rng=True)
    return (next_rng, variable) if with_rng else variable


def parameters_of(rv: Tensor) -> dict[str, Tensor]:
    """The inputs of one of our variables, looking through the view of any Deterministic."""

    def origin(variable: Tensor) -> Tensor:
        while variable.owner and isinstance(variable.owner.op, ViewOp):
            variable = variable.owner.inputs[0]
        return variable

    op = rv.owner.op
    return dict(zip(op.parameters, map(origin, op.dist_params(rv.owner)), strict=False))


def value_of(value: Tensor) -> np.ndarray:
    """The present value of an array, a constant, data or a function of those."""
    if isinstance(value, SharedVariable):
        return value.get_value(borrow=True)
    return np.asarray(value.eval(mode="FAST_COMPILE") if isinstance(value, Variable) else value)
