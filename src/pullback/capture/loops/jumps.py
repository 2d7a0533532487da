"""`if`, and the jumps that may be under way when it ends: `continue`, `break` and `return`."""

from collections.abc import Callable
from functools import partial
from types import CellType
from typing import Any, NamedTuple

from pullback.capture.loops.forms import RESULT, Unset
from pullback.capture.loops.numbers import Integer, Number, arithmetic, number, tensor
from pullback.capture.loops.staging import branches
from pullback.ops.elementwise.logic import where

ONWARD, CONTINUE, BREAK, RETURN, PAST_ELSE = range(5)
"""Where control is going. The last is a `break` that has left its loop, and skips its `else`."""

_CODES = {"continue": CONTINUE, "break": BREAK, "return": RETURN}
_JUMP = "the jump"

Cells = dict[str, CellType]
Body = Callable[[], Any]


def cells_of(variables: Any) -> Cells:
    """The variables that a generated lambda names."""
    return dict(zip(variables.__code__.co_freevars, variables.__closure__ or (), strict=True))


def _content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return Unset()


class Saved(NamedTuple):
    values: dict[str, Any]
    possible: frozenset[int]


class Jumps:
    """The flow of control in one call of a function.

    `jump` is staged if it depends on a tensor, and `possible` are the values that it may have.
    """

    def __init__(self) -> None:
        self.jump: Integer = ONWARD
        self.possible = frozenset([ONWARD])
        self.result: Any = None
        self.targets: dict[int, Cells] = {}
        """The variables that are live where each jump leads."""

    def leave(self, statement: str, result: Any = None) -> None:
        self.jump, self.result = _CODES[statement], result
        self.possible = frozenset([self.jump])

    def land(self, jump: int, then: int = ONWARD) -> None:
        """Ends a jump, which has reached its target."""
        if jump in self.possible:
            self._narrow(self.possible - {jump} | {then})
            if isinstance(self.jump, Number):
                code = tensor(self.jump)
                self.jump = number(where(code == jump, then, code))

    def _narrow(self, possible: frozenset[int]) -> None:
        self.possible = possible
        if len(possible) == 1:
            [self.jump] = possible

    def is_onward(self) -> Any:
        if ONWARD not in self.possible or len(self.possible) == 1:
            return ONWARD in self.possible
        return arithmetic("eq", self.jump, ONWARD)

    def saved(self, cells: Cells) -> Saved:
        values = {name: _content(cell) for name, cell in cells.items()}
        return Saved(values | {_JUMP: self.jump, RESULT: self.result}, self.possible)

    def needed(self, live: Cells) -> dict[str, Any]:
        """The values that may yet be read, given what is `live` if no jump is under way."""
        wanted: Cells = {}
        for jump in sorted(self.possible):
            wanted |= live if jump == ONWARD else self.targets.get(jump, {})
        values = self.saved(wanted).values
        if RETURN not in self.possible:
            del values[RESULT]
        return values

    def restore(self, cells: Cells, saved: Saved) -> None:
        for name, cell in cells.items():
            cell.cell_contents = saved.values.get(name, Unset())
        self.jump, self.result = saved.values.get(_JUMP, ONWARD), saved.values.get(RESULT)
        self._narrow(saved.possible)

    def branch(self, flag: Any, then: Body | None, otherwise: Body | None, *variables: Any) -> None:
        """An `if`. The `variables` are those that it assigns, and those that are live after it."""
        if isinstance(flag, Number):
            self.choose(flag, then, otherwise, *map(cells_of, variables))
        elif body := then if flag else otherwise:
            body()

    def proceed(self, rest: Body, *variables: Any) -> None:
        """The statements after one that may have jumped."""
        if self.jump is ONWARD and self.possible:
            rest()
        else:
            self.unless_jumping(rest, *map(cells_of, variables))

    def unless_jumping(self, rest: Body, cells: Cells, live: Cells) -> None:
        def onward() -> None:
            self._narrow(frozenset([ONWARD]))
            rest()

        if isinstance(flag := self.is_onward(), Number):
            self.choose(flag, onward, lambda: self._narrow(self.possible - {ONWARD}), cells, live)
        elif flag:
            onward()

    def choose(
        self, flag: Number, then: Body | None, otherwise: Body | None, cells: Cells, live: Cells
    ) -> None:
        before, possible = self.saved(cells), set[int]()

        def arm(body: Body | None) -> dict[str, Any]:
            self.restore(cells, before)
            if body:
                body()
            possible.update(self.possible)
            return {k: v for k, v in self.needed(live).items() if k in before.values}

        values = branches(flag, partial(arm, then), partial(arm, otherwise))
        self.restore(cells, Saved(values, frozenset(possible)))
