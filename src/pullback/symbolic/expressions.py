"""Expressions: variables, and their derivatives."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, overload

from pullback.autodiff.reverse import Pullback, watched
from pullback.compiler.simplify import tidied
from pullback.core.arrays import concrete
from pullback.core.devices import DeviceLike
from pullback.core.dispatch import compose, link
from pullback.core.dtypes import DTypeLike
from pullback.core.graph import Graph
from pullback.core.handles import array_of, history_of, node_of, set_history, spec_of
from pullback.core.modes import modes, switched
from pullback.core.node import Node, Op, Variable, leaves_behind
from pullback.core.tensor import Tensor, TensorLike, wrap
from pullback.ir.dtypes import INEXACT
from pullback.ops.elementwise.arithmetic import MULTIPLY, SMOOTH_SQUARES, SQUARE, smooth_square
from pullback.ops.operands import ShapeLike, as_axes, as_tensor
from pullback.ops.shapes.movement import filled
from pullback.symbolic.elements import alias, readable
from pullback.symbolic.free_axes import make_free

Sweep = Callable[[Sequence[Tensor], Tensor], list[Tensor]]


def variable(
    data: TensorLike,
    name: str,
    *,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    free_axes: ShapeLike = (),
) -> Tensor:
    """A named value. Operations on it compute nothing, and build an expression instead.

    Along its `free_axes`, `.set()` takes a value of any size, and expressions follow that.

    >>> x = pb.variable([1.0, 2.0], "x")
    >>> print(pb.sin(x) * x)
    sin(x) * x
    """
    if not isinstance(name, str) or not name:
        raise TypeError(f"variable: needs data and then a name, got the name {name!r:.60}")
    node = Variable(name, concrete(Tensor(data, dtype, device), "makes a variable of a value"))
    if axes := as_axes("variable", free_axes, node.spec.ndim):
        make_free(node, axes)
    return wrap(node)


def identity_of(node: Node) -> Any:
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
    found: Tensor | list[Tensor] = derivatives("derive", y, x, _gradients)
    return found


def derivatives(
    name: str, y: TensorLike, x: Tensor | Sequence[Tensor], sweep: Sweep, *, is_table: bool = False
) -> Any:
    """What `sweep` makes of `y`, by the expression `x` or by each of a list, tidied for reading."""
    targets = list(x) if isinstance(x, list | tuple) else [x]
    nodes = [_target(name, target) for target in targets]
    with switched(recording=None, grad_enabled=True):
        graph = Graph([], [node_of(as_tensor(y))])
        _warn_of_namesakes(name, graph, nodes)
        marker = alias(graph.outputs[0]).op
        assert marker is not None
        since = marker.order
        inputs, output = _taped(graph, nodes)
        found = tidied(list(map(node_of, sweep(inputs, output))), since)
        found = [readable(node, since, is_table=is_table) for node in found]
        results = [wrap(alias(node)) for node in found]
    return results if isinstance(x, list | tuple) else results[0]


def _target(name: str, target: object) -> Node:
    if not isinstance(target, Tensor) or array_of(target) is not None:
        raise TypeError(
            f"{name}: needs a variable or an expression to derive by, got a plain value. "
            "Make it with pb.variable(data, name), or use pb.grad"
        )
    if target.dtype not in INEXACT:
        raise TypeError(f"{name}: cannot derive by a {target.dtype} value. Make it a float")
    op = node_of(target).op
    # While recording, a product reads through these, so the path from their result may be gone.
    if modes.recording is not None and op is not None and op.call.primitive in SMOOTH_SQUARES:
        raise modes.recording.refuse(
            f"{name} is by a result of abs, norm or std", "Use pb.grad instead."
        )
    return node_of(target)


def _gradients(inputs: Sequence[Tensor], y: Tensor) -> list[Tensor]:
    # The seed is an expression too, or the first rules would compute arrays of constants.
    return Pullback(inputs, [y])([wrap(alias(node_of(filled(spec_of(y), 1))))])


def _warn_of_namesakes(name: str, graph: Graph, targets: Sequence[Node]) -> None:
    present = {
        leaf for leaf in leaves_behind(graph.outputs, graph.ops) if isinstance(leaf, Variable)
    }
    names = {leaf.name for leaf in present}
    for target in targets:
        if isinstance(target, Variable) and target not in present and target.name in names:
            warnings.warn(
                f"{name}: the expression uses another variable named {target.name!r}, not this "
                "one, so the derivative is zero. Use x.set(values) to give a variable new values",
                stacklevel=4,
            )


def _taped(graph: Graph, targets: Sequence[Node]) -> tuple[list[Tensor], Tensor]:
    """Lays a tape over the graph's own nodes, and returns the targets and the output on it."""
    wanted = set(map(identity_of, targets))
    met: dict[Any, Tensor] = {}

    def meet(tensor: Tensor) -> Tensor:
        key = identity_of(node_of(tensor))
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
    return [meet(wrap(node)) for node in targets], y
