"""Conjugate gradients, for Hermitian positive definite matrices."""

from typing import Any, NamedTuple

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.sparse.krylov.systems import Systems


class _State(NamedTuple):
    """`alignment` is `residual · M(residual)`, and `curvature` the last `direction · image`."""

    x: Tensor
    residual: Tensor
    direction: Tensor
    error: Tensor
    alignment: Tensor
    curvature: Tensor
    count: Any = 0


def conjugate_gradients(systems: Systems) -> Tensor:
    def is_indefinite(state: _State, form: Tensor) -> Tensor:
        return ((state.error > systems.goal) & (form <= 0)).any()

    def goes_on(state: _State) -> Tensor:
        has_failed = is_indefinite(state, pb.minimum(state.alignment, state.curvature))
        return systems.goes_on(state.error, state.count) & ~has_failed

    def iterate(state: _State) -> _State:
        image = systems.A(state.direction)
        curvature = systems.dot(state.direction, image).real
        moves = (state.error > systems.goal) & ~(curvature <= 0)
        length = pb.where(moves, state.alignment / curvature, 0)
        x, residual = state.x + length * state.direction, state.residual - length * image
        guess = systems.M(residual)
        error, alignment = systems.error(residual), systems.dot(residual, guess).real
        direction = guess + pb.where(moves, alignment / state.alignment, 0) * state.direction
        return _State(x, residual, direction, error, alignment, curvature, state.count + 1)

    residual = systems.b - systems.A(systems.x0)
    guess, error = systems.M(residual), systems.error(residual)
    alignment = systems.dot(residual, guess).real
    start = _State(systems.x0, residual, guess, error, alignment, pb.ones_like(error))
    last = pb.while_loop(goes_on, iterate, start)
    advice = "is not positive definite. pb.sparse.solve takes any matrix that is not singular"
    failures = {
        f"the preconditioner M {advice}": is_indefinite(last, last.alignment),
        f"the matrix {advice}": is_indefinite(last, last.curvature),
    }
    return systems.solution(last.x, last.error, failures)
