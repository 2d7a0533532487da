"""From a program's steps to the table that the native runner follows."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pullback.backends.cpu import frame
from pullback.backends.cpu.program import CpuProgram, Launch
from pullback.backends.cpu.runtime import table
from pullback.codegen.routine import Code, Word
from pullback.ir.control import Assign, Begin, End, Exit, Read, Reserve, Write
from pullback.ir.dtypes import int64
from pullback.ir.sizes import Expression, Operation, Register, Size, ceil_div, less, linear
from pullback.ir.symbols import Symbol, is_symbol
from pullback.ir.views import Buffer, View

Operand: TypeAlias = tuple[int, int]
"""A register's number, and what to add to its value."""

_NOTHING = table.ZERO, 0
_WORDS_APART = 16
"""Workers read the row while the caller writes registers, so the two share no cache line."""


class Stop(NamedTuple):
    """A step that Python may have to deal with, its operands, and where to go on afterwards."""

    step: Any
    operands: Sequence[Operand]
    next_place: int


class Assembly:
    """A table, and all that Python needs in order to run it.

    `offsets` place the scratch. With `pauses`, the runner also stops before and after each launch.
    """

    def __init__(
        self,
        program: CpuProgram,
        offsets: Mapping[Buffer, int],
        scratch_bytes: int,
        address_of: Callable[[Code], int],
        *,
        pauses: bool = False,
    ) -> None:
        self._offsets, self._address_of, self._pauses = offsets, address_of, pauses
        self._code = [0] * table.FIRST
        self._first_own = table.FIRST_ARRAY + program.arguments
        self._numbers: dict[Hashable, int] = {}
        self._known: dict[Hashable, int] = {}  # Results that registers still hold at this point.
        self._begins: dict[Begin, int] = {}
        self._exits: defaultdict[Begin, list[int]] = defaultdict(list)
        self._capacities: defaultdict[Buffer, Register] = defaultdict(lambda: Register("capacity"))
        self._longest_row = 0
        self.launches: dict[int, Launch] = {}
        self.stops: dict[int, Stop] = {}
        """Like `launches`, by place in the table."""
        self._add_all(program.steps)
        self.undo_place = len(self._code)
        self._pauses = False
        self._add_all(program.undo)
        row_at = frame.WORDS + scratch_bytes // 8
        registers_at = row_at + (ceil_div(self._longest_row, _WORDS_APART) + 1) * _WORDS_APART
        self._code[table.ROW_AT], self._code[table.REGISTERS_AT] = row_at, registers_at
        self._registers = self._first_own + len(self._numbers)
        self.blanks: dict[int, Any] = {}
        """The words that are symbols, by place. They are 0 in `code`."""
        if Symbol in map(type, self._code):
            self.blanks = {at: word for at, word in enumerate(self._code) if is_symbol(word)}
            self._code = [0 if is_symbol(word) else word for word in self._code]
        self.code: NDArray[Any] = np.array(self._code, int64)

    def filled(self, code: NDArray[Any], stops: dict[int, Stop]) -> "Assembly":
        """The same table with numbers in its blanks."""
        other = object.__new__(Assembly)  # `copy` takes ten times as long.
        other.__dict__ = vars(self).copy()
        other.code, other.stops = code, stops
        return other

    @property
    def registers_at(self) -> int:
        return int(self.code.item(table.REGISTERS_AT))

    @property
    def frame_words(self) -> int:
        return self.registers_at + self._registers

    def _add_all(self, steps: Sequence[Any]) -> None:
        self._known.clear()
        for step in steps:
            if isinstance(step, Launch):
                self._add_launch(step)
            else:
                self._add_control(step)
        self._code.append(table.FINISH)

    def _add_launch(self, launch: Launch) -> None:
        chunks, words = self._word(launch.chunks), [self._word(word) for word in launch.words]
        if self._pauses:
            self._stop(None)
        self.launches[len(self._code)] = launch
        function = self._address_of(launch.code)
        self._code += [table.LAUNCH, function, launch.may_be_endless, len(words), *chunks]
        for word in words:
            self._code += word
        self._longest_row = max(self._longest_row, len(words))
        if self._pauses:
            self._stop(launch)

    def _add_control(self, step: Any) -> None:
        match step:
            case Assign(register=register, value=value):
                self._emit(table.ADD_MULTIPLE, self._number(register), self._word(value))
            case Read(register=register, source=source):
                kind = table.READ_WORD if source.dtype == int64 else table.READ_BYTE
                self._emit(kind, self._number(register), self._word(source))
            case Write(target=target, value=value):
                self._emit(table.WRITE_WORD, 0, self._word(target), self._word(value))
            case Begin():
                self._begins[step] = len(self._code)
            case Exit(block=block, unless=unless):
                self._emit(table.JUMP_IF_ZERO, 0, self._word(unless))
                self._exits[block].append(len(self._code) - table.LENGTH)
            case End(block=block):
                if block.repeats:
                    self._emit(table.REPEAT, self._begins[block], _NOTHING)
                for place in self._exits.pop(block, ()):
                    self._code[place + table.TARGET] = len(self._code)
            case Reserve(buffer=buffer, nbytes=nbytes):
                capacity = self._capacities[buffer]
                operands = [(self._number(buffer), 0), self._word(capacity), self._word(nbytes)]
                is_full = self._word(less(capacity, nbytes))
                self._emit(table.JUMP_IF_ZERO, len(self._code) + table.LENGTH + 1, is_full)
                self._stop(step, operands)
            case _:
                self._stop(step, [self._word(self._offset(view)) for view in step.views])
        if isinstance(step, Assign | Read | Begin | End | Reserve):
            self._known.clear()

    def _emit(self, kind: int, target: int, left: Operand, right: Operand = _NOTHING) -> None:
        self._code += [kind, target, *left, *right]

    def _stop(self, step: Any, operands: Sequence[Operand] = ()) -> None:
        self.stops[len(self._code)] = Stop(step, operands, len(self._code) + 1)
        self._code.append(table.STOP)

    def _number(self, owner: Hashable) -> int:
        """The register of a `Register`, of a growing buffer's address, or of an instruction."""
        return self._numbers.setdefault(owner, self._first_own + len(self._numbers))

    def _word(self, word: Word) -> Operand:
        if isinstance(word, Code):
            return table.ZERO, self._address_of(word)
        if not isinstance(word, View):
            return self._added(table.ZERO, word)
        view = word.settled()
        buffer = view.buffer
        if buffer.position is not None:
            return self._added(table.FIRST_ARRAY + buffer.position, view.offset)
        if buffer.data is not None:
            return self._added(table.ZERO, buffer.data.ctypes.data + view.offset)
        if buffer.grows:
            return self._added(self._number(buffer), view.offset)
        return self._added(table.FRAME, self._offset(view))

    def _offset(self, view: View) -> Size:
        """How many bytes into its buffer a view starts or, if that is scratch, into the frame."""
        view = view.settled()
        start = 8 * frame.WORDS + self._offsets[view.buffer] if view.buffer.is_scratch else 0
        return start + view.offset

    def _added(self, base: int, size: Size) -> Operand:
        """The register `base` plus `size`, after any instructions that this takes."""
        if not isinstance(size, Expression):
            return base, size
        constant, terms = linear(size)
        for part, factor in terms.items():
            if isinstance(part, Operation):
                left, right = self._word(part.left), self._word(part.right)
                number = self._computed(table.COMPUTE[part.operator], left, right)
            else:
                number = self._number(part)
            is_plain = base == table.ZERO and factor == 1
            multiple = number, factor
            base = number if is_plain else self._computed(table.ADD_MULTIPLE, (base, 0), multiple)
        return base, constant

    def _computed(self, kind: int, left: Operand, right: Operand) -> int:
        instruction = kind, left, right
        if instruction not in self._known:
            self._known[instruction] = self._number(instruction)
            self._emit(kind, self._known[instruction], left, right)
        return self._known[instruction]
