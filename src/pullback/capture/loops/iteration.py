"""`for` and `while`: staged where that is possible, and otherwise run by Python.

A staged block changes nothing outside it, so an attempt that fails can be forgotten. Some loops can
be staged once their first steps have run in Python, as when `total = 0` becomes an array.
"""

from collections.abc import Callable, Iterable, Sized
from functools import partial
from itertools import product
from typing import Any

from pullback.capture.loops import staging
from pullback.capture.loops.errors import TooDeep, may_pass, refusal, refusals_forgotten
from pullback.capture.loops.jumps import (
    BREAK,
    CONTINUE,
    ONWARD,
    PAST_ELSE,
    Body,
    Jumps,
    Saved,
    cells_of,
)
from pullback.capture.loops.logic import both
from pullback.capture.loops.numbers import Number, arithmetic, known, plus
from pullback.capture.loops.sequences import Counted, as_counted, each
from pullback.core.errors import user_site
from pullback.core.modes import modes

_ATTEMPTS = 3

MANY_STEPS = 1000
"""Unrolling more steps than this takes seconds, and so warns."""


class Frame(Jumps):
    """What the rewritten statements of one call of a function steer by.

    A loop's `variables` are those that it assigns, and of them those that are live as a step
    begins, between steps, before its `else` and after it all. It `may_leave` if it has a `break` or
    a `return`.
    """

    def iterate(
        self, source: Any, step: Any, otherwise: Body | None, may_leave: bool, *variables: Any
    ) -> None:
        loop = _Loop(self, step, may_leave, variables)
        items = None if modes.recording is None else as_counted(source)
        run = partial(loop.in_python, each(source)) if items is None else partial(loop.over, items)
        loop.run(run, otherwise)

    def repeat(
        self, test: Body, step: Body, otherwise: Body | None, may_leave: bool, *variables: Any
    ) -> None:
        loop = _Loop(self, step, may_leave, variables)
        loop.run(partial(loop.as_long_as, test), otherwise)


