"""`cond`: a branch on a tensor's value, which can be recorded."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pullback.autodiff.batching import Mapped, Role, Staged, map_graph, roles_after, with_roles
from pullback.autodiff.reverse import pulled_back, scattered
from pullback.autodiff.trace import Trace, own_handle, write_back
from pullback.autodiff.trees import Skeleton, leaf_tensor, split
from pullback.core.control import Body, Branching
from pullback.core.dispatch import apply_many
from pullback.core.handles import array_of, spec_of
from pullback.core.modes import modes
from pullback.core.node import Node, leaves_behind, ops_behind
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import INEXACT, bool_, int64
from pullback.ops.elementwise.arithmetic import maximum
from pullback.ops.elementwise.logic import where
from pullback.ops.operands import as_tensor
from pullback.ops.shapes.movement import reshaped, with_rank
from pullback.ops.values.conversion import cast, detach, moved
from pullback.transforms.body import on_arrays, pinned

Branch = Callable[[], Sequence[Tensor]]


class BranchPrimitive(Branching, Staged):
    def twin(self, xp: Any, index: Any, *arrays: Any, bodies: tuple[Body, ...]) -> Any:
        return on_arrays(bodies[int(index) if 0 <= index < len(bodies) else -1])(list(arrays))

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return range(len(needs))

    def reverse(self, step: Step, gs: Sequence[Tensor | None]) -> list[Tensor | None]:
        predicate, *operands = step.operands
        branches = [
            partial(pulled_back, body.replay, operands, step.needs[1:], gs)
            for body in step.params["bodies"]
        ]
        return scattered(step.needs, _choose(predicate, branches))

    def map(
        self, size: int, operands: Sequence[Mapped], *, bodies: tuple[Body, Body]
    ) -> list[Mapped]:
        predicate, *others = operands
        if predicate.role is Role.BATCHED:
            return _select(predicate.tensor == 0, size, others, bodies)
        found = [roles_after(body, size, [other.role for other in others]) for body in bodies]
        roles = [max(pair) for pair in zip(*found, strict=True)]

        def mapped(body: Body) -> list[Tensor]:
            pairs = zip(map_graph(body, size, others), roles, strict=True)
            return [result.in_role(role, size) for result, role in pairs]

        return with_roles(_choose(predicate.tensor, [partial(mapped, b) for b in bodies]), roles)


BRANCH = BranchPrimitive("branch")


def _select(
    predicate: Tensor, size: int, operands: Sequence[Mapped], bodies: Sequence[Body]
) -> list[Mapped]:
    """Runs both branches on the whole batch, and takes each element from its own."""

    first, second = (
        map_graph(body, size, [_shielded(is_taken, operand) for operand in operands])
        for body, is_taken in zip(bodies, (predicate, ~predicate), strict=True)
    )
    streams = {at for body in bodies for at in _random_states(body)}

    def selected(at: int, yes: Mapped, no: Mapped) -> Mapped:
        if at in streams and max(yes.role, no.role) is Role.STATE:
            return Mapped(maximum(yes.tensor, no.tensor), Role.STATE)  # Past the draws of both.
        flags = with_rank(predicate, bodies[0].outputs[at].spec.ndim)
        return Mapped(where(flags, yes.tensor, no.tensor), Role.BATCHED)

    return list(map(selected, range(len(first)), first, second))


def _shielded(is_taken: Tensor, operand: Mapped) -> Mapped:
    """An operand for one branch, in which the elements that skip it copy one that takes it.

    So they make no NaN of their own, which a product would carry into the gradient of a
    shared operand even though their cotangents are zero.
    """
    x, role = operand
    if x.dtype not in INEXACT:
        return operand
    if role is Role.BATCHED and len(x):
        stand_in = detach(x)[is_taken.argmax(keepdims=True)]
        return Mapped(where(with_rank(is_taken, x.ndim - 1), x, stand_in), role)
    return Mapped(where(is_taken.any(), x, detach(x)), role)


def _random_states(body: Body) -> list[int]:
    """The positions of the outputs that advance a state which the body draws from."""

    def inputs_behind(nodes: Sequence[Node]) -> set[Node]:
        return set(leaves_behind(nodes, ops_behind(nodes))).intersection(body.inputs)

    drawn = inputs_behind([op.operands[0] for op in body.ops if op.call.primitive.draws])
    specs = {state.spec for state in drawn}
    outputs = enumerate(body.outputs)
    return [at for at, node in outputs if node.spec in specs and drawn & inputs_behind([node])]


def _choose(predicate: Tensor, branches: Sequence[Branch]) -> list[Tensor]:
    """The results of one of two functions. Only that one's writes are made."""
    traces = [Trace("cond", branch) for branch in branches]
    operands = {id(outer): outer for trace in traces for outer in trace.captured}
    keeps_history: dict[int, bool] = {}
    for trace in traces:
        for (outer, _), is_kept in zip(trace.written, trace.keeps_history(), strict=True):
            keeps_history[id(outer)] = is_kept or keeps_history.get(id(outer), False)

    def body_of(trace: Trace) -> Body:
        inputs = {key: Node(spec_of(outer)) for key, outer in operands.items()}
        inputs |= {id(outer): node for outer, node in trace.free}
        pairs = zip(trace.written, trace.finals, strict=True)
        finals = inputs | {id(each.outer): final for each, final in pairs}
        return Body([*inputs.values()], [*trace.outputs, *(finals[key] for key in keeps_history)])

    bodies = tuple(map(body_of, traces))
    first, second = ([node.spec for node in body.outputs] for body in bodies)
    if first != second:
        raise TypeError(f"cond: needs the same shapes and dtypes, got {first} and {second}")
    tensors = pinned([*operands.values()])
    predicate = moved(predicate, tensors[0].device) if tensors else predicate
    results, count = apply_many(BRANCH, predicate, *tensors, bodies=bodies), len(traces[0].outputs)
    outputs = [own_handle(result) for result in results[:count]]
    write_back([operands[key] for key in keeps_history], results[count:], [*keeps_history.values()])
    return outputs


