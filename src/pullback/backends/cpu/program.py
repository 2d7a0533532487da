"""The steps of a program for the CPU, and how their work is cut into chunks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pullback.backends import launchers
from pullback.codegen.routine import Code, Word, routine
from pullback.codegen.targets import Target
from pullback.ir.control import Control, Step
from pullback.ir.dtypes import int64
from pullback.ir.nest import Nest
from pullback.ir.program import HostCall, Program
from pullback.ir.sizes import Size, ceil_div
from pullback.ir.symbols import on_values
from pullback.ir.views import Buffer, View

FRAME = View(Buffer(0, position=-1), int64, (0,), (1,))
"""An argument for a kernel that may run for ever, which `frame.is_interrupted` needs."""


def _is_frame(word: Word) -> bool:
    return isinstance(word, View) and word.buffer.position == FRAME.buffer.position


@dataclass(eq=False)
class Launch(Step):
    """One kernel, run once for each chunk on whichever threads are free.

    If the kernel can fail, `error` is the exception's type and message. It fails by returning 1,
    or 2, 3 and so on for each of its `other_errors`. `flops` is for profiles.
    """

    code: Code
    chunks: Size
    words: list[Word]
    error: tuple[type[BaseException], str] | None = None
    flops: int = 0
    other_errors: Sequence[tuple[type[BaseException], str]] = ()
    callee: Any = None
    """If the kernel runs a subprogram: the symbol for its executable."""

    @property
    def name(self) -> str:
        return self.code.name

    @property
    def codes(self) -> list[Code]:
        """The kernel, and the routines that it calls."""
        return [self.code, *(word for word in self.words if isinstance(word, Code))]

    @property
    def views(self) -> list[View]:
        return [word for word in self.words if isinstance(word, View) and not _is_frame(word)]

    @property
    def may_be_endless(self) -> bool:
        return any(map(_is_frame, self.words))


class CpuProgram(Program):
    """A program whose launchers call `launch`, for one instruction set."""

    steps: list[Launch | HostCall | Control]

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target

    def launch(
        self, kernel: Callable[..., None], chunks: Size, /, *arguments: Any, **constants: Any
    ) -> Launch:
        """Runs `kernel(k, *arguments, **constants)`; `routine` says how arguments arrive.

        `chunks` must not depend on the number of threads, and no two chunks may write one
        element: that is what makes results the same bits on any number of threads.
        """
        bound = routine(kernel, None, *arguments, **constants)
        step = Launch(bound.code, chunks, bound.words())
        self.steps.append(step)
        return step

    def generate(self, nest: Nest) -> None:
        self.delegate(launchers.find("nests.launch", "cpu"), nest)


WORK_PER_CHUNK = 1 << 14
"""A chunk is worth handing to another thread from about this many simple operations on elements."""

MOST_CHUNKS = 64


@on_values
def _split(count: int, work_each: int, multiple: int) -> tuple[int, int]:
    chunks = min(max(count * work_each // WORK_PER_CHUNK, 1), MOST_CHUNKS)
    chunks = 1 << (chunks.bit_length() - 1)
    per_chunk = max(ceil_div(ceil_div(count, chunks), multiple), 1) * multiple
    return ceil_div(count, per_chunk), per_chunk


def split(count: int, work_each: int = 1, multiple: int = 1) -> tuple[int, int]:
    """Shares out `count` items: the number of chunks, and a `multiple` of items for each."""
    return _split(count, work_each, multiple)
