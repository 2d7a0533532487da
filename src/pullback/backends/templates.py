"""A program whose sizes are symbols, for any device: its steps are copied for each set of sizes."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

from pullback.ir.program import Program
from pullback.ir.substitution import Substitution

T = TypeVar("T")


class ProgramTemplate(Generic[T]):
    blanks: Sequence[Any] = ()

    def __init__(self, program: Program, finish: Callable[[Program], T]) -> None:
        self._program, self._finish = program, finish

    def filled(self, sizes: Sequence[int], values: Sequence[Any]) -> T:
        return self._finish(Substitution(sizes)(self._program))
