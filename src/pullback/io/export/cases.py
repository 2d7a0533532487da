"""A recording for some sizes, and whether its graph would do for another's too."""

from collections.abc import Mapping
from functools import partial
from hashlib import blake2b
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pullback.core.arrays import to_numpy
from pullback.core.calls import Call
from pullback.core.graph import Graph
from pullback.core.node import Node, Op
from pullback.core.tensor import Tensor, constant
from pullback.io.export.formulas import Formulas, evaluate
from pullback.io.export.probes import Sizes
from pullback.ir.scopes import Scope
from pullback.ir.substitution import Substitution
from pullback.ir.symbols import is_symbol
from pullback.ops.values.conversion import CAST

_ONLY_REARRANGE = ("reshape", "copy", "identity", "barrier", "broadcast")


class Case(NamedTuple):
    """One recording. The inputs of `graph` are the arguments' tensors, and then `weights`."""

    sizes: list[Any]
    """The symbols for the free axes, or their values where those are fixed."""
    tied: list[Any]
    """The same, with each that the guards tie to earlier ones, or fix, replaced by that."""
    example: Sizes
    formulas: Formulas
    graph: Graph
    recorded: Graph
    """The graph before it was rewritten for a format."""
    weights: list[str]
    results: Any

    def covers(self, sizes: Sizes) -> bool:
        return evaluate(self.formulas.rows, sizes) is not None

    def fixed(self) -> set[int]:
        """The positions of the sizes for which this case takes one value alone."""
        return {at for at, size in enumerate(self.tied) if not is_symbol(size)}

    def serves(self, other: "Case", constants: Mapping[str, Tensor] | None = None) -> bool:
        """Whether this graph computes the same as that of `other`, for all the sizes of that.

        The weights among `constants` are compared by value, since what is a weight at fixed sizes
        may be computed from symbols, as the result of `linspace` is.
        """
        pairs = zip(self.sizes, other.tied, strict=True)
        if any(not is_symbol(own) and _key(own) != _key(size) for own, size in pairs):
            return False
        try:
            graph, theirs = (Substitution(other.tied)(case.graph) for case in (self, other))
        except (ValueError, TypeError, IndexError, ArithmeticError):
            return False
        numbering = _Numbering(constants or {})
        arguments = range(len(graph.inputs) - len(self.weights))
        found = numbering.outputs(graph, [*arguments, *self.weights])
        return found == numbering.outputs(theirs, [*arguments, *other.weights])


def tied_sizes(scope: Scope) -> list[Any]:
    tied: list[Any] = []
    for at, size in enumerate(scope.sizes):
        tied.append(Substitution(tied)(scope.solved[at]) if at in scope.solved else size)
    return tied


def merged(cases: list[Case]) -> list[list[Case]]:
    """The cases in groups, for all of which the graph of the group's first is right."""
    groups: list[list[Case]] = []
    for case in cases:
        if group := next((each for each in groups if each[0].serves(case)), None):
            group.append(case)
        else:
            groups.append([case])
    return groups


def _key(item: Any) -> Any:
    """Equal only for equal expressions. Comparing symbols themselves would compare values."""
    if is_symbol(item):
        return "symbol", item.number
    return tuple(map(_key, item)) if isinstance(item, tuple | list) else item


def _keeps_order(call: Call) -> bool:
    """Whether the result has just the elements of the operand, in their order."""
    name = call.primitive.name
    if name == "transpose":
        moved = [axis for axis in call.params["order"] if _key(call.operands[0].shape[axis]) != 1]
        return moved == sorted(moved)
    if name == "slice" and any(_key(step) != 1 for _, _, step in call.params["bounds"]):
        return False
    is_view = name in (*_ONLY_REARRANGE, "slice")
    return is_view and _key(call.operands[0].size) == _key(call.results[0].size)


class _Numbering:
    """Gives one number to the values, in any graphs, that hold the same elements in one order."""

    def __init__(self, constants: Mapping[str, Tensor]) -> None:
        self._constants = constants
        self._numbers: dict[Any, int] = {}
        self._arrays: dict[int, NDArray[Any]] = {}
        """The elements of the values that are known."""

    def _number(self, *key: Any) -> int:
        return self._numbers.setdefault(key, len(self._numbers))

    def outputs(self, graph: Graph, inputs: list[Any]) -> list[Any]:
        """The number and the shape of each output, given a name for each input."""
        return self._outputs(graph, list(map(self._on_input, inputs)), 0)

    def _outputs(self, graph: Graph, inputs: list[int], depth: int) -> list[Any]:
        numbers = graph.walk(inputs, partial(self._on_op, depth), self._on_constant)
        return [
            (at, _key(node.spec.shape)) for at, node in zip(numbers, graph.outputs, strict=True)
        ]

    def _known(self, array: NDArray[Any]) -> int:
        number = self._number(array.dtype, blake2b(array.tobytes()).digest())
        self._arrays[number] = array
        return number

    def _on_input(self, name: Any) -> int:
        if name in self._constants:
            return self._known(to_numpy(self._constants[name]))
        return self._number("input", name)

    def _on_constant(self, node: Node) -> int:
        return self._known(to_numpy(constant(node)))

    def _on_op(self, depth: int, op: Op, operands: list[int]) -> list[int]:
        call = op.call
        if _keeps_order(call):
            return operands
        if call.primitive is CAST and operands[0] in self._arrays:
            with np.errstate(all="ignore"):
                return [self._known(CAST.twin(np, self._arrays[operands[0]], **call.params))]
        read = list(zip(operands, (_key(spec.shape) for spec in call.operands), strict=True))
        # What a body reads unchanged counts where it is used, so it may also be computed there.
        outer: list[int] = []
        if loop := call.params.get("loop"):
            outer = loop.parts(operands)[2]
            del read[loop.carried + loop.sliced : len(loop.body.inputs)]
        elif call.primitive.name == "branch":
            outer, read = operands[1:], read[:1]
        params = [(name, self._param(value, outer, depth)) for name, value in call.params.items()]
        key = call.primitive, *params, *read
        return [self._number(*key, index) for index in range(len(call.results))]

    def _param(self, value: Any, outer: list[int], depth: int) -> Any:
        if isinstance(value, Graph):
            own = [self._number("local", depth, at) for at in range(len(value.inputs) - len(outer))]
            return tuple(self._outputs(value, [*own, *outer], depth + 1))
        if isinstance(value, tuple):
            return tuple(self._param(item, outer, depth) for item in value)
        return _key(value)
