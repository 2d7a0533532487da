"""The steps that steer a program: registers, blocks, and buffers that grow.

A program stays one flat list. A block is the steps between a `Begin` and its `End`; an `Exit` goes
on after that `End`, and the `End` of a loop goes back to its `Begin`.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from pullback.ir.sizes import Register, Size, evaluate
from pullback.ir.views import Buffer, View

if TYPE_CHECKING:
    from pullback.ir.substitution import Substitution


class Step:
    """Anything in a program's list of steps."""

    def substituted(self, substitute: "Substitution") -> "Step":
        return substitute.attributes(self)


class Control(Step):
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


class Assign(Control):
    def __init__(self, register: Register, value: Size) -> None:
        self.register, self.value = register, value


class Read(Control):
    """Sets a register to the one bool or int64 in `source`."""

    def __init__(self, register: Register, source: View) -> None:
        self.register, self.source = register, source

    @property
    def views(self) -> Sequence[View]:
        return [self.source]


class Write(Control):
    """Sets the one int64 in `target`."""

    def __init__(self, target: View, value: Size) -> None:
        self.target, self.value = target, value

    @property
    def views(self) -> Sequence[View]:
        return [self.target]

    @property
    def results(self) -> Sequence[View]:
        return [self.target]


class Reserve(Control):
    """Makes a growing buffer hold at least `nbytes`. It keeps its contents, but may move."""

    def __init__(self, buffer: Buffer, nbytes: Size) -> None:
        self.buffer, self.nbytes = buffer, nbytes

    @property
    def error(self) -> tuple[type[BaseException], str]:
        return MemoryError, "a loop's stack outgrew the memory"


class Begin(Control):
    """Opens a block. `title` is for people."""

    def __init__(self, title: str, repeats: bool) -> None:
        self.title, self.repeats = title, repeats


class Exit(Control):
    """Leaves `block` if `unless` is 0."""

    def __init__(self, block: Begin, unless: Size) -> None:
        self.block, self.unless = block, unless


class End(Control):
    """Closes a block. A loop looks for Ctrl-C here."""

    def __init__(self, block: Begin) -> None:
        self.block = block

    @property
    def error(self) -> tuple[type[BaseException], str] | None:
        return (KeyboardInterrupt, "") if self.block.repeats else None


def walk(
    steps: Sequence[Any], registers: dict[Register, int], read: Callable[[Read], int]
) -> Iterator[Any]:
    """Steers through `steps` in Python, and yields in turn each one that does some work."""
    begins = {step: at for at, step in enumerate(steps) if isinstance(step, Begin)}
    ends = {step.block: at for at, step in enumerate(steps) if isinstance(step, End)}
    at = 0
    while at < len(steps):
        match steps[at]:
            case Assign(register=register, value=value):
                registers[register] = evaluate(value, registers)
            case Read() as step:
                registers[step.register] = read(step)
            case Exit(block=block, unless=unless):
                at = at if evaluate(unless, registers) else ends[block]
            case End(block=block):
                at = begins[block] if block.repeats else at
            case Begin():
                pass
            case step:
                yield step
        at += 1
