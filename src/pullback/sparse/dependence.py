"""The pattern of a Jacobian, from following the dependence of each value through a graph."""

from collections.abc import Sequence
from contextlib import suppress
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from pullback.autodiff.attach import ATTACH, Rule
from pullback.autodiff.trace import Trace
from pullback.core.arrays import to_numpy
from pullback.core.calls import Call, bind
from pullback.core.control import Branching, Loop, Looping
from pullback.core.dispatch import compose
from pullback.core.graph import Graph
from pullback.core.handles import node_of
from pullback.core.modes import modes, switched
from pullback.core.node import Node, Op, leaves_behind
from pullback.core.tensor import Tensor, constant
from pullback.ir.dtypes import INEXACT
from pullback.ops.shapes.movement import RESHAPE
from pullback.ops.shapes.slicing import SLICE, whole
from pullback.sparse import checks
from pullback.sparse.incidence import MOST_ENTRIES, Dependence, UnknownIndices, through, through_all
from pullback.sparse.structure import Indices
from pullback.transforms.control.masking import STAND_IN


class _Value(NamedTuple):
    """How to compute a value, should it be needed as an index, and its dependence, if any."""

    node: Node
    dependence: Dependence = None


class _Unknown(Node):
    """Stands for a value that differs from point to point."""


def dependence_of(trace: Trace) -> Dependence:
    """The dependence of a traced function's first output on its only input."""
    return _Follower().matrices(trace, 1)[0]


class _Follower:
    def __init__(self, open_rules: frozenset[str] = frozenset()) -> None:
        self._open_rules = open_rules

    def matrices(self, trace: Trace, count: int) -> list[Dependence]:
        """Each output's dependence on the first `count` inputs, whose elements are joined."""
        sparse = checks.scipy_module("jacobian", "sparse")
        starts = np.cumsum([0, *(node.spec.size for node in trace.inputs[:count])]).tolist()
        values = [_Value(_Unknown(node.spec)) for node in trace.inputs]
        for at, (node, _) in enumerate(values[:count]):
            own = sparse.eye_array(node.spec.size, starts[-1], k=starts[at], dtype=bool)
            values[at] = _Value(node, own.tocsr() if node.spec.dtype in INEXACT else None)
        return [
            sparse.csr_array((node.spec.size, starts[-1]), dtype=bool) if found is None else found
            for node, found in self._of_trace(trace, values)
        ]

    def _of_trace(self, trace: Trace, inputs: Sequence[_Value]) -> list[_Value]:
        return self._of_graph(
            trace.graph(), [*inputs, *(_Value(node_of(x)) for x in trace.captured)]
        )

    def _of_graph(self, graph: Graph, inputs: Sequence[_Value]) -> list[_Value]:
        return graph.walk(inputs, self._of_op, _Value)

    def _of_op(self, op: Op, operands: list[_Value]) -> list[_Value]:
        call = op.call
        if call.primitive is STAND_IN:  # It changes only elements whose results are thrown away.
            return [operands[1]]
        nodes = Op(call, tuple(operand.node for operand in operands)).results()
        is_reached = any(operand.dependence is not None for operand in operands)
        if not (is_reached and op.passes_gradients and call.is_differentiable):
            return list(map(_Value, nodes))
        try:
            found = self._of_call(call, operands)
        except OverflowError:
            raise ValueError(
                f"jacobian: is not sparse. {call.primitive} ties together more than "
                f"{MOST_ENTRIES:,} pairs of elements, at {op.site}. Use pb.jvp for products with "
                "it, or pass its pattern if that is sparse after all"
            ) from None
        pairs = zip(nodes, found, strict=True)
        return [_Value(node, each if node.spec.dtype in INEXACT else None) for node, each in pairs]

    def _of_call(self, call: Call, operands: list[_Value]) -> list[Dependence]:
        primitive = call.primitive
        if isinstance(primitive, Looping):
            return self._of_loop(call.params["loop"], operands)
        if isinstance(primitive, Branching):
            branches = [self._of_graph(body, operands[1:]) for body in call.params["bodies"]]
            return _unions([[value.dependence for value in branch] for branch in branches])
        reached = {at: x.dependence for at, x in enumerate(operands) if x.dependence is not None}
        if primitive is ATTACH:
            if call.params["rule"].name not in self._open_rules:
                return self._of_rule(call, operands)
        else:
            with suppress(UnknownIndices):
                found = [
                    through(call, at, dependence, lambda at: _integers(operands[at].node))
                    for at, dependence in reached.items()
                ]
                if all(each is not None for each in found):
                    return _unions(found)
            if primitive.has_composition:
                trace = Trace("jacobian", lambda *inputs: compose(call, inputs), call.operands)
                return [value.dependence for value in self._of_trace(trace, operands)]
        return _unions([through_all(call, *pair) for pair in reached.items()])

    def _of_loop(self, loop: Loop, operands: list[_Value]) -> list[Dependence]:
        carry, sequences, fixed = loop.parts(operands)
        if not isinstance(loop.length, int):
            return self._of_any_steps(loop, operands)
        steps: dict[int, list[_Value]] = {}
        for at in range(loop.length)[:: -1 if loop.reverse else 1]:
            slices = [_slice(sequence, at) for sequence in sequences]
            results = self._of_graph(loop.body, [*carry, *slices, *fixed])
            carry, steps[at] = results[: loop.carried], results[loop.carried :]
        outputs = range(len(loop.body.outputs) - loop.carried)
        stacks = [_stacked([steps[at][index] for at in range(loop.length)]) for index in outputs]
        return [value.dependence for value in carry] + stacks

    def _of_any_steps(self, loop: Loop, operands: list[_Value]) -> list[Dependence]:
        """The union over every number of steps. A stack's dependence is that of any of its rows."""
        carry, sequences, fixed = loop.parts(operands)
        unknown = [_Unknown(node.spec) for node in loop.body.inputs]
        carried, rows = ([x.dependence for x in values] for values in (carry, sequences))
        while True:
            inputs = [*map(_Value, unknown, carried + rows), *fixed]
            results = [value.dependence for value in self._of_graph(loop.body, inputs)]
            wider = _unions([carried, results[: loop.carried]])
            if list(map(_count, wider)) == list(map(_count, carried)):
                return wider + results[loop.carried :]
            carried = wider

    def _of_rule(self, call: Call, operands: list[_Value]) -> list[Dependence]:
        """A `custom_vjp` depends on what its rule sends gradients to, whatever computed it."""
        rule: Rule = call.params["rule"]
        counts, inputs = call.params["counts"], operands[call.params["counts"].of_inputs]
        reached: list[_Value] = []

        def backward(*given: Tensor) -> list[Tensor]:
            pairs = zip(rule(given[counts.outputs :], given[: counts.outputs]), inputs, strict=True)
            kept = [(g, x) for g, x in pairs if g is not None and x.dependence is not None]
            reached.extend(x for _, x in kept)
            return [g for g, _ in kept]

        trace = Trace(rule.name, backward, [*call.results, *call.operands[counts.of_residuals]])
        pulled_back = _Follower(self._open_rules | {rule.name}).matrices(trace, counts.outputs)
        pairs = zip(pulled_back, reached, strict=False)  # The rule's writes, if any, come last.
        joined = _union([(each.T @ x.dependence).tocsr() for each, x in pairs])
        stops = np.cumsum([spec.size for spec in call.results]).tolist()
        return [
            None if joined is None else joined[stop - spec.size : stop]
            for spec, stop in zip(call.results, stops, strict=True)
        ]


