"""`vmap` of a small loop as one kernel, in which each element of the batch has a vector's lane.

The loop on the whole batch, with masks, is its composition. That stands in wherever the kernel
cannot run, and gives the derivatives of all but short scans.
"""

from collections.abc import Sequence
from typing import Any

from pullback.autodiff.batching import Mapped, Role, Staged, map_first_axis, map_graph, with_roles
from pullback.autodiff.reverse import pulled_back, scattered
from pullback.autodiff.tangents import is_transposing
from pullback.autodiff.trace import Trace
from pullback.backends import Backend
from pullback.compiler.regions import is_small, launching
from pullback.compiler.regions.draft import MOST_INSTRUCTIONS, Region
from pullback.core.calls import Call, bind
from pullback.core.control import Body, Loop, Vectorizing, calls_within
from pullback.core.dispatch import apply_many
from pullback.core.handles import spec_of
from pullback.core.modes import modes
from pullback.core.node import Node, Op, leaves_behind, ops_behind
from pullback.core.primitive import NATIVE_FROM
from pullback.core.spec import Spec, StackSpec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import uint64
from pullback.ir.failures import Unsupported
from pullback.ir.program import Program
from pullback.ir.views import View
from pullback.transforms.control.batches import map_loop, result_roles
from pullback.transforms.control.primitives import LOOP
from pullback.transforms.control.streams import draws_from_own


class Lanes(Vectorizing, Staged):
    """Runs `body`, which is one loop, for each of `count` elements. Every result is batched."""

    kernel = "region.launch"

    def infer(self, *specs: Spec, body: Body, roles: tuple[int, ...], count: int) -> list[Spec]:
        pairs = zip(body.inputs, roles, strict=True)
        expected = [
            _batched(x.spec, count) if role == Role.BATCHED else x.spec for x, role in pairs
        ]
        if list(specs) != expected or [op.call.primitive for op in body.ops] != [LOOP]:
            raise ValueError(f"lanes: needs one loop and {expected}, got {list(specs)}")
        return [_batched(node.spec, count) for node in body.outputs]

    def composition(
        self, *operands: Tensor, body: Body, roles: tuple[int, ...], count: int
    ) -> list[Tensor]:
        mapped = with_roles(operands, list(map(Role, roles)))
        results = map_loop(body.ops[0].call.params["loop"], count, mapped)
        return [results[node.index].in_role(Role.BATCHED, count) for node in body.outputs]

    def map(self, size: int, operands: Sequence[Mapped], **params: Any) -> list[Mapped]:
        specs = [spec_of(x).like(x.shape[role is Role.BATCHED :]) for x, role in operands]
        trace = Trace("vmap", lambda *inputs: self.composition(*inputs, **params), specs)
        free = [Mapped(outer, Role.SHARED) for outer in trace.captured]
        return map_graph(trace.graph(), size, [*operands, *free])

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return NATIVE_FROM

    def launch(
        self,
        backend: Backend,
        program: Program,
        results: Sequence[View],
        *operands: View,
        **params: Any,
    ) -> None:
        region = launching.region_of(params["body"]) if backend.kind == "cpu" else None
        if region is None:
            raise Unsupported("the loop is not a small region")
        batched = [role == Role.BATCHED for role in params["roles"]]
        launching.launch_batch(program, region, results, operands, batched)


class ScanLanes(Lanes):
    """For a loop of known length whose gradient is small too, and so can have lanes of its own."""

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return range(len(needs))

    def reverse(self, step: Step, gs: Sequence[Tensor | None]) -> list[Tensor | None]:
        """Each element runs forwards again and then back. The sweep sums the shared gradients."""
        params, needs = step.params, step.needs
        if is_transposing():

            def masked(operands: Sequence[Tensor]) -> list[Tensor]:
                return self.composition(*operands, **params)

            return scattered(needs, pulled_back(masked, step.operands, needs, gs))

        def for_one(*tensors: Tensor) -> list[Tensor]:
            seeds = scattered([g is not None for g in gs], tensors[len(needs) :])
            return pulled_back(params["body"].replay, tensors[: len(needs)], needs, seeds)

        arguments = with_roles(step.operands, list(map(Role, params["roles"])))
        arguments += [Mapped(g, Role.BATCHED) for g in gs if g is not None]
        return scattered(needs, map_first_axis("vmap", for_one, params["count"], arguments))


LANES = Lanes("lanes")
SCAN_LANES = ScanLanes("scan_lanes")

_GRADIENT_LENGTH = 4
"""About how many times longer the region of a gradient is than that of its loop."""


def _batched(spec: Spec, size: int) -> Spec:
    return spec.like((size, *spec.shape))


def _draws_alike(loop: Loop, operands: Sequence[Mapped]) -> bool:
    """Whether each element draws what it would in the masked loop, whatever the others do.

    It does if it has states of its own. Or else if the draws come at every step, from a state that
    is drawn from afresh for each element.
    """
    own = {x for x, (_, role) in zip(loop.body.inputs, operands, strict=False) if role}
    drawing = [
        op for op in loop.body.ops if any(x.primitive.draws for x in calls_within([op.call]))
    ]
    if not drawing or draws_from_own(loop, [role is Role.BATCHED for _, role in operands]):
        return True
    if loop.reverse and loop.length == "counted":
        return False  # There the shorter loops start later.
    return all(
        op.call.primitive.draws and own & set(leaves_behind(op.operands, ops_behind(op.operands)))
        for op in drawing
    )


def _has_small_gradient(call: Call, region: Region) -> bool:
    """Each element gets a gradient of its own for a shared operand, so none may be a table."""
    calls = list(calls_within([call]))
    loops = [each.params["loop"] for each in calls if each.primitive is LOOP]
    carry, _, fixed = loops[0].parts(call.operands)
    return (
        _GRADIENT_LENGTH * region.instructions <= MOST_INSTRUCTIONS
        and all(isinstance(loop.length, int) and not loop.checkpoints for loop in loops)
        and all(map(is_small, carry + fixed))
        and not any(each.primitive.draws for each in calls)
    )


def map_by_lanes(loop: Loop, size: int, operands: Sequence[Mapped]) -> list[Mapped] | None:
    """The results of a loop for a batch, or None if lanes do not suit it."""
    specs = [spec_of(x) for x, _ in operands]
    if not (size and modes.observer is None and _draws_alike(loop, operands)):
        return None
    if any(isinstance(spec, StackSpec) or spec.device.kind != "cpu" for spec in specs):
        return None
    inputs = [
        Node(spec.like(spec.shape[role is Role.BATCHED :]))
        for spec, (_, role) in zip(specs, operands, strict=True)
    ]
    call = bind(LOOP, [node.spec for node in inputs], {"loop": loop})
    body = Body(inputs, Op(call, tuple(inputs)).results())
    if (region := launching.region_of(body)) is None:
        return None
    primitive = SCAN_LANES if _has_small_gradient(call, region) else LANES
    roles = tuple(int(role) for _, role in operands)
    results = apply_many(primitive, *(x for x, _ in operands), body=body, roles=roles, count=size)
    return list(map(_in_role, results, result_roles(loop, size, operands)))


def _in_role(result: Tensor, role: Role) -> Mapped:
    """A shared result is any element's. A random state moves past the draws of all."""
    if role is Role.BATCHED:
        return Mapped(result, role)
    return Mapped(result.max(0) if result.dtype is uint64 else result[0], role)