class _Loop:
    def __init__(self, frame: Frame, body: Any, may_leave: bool, variables: Iterable[Any]) -> None:
        self._frame, self._body, self._may_leave = frame, body, may_leave
        self._cells, *live = map(cells_of, variables)
        self._entering, self._head, self._ended, self._after = live
        self._attempts = 0 if modes.recording is None else _ATTEMPTS
        self._obstacle: str | None = None
        """Why it could not be staged."""
        self._steps = 0

    def run(self, steps: Body, otherwise: Body | None) -> None:
        frame, outer = self._frame, self._frame.targets
        try:
            frame.targets = {CONTINUE: self._head, BREAK: self._after}
            steps()
            if otherwise:
                frame.land(BREAK, PAST_ELSE)
                frame.targets = outer | {PAST_ELSE: self._after}
                frame.unless_jumping(otherwise, self._cells, self._after)
            frame.land(PAST_ELSE if otherwise else BREAK)
        finally:
            frame.targets = outer

    def _step(self, *item: Any) -> None:
        self._body(*item)
        self._frame.land(CONTINUE)

    def _unrolled_step(self, *item: Any) -> None:
        self._steps += 1
        if self._steps == MANY_STEPS and self._obstacle:
            user_site().warn(f"this long loop is being unrolled, because of {self._obstacle}")
        self._step(*item)

    def _unless_jumping(self, other_steps: Body) -> None:
        self._frame.unless_jumping(other_steps, self._cells, self._ended)

    def in_python(self, source: Any) -> None:
        frame = self._frame
        for item in source:
            if isinstance(frame.jump, Number):
                frame.unless_jumping(partial(self._unrolled_step, item), self._cells, self._head)
            else:
                self._unrolled_step(item)
            if ONWARD not in frame.possible:
                return
            is_finite = isinstance(source, Sized) or (
                isinstance(source, zip | enumerate | reversed | product)
                and self._steps < MANY_STEPS
            )
            if isinstance(frame.jump, Number) and not is_finite:
                raise refusal(
                    f"a tensor's value ends a loop over a {type(source).__name__}",
                    "Loop over a range, an array or a list, or write a while loop.",
                )

    def over(self, items: Counted) -> None:
        count = items.count
        is_staged = isinstance(count, Number)
        if not is_staged and (count <= 1 or not self._attempts):
            self.in_python(items)
        elif not self._attempt(partial(self._stage_for, items), is_last_resort=is_staged):
            self._peel(
                arithmetic("gt", count, 0), lambda: [items.at(0)], lambda: self.over(items.rest())
            )

    def as_long_as(self, test: Body, is_last_resort: bool = False) -> None:
        frame = self._frame
        while ONWARD in frame.possible:
            if isinstance(frame.jump, Number):  # Python would never see the loop end.
                return self._unless_jumping(partial(self.as_long_as, test, True))
            if (flag := test()) is False:
                return None
            is_last_resort |= isinstance(flag, Number)
            stage = partial(self._stage_while, test, flag)
            if (self._attempts or is_last_resort) and self._attempt(stage, is_last_resort):
                return None
            if isinstance(flag, Number):
                return self._peel(flag, list, partial(self.as_long_as, test, True))
            self._unrolled_step()
        return None

    def _peel(self, flag: Any, item: Callable[[], list[Any]], rest: Body) -> None:
        """Takes one step in Python and then the `rest`, if `flag` says that there is a step."""

        def steps() -> None:
            self._unrolled_step(*item())
            self._unless_jumping(rest)

        if isinstance(flag, Number):
            self._frame.choose(flag, steps, None, self._cells, self._ended)
        else:
            steps()

    def _attempt(self, stage: Body, is_last_resort: bool) -> bool:
        """Whether the loop could be staged. If not, nothing has changed."""
        saved = self._frame.saved(self._cells)
        with refusals_forgotten():
            try:
                stage()
            except (TooDeep, RecursionError, MemoryError):
                raise
            except Exception as error:
                self._attempts = max(self._attempts - 1, 0) if may_pass(error) else 0
                if is_last_resort and not self._attempts:
                    raise
                self._obstacle = f"this {type(error).__name__}: {error}"
                self._frame.restore(self._cells, saved)
                return False
        return True

    def _stage_for(self, items: Counted) -> None:
        count, frame = items.count, self._frame

        def step(position: Any) -> Any:
            self._step(items.at(position))
            if not self._may_leave or (is_onward := frame.is_onward()) is False:
                return False
            return arithmetic("and_", is_onward, arithmetic("lt", plus(position, 1), count))

        first = arithmetic("gt", count, 0) if self._may_leave else None
        self._stage(step, count, first, known(count).low > 0, lambda: True)

    def _stage_while(self, test: Body, first: Any) -> None:
        outcomes: list[Any] = []

        def tested() -> Any:
            outcomes.append(test())
            return outcomes[-1]

        def step(_: Any) -> Any:
            self._step()
            return both(self._frame.is_onward(), tested)

        self._stage(step, None, first, first is True, lambda: outcomes[-1] is not True)

    def _stage(
        self, step: Callable[[Any], Any], count: Any, first: Any, is_certain: bool, may_end: Body
    ) -> None:
        """`is_certain` says that it takes a step, and `may_end` that it can end with no jump."""
        frame, cells, possible = self._frame, self._cells, set[int]()
        onward = frozenset([ONWARD])

        def traced(values: dict[str, Any], position: Any) -> staging.Step:
            entering = {name: values[name] for name in self._entering}
            frame.restore(cells, Saved(entering, onward))
            values.clear()
            entering.clear()
            possible.clear()
            goes_on = step(position)
            possible.update(frame.possible)
            return staging.Step(frame.needed(self._head), goes_on)

        start = frame.needed(self._entering if is_certain else self._head | self._entering)
        values = staging.loop(traced, start, count, first)
        if ONWARD in possible and not may_end():
            possible.remove(ONWARD)
        frame.restore(
            cells, Saved(values, frozenset(possible if is_certain else possible | onward))
        )
