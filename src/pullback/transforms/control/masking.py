"""Running a body on a batch of which only some elements are active.

Before anything is computed from a value, each idle element is made a copy of an active one. So it
raises nothing and makes no NaN, which a product would carry into the gradient of a shared operand
even though its cotangent is zero. Tables are spared that copy: they are read at the copied indices,
and only their active elements are written.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from pullback.autodiff.batching import Mapped, Role, map_call, map_graph
from pullback.autodiff.trace import Trace
from pullback.core.calls import Call, bind
from pullback.core.control import Body, bodies_of, calls_within, has_effects
from pullback.core.dispatch import apply, compose
from pullback.core.graph import as_recorded
from pullback.core.handles import spec_of
from pullback.core.modes import switched
from pullback.core.node import Node, Op
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec, StackSpec
from pullback.core.tensor import Tensor, constant
from pullback.ops.elementwise.logic import where
from pullback.ops.indexing.gather import GATHER, SCATTER
from pullback.ops.indexing.windows import WINDOW, WRITE_WINDOW
from pullback.ops.products.matmul import MATMUL
from pullback.ops.shapes.movement import filled, with_rank
from pullback.ops.shapes.slicing import SLICE, WRITE_SLICE
from pullback.ops.shapes.stacks import ADD_STACKS, MASK_ROWS
from pullback.ops.values.conversion import detach
from pullback.transforms.control.callback import Callback
from pullback.transforms.control.primitives import BranchPrimitive, LoopPrimitive


class _Value(NamedTuple):
    """If it `is_raw`, its idle elements may hold anything, unless it `is_used`: then they hold what
    an active element has held, which does no harm in a product."""

    mapped: Mapped
    is_raw: bool
    is_used: bool = False


def selected(active: Tensor, new: Tensor, old: Tensor) -> Tensor:
    """The elements of a batch `new` that are active, and the others from `old`."""
    if isinstance(spec_of(new), StackSpec):
        return apply(ADD_STACKS, apply(MASK_ROWS, new, active), apply(MASK_ROWS, old, ~active))
    return where(with_rank(active, new.ndim - 1), new, old)


class StandIn(Primitive):
    """A batch, with each idle element replaced by the first active one."""

    def infer(self, active: Spec, x: Spec) -> Spec:
        return x

    def composition(self, active: Tensor, x: Tensor) -> Tensor:
        return selected(active, x, apply(GATHER, detach(x), active.argmax()))


STAND_IN = StandIn("stand_in")


def factors_among(body: Body) -> set[Node]:
    """The values that are factors of a product, as they are or through views."""
    factors: set[Node] = set()
    for op in body.ops:
        if op.call.primitive is MATMUL:
            for node in op.operands:
                while node.op is not None and node.op.call.primitive.is_view:
                    node = node.op.operands[0]
                factors.add(node)
    return factors


def map_masked(
    body: Body,
    size: int,
    inputs: Sequence[Mapped],
    active: Tensor | None,
    used: Collection[Node] = (),
) -> list[Mapped]:
    """`map_graph`, for the elements that are `active`, of which there must be one.

    An output that is a batched input but for some writes is unchanged in the other elements.
    The inputs in `used` have been through `STAND_IN` once, so products take them as they are.
    """
    if active is None or not size:
        return map_graph(body, size, inputs)
    return [value.mapped for value in _Masked(size, active).walk(body, inputs, used)]


class _Masked:
    def __init__(self, size: int, active: Tensor) -> None:
        self._size, self._active = size, active
        self._safe_copies: dict[int, tuple[Tensor, Tensor]] = {}

    def walk(
        self, body: Body, inputs: Sequence[Mapped], used: Collection[Node] = ()
    ) -> list[_Value]:
        def on_op(op: Op, operands: list[_Value]) -> Sequence[_Value]:
            with as_recorded(op):
                return self._of_call(op.call, operands)

        values = [
            _Value(x, True, node in used) for x, node in zip(inputs, body.inputs, strict=True)
        ]
        return body.walk(
            values, on_op, lambda node: _Value(Mapped(constant(node), Role.SHARED), False)
        )

    def _safe(self, value: _Value) -> Mapped:
        x, role = value.mapped
        if not value.is_raw or role is not Role.BATCHED or isinstance(spec_of(x), StackSpec):
            return value.mapped
        if id(x) not in self._safe_copies:
            with switched(grad_enabled=True):  # Its first reader may stop gradients, and not all.
                self._safe_copies[id(x)] = x, apply(STAND_IN, self._active, x)
        return Mapped(self._safe_copies[id(x)][1], role)

    def _of_call(self, call: Call, operands: list[_Value]) -> Sequence[_Value]:
        primitive, size = call.primitive, self._size
        given = [operand.mapped for operand in operands]
        if all(each.role is Role.SHARED for each in given):
            return _values(map_call(call, size, given), False)
        if primitive.is_view:
            return [operands[0]._replace(mapped=x) for x in map_call(call, size, given)]
        if primitive is MATMUL and any(operand.is_used for operand in operands):
            factors = [x.mapped if x.is_used else self._safe(x) for x in operands]
            return _values(map_call(call, size, factors), True)
        if isinstance(primitive, LoopPrimitive | BranchPrimitive | Callback):
            return _values(primitive.map(size, given, self._active, **call.params), True)
        if has_effects(call) and bodies_of(call):
            return self.walk(bodies_of(call)[0], given)
        if primitive in (WINDOW, WRITE_WINDOW):
            trace = Trace("vmap", lambda *inputs: compose(call, inputs), call.operands)
            return self.walk(Body(trace.inputs, trace.outputs), given)
        is_table = operands[0].is_raw and given[0].role is Role.BATCHED
        if is_table and primitive in (GATHER, SCATTER, WRITE_SLICE):
            safe = [given[0], *map(self._safe, operands[1:])]
            if primitive is not GATHER:
                safe[1] = self._written(call, safe)
            return _values(map_call(call, size, safe), True)
        results = map_call(call, size, list(map(self._safe, operands)))
        return _values(results, any(each.primitive.draws for each in calls_within([call])))

    def _written(self, call: Call, operands: Sequence[Mapped]) -> Mapped:
        """The values of an update, which for idle elements are those that change nothing."""
        table, values, *indices = operands
        new = values.in_role(Role.BATCHED, self._size)
        if call.params.get("mode") == "add":
            old = filled(spec_of(new), 0)
        else:
            primitive, params = (
                (GATHER, {}) if indices else (SLICE, {"bounds": call.params["bounds"]})
            )
            read = bind(primitive, [call.operands[0], *call.operands[2:]], params)
            old = map_call(read, self._size, [table, *indices])[0].tensor
        return Mapped(selected(self._active, new, old), Role.BATCHED)


def _values(results: Sequence[Mapped], is_raw: bool) -> list[_Value]:
    return [_Value(result, is_raw) for result in results]
