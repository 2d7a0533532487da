"""Running a graph on a batch: each operation once, through its batching rule."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from pullback.autodiff.trace import Trace
from pullback.core.calls import Call
from pullback.core.dispatch import compose, dispatch
from pullback.core.graph import Graph, as_recorded
from pullback.core.handles import spec_of
from pullback.core.node import Op
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, constant
from pullback.ops.shapes.stacks import batch_spec, spread


class Role(IntEnum):
    """How a value differs between the elements of a batch. A result has its operands' highest."""

    SHARED = 0
    STATE = 1
    """Shared, and from a tensor that the function writes. Only draws from such a state are made
    afresh for each element: one that nothing advances, as in a recomputation, gives one draw."""
    BATCHED = 2


class Mapped(NamedTuple):
    """A value for a whole batch. If it is `BATCHED`, it has an extra first axis."""

    tensor: Tensor
    role: Role

    def in_role(self, role: Role, size: int) -> Tensor:
        """The tensor as it would be in a role that is at least its own."""
        if role is Role.BATCHED and self.role is not role:
            return spread(self.tensor, size)
        return self.tensor


class Staged(Primitive):
    """A primitive that holds a graph. Unlike others, it may leave some results unbatched."""

    holds_function = True
    moves_data = True

    def map(self, *arguments: Any, **params: Any) -> list[Mapped]:
        """`map(size, operands, **params)`: the results for a batch of `Mapped` operands."""
        raise NotImplementedError


def with_roles(tensors: Sequence[Tensor], roles: Sequence[Role]) -> list[Mapped]:
    return [Mapped(*pair) for pair in zip(tensors, roles, strict=True)]


def map_graph(graph: Graph, size: int, arguments: Sequence[Mapped]) -> list[Mapped]:
    """The outputs of `graph` for a batch of `size`."""

    def on_op(op: Op, operands: list[Mapped]) -> list[Mapped]:
        with as_recorded(op):
            return map_call(op.call, size, operands)

    return graph.walk(arguments, on_op, lambda node: Mapped(constant(node), Role.SHARED))


def map_trace(
    name: str, trace: Trace, size: int, arguments: Sequence[Mapped], shared: int = 0
) -> list[Tensor]:
    """The outputs of a traced function, batched but for the last `shared`. It writes once."""
    free = [Mapped(each.outer, Role.STATE) for each in trace.written]
    free += [Mapped(each.outer, Role.SHARED) for each in trace.read]
    results = map_graph(trace.graph(), size, [*arguments, *free])
    count = len(trace.outputs)
    if any(final.role is Role.BATCHED for final in results[count:]):
        raise RuntimeError(
            f"{name}: the function writes a value that differs between the elements to a tensor "
            "from outside it. Return that value instead, or write to a .copy()"
        )
    batched, others = results[: count - shared], results[count - shared :]
    if any(other.role is Role.BATCHED for other in others):
        raise ValueError(f"{name}: out_axes is None for a result that differs between the elements")
    outputs = [result.in_role(Role.BATCHED, size) for result in batched]
    return trace.finish([*outputs, *(other.tensor for other in others)])


def map_first_axis(
    name: str, function: Callable[..., Sequence[Tensor]], size: int, arguments: Sequence[Mapped]
) -> list[Tensor]:
    """`vmap` for a function from tensors to a list of them."""
    specs = [element_spec(x) if role is Role.BATCHED else spec_of(x) for x, role in arguments]
    return map_trace(name, Trace(name, function, specs), size, arguments)


def roles_after(graph: Graph, size: int, roles: Sequence[Role]) -> list[Role]:
    """The roles of the outputs of `graph`, given those of its inputs. Nothing is computed."""
    found: list[Role] = []

    def mapped(*inputs: Tensor) -> list[Tensor]:
        found.extend(result.role for result in map_graph(graph, size, with_roles(inputs, roles)))
        return []

    specs = [
        batch_spec(node.spec, size) if role is Role.BATCHED else node.spec
        for node, role in zip(graph.inputs, roles, strict=True)
    ]
    Trace("vmap", mapped, specs)
    return found


def element_spec(x: Tensor) -> Spec:
    """The spec of one element along the first axis."""
    return spec_of(x).like(x.shape[1:])


def map_call(call: Call, size: int, operands: Sequence[Mapped]) -> list[Mapped]:
    """The results of one call for a batch."""
    primitive, tensors = call.primitive, [operand.tensor for operand in operands]
    role = max((operand.role for operand in operands), default=Role.SHARED)
    if role is not Role.SHARED and isinstance(primitive, Staged):
        return primitive.map(size, operands, **call.params)
    if role is Role.SHARED or (role is Role.STATE and not primitive.draws):
        return [Mapped(result, role) for result in dispatch(primitive, tensors, call.params)]
    if primitive.has_batch:
        batched = [operand.role is Role.BATCHED for operand in operands]
        results = primitive.batch(size, batched, *tensors, **call.params)
        results = [results] if isinstance(results, Tensor) else results
        for result, spec in zip(results, call.results, strict=True):
            assert result.shape == batch_spec(spec, size).shape, primitive
        return [Mapped(result, Role.BATCHED) for result in results]
    if not primitive.has_composition:
        raise TypeError(f"vmap: {primitive} cannot be batched. Use pb.scan, or a loop")
    trace = Trace("vmap", lambda *inputs: compose(call, inputs), call.operands)
    free = [Mapped(outer, Role.SHARED) for outer in trace.captured]
    return map_graph(trace.graph(), size, [*operands, *free])
