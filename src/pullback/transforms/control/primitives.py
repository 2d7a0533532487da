"""The loop and the branch. Their rules are in modules that load when a transform needs them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pullback.autodiff.batching import Mapped, Staged
from pullback.autodiff.tangents import deferred, is_transposing
from pullback.core.calls import Call
from pullback.core.control import Body, Branching, Loop, Looping
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.transforms.control.twins import drive, on_arrays, planned

Tensors = Sequence[Tensor | None]


class LoopPrimitive(Looping, Staged):
    accumulates = saves_residuals = True

    def twin(self, xp: Any, *arrays: Any, loop: Loop) -> Any:
        return drive(xp, loop, arrays)

    def bind_twin(self, call: Call) -> Callable[..., Any]:
        return planned(call, partial(self.twin, call.backend.xp, **call.params))

    def for_gradient(self, call: Call, needs: Sequence[bool]) -> dict[str, Any]:
        from pullback.transforms.control.loop_gradient import with_residuals

        return {"loop": with_residuals(call.params["loop"], needs)}

    def reverse(self, step: Step, gs: Tensors) -> Tensors:
        from pullback.transforms.control.loop_gradient import loop_gradients

        return (deferred if is_transposing() else loop_gradients)(step, gs)

    def tangents(self, operands: Sequence[Tensor], tangents: Tensors, *, loop: Loop) -> Tensors:
        from pullback.transforms.control.tangents import loop_tangents

        return loop_tangents(loop, operands, tangents)

    def map(
        self, size: int, operands: Sequence[Mapped], active: Tensor | None = None, *, loop: Loop
    ) -> list[Mapped]:
        from pullback.transforms.control.batches import map_loop
        from pullback.transforms.control.lanes import map_by_lanes

        by_lanes = map_by_lanes(loop, size, operands) if active is None else None
        return by_lanes or map_loop(loop, size, operands, active)


class BranchPrimitive(Branching, Staged):
    accumulates = saves_residuals = True

    def twin(self, xp: Any, index: Any, *arrays: Any, bodies: tuple[Body, ...]) -> Any:
        return on_arrays(bodies[int(index) if 0 <= index < len(bodies) else -1])(list(arrays))

    def for_gradient(self, call: Call, needs: Sequence[bool]) -> dict[str, Any]:
        from pullback.transforms.control.branch_gradient import with_residuals

        return {"bodies": with_residuals(call.params["bodies"], needs[1:])}

    def reverse(self, step: Step, gs: Tensors) -> Tensors:
        from pullback.transforms.control.branch_gradient import branch_gradients

        return (deferred if is_transposing() else branch_gradients)(step, gs)

    def tangents(
        self, operands: Sequence[Tensor], tangents: Tensors, *, bodies: tuple[Body, ...]
    ) -> Tensors:
        from pullback.transforms.control.tangents import branch_tangents

        return branch_tangents(bodies, operands, tangents)

    def map(
        self,
        size: int,
        operands: Sequence[Mapped],
        active: Tensor | None = None,
        *,
        bodies: tuple[Body, ...],
    ) -> list[Mapped]:
        from pullback.transforms.control.batches import map_branch

        return map_branch(bodies, size, operands, active)


LOOP = LoopPrimitive("loop")
BRANCH = BranchPrimitive("branch")
