"""Variables that take values of any size along some axes, which are symbols in their shapes."""

import operator
from collections.abc import Mapping, Sequence

from pullback.core.graph import Graph
from pullback.core.node import Node, Variable
from pullback.ir.scopes import Scope, sizes_behind
from pullback.ir.substitution import Substitution
from pullback.ir.symbols import SMALLEST, Symbol
from pullback.ir.views import Shape

_scope = Scope(prints_names=True)
"""All variables share it, since any two may meet in an expression."""

_owners: list[tuple[Variable, int]] = []
"""The variable and the axis of each of the scope's sizes."""


class _Sizes(dict[int, int]):
    """Looks a size up in its variable's value, and so collects those that a graph uses."""

    def __missing__(self, position: int) -> int:
        variable, axis = _owners[position]
        return self.setdefault(position, variable.value.spec.shape[axis])


def make_free(variable: Variable, axes: Sequence[int]) -> None:
    shape = list(variable.spec.shape)
    if any(shape[axis] < SMALLEST for axis in axes):
        raise ValueError(f"variable: a free axis needs 2 or more elements at first, got {shape}")
    for axis in axes:
        shape[axis] = _scope.size(shape[axis])
        _owners.append((variable, axis))
    variable.spec = variable.spec.like(tuple(shape))


def at_sizes(graph: Graph, shapes: Mapping[Node, Shape] | None = None) -> Graph:
    """The graph for these shapes of its variables, or else for those of their values."""
    if not (graph.is_sized or any(node.spec.is_sized for node in graph.outputs)):
        return graph
    known, owners = shapes or {}, enumerate(_owners)
    given = _Sizes({at: known[x][axis] for at, (x, axis) in owners if x in known})
    substitute = Substitution(given)  # type: ignore[arg-type]
    result, guards = substitute(graph), filter(_binds, list(_scope.guards.values()))
    for guard in guards:
        if sizes_behind(guard) <= given.keys() and substitute(guard) != guard.value:
            raise ValueError(
                f"an expression on these variables was built for sizes where {guard} is "
                f"{guard.value}. Make new variables for sizes {list(given.values())}"
            )
    return result


def _binds(guard: Symbol) -> bool:
    """Equal sizes allow shortcuts. What was built for unequal ones checks itself again."""
    if guard.function is operator.eq:
        return bool(guard.value)
    return not (guard.function is operator.lt and guard.arguments[0].least == 0)


def present_sizes() -> list[int]:
    """The sizes along all free axes."""
    return [variable.value.spec.shape[axis] for variable, axis in _owners]
