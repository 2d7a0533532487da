"""The steps that steer a program: registers, blocks, and buffers that grow.

A program stays one flat list. A block is the steps between a `Begin` and its `End`; an `Exit` goes
on after that `End`, and the `End` of a loop goes back to its `Begin`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pullback.ir.sizes import Register, Size, evaluate
from pullback.ir.views import Buffer, View


class Control:
    """A step that the runner does by itself. `error` is set if a program can stop there."""

    flops = 0

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def error(self) -> tuple[type[BaseException], str] | None:
        return None

    @property
    def views(self) -> Sequence[View]:
        return ()

    @property
    def results(self) -> Sequence[View]:
        return ()


@dataclass(eq=False)
class Assign(Control):
    register: Register
    value: Size


@dataclass(eq=False)
class Read(Control):
    """Sets a register to the one bool or int64 in `source`."""

    register: Register
    source: View

    @property
    def views(self) -> Sequence[View]:
        return [self.source]


@dataclass(eq=False)
class Write(Control):
    """Sets the one int64 in `target`."""

    target: View
    value: Size

    @property
    def views(self) -> Sequence[View]:
        return [self.target]

    @property
    def results(self) -> Sequence[View]:
        return [self.target]


@dataclass(eq=False)
class Reserve(Control):
    """Makes a growing buffer hold at least `nbytes`. It keeps its contents, but may move."""

    buffer: Buffer
    nbytes: Size

    @property
    def error(self) -> tuple[type[BaseException], str]:
        return MemoryError, "a loop's stack outgrew the memory"


@dataclass(eq=False)
class Begin(Control):
    """Opens a block. `title` is for people."""

    title: str
    repeats: bool


@dataclass(eq=False)
class Exit(Control):
    """Leaves `block` if `unless` is 0."""

    block: Begin
    unless: Size


@dataclass(eq=False)
class End(Control):
    """Closes a block. A loop looks for Ctrl-C here."""

    block: Begin

    @property
    def error(self) -> tuple[type[BaseException], str] | None:
        return (KeyboardInterrupt, "") if self.block.repeats else None


def walk(
    steps: Sequence[Any], registers: dict[Register, int], read: Callable[[View], int]
) -> Iterator[Any]:
    """Steers through `steps` in Python, and yields in turn each one that does some work."""
    begins = {step: at for at, step in enumerate(steps) if isinstance(step, Begin)}
    ends = {step.block: at for at, step in enumerate(steps) if isinstance(step, End)}
    at = 0
    while at < len(steps):
        match steps[at]:
            case Assign(register, value):
                registers[register] = evaluate(value, registers)
            case Read(register, source):
                registers[register] = read(source)
            case Exit(block, unless):
                at = at if evaluate(unless, registers) else ends[block]
            case End(block):
                at = begins[block] if block.repeats else at
            case Begin():
                pass
            case step:
                yield step
        at += 1
