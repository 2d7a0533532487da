"""The one rule for the derivatives of a solver: the implicit function theorem.

If `F(x, θ) = 0` then `dx = -(∂F/∂x)⁻¹ · ∂F/∂θ · dθ`, however `x` was found. `θ` is every tensor
that `F` reads. The rule uses itself for the `x` in that formula, so it serves any order.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from numpy.linalg import LinAlgError

import pullback as pb
from pullback.autodiff.attach import attach
from pullback.autodiff.forward import pushed_forward
from pullback.autodiff.reverse import pulled_back, scattered
from pullback.autodiff.trace import Trace
from pullback.core.graph import Graph
from pullback.core.handles import spec_of
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.ir.substitution import Substitution
from pullback.ops.values.checks import checked

Function: TypeAlias = Callable[[Tensor], Tensor]

LinearSolver: TypeAlias = Callable[[Function, Tensor, Tensor, bool], Tensor]
"""From `F`, `x`, `b` and whether to transpose `∂F/∂x`, to a differentiable `(∂F/∂x)⁻¹ · b`."""

MOST_DENSE = 1000
"""With more unknowns than this, the rule forms no Jacobian."""


def implicit(name: str, residual: Function, x: Tensor, solve: LinearSolver) -> Tensor:
    """`x`, with the derivatives that keep `residual(x)` at zero."""
    trace = Trace(name, lambda given: [residual(given)], [spec_of(x)])
    return _Rule(name, trace.graph(), solve).attached(x, *trace.captured)


@dataclass(frozen=True, eq=False)
class _Rule:
    """`graph` is `F`. Its inputs, like the residuals that the rule keeps, are `x` and then `θ`."""

    name: str
    graph: Graph
    solve: LinearSolver

    def substituted(self, substitute: Substitution) -> "_Rule":
        return substitute.attributes(self, ["graph"])

    def attached(self, x: Tensor, *parameters: Tensor) -> Tensor:
        return attach(self, [x], parameters, [x.detach(), *parameters], [])[0]

    def tangents(
        self, residuals: Sequence[Tensor], tangents: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        x, parameters = self.attached(*residuals), residuals[1:]
        _, (change,) = pushed_forward(self.graph.replay, [x, *parameters], [None, *tangents])
        assert change is not None
        return [self.solve(self._by_x(parameters), x, -change, False)]

    def __call__(self, residuals: Sequence[Tensor], gs: Sequence[Tensor]) -> list[Tensor | None]:
        x, parameters = self.attached(*residuals), residuals[1:]
        multiplier = self.solve(self._by_x(parameters), x, -gs[0], True)
        needs = [each.dtype in INEXACT for each in parameters]
        pulled = pulled_back(self.graph.replay, [x, *parameters], [False, *needs], [multiplier])
        return scattered(needs, pulled)

    def _by_x(self, parameters: Sequence[Tensor]) -> Function:
        return lambda x: self.graph.replay([x, *parameters])[0]


def regular(matrix: Tensor) -> tuple[Tensor, Tensor]:
    """The matrix, or the identity if solving with it would raise, and which of them it is."""
    is_regular = pb.linalg.slogdet(matrix.detach())[0] != 0
    identity = pb.eye(matrix.shape[0], dtype=matrix.dtype, device=matrix.device)
    return pb.where(is_regular, matrix, identity), is_regular


def solve_dense(matrix: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """`matrix⁻¹ · b`, and whether it means anything: not if `b` is lost in the rounding."""
    matrix, is_regular = regular(matrix)
    x, sizes = pb.linalg.solve(matrix, b), abs(matrix)
    rows = sizes.max(axis=1)
    rounding = pb.finfo(b.dtype).eps * (sizes @ abs(x) / rows).max()
    return x, is_regular & ~(rounding > (abs(b) / rows).max())


def linear_solver(name: str, *, is_hessian: bool = False) -> LinearSolver:
    """The solver for a vector `x`: elimination, or a Krylov method if `x` is long."""
    matrix_name = "Hessian" if is_hessian else "Jacobian"
    failure = f"{name}: the solution has no derivative, because the {matrix_name} is singular there"

    def solve(function: Function, x: Tensor, b: Tensor, transposes: bool) -> Tensor:
        if x.size <= MOST_DENSE:
            matrix = pb.jacrev(function)(x)
            solution, is_regular = solve_dense(matrix.T if transposes else matrix, b)
            return checked(solution, is_regular, failure, LinAlgError)

        def times(vector: Tensor) -> Tensor:
            if transposes or is_hessian:
                product: Tensor = pb.vjp(function, x)[1](vector)[0]
            else:
                product = pb.jvp(function, (x,), (vector,))[1]
            return product

        return pb.sparse.cg(times, b) if is_hessian else pb.sparse.gmres(times, b)

    return solve
