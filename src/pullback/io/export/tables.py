"""Plain operations in place of the arrays that NumPy makes from sizes, since a file has no NumPy.

This runs while a case is recorded, so that any guard which it adds is part of that case.
"""

from collections.abc import Callable, Sequence
from typing import Any

import pullback as pb
from pullback.autodiff.trace import Trace
from pullback.core import devices
from pullback.core.arrays import array_from_python, literal
from pullback.core.calls import Call, bind
from pullback.core.graph import Graph
from pullback.core.handles import node_of
from pullback.core.node import Node, Op
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import DType
from pullback.ir.symbols import first_symbol, is_symbol
from pullback.ir.views import Shape
from pullback.ops.values.conversion import cast


def _linspace(*, arguments: tuple[Any, ...], shape: Shape, dtype: DType, device: str) -> Tensor:
    """NumPy's arithmetic, with no comparison of sizes."""
    *numbers, has_endpoint = arguments
    start, stop, count = (literal(each, dtype, devices.device(device)) for each in numbers)
    places = cast(pb.arange(shape[0], device=device), dtype)
    steps = pb.maximum(count - 1 if has_endpoint else count, 1)
    return pb.where(places == steps, stop, places * ((stop - start) / steps) + start)


def _numbers(*, arguments: tuple[Any, ...], shape: Shape, dtype: DType, device: str) -> Tensor:
    """A tensor from nested tuples with symbols. It is made of scalars, as a loop's body needs."""

    def elements(data: Any) -> list[Any]:
        if first_symbol([data]) is None:
            return list(array_from_python(data, dtype).ravel().tolist())
        return [data] if is_symbol(data) else [x for item in data for x in elements(item)]

    place = devices.device(device)
    return pb.stack([literal(x, dtype, place) for x in elements(arguments[0])]).reshape(shape)


TABLES: dict[str, Callable[..., Tensor]] = {"linspace": _linspace, "numbers": _numbers}


def through(function: Callable[..., Any], call: Call) -> tuple[Graph, list[Node]]:
    """The graph of `function` for the call's operands, and the values of its further inputs."""

    def listed(*operands: Tensor) -> list[Tensor]:
        results = function(*operands, **call.params)
        return [results] if isinstance(results, Tensor) else list(results)

    trace = Trace("export", listed, call.operands)
    return trace.graph(), [node_of(tensor) for tensor in trace.captured]


def _rewritten(graph: Graph, inputs: Sequence[Node]) -> list[Node]:
    def on_op(op: Op, operands: list[Node]) -> list[Node]:
        call = op.call
        if call.primitive.name in TABLES:
            return _rewritten(*through(TABLES[call.primitive.name], call))
        params = {name: without_tables(value) for name, value in call.params.items()}
        if any(params[name] is not value for name, value in call.params.items()):
            call = bind(call.primitive, call.operands, params)
        return Op(call, tuple(operands), op.passes_gradients, op.in_reverse, op.site).results()

    return graph.walk(inputs, on_op, lambda constant: constant)


def without_tables(item: Any) -> Any:
    """A graph, or a param that may hold some, with no table in it or in any body."""
    if isinstance(item, Graph):
        return type(item)(item.inputs, _rewritten(item, item.inputs))
    if not isinstance(item, tuple):
        return item
    items = list(map(without_tables, item))
    is_same = all(new is old for new, old in zip(items, item, strict=True))
    return item if is_same else getattr(item, "_make", tuple)(items)
