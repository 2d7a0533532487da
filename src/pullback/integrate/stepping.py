"""The loop that chooses the steps, and the states between them.

Derivatives pass through the steps that were taken, with their lengths held fixed, except that the
last one ends where the span does.
"""

from functools import partial
from typing import Any, NamedTuple

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.integrate.methods import Equation, Method, Past, combined
from pullback.integrate.probing import Probed
from pullback.optimize.implicit import implicit

_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.9, 0.2, 10.0


class Log(NamedTuple):
    """The steps that pass the wanted times, each in the row of the first time that it passes.

    A row of `steps` holds `t`, `h`, `y` and the coefficients of the polynomial. The next step goes
    in the row `passed`, so one that passes no time is written over.
    """

    steps: Tensor
    is_used: Tensor
    passed: Tensor


class State(NamedTuple):
    """`length` is the magnitude of the next step to attempt."""

    t: Tensor
    y: Tensor
    probe: Tensor | None
    length: Tensor
    past: Past
    log: Log | None
    attempts: Any = 0
    is_finite: Any = True
    is_done: Any = False

    @property
    def has_underflowed(self) -> Tensor:
        underflows: Tensor = ~(self.length > _least_step(self.t)) & self.past.has_failed
        return underflows


def _least_step(t: Tensor) -> Tensor:
    least: Tensor = 4 * (pb.finfo(t.dtype).eps * abs(t) + pb.finfo(t.dtype).smallest_normal)
    return least


def _first_length(
    method: Method, equation: Equation, t: Tensor, y: Tensor, slope: Tensor, span: Tensor
) -> Tensor:
    """Hairer's guess, from the sizes of the state and of its first two derivatives."""
    size, speed = equation.size(y, y), equation.size(slope, y)
    trial = pb.where((size > 1e-5) & (speed > 1e-5), 0.01 * size / speed, 1e-6)
    trial = pb.minimum(trial, abs(span))
    h = pb.copysign(trial, span)
    bend = equation.size(equation.f(t + h, y + h * slope) - slope, y) / trial
    length = pb.minimum(100 * trial, (0.01 / pb.maximum(speed, bend)) ** (1 / method.error_power))
    return pb.where(length > 0, length, 1e-6)


def _joined(y: Tensor, probe: Tensor | None) -> Tensor:
    return y if probe is None else pb.concat([y, probe])


def _attempted(method: Method, equation: Equation, state: State, h: Tensor) -> State:
    """`state`, with all that an attempt of length `h` decides. None of that has a derivative."""
    t, past, size = state.t, state.past, state.y.size
    if isinstance(equation, Probed):
        # A probe that jumps must not make the step underflow.
        equation = equation.heeded_if(abs(h) > 100 * _least_step(t))
    start = _joined(state.y, state.probe)
    k, error = (each.detach() for each in method.attempt(equation, t, start, h, past))
    end = start + h * combined(method.b, k)
    is_finite = pb.isfinite(error) & pb.isfinite(end[:size]).all()
    is_taken = is_finite & (error <= 1)
    factor = pb.where(is_finite, _SAFETY * error ** (-1 / method.error_power), 0)
    factor = pb.clip(factor, _LEAST_FACTOR, _MOST_FACTOR)
    return state._replace(
        probe=None if state.probe is None else pb.where(is_taken, end[size:], state.probe),
        length=abs(h) * pb.where(past.has_failed, pb.minimum(factor, 1), factor),
        past=Past(pb.where(is_taken, k, past.stages), pb.where(is_taken, h, past.h), ~is_taken),
        attempts=state.attempts + 1,
        is_finite=is_finite,
    )


