"""Handing forward mode over to a primitive's own tangent rule.

Forward mode transposes a reverse sweep that is never computed. For a loop that would store every
step. So while such a sweep is made, a reverse rule may return `deferred` gradients: one operation,
whose own reverse rule is the primitive's `tangents`.
"""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

from pullback.autodiff import linearity
from pullback.autodiff.reverse import pulled_back, scattered
from pullback.core.calls import Call
from pullback.core.dispatch import apply_many, dispatch
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor


class _Undone(NamedTuple):
    """A call, the operands that want a gradient, and the results that have a cotangent."""

    call: Call
    needs: tuple[bool, ...]
    is_seeded: tuple[bool, ...]


class Deferred(Primitive):
    """From the operands of a call and then its cotangents, to its gradients."""

    holds_function = True
    is_remembered = False

    def infer(self, *specs: Spec, undone: _Undone) -> list[Spec]:
        return list(compress(specs, undone.needs))

    def composition(self, *operands: Tensor, undone: _Undone) -> list[Tensor]:
        """This runs only if a user's rule takes a gradient of its own during the sweep."""
        call, needs, is_seeded = undone
        gs = scattered(is_seeded, operands[len(needs) :])
        with linearity.required(False):
            return pulled_back(
                lambda given: dispatch(call.primitive, given, call.params),
                operands[: len(needs)],
                needs,
                gs,
            )

    def reverse(self, step: Step, gs: Sequence[Tensor | None]) -> list[Tensor | None]:
        call, needs, is_seeded = step.params["undone"]
        if any(step.needs[: len(needs)]):

            def composed(given: Sequence[Tensor]) -> list[Tensor]:
                return self.composition(*given, **step.params)

            return scattered(step.needs, pulled_back(composed, step.operands, step.needs, gs))
        given: list[Any] = list(gs)
        operands, tangents = step.operands[: len(needs)], scattered(needs, given)
        with linearity.required(False):
            pushed = call.primitive.tangents(operands, tangents, **call.params)
        return [*[None] * len(needs), *compress(pushed, is_seeded)]


DEFERRED = Deferred("deferred_gradient", register=False)


def is_transposing() -> bool:
    """Whether the sweep that is running will be transposed."""
    return linearity.is_required.get()


def deferred(step: Step, gs: Sequence[Tensor | None]) -> list[Tensor | None]:
    """The gradients of a step that has kept all of its operands."""
    undone = _Undone(step.call, tuple(step.needs), tuple(g is not None for g in gs))
    seeds = [g for g in gs if g is not None]
    return scattered(step.needs, apply_many(DEFERRED, *step.operands, *seeds, undone=undone))
