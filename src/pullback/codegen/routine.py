"""The calling convention: how a kernel function and its arguments become code and a row of words.

Every generated function takes a pointer to its row of 64-bit words. A view in the row is an
address, a number is its bits, and a routine is its address and the distance to a row of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.targets import Target
from pullback.ir.dtypes import DType, float64, int64, uint8, word_of
from pullback.ir.sizes import Expression, Size
from pullback.ir.symbols import deferred
from pullback.ir.views import View

Callee: TypeAlias = Callable[..., Value]
"""What a routine looks like to the kernel that is given it. It returns the routine's result."""


class Code(NamedTuple):
    """Everything that shapes one generated function, and nothing else."""

    function: Callable[..., None]
    takes: tuple[DType | type, ...] | None
    row: tuple[Any, ...]
    constants: tuple[tuple[str, Any], ...]

    @property
    def name(self) -> str:
        return self.function.__name__.lstrip("_")

    def generate(self, target: Target) -> str:
        """The function's LLVM IR."""
        k = Builder(target)
        row = Pointer(k, "%row", int64)
        parameters: list[Pointer | Value]
        if self.takes is None:
            k.chunk, k.workspace = Value(k, "%chunk", int64), Pointer(k, "%workspace", uint8)
            parameters, passed = [k.chunk, k.workspace], []
        else:
            passed = [_parameter(k, f"%p{at}", kind) for at, kind in enumerate(self.takes)]
            parameters = passed
        self.function(k, *passed, *_read(k, row, count(), self.row), **dict(self.constants))
        return k.module([row, *parameters])


Word: TypeAlias = "View | Code | Size"


@dataclass(frozen=True, eq=False)
class Routine:
    """A function with its run-time arguments bound, compiled apart from whatever calls it.

    Give one to a kernel as an argument, and the kernel can call it. Each is compiled once for all
    of its callers, and a caller once for all the routines that it is given.
    """

    code: Code
    arguments: Sequence[Any]

    def words(self) -> list[Word]:
        """The row of this routine, followed by the rows of those that it calls."""
        row: list[Word] = []
        callees = []
        for argument in _flatten(self.arguments, []):
            if isinstance(argument, Routine):
                row += [argument.code, 0]
                callees.append((len(row) - 1, argument))
            elif isinstance(argument, float):
                row.append(deferred(word_of, argument))
            else:
                row.append(argument)
        for distance, callee in callees:
            row[distance] = len(row)
            row += callee.words()
        return row


def routine(
    function: Callable[..., None],
    takes: tuple[DType | type, ...] | None,
    *arguments: Any,
    **constants: Any,
) -> Routine:
    """Binds `function(k, *passed, *arguments, **constants)`.

    `takes` describes what a caller passes: a dtype for a pointer, or `int`. It is None for a
    kernel, which the thread pool calls. The `arguments` may change without compiling anew: a view
    arrives as a `Pointer`, a size as an int64, a float as a float64, a routine as a `Callee`, None
    as None, and a sequence as a list of those. The `constants` arrive as they are, and must be
    hashable.
    """
    return Routine(Code(function, takes, _kind(arguments), tuple(constants.items())), arguments)


_SEQUENCES = (list, tuple)


def _kind(argument: Any) -> Any:
    if isinstance(argument, int):
        return "int"
    if isinstance(argument, View):
        return argument.dtype
    if isinstance(argument, _SEQUENCES):
        return tuple([_kind(each) for each in argument])
    if isinstance(argument, float | Routine):
        return "float" if isinstance(argument, float) else "routine"
    if argument is None:
        return "none"
    if isinstance(argument, np.integer | Expression):
        return "int"
    raise TypeError(f"a kernel cannot take {type(argument).__name__} at run time")


def _flatten(arguments: Sequence[Any], into: list[Any]) -> list[Any]:
    for argument in arguments:
        if isinstance(argument, _SEQUENCES):
            _flatten(argument, into)
        elif argument is not None:
            into.append(argument)
    return into


def _parameter(k: Builder, name: str, kind: DType | type) -> Pointer | Value:
    return Value(k, name, int64) if isinstance(kind, type) else Pointer(k, name, kind)


def _read(k: Builder, row: Pointer, positions: Iterator[int], kind: Any) -> Any:
    if isinstance(kind, tuple):
        return [_read(k, row, positions, each) for each in kind]
    if isinstance(kind, np.dtype):
        return k.pointer(row[next(positions)], kind)
    if kind == "none":
        return None
    word = row[next(positions)]
    if kind == "routine":
        own_row = row + row[next(positions)]
        return lambda *passed: k.call(word, own_row, *passed)
    return word.bits_as(float64) if kind == "float" else word