def integrate(
    method: Method,
    equation: Equation,
    span: Tensor,
    y0: Tensor,
    probe: Tensor | None,
    times: Tensor | None,
    max_step: float,
    max_steps: int,
) -> State:
    """The state at the end of the span, or where the method failed. It logs steps for `times`.

    There is a first `probe` if the equation is `Probed`.
    """
    start, end = span[0], span[1]
    sign = pb.copysign(pb.ones_like(end), end - start).detach()
    plain = equation.plain if isinstance(equation, Probed) else equation
    if times is None:
        method = method.for_ends()
    else:
        upcoming = pb.concat([sign * times.detach(), pb.full_like(sign, pb.nan)[None]])

    def logged(log: Log, t: Tensor, y: Tensor, h: Tensor, k: Tensor, reached: Tensor) -> Log:
        steps, is_used, row = log
        steps[row] = pb.concat([t[None], h[None], y, *(combined(x, k) for x in method.dense)])
        is_used[row] = True
        passed = pb.while_loop(lambda at: upcoming[at] <= reached.detach(), lambda at: at + 1, row)
        return Log(steps, is_used, passed)

    def step(state: State) -> State:
        t, y, log = state.t, state.y, state.log
        length = pb.maximum(pb.minimum(state.length, max_step), _least_step(t.detach()))
        is_last = length >= abs(end - t)
        # The step is what `t` can really move by, so that rounding does not add up.
        h = pb.where(is_last, end - t, (t + sign * length - t).detach())
        with pb.no_grad():
            state = _attempted(method, equation, state, h)

        # A failed attempt becomes a step of no length, so that no NaN in it reaches a gradient.
        is_taken = ~state.past.has_failed
        h, is_done = pb.where(is_taken, h, 0), is_taken & is_last
        residual = partial(method.residual, plain, t, y, h)
        k = implicit("solve_ivp", residual, state.past.stages[:, : y.size], method.solve)
        reached = pb.where(is_done, end, t + h)
        if log is not None:
            log = logged(log, t, y, h, k, pb.where(is_taken, sign * reached, -pb.inf))
        return state._replace(t=reached, y=y + h * combined(method.b, k), log=log, is_done=is_done)

    def goes_on(state: State) -> Any:
        return ~(state.is_done | state.has_underflowed) & (state.attempts < max_steps)

    with pb.no_grad():
        slope = equation.f(start, _joined(y0, probe)).detach()
        length = _first_length(method, plain, start, y0, slope[: y0.size], end - start).detach()
    past = Past(pb.broadcast_to(slope, (len(method.c), slope.size)), pb.zeros_like(length), False)
    log = None if times is None else _empty_log(times.size, len(method.dense), y0)
    last: State = pb.while_loop(goes_on, step, State(start, y0, probe, length, past, log))
    return last


def _empty_log(count: int, degree: int, y: Tensor) -> Log:
    zeros = partial(pb.zeros, device=y.device)
    steps = zeros((count + 1, 2 + (1 + degree) * y.size), dtype=y.dtype)
    return Log(steps, zeros(count + 1, dtype=pb.bool), zeros((), dtype=pb.int64))


def interpolate(log: Log, times: Tensor, degree: int, size: int) -> Tensor:
    """The states at `times`, as `[state, time]`. Those that no step reached are NaN."""
    # Each time belongs to the last used row that is not after its own.
    is_used, numbers = log.is_used[:-1], pb.arange(times.size, device=times.device)
    ranks, by_rank = pb.cumulative_sum(is_used.astype(pb.int64)), pb.pad(numbers, (0, 1))
    by_rank[pb.where(is_used, ranks, 0)] = numbers
    rows = log.steps[by_rank[ranks]].T
    h, elapsed = rows[1], times - rows[0]
    is_reached = numbers < log.passed
    share = pb.where(is_reached, elapsed, 0) / pb.where(h == 0, 1, h)
    y, *coefficients = pb.unstack(rows[2:].reshape(1 + degree, size, times.size))
    slope = coefficients.pop()
    for coefficient in reversed(coefficients):
        slope = coefficient + share * slope
    return pb.where(is_reached, y + elapsed * slope, pb.nan)
