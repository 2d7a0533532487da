"""A Krylov method as one operation, differentiated through the system that it solves.

The operator and the preconditioner are recorded as graphs, and every tensor that they read becomes
an operand of one primitive. With `A(x) = b`, its reverse rule solves `Aᴴ(λ) = g`: then `λ` is the
gradient of `b`, and `-λ` is the cotangent of `A(x)` for those tensors. No iteration is kept.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice
from typing import Any

import pullback as pb
from pullback.autodiff.batching import Mapped, Role, map_graph, with_roles
from pullback.autodiff.trace import Trace
from pullback.core.dispatch import apply
from pullback.core.graph import Graph
from pullback.core.handles import spec_of
from pullback.core.modes import switched
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ops.operands import as_tensor
from pullback.sparse.krylov.biconjugate_gradients import biconjugate_gradients
from pullback.sparse.krylov.conjugate_gradients import conjugate_gradients
from pullback.sparse.krylov.minimal_residual import minimal_residual
from pullback.sparse.krylov.systems import Operator, Systems


def _record(method: str, name: str, operator: Operator, spec: Spec) -> tuple[Graph, list[Tensor]]:
    """The graph of `operator`, and the tensors that it takes after its argument."""
    trace = Trace(method, lambda x: [as_tensor(operator(x))], [spec])
    if trace.outputs[0].spec != spec:
        raise ValueError(
            f"{method}: {name} must map {spec} to the same, got {trace.outputs[0].spec}. "
            "Give b the shape and the dtype of its results"
        )
    if trace.written:
        raise ValueError(
            f"{method}: {name} must be a fixed linear function, but it writes to a tensor"
        )
    return trace.graph(), trace.captured


def _operators(tensors: Sequence[Tensor], *graphs: Graph) -> list[Operator]:
    """Each graph as a function of its first input. `tensors` are their other inputs, in order."""
    remaining = iter(tensors)

    def bound(graph: Graph) -> Operator:
        others = list(islice(remaining, len(graph.inputs) - 1))
        return lambda x: graph.replay([x, *others])[0]

    return [bound(graph) for graph in graphs]


def _adjoint(operator: Operator) -> Operator:
    return lambda y: pb.vjp(operator, y)[1](y)[0]


class Krylov(Primitive):
    """The `x` with `A(x) = b`, from `b`, a first guess, and the tensors that `A` and `M` read."""

    moves_data = True  # The graphs need their inputs in the dtypes that they were recorded with.
    is_remembered = False

    def __init__(self, method: str, iterate: Callable[..., Tensor], *, is_hermitian: bool) -> None:
        super().__init__(f"sparse_{method}")
        self.method, self._iterate, self._is_hermitian = method, iterate, is_hermitian

    def solve(self, A: Operator, M: Operator, b: Tensor, x0: Tensor, **settings: Any) -> Tensor:
        graph_a, read_by_a = _record(self.method, "A", A, spec_of(b))
        graph_m, read_by_m = _record(self.method, "M", M, spec_of(b))
        return apply(self, b, x0, *read_by_a, *read_by_m, A=graph_a, M=graph_m, **settings)

    def infer(self, b: Spec, *others: Spec, **params: Any) -> Spec:
        return b

    def composition(self, *operands: Tensor, A: Graph, M: Graph, **settings: Any) -> Tensor:
        b, x0, *others = operands
        if not b.size:
            return b.copy()
        shared = {key: settings.pop(key) for key in ("rtol", "maxiter", "axes")}
        with switched(autocast=None):
            systems = Systems(self.method, _operators(others, A, M), b, x0, **shared)
            return self._iterate(systems, **settings)

    def reverse(self, step: Step, g: Tensor) -> Sequence[Tensor | None]:
        settings, (_, _, *others), (x,) = dict(step.params), step.operands, step.results
        A, M = settings.pop("A"), settings.pop("M")
        operator, preconditioner = _operators(others, A, M)
        inverse = preconditioner if self._is_hermitian else _adjoint(preconditioner)
        # Always the true adjoint of A, so that the gradient is right if A was not quite Hermitian.
        pulled = self.solve(_adjoint(operator), inverse, g, pb.zeros_like(g), **settings)
        wanted = [at for at in range(len(A.inputs) - 1) if step.needs[2 + at]]

        def applied(*tensors: Tensor) -> Tensor:
            chosen = dict(enumerate(others)) | dict(zip(wanted, tensors, strict=True))
            return _operators(list(chosen.values()), A)[0](x)

        changes = pb.vjp(applied, *(others[at] for at in wanted))[1](-pulled) if wanted else ()
        found = dict(zip(wanted, changes, strict=True))
        return pulled, None, *map(found.get, range(len(others)))

    def batch(
        self, size: int, batched: Sequence[bool], *operands: Tensor, A: Graph, M: Graph, **rest: Any
    ) -> Tensor:
        """One iteration for all the systems, whose `axes` count from the end."""
        b, x0, *others = with_roles(operands, [Role.BATCHED if f else Role.SHARED for f in batched])

        def mapped(graph: Graph, read: Sequence[Mapped], x: Tensor) -> Tensor:
            (image,) = map_graph(graph, size, [Mapped(x, Role.BATCHED), *read])
            return image.in_role(Role.BATCHED, size)

        count = len(A.inputs) - 1
        operator, inverse = partial(mapped, A, others[:count]), partial(mapped, M, others[count:])
        right, guess = (each.in_role(Role.BATCHED, size) for each in (b, x0))
        return self.solve(operator, inverse, right, guess, **rest)


CG = Krylov("cg", conjugate_gradients, is_hermitian=True)
GMRES = Krylov("gmres", minimal_residual, is_hermitian=False)
BICGSTAB = Krylov("bicgstab", biconjugate_gradients, is_hermitian=False)