def _count(dependence: Dependence) -> int:
    return -1 if dependence is None else int(dependence.nnz)


def _union(dependences: Sequence[Dependence]) -> Dependence:
    present = [each for each in dependences if each is not None]
    return reduce(add, present) if present else None


def _unions(ways: Sequence[Any]) -> list[Dependence]:
    """For each result, the union of its dependences along several ways."""
    return list(map(_union, zip(*ways, strict=True)))


def _slice(sequence: _Value, at: int) -> _Value:
    node, dependence = sequence
    spec = node.spec.like(node.spec.shape[1:])
    bounds = ((at, 1, 1), *whole(spec.shape))
    (node,) = Op(bind(SLICE, [node.spec], {"bounds": bounds}), (node,)).results()
    (node,) = Op(bind(RESHAPE, [node.spec], {"shape": spec.shape}), (node,)).results()
    rows = slice(at * spec.size, (at + 1) * spec.size)
    return _Value(node, None if dependence is None else dependence[rows])


def _stacked(values: Sequence[_Value]) -> Dependence:
    sparse = checks.scipy_module("jacobian", "sparse")
    present = [value.dependence for value in values if value.dependence is not None]
    if not present:
        return None
    empty = sparse.csr_array(present[0].shape, dtype=bool)
    return sparse.vstack([empty if found is None else found for _, found in values], "csr")


def _integers(node: Node) -> Indices:
    """The value of `node`. A recording then holds only for the inputs that this came from."""
    ops = Graph([], [node]).ops
    leaves = leaves_behind([node], ops)
    if not any(isinstance(leaf, _Unknown) for leaf in leaves):
        known = leaves if modes.recording is None else list(map(modes.recording.peek, leaves))
        if all(leaf.data is not None for leaf in known):
            with switched(recording=None):
                return to_numpy(Graph(leaves, [node]).replay(list(map(constant, known)))[0])
    raise UnknownIndices
