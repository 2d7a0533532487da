"""A body together with its gradient, and which of its values to save for that."""

from collections.abc import Collection, Iterable, Sequence
from itertools import compress

from pullback.autodiff import linearity
from pullback.autodiff.reverse import pulled_back, scattered
from pullback.autodiff.trace import Trace, write_back
from pullback.core.control import Body, has_effects
from pullback.core.modes import switched
from pullback.core.node import Node, leaves_behind, ops_behind
from pullback.core.spec import Spec, StackSpec
from pullback.core.tensor import Tensor
from pullback.ir.symbols import estimate
from pullback.ops.elementwise.base import Pointwise
from pullback.ops.indexing.gather import GATHER
from pullback.ops.indexing.windows import WINDOW
from pullback.ops.shapes.movement import Movement
from pullback.ops.values.creation import IOTA
from pullback.transforms.control.cut import cheapest_cut
from pullback.transforms.control.graphs import Values, behind, padded_ops
from pullback.transforms.control.undo import collecting_restored

_OVERHEAD = 16
"""What saving one more value costs beyond its size, in bytes."""

_NEVER = 1 << 48
"""A plan cannot hold stacks three deep, so the loops that make a stack of stacks run again."""

_USUAL_ROWS, _STACK_COST = 64, 1 << 16
"""A stack is taken to cost this many of its rows, and at most this many bytes."""


class Reversal:
    """One graph from a body's `inputs` to its `outputs`, and on to `gradients`.

    `restored` maps results of inner loops to their operands, as the gradient brings those back.
    There is a gradient for each input that `needs` flags, and one of `cotangents` for each output
    that `is_seeded` flags. The gradient of an input with `has_total` is added to one of `totals`.
    """

    def __init__(
        self,
        body: Body,
        needs: Sequence[bool],
        is_seeded: Sequence[bool],
        has_total: Sequence[bool],
    ) -> None:
        specs = [node.spec for node in (*body.inputs, *compress(body.outputs, is_seeded))]
        self._seeds_from, self._totals_from = len(body.inputs), len(specs)
        specs += [node.spec for node in compress(body.inputs, has_total)]
        outputs: list[Tensor] = []

        def forward(inputs: Sequence[Tensor]) -> list[Tensor]:
            outputs.extend(body.replay(inputs))
            return outputs

        def both(*given: Tensor) -> list[Tensor]:
            cotangents = scattered(is_seeded, given[self._seeds_from :])
            totals = scattered(has_total, given[self._totals_from :])
            with collecting_restored() as restored:
                gradients = pulled_back(forward, given[: len(needs)], needs, cotangents, totals)
            return outputs + gradients + restored

        with (
            switched(grad_enabled=True, in_reverse=False, autocast=None),
            linearity.required(False),
        ):
            self._trace = Trace("grad", both, specs)
        self._output_count, self._gradient_count = len(body.outputs), sum(needs)
        # A composition may have made scalars of its own, which the forward pass must keep.
        ends = self._trace.outputs[: self._output_count]
        own = {node for node in leaves_behind(ends, ops_behind(ends)) if not node.spec.ndim}
        self._free = [each for each in self._trace.free if each.input not in own]
        inputs = [*self._trace.inputs, *(each.input for each in self._free)]
        self._read(Body(inputs, self._trace.graph().outputs))

    def _read(self, whole: Body) -> None:
        given, found = len(self._trace.inputs), len(self._trace.outputs)
        ends = found + len(self._trace.finals)
        self._whole = whole
        self.inputs = whole.inputs[: self._seeds_from]
        self.cotangents = whole.inputs[self._seeds_from : self._totals_from]
        self.totals, self._captured = whole.inputs[self._totals_from : given], whole.inputs[given:]
        self.outputs = whole.outputs[: self._output_count]
        pairs_from = self._output_count + self._gradient_count
        self.gradients = whole.outputs[self._output_count : pairs_from]
        pairs = whole.outputs[pairs_from:found]
        self.restored = dict(zip(pairs[::2], pairs[1::2], strict=True))
        self._finals, self.extras = whole.outputs[found:ends], whole.outputs[ends:]
        self.wanted = [*self.gradients, *self._finals]
        self._forward = set(ops_behind([*self.outputs, *self.extras]))
        self._padded = padded_ops(whole)

    @property
    def constants(self) -> dict[Node, Tensor]:
        """The arrays that a composition made, if the forward pass reads any."""
        read = set(leaves_behind(self.outputs, ops_behind(self.outputs)))
        pairs = zip(self._captured, self._free, strict=True)
        return {node: each.outer for node, each in pairs if node in read}

    def add_extras(self, nodes: Sequence[Node]) -> None:
        """Adds values that the forward pass can compute and save. All nodes are made anew."""
        self._read(self._whole.extended(nodes))

    def residuals(self, free: Collection[Node]) -> list[Node]:
        """What must be saved for the gradients, if the `free` values are at hand."""
        return self.saved_for(self.wanted, free)

    def saved_for(self, nodes: Iterable[Node], free: Collection[Node]) -> list[Node]:
        """What the forward pass must save, for the backward pass to compute `nodes`."""
        forward, inputs = self._forward, set(self.inputs)
        wanted = behind(nodes, lambda node: node in inputs or node.op in forward)[1]

        def cost(node: Node) -> int:
            return (
                0 if node in free or node.data is not None else estimate(bytes_to_save(node.spec))
            )

        return cheapest_cut(wanted, cost, lambda x: x.op in self._padded or _is_recomputed(x))

    def forward(self, saved: Sequence[Node]) -> Body:
        """The body, with `saved` as further outputs, and `constants` as further inputs."""
        return Body([*self.inputs, *self.constants], [*self.outputs, *saved])

    def values(self, known: dict[Node, Tensor]) -> Values:
        pairs = zip(self._captured, self._free, strict=True)
        return Values(known | {node: each.outer for node, each in pairs})

    def backward(self, nodes: Sequence[Node], values: Values) -> list[Tensor]:
        """Computes `nodes`, and makes the writes of users' reverse rules."""
        trace = self._trace
        with switched(in_reverse=True):
            results = values.of_all([*nodes, *self._finals])
        handles = [each.outer for each in trace.written]
        write_back(handles, results[len(nodes) :], trace.keeps_history())
        return results[: len(nodes)]


def bytes_to_save(spec: Spec) -> int:
    if isinstance(spec, StackSpec) and isinstance(spec.row, StackSpec):
        return _NEVER
    if isinstance(spec, StackSpec):
        return min(_USUAL_ROWS * bytes_to_save(spec.row), _STACK_COST)
    return spec.nbytes + _OVERHEAD


def _is_recomputed(node: Node) -> bool:
    """Elementwise work and moves are cheaper than memory. Products, sums and the rest are not."""
    assert node.op is not None
    call = node.op.call
    if isinstance(node.spec, StackSpec):
        return not has_effects(call)
    if call.primitive in (GATHER, WINDOW):  # Else a loop around would have to save the whole table.
        return node.spec.size >= call.operands[0].size
    has_no_operands = call.primitive is IOTA or call.primitive.is_constant
    return has_no_operands or isinstance(call.primitive, Pointwise | Movement)
