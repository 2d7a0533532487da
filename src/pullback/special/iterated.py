"""Elementwise functions that are computed by a loop.

Each is written for scalars and runs under `vmap`, so an element waits for the others in its vector
and not for the slowest of all. Recording a loop takes far longer than running it on a few elements,
so the graphs are kept.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from pullback.autodiff.forward import jvp
from pullback.compiler.plan import compiled_graph
from pullback.core.graph import Graph
from pullback.core.handles import array_of, history_of, node_of, spec_of
from pullback.core.modes import modes, switched
from pullback.core.node import Node
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, resolve, wrap
from pullback.ops.shapes.movement import filled, reshaped
from pullback.transforms.control.twins import plans_are_on
from pullback.transforms.vectorize import vmap

Formula = Callable[..., Tensor]


def on_each(formula: Formula, operands: Sequence[Tensor]) -> Tensor:
    """A `formula` for scalars, on each element of operands of one shape."""
    if not operands[0].ndim:
        return formula(*operands)
    results = vmap(formula)(*(reshaped(x, (x.size,)) for x in operands))
    return reshaped(results, operands[0].shape)


def remembered(
    function: Callable[..., Sequence[Tensor]], options: tuple[Any, ...], operands: Sequence[Tensor]
) -> list[Tensor]:
    """`function(*options, *operands)`, which is recorded once for these options and specs.

    It runs as one plan, unless it is being recorded or differentiated.
    """
    graph = _recorded(function, options, tuple(map(spec_of, operands)))
    if modes.recording is None and plans_are_on():
        arrays = [array_of(x) if history_of(x) is None else None for x in map(resolve, operands)]
        if all(array is not None for array in arrays):
            pairs = zip(graph.outputs, compiled_graph(graph)(arrays), strict=True)
            return [wrap(Node(node.spec, array)) for node, array in pairs]
    return graph.replay(operands)


@lru_cache(128)
def _recorded(
    function: Callable[..., Sequence[Tensor]], options: tuple[Any, ...], specs: tuple[Spec, ...]
) -> Graph:
    inputs = [Node(spec) for spec in specs]
    with switched(recording=None, observer=None, autocast=None, site=None, grad_enabled=True):
        return Graph(inputs, list(map(node_of, function(*options, *map(wrap, inputs)))))


def evaluated(formula: Formula, operands: Sequence[Tensor], by: int | None = None) -> Tensor:
    """A `formula` for scalars on each element, or its derivative by the operand at `by`."""
    return remembered(_values_or_slopes, (formula, by), operands)[0]


def _values_or_slopes(formula: Formula, by: int | None, *operands: Tensor) -> list[Tensor]:
    return [on_each(formula if by is None else partial(_slope, formula, by), operands)]


def _slope(formula: Formula, by: int, *operands: Tensor) -> Tensor:
    """It is taken in forward mode, which keeps nothing from the steps of a loop."""
    before, x, after = operands[:by], operands[by], operands[by + 1 :]
    slope: Tensor = jvp(lambda x: formula(*before, x, *after), [x], [filled(spec_of(x), 1)])[1]
    return slope
