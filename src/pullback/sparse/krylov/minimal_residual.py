"""Restarted GMRES, for any square matrix. It is preconditioned on the right."""

from typing import Any, NamedTuple

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.sparse.krylov.systems import Systems, quotient


class _Arnoldi(NamedTuple):
    """An orthonormal basis, and the least-squares problem in it that rotations made triangular.

    `columns` are those of the triangle. `right` is the right side, whose element `size` has the
    norm of the residual.
    """

    basis: Tensor
    columns: Tensor
    cosines: Tensor
    sines: Tensor
    right: Tensor
    size: Any = 0


def _rotate(vector: Tensor, at: Tensor, cosine: Tensor, sine: Tensor) -> Tensor:
    upper, lower = vector[at], vector[at + 1]
    vector[at] = conjugated(cosine) * upper + conjugated(sine) * lower
    vector[at + 1] = cosine * lower - sine * upper
    return vector


def _extended(systems: Systems, state: _Arnoldi) -> _Arnoldi:
    basis, columns, cosines, sines, right, last = state

    def project(at: Tensor, carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        vector, column = carry
        column[at] = overlap = systems.dot(basis[at], vector)
        return vector - overlap * basis[at], column

    def rotate(at: Tensor, column: Tensor) -> Tensor:
        return _rotate(column, at, cosines[at], sines[at])

    image = systems.A(systems.M(basis[last]))
    vector, column = pb.fori_loop(0, last + 1, project, (image, pb.zeros_like(right)))
    length = pb.sqrt(systems.error(vector))
    column = pb.fori_loop(0, last, rotate, column)
    diagonal = pb.hypot(abs(column[last]), length)
    cosine, sine = quotient(column[last], diagonal), quotient(length, diagonal)
    column[last] = diagonal
    columns[last], cosines[last], sines[last] = column, cosine, sine
    right = _rotate(right, last, cosine, sine)
    is_open = abs(right[last + 1]) ** 2 > systems.goal
    basis[last + 1] = vector * pb.where(is_open, quotient(pb.ones_like(length), length), 0)
    return _Arnoldi(basis, columns, cosines, sines, right, last + 1)


def _cycle(systems: Systems, residual: Tensor, count: Tensor, restart: int) -> tuple[Tensor, Any]:
    """The best change of `x` in up to `restart` directions, and how many it used."""

    def rows(like: Tensor) -> Tensor:
        return pb.zeros((restart + 1, *like.shape), dtype=residual.dtype, device=like.device)

    def goes_on(state: _Arnoldi) -> Any:
        error = abs(state.right[state.size]) ** 2
        return systems.goes_on(error, count + state.size) & (state.size < restart)

    error = systems.error(residual)
    basis, right = rows(residual), rows(error)
    basis[0], right[0] = pb.where(error > systems.goal, residual / error.sqrt(), 0), error.sqrt()
    start = _Arnoldi(basis, rows(right), rows(error), rows(error), right)
    last = pb.while_loop(goes_on, lambda state: _extended(systems, state), start)

    def substitute(done: Tensor, carry: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
        (change, right), at = carry, last.size - 1 - done
        column = last.columns[at]
        weight = quotient(right[at], column[at])
        return change + weight * last.basis[at], right - weight * column

    change, _ = pb.fori_loop(0, last.size, substitute, (pb.zeros_like(residual), last.right))
    return systems.M(change), last.size


class _State(NamedTuple):
    x: Tensor
    residual: Tensor
    error: Tensor
    is_stuck: Any = False
    count: Any = 0


def minimal_residual(systems: Systems, restart: int) -> Tensor:
    def iterate(state: _State) -> _State:
        change, size = _cycle(systems, state.residual, state.count, restart)
        x = state.x + change
        residual = systems.b - systems.A(x)
        error = systems.error(residual)
        is_stuck = ((error > systems.goal) & (error >= state.error)).any() | (size == 0)
        return _State(x, residual, error, is_stuck, state.count + size)

    residual = systems.b - systems.A(systems.x0)
    last = pb.while_loop(
        lambda state: systems.goes_on(state.error, state.count) & ~state.is_stuck,
        iterate,
        _State(systems.x0, residual, systems.error(residual)),
    )
    stalled = (
        "the residual has stopped falling. The matrix is singular, rtol is too small for its "
        "dtype, or it needs a larger restart or a preconditioner M"
    )
    return systems.solution(last.x, last.error, {stalled: last.is_stuck})
