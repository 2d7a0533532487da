"""Van der Vorst's stabilised biconjugate gradients, for any square matrix."""

from typing import Any, NamedTuple

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.sparse.krylov.systems import Systems, quotient


class _State(NamedTuple):
    """`rho` is `shadow · residual`."""

    x: Tensor
    residual: Tensor
    shadow: Tensor
    direction: Tensor
    rho: Tensor
    error: Tensor
    is_stuck: Any = False
    count: Any = 0


def biconjugate_gradients(systems: Systems) -> Tensor:
    A, M, dot = systems.A, systems.M, systems.dot

    def iterate(state: _State) -> _State:
        is_open = state.error > systems.goal
        first = M(state.direction)
        image = A(first)
        alpha = pb.where(is_open, quotient(state.rho, dot(state.shadow, image)), 0)
        half = state.residual - alpha * image
        second = M(half)
        turned = A(second)
        omega = pb.where(is_open, quotient(dot(turned, half), dot(turned, turned)), 0)
        x, residual = state.x + alpha * first + omega * second, half - omega * turned
        rho, error = dot(state.shadow, residual), systems.error(residual)
        beta = quotient(rho, state.rho) * quotient(alpha, omega)
        # The recurrence breaks down where `beta` is zero, so it starts again from the residual.
        restarts = beta == 0
        direction = residual + beta * (state.direction - omega * image)
        shadow, rho = pb.where(restarts, residual, state.shadow), pb.where(restarts, error, rho)
        is_stuck = (is_open & (alpha == 0) & (omega == 0)).any()
        return _State(x, residual, shadow, direction, rho, error, is_stuck, state.count + 1)

    residual = systems.b - A(systems.x0)
    rho, error = dot(residual, residual), systems.error(residual)
    last = pb.while_loop(
        lambda state: systems.goes_on(state.error, state.count) & ~state.is_stuck,
        iterate,
        _State(systems.x0, residual, residual, residual, rho, error),
    )
    failures = {"broke down, or the matrix is singular. Try pb.sparse.gmres": last.is_stuck}
    return systems.solution(last.x, last.error, failures)
