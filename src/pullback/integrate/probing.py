"""Choosing steps that suit the derivatives too.

Steps that are right for a solution can be far too long for its derivatives. A state at rest, for
one, makes no error in a step of any length. So while a solve is differentiated, it carries a
*probe*: the tangent of the state along one fixed change of the inputs, whose error also counts.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

import pullback as pb
from pullback.autodiff.batching import (
    Mapped,
    Role,
    Staged,
    map_first_axis,
    with_roles,
)
from pullback.autodiff.forward import pushed_forward
from pullback.core.dispatch import apply_many
from pullback.core.graph import Graph
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.integrate.methods import Equation
from pullback.ops.shapes.stacks import batch_spec

_SLACK = 10
"""A probe may make this many times the error of the state, so it adds few steps."""


@dataclass(frozen=True)
class Probed(Equation):
    """The equation of a vector that holds the state of `plain`, and then the probe."""

    plain: Equation
    is_heeded: Any = True

    @classmethod
    def of(
        cls, plain: Equation, graph: Graph, parameters: Sequence[Tensor], needs: Sequence[bool]
    ) -> "Probed":
        """`graph` is `plain.f`, with its `parameters` as further inputs."""
        changes = [
            change_of(x) if need else None for x, need in zip(parameters, needs, strict=True)
        ]
        fixed = [x.detach() for x in parameters]

        def f(t: Tensor, both: Tensor) -> Tensor:
            y, probe = _halves(both.detach())
            operands, tangents = [t.detach(), y, *fixed], [None, probe, *changes]
            (slope,), (change,) = pushed_forward(graph.replay, operands, tangents)
            assert change is not None
            return pb.concat([slope, pb.where(pb.isfinite(change), change, 0)])

        return cls(f, plain.rtol, plain.atol, plain)

    def heeded_if(self, condition: Tensor) -> "Probed":
        return replace(self, is_heeded=condition)

    def jacobian(self, t: Tensor, y: Tensor) -> Tensor:
        return self.plain.jacobian(t, _halves(y)[0])

    def size(self, error: Tensor, *states: Tensor) -> Tensor:
        """The probe has no units of its own, so it is measured against its largest element."""
        own, probes = zip(*map(_halves, (error, *states)), strict=True)
        largest = reduce(pb.maximum, map(abs, probes[1:])).max()
        share = abs(probes[0]).max() / (_SLACK * (self.atol.max() + self.rtol * largest))
        share = pb.where(pb.isfinite(share) & self.is_heeded, share, 0)
        return pb.maximum(self.plain.size(*own), share)


def _halves(x: Tensor) -> tuple[Tensor, Tensor]:
    middle = x.shape[-1] // 2
    return x[..., :middle], x[..., middle:]


def change_of(x: Tensor) -> Tensor:
    """A change of every element, with no pattern that an equation is likely to cancel."""
    angles = pb.arange(1, x.size + 1, dtype=pb.float64, device=x.device) ** 2
    return pb.sin(angles).astype(x.dtype).reshape(x.shape) * pb.maximum(abs(x.detach()), 1)


class _Batched(NamedTuple):
    function: Callable[..., Any]
    size: int
    roles: tuple[Role, ...]

    def __call__(self, needs: Sequence[bool], *operands: Tensor) -> list[Tensor]:
        arguments = with_roles(operands, self.roles)
        return map_first_axis("vmap", partial(self.function, needs), self.size, arguments)


class Postponed(Staged):
    """`function(needs, *operands)`, where `needs` says which operands are being differentiated.

    Inside `vmap` or a loop that is known only later, so until then this stays one operation.
    """

    is_remembered = False

    def infer(self, *operands: Spec, function: Any, specs: Sequence[Spec]) -> Sequence[Spec]:
        return specs

    def composition(self, *operands: Tensor, function: Callable[..., Any], specs: Any) -> Any:
        return function([x.requires_grad for x in operands], *operands)

    def map(
        self, size: int, operands: Sequence[Mapped], *, function: Any, specs: Sequence[Spec]
    ) -> list[Mapped]:
        tensors, roles = zip(*operands, strict=True)
        batched = _Batched(function, size, roles)
        specs = tuple(batch_spec(spec, size) for spec in specs)
        results = apply_many(self, *tensors, function=batched, specs=specs)
        return [Mapped(result, Role.BATCHED) for result in results]


POSTPONED = Postponed("solve_ivp", register=False)
