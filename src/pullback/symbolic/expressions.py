"""Expressions: variables, their derivatives, and their values."""

import warnings
import weakref
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from pullback.autodiff.reverse import Pullback, watched
from pullback.backends import settings
from pullback.compiler.simplify import tidied
from pullback.core.arrays import concrete, escaped
from pullback.core.calls import bind
from pullback.core.devices import DeviceLike
from pullback.core.dispatch import compose, dispatch, link
from pullback.core.dtypes import DTypeLike, as_dtype
from pullback.core.graph import Graph
from pullback.core.handles import array_of, history_of, node_of, set_history, spec_of
from pullback.core.modes import modes, switched
from pullback.core.node import Node, Op, Variable, leaves_behind, ops_behind
from pullback.core.primitive import NATIVE_FROM
from pullback.core.tensor import Tensor, TensorLike, constant, wrap
from pullback.ir.dtypes import COMPLEX, FLOAT, INEXACT, DType, complex_of, real_part
from pullback.ops.elementwise.arithmetic import MULTIPLY, SMOOTH_SQUARES, SQUARE, smooth_square
from pullback.ops.operands import as_tensor
from pullback.ops.shapes.movement import filled
from pullback.ops.values.conversion import IDENTITY, astype, cast


def variable(
    data: TensorLike, name: str, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Tensor:
    """A named value. Operations on it compute nothing, and build an expression instead.

    >>> x = pb.variable([1.0, 2.0], "x")
    >>> print(pb.sin(x) * x)
    sin(x) * x
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"variable: needs data and then a name, got the name {name!r:.60}")
    return wrap(
        Variable(name, concrete(Tensor(data, dtype, device), "makes a variable of a value"))
    )


def _identity_of(node: Node) -> Any:
    return node if node.op is None else (node.op, node.index)


@overload
def derive(y: TensorLike, x: Tensor) -> Tensor: ...
@overload
def derive(y: TensorLike, x: Sequence[Tensor]) -> list[Tensor]: ...
def derive(y: TensorLike, x: Tensor | Sequence[Tensor]) -> Tensor | list[Tensor]:
    """The gradient of `sum(y)` by `x`, as an expression. It is zero if `y` does not use `x`.

    `x` is a variable, an inner expression, or a list of those.

    >>> x = pb.variable([1.0, 2.0], "x")
    >>> print(pb.derive(pb.sin(x) * x, x))
    sin(x) + x * cos(x)
    """
    targets = list(x) if isinstance(x, list | tuple) else [x]
    for target in targets:
        if not isinstance(target, Tensor) or array_of(target) is not None:
            raise TypeError(
                "derive: needs a variable or an expression to derive by, got a plain value. "
                "Make it with pb.variable(data, name), or use pb.grad"
            )
        if target.dtype not in INEXACT:
            raise TypeError(f"derive: cannot derive by a {target.dtype} value. Make it a float")
        op = node_of(target).op
        # While recording, a product reads through these, so the path from their result may be gone.
        if modes.recording is not None and op is not None and op.call.primitive in SMOOTH_SQUARES:
            raise modes.recording.refuse(
                "derive is by a result of abs, norm or std", "Use pb.grad instead."
            )
    nodes = [node_of(target) for target in targets if isinstance(target, Tensor)]
    with switched(recording=None, grad_enabled=True):
        graph = Graph([], [node_of(as_tensor(y))])
        _warn_of_namesakes(graph, nodes)
        since = _alias(graph.outputs[0]).order
        gradients = tidied(_gradients(graph, nodes), since)
        results = [wrap(_alias(node).results()[0]) for node in gradients]
    return results if isinstance(x, list | tuple) else results[0]


def _alias(node: Node) -> Op:
    """An op whose result is an expression of its own, with the value of `node`."""
    return Op(bind(IDENTITY, [node.spec], {}), (node,))


def _warn_of_namesakes(graph: Graph, targets: Sequence[Node]) -> None:
    present = {
        leaf for leaf in leaves_behind(graph.outputs, graph.ops) if isinstance(leaf, Variable)
    }
    names = {leaf.name for leaf in present}
    for target in targets:
        if isinstance(target, Variable) and target not in present and target.name in names:
            warnings.warn(
                f"derive: the expression uses another variable named {target.name!r}, not this "
                "one, so the derivative is zero. Use x.set(values) to give a variable new values",
                stacklevel=3,
            )


def _gradients(graph: Graph, targets: Sequence[Node]) -> list[Node]:
    """Lays a tape over the graph's own nodes, and sweeps it."""
    wanted = set(map(_identity_of, targets))
    met: dict[Any, Tensor] = {}

    def meet(tensor: Tensor) -> Tensor:
        key = _identity_of(node_of(tensor))
        return met.setdefault(key, watched(tensor)) if key in wanted else tensor

    def on_op(op: Op, operands: list[Tensor]) -> list[Tensor]:
        call, results = op.call, [wrap(node) for node in op.results()]
        is_linked = any(history_of(operand) is not None for operand in operands)
        if is_linked and op.passes_gradients and call.is_differentiable:
            is_product = call.primitive in (MULTIPLY, SQUARE)
            if is_product and (smooth := smooth_square(operands[0], operands[-1])) is not None:
                set_history(results[0], history_of(smooth))
            elif call.primitive.has_composition and not call.primitive.has_reverse:
                for result, composed in zip(results, compose(call, operands), strict=True):
                    set_history(result, history_of(composed))
            else:
                link(call, operands, results)
        return [meet(result) for result in results]

    (y,) = graph.walk([], on_op, lambda node: meet(wrap(node)))
    # The seed is an expression too, or the first rules would compute arrays of constants.
    (ones,) = _alias(node_of(filled(spec_of(y), 1))).results()
    gradients = Pullback(list(met.values()), [y])([wrap(ones)])
    found = dict(zip(met, gradients, strict=True))
    return [node_of(found.get(_identity_of(node), filled(node.spec, 0))) for node in targets]


class _Evaluation:
    """Expressions in a working precision, as a function of their variables."""

    def __init__(self, nodes: Sequence[Node], dtype: DType | None) -> None:
        leaves = leaves_behind(nodes, ops_behind(nodes))
        self.variables = [leaf for leaf in leaves if isinstance(leaf, Variable)]
        if any(leaf.data is None and not isinstance(leaf, Variable) for leaf in leaves):
            raise escaped()
        graph = Graph(self.variables, nodes)
        graph = graph if dtype is None else _in_dtype(graph, dtype)
        calls = [op.call for op in graph.ops]
        work = sum(call.primitive.work(call.operands, call.results, call.params) for call in calls)
        self.run: Callable[[Sequence[Tensor]], list[Tensor]] = graph.replay
        if work >= 4 * NATIVE_FROM or settings.kernels == "native":
            from pullback.compiler.plan import Runner

            self.run = Runner(graph)


def _in_dtype(graph: Graph, dtype: DType) -> Graph:
    """The same expressions with results of `dtype`, computed in its precision if it has one."""

    def working(old: Any) -> Any:
        if dtype not in INEXACT or not isinstance(old, np.dtype):
            return old
        return real_part(dtype) if old in FLOAT else complex_of(dtype) if old in COMPLEX else old

    def converted(node: Node) -> Tensor:
        return cast(wrap(node), working(node.spec.dtype))

    def on_op(op: Op, operands: list[Tensor]) -> list[Tensor]:
        if any(isinstance(param, Graph) for param in op.call.params.values()):
            # A recorded branch or loop body keeps the precision that it was recorded in.
            operands = [
                cast(x, spec.dtype) for x, spec in zip(operands, op.call.operands, strict=True)
            ]
        params = {name: working(value) for name, value in op.call.params.items()}
        return [
            converted(node_of(result)) for result in dispatch(op.call.primitive, operands, params)
        ]

    results = graph.walk([converted(node) for node in graph.inputs], on_op, converted)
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
    key = (settings.kernels, str(wanted), *nodes)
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
