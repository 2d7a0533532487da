"""The values of expressions."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from pullback.backends import settings
from pullback.core.arrays import escaped
from pullback.core.dispatch import dispatch
from pullback.core.dtypes import DTypeLike, as_dtype
from pullback.core.graph import Graph, as_recorded
from pullback.core.handles import node_of
from pullback.core.modes import modes, switched
from pullback.core.node import Node, Op, Variable, leaves_behind, ops_behind
from pullback.core.primitive import NATIVE_FROM
from pullback.core.tensor import Tensor, constant, wrap
from pullback.ir.dtypes import COMPLEX, FLOAT, INEXACT, DType, complex_of, real_part
from pullback.ops.operands import as_tensor
from pullback.ops.values.conversion import astype, cast
from pullback.symbolic.free_axes import at_sizes, present_sizes


class _Evaluation:
    """Expressions in a working precision, as a function of their variables."""

    def __init__(self, nodes: Sequence[Node], dtype: DType | None) -> None:
        leaves = leaves_behind(nodes, ops_behind(nodes))
        self.variables = [leaf for leaf in leaves if isinstance(leaf, Variable)]
        if any(leaf.data is None and not isinstance(leaf, Variable) for leaf in leaves):
            raise escaped()
        graph = at_sizes(Graph(self.variables, nodes))
        graph = graph if dtype is None else _in_dtype(graph, dtype)
        calls = [op.call for op in graph.ops]
        work = sum(call.primitive.work(call.operands, call.results, call.params) for call in calls)
        self.run: Callable[[Sequence[Tensor]], list[Tensor]] = graph.replay
        if work >= 4 * NATIVE_FROM or settings.kernels == "native":
            from pullback.compiler.plan import Runner

            self.run = Runner(graph)


def in_precision(old: Any, dtype: DType) -> Any:
    """A float or complex dtype in the precision of `dtype`, if that has one. Others stay."""
    if dtype not in INEXACT or not isinstance(old, np.dtype):
        return old
    return real_part(dtype) if old in FLOAT else complex_of(dtype) if old in COMPLEX else old


def replayed_in(graph: Graph, inputs: Sequence[Node], dtype: DType) -> list[Tensor]:
    """The graph's outputs for these inputs, computed in the precision of `dtype`."""

    def converted(node: Node) -> Tensor:
        return cast(wrap(node), in_precision(node.spec.dtype, dtype))

    def on_op(op: Op, operands: list[Tensor]) -> list[Tensor]:
        if any(isinstance(param, Graph) for param in op.call.params.values()):
            # A recorded branch or loop body keeps the precision that it was recorded in.
            operands = [
                cast(x, spec.dtype) for x, spec in zip(operands, op.call.operands, strict=True)
            ]
        params = {name: in_precision(value, dtype) for name, value in op.call.params.items()}
        with as_recorded(op):
            results = dispatch(op.call.primitive, operands, params)
        return [converted(node_of(result)) for result in results]

    return graph.walk(list(map(converted, inputs)), on_op, converted)


def _in_dtype(graph: Graph, dtype: DType) -> Graph:
    """The same expressions with results of `dtype`, computed in its precision if it has one."""
    results = replayed_in(graph, graph.inputs, dtype)
    is_float = dtype in FLOAT
    results = [y if is_float and y.dtype in COMPLEX else astype(y, dtype) for y in results]
    return Graph(graph.inputs, [node_of(result) for result in results])


_evaluations: dict[int, tuple[Any, _Evaluation]] = {}
"""The latest evaluation that each live handle was the first expression of."""


@overload
def evaluate(y: Tensor, dtype: DTypeLike | None = None) -> NDArray[Any]: ...
@overload
def evaluate(y: Sequence[Tensor], dtype: DTypeLike | None = None) -> list[NDArray[Any]]: ...
def evaluate(y: Tensor | Sequence[Tensor], dtype: DTypeLike | None = None) -> Any:
    """The values of an expression, or of a list of them, as NumPy arrays.

    With a float `dtype` the work is done in that precision. With another, the result is converted.

    >>> x = pb.variable([1.0, 2.0], "x")
    >>> pb.evaluate(x * x, dtype=int)
    array([1, 4])
    """
    if modes.recording is not None:
        raise modes.recording.refuse(
            "the function calls evaluate, whose result a later call could not compute",
            "Evaluate outside it, and pass the result as an argument.",
        )
    tensors = [as_tensor(each) for each in (y if isinstance(y, list | tuple) else [y])]
    if not tensors:
        return []
    wanted = None if dtype is None else as_dtype(dtype)
    nodes, owner = [node_of(tensor) for tensor in tensors], id(tensors[0])
    key = (settings.kernels, str(wanted), present_sizes(), *nodes)
    with switched(recording=None, grad_enabled=False):
        known, evaluation = _evaluations.get(owner, (None, None))
        if evaluation is None:
            weakref.finalize(tensors[0], _evaluations.pop, owner, None)
        if evaluation is None or known != key:
            evaluation = _Evaluation(nodes, wanted)
            _evaluations[owner] = key, evaluation
        results = evaluation.run([constant(each.value) for each in evaluation.variables])
        arrays = [result.numpy().copy() for result in results]
    return arrays if isinstance(y, list | tuple) else arrays[0]
