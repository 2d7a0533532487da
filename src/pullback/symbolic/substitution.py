"""Putting other things in the place of an expression's variables."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any, overload

import numpy as np

from pullback.autodiff.trace import own_handle
from pullback.core.devices import device_or_cpu
from pullback.core.dtypes import kind_of
from pullback.core.graph import Graph, run_op
from pullback.core.handles import array_of, node_of
from pullback.core.modes import switched
from pullback.core.node import Node, Op, Variable, leaves_behind
from pullback.core.tensor import Tensor, TensorLike, wrap
from pullback.ir.dtypes import INEXACT, complex128, float64, real_part
from pullback.ir.views import Shape
from pullback.ops.operands import as_tensor, common_shape
from pullback.ops.shapes.movement import expanded, filled
from pullback.ops.values.conversion import asarray
from pullback.symbolic.encoding import Reader, Writer
from pullback.symbolic.evaluation import in_precision, replayed_in
from pullback.symbolic.expressions import identity_of
from pullback.symbolic.free_axes import at_sizes
from pullback.transforms.vectorize import vmap

_LARGEST_COMPARED = 1024
"""A larger constant is alike only to itself."""


def _listed(x: Any) -> list[Any]:
    return list(x) if isinstance(x, list | tuple) else [x]


def _stand_in(name: str, value: TensorLike, node: Node, batch: Shape = ()) -> Tensor:
    """`value`, with the dtype of `node` and broadcast to a `batch` of its shape."""
    spec, given = node.spec, as_tensor(value, node.spec.device)
    label = repr(node.name) if isinstance(node, Variable) else "an expression"
    if kind_of(given.dtype) > kind_of(spec.dtype):
        raise TypeError(f"{name}: {label} is {spec.dtype}, and cannot take a {given.dtype} value")
    shape = batch + spec.shape
    pairs = zip(reversed(given.shape), reversed(shape), strict=False)
    if given.ndim > len(shape) or any(size != 1 and size != wanted for size, wanted in pairs):
        raise ValueError(f"{name}: {label} has shape {spec.shape}, got {given.shape}")
    return expanded(asarray(value, spec.dtype, device=spec.device), shape)


def _numbered(nodes: Sequence[Node]) -> dict[Any, int]:
    """A number for each value behind `nodes`. Values that are written alike share theirs."""
    forms: dict[Any, int] = {}
    numbers: dict[Any, int] = {}

    def number(node: Node, form: Any) -> int:
        return numbers.setdefault(identity_of(node), forms.setdefault(form, len(forms)))

    def on_leaf(node: Node) -> int:
        if node.data is None or node.spec.size > _LARGEST_COMPARED:
            return number(node, node)
        return number(node, (node.spec, node.spec.device.backend.to_host(node.data).tobytes()))

    def on_op(op: Op, operands: list[int]) -> list[int]:
        form = op.call.primitive, op.passes_gradients, *op.call.params.items(), *operands
        return [number(node, (form, node.index)) for node in op.results()]

    Graph([], nodes).walk([], on_op, on_leaf)
    return numbers


@overload
def substitute(y: Tensor, replacements: Mapping[Tensor, TensorLike]) -> Tensor: ...
@overload
def substitute(y: Sequence[Tensor], replacements: Mapping[Tensor, TensorLike]) -> list[Tensor]: ...
def substitute(y: Tensor | Sequence[Tensor], replacements: Mapping[Tensor, TensorLike]) -> Any:
    """An expression, or a list of them, with variables or inner expressions replaced all at once.

    A replacement is a value or an expression, and takes the shape and dtype of what it replaces.
    An inner expression is found wherever it is written alike.

    >>> x, t = pb.variable(1.0, "x"), pb.variable(2.0, "t")
    >>> print(pb.substitute(pb.sin(x) * t, {x: t + 1, t: 3}))
    3 * sin(t + 1)
    """
    if not isinstance(replacements, Mapping):
        raise TypeError("substitute: needs a dict of replacements, as in substitute(y, {x: z})")
    if not all(isinstance(x, Tensor) and array_of(x) is None for x in replacements):
        raise TypeError("substitute: can replace variables and expressions, not names or values")
    outputs, olds = (
        [node_of(as_tensor(each)) for each in _listed(y)],
        list(map(node_of, replacements)),
    )
    numbers = _numbered([*outputs, *olds])
    new = {
        numbers[identity_of(old)]: _stand_in("substitute", value, old)
        for old, value in zip(olds, replacements.values(), strict=True)
    }

    def kept(node: Node) -> tuple[Tensor, bool]:
        number = numbers[identity_of(node)]
        return (new[number], True) if number in new else (wrap(node), False)

    def on_op(op: Op, operands: list[tuple[Tensor, bool]]) -> list[tuple[Tensor, bool]]:
        results = list(map(kept, op.results()))
        if not any(is_new for _, is_new in operands) or all(is_new for _, is_new in results):
            return results
        pairs = zip(results, run_op(op, [x for x, _ in operands]), strict=True)
        return [(x if is_replaced else again, True) for (x, is_replaced), again in pairs]

    graph = Graph([], outputs)
    results = [own_handle(x) for x, _ in graph.walk([], on_op, kept)]
    return results if isinstance(y, list | tuple) else results[0]


def lambdify(
    variables: Tensor | Sequence[Tensor], expressions: Tensor | Sequence[Tensor]
) -> Callable[..., Any]:
    """A function from values of the `variables` to those of an expression, or of a list of them.

    It works under `compile`, `grad` and `vmap`. Axes of an argument before those of its variable
    are a batch, and batches broadcast. If an argument has double precision and its variable has
    less, all the work is done in double precision.

    >>> x, t = pb.variable(1.0, "x"), pb.variable(2.0, "t")
    >>> pb.compile(pb.lambdify([x, t], pb.derive(x**3 * t, x)))(pb.tensor(2.0), pb.tensor(0.5))
    tensor(6.)
    """
    nodes = [node_of(x) if isinstance(x, Tensor) else None for x in _listed(variables)]
    inputs = list(dict.fromkeys(node for node in nodes if isinstance(node, Variable)))
    if len(inputs) != len(nodes):
        raise TypeError("lambdify: needs distinct variables, as pb.variable makes, to begin with")
    graph = Graph(inputs, [node_of(as_tensor(each)) for each in _listed(expressions)])
    for leaf in leaves_behind(graph.outputs, graph.ops):
        if leaf.data is None and leaf not in inputs:
            name = repr(leaf.name) if isinstance(leaf, Variable) else "a value of a recording"
            raise ValueError(
                f"lambdify: the expressions use {name}, which is not among the variables. "
                "List it, or give it a value with pb.substitute"
            )
    return _Function(graph, isinstance(expressions, list | tuple))


class _Function:
    def __init__(self, graph: Graph, gives_list: bool) -> None:
        self._graph, self._gives_list = graph, gives_list
        self.__name__ = "lambdified"

    def __call__(self, *values: TensorLike) -> Any:
        inputs = self._graph.inputs
        if len(values) != len(inputs):
            raise TypeError(f"lambdify: needs {len(inputs)} arguments, got {len(values)}")
        graph = self._graph
        if graph.is_sized:
            shapes = [as_tensor(value).shape for value in values]
            own = [(1,) * x.spec.ndim + shape for x, shape in zip(inputs, shapes, strict=True)]
            graph = at_sizes(
                graph, {x: y[len(y) - x.spec.ndim :] for x, y in zip(inputs, own, strict=True)}
            )
        if any(map(_is_more_precise, values, inputs)):
            graph = _in_double(graph)
        results = list(map(own_handle, _on_batch(graph, values)))
        return results if self._gives_list else results[0]

    def __deepcopy__(self, memo: dict[int, Any]) -> "_Function":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        """It is stored as in a graph file, with the variables before the expressions."""
        inputs, nodes = self._graph.inputs, [*self._graph.inputs, *self._graph.outputs]
        if any(node.spec.is_sized for node in inputs):
            raise TypeError("lambdify: a function of variables with free axes cannot be pickled")
        writer = Writer("lambdify")
        described, device = writer.graph(Graph([], nodes)), nodes[0].spec.device if nodes else "cpu"
        blobs = b"".join(writer.blobs)
        return _unpickled, (described, blobs, str(device), len(inputs), self._gives_list)


def _unpickled(described: Any, blobs: bytes, device: str, count: int, gives_list: bool) -> Any:
    with switched(recording=None):
        _, _, nodes = Reader(memoryview(blobs), device=device_or_cpu(device)).graph(described)
    return _Function(Graph(nodes[:count], nodes[count:]), gives_list)


def _on_batch(graph: Graph, values: Sequence[TensorLike]) -> list[Tensor]:
    pairs = list(zip(values, graph.inputs, strict=True))
    shapes = [(as_tensor(value).shape, node.spec.ndim) for value, node in pairs]
    batch = common_shape("lambdify", [shape[: max(len(shape) - own, 0)] for shape, own in shapes])
    arguments = [_stand_in("lambdify", value, node, batch) for value, node in pairs]
    function: Callable[[Sequence[Tensor]], list[Tensor]] = graph.replay
    for _ in batch:
        function = vmap(function)
    return function(arguments)


def _is_more_precise(value: TensorLike, node: Node) -> bool:
    if not isinstance(value, Tensor | np.ndarray | np.generic) or node.spec.dtype not in INEXACT:
        return False
    return value.dtype in (float64, complex128) and real_part(node.spec.dtype) is not float64


@lru_cache(64)
def _in_double(graph: Graph) -> Graph:
    """The same function, in which every float and complex value has double precision."""
    with switched(recording=None, observer=None, grad_enabled=True):
        inputs = [
            Variable(
                x.name,
                node_of(filled(x.spec.like(x.spec.shape, in_precision(x.spec.dtype, float64)), 0)),
            )
            for x in graph.inputs
            if isinstance(x, Variable)
        ]
        return Graph(inputs, list(map(node_of, replayed_in(graph, inputs, float64))))