def cond(
    predicate: TensorLike,
    if_true: Callable[..., Any],
    if_false: Callable[..., Any],
    *operands: Any,
) -> Any:
    """`if_true(*operands)` if the boolean `predicate` holds, or else `if_false(*operands)`.

    Unlike `if`, it works where values are not known: inside `compile`, `vmap` and `scan`, and on
    expressions. There both branches must return the same nesting, shapes and dtypes.

    >>> root = pb.compile(lambda x: pb.cond(x > 0, pb.sqrt, pb.zeros_like, x))
    >>> root(pb.tensor(4.0)), root(pb.tensor(-4.0))
    (tensor(2.), tensor(0.))
    """
    flag = as_tensor(predicate)
    if flag.dtype is not bool_:
        raise TypeError(f"cond: the predicate must be bool, got {flag.dtype}. Write x != 0 for x")
    if flag.size != 1:
        raise ValueError(f"cond: needs one bool, got shape {flag.shape}. Use pb.where, or .any()")
    if isinstance(predicate, bool) or (modes.recording is None and array_of(flag) is not None):
        outputs, skeleton = split("cond", (if_true if flag else if_false)(*operands))
        return skeleton.fill(map(own_handle, outputs))
    skeletons: list[Skeleton] = []

    def first() -> list[Tensor]:
        outputs, skeleton = split("cond", if_true(*operands))
        skeletons.append(skeleton)
        return outputs

    def second() -> list[Tensor]:
        taken = skeletons[0].take("cond", "the second branch's result", if_false(*operands))
        return [leaf_tensor("cond", leaf) for leaf in taken]

    outputs = _choose(cast(~reshaped(flag, ()), int64), [first, second])
    return skeletons[0].fill(outputs)
