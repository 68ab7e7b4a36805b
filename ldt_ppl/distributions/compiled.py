"""Let Numba cache the functions that draw our variables.

A draw is Python code, which PyTensor calls from Numba's object mode. It can't cache that call for
a random variable, so each prior or posterior predictive would compile for seconds. A plain `Op`
with the same inputs and outputs can say that it is always the same.
"""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import numba
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import node_rewriter
from pytensor.link.numba.dispatch import basic

from ldt_ppl.distributions.base import Tensor, WholeRV


class Draw(Op):
    """Maps a generator and the parameters of `variable` to the next generator and a draw."""

    __props__ = ("variable", "kinds")

    def __init__(self, variable: WholeRV, kinds: tuple) -> None:
        self.variable, self.kinds = variable, kinds

    def make_node(self, *inputs: Tensor) -> Apply:
        return Apply(self, inputs, [kind() for kind in self.kinds])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0], outputs[1][0] = _draw(self.variable, inputs)


def _draw(variable: WholeRV, inputs: tuple) -> tuple:
    rng = deepcopy(inputs[0])
    return rng, variable.rng_fn(rng, *inputs[1:], None).astype(variable.dtype, copy=False)


@basic.register_funcify_default_op_cache_key(Draw)
def _compile(op: Draw, node: Apply, **_: Any) -> Callable:
    variable = op.variable
    kinds = numba.types.Tuple([basic.get_numba_type(x.type) for x in node.outputs])

    def call(inputs: tuple) -> tuple:
        return _draw(variable, inputs)

    @basic.numba_njit
    def draw(*inputs: Any) -> tuple:
        with numba.objmode(result=kinds):
            result = call(inputs)
        return result

    return draw


@node_rewriter([WholeRV])
def plain_draws(_: FunctionGraph, node: Apply) -> list[Tensor] | None:
    rng, size, *parameters = node.inputs
    if node.op.batch_ndim(node):
        return None
    kinds = tuple(x.type.clone() if i else x.type for i, x in enumerate(node.outputs))
    return Draw(node.op, kinds).make_node(rng, *parameters).outputs
