"""A program whose sizes are symbols. It is assembled once, and other sizes only change words."""

from collections.abc import Sequence
from copy import copy
from typing import Any

import numpy as np

from pullback.backends.cpu.program import CpuProgram, Launch
from pullback.backends.cpu.runtime.executable import CpuExecutable
from pullback.codegen.routine import Code
from pullback.ir.dtypes import int64
from pullback.ir.scopes import symbols_in
from pullback.ir.substitution import Substitution, pinned


class CpuTemplate:
    def __init__(self, program: CpuProgram) -> None:
        for step in (*program.steps, *program.undo):
            if isinstance(step, Launch):  # A kernel is compiled for the values of its constants.
                step.code = pinned(step.code)
                step.words = [pinned(x) if isinstance(x, Code) else x for x in step.words]
        self._executable = CpuExecutable(program)
        assembly = self._executable.assembly
        operands = [stop.operands for stop in assembly.stops.values()]
        found = symbols_in([list(assembly.blanks.values()), operands])
        numbers = list({symbol.number: symbol for symbol in found}.values())
        callees = symbols_in([launch.callee for launch in assembly.launches.values()])
        self.blanks = numbers + list({symbol.number: symbol for symbol in callees}.values())
        self._count = len(numbers)
        order = {symbol.number: at for at, symbol in enumerate(self.blanks)}
        self._places = np.array(list(assembly.blanks), int64)
        self._sources = np.array([order[x.number] for x in assembly.blanks.values()], int64)

    def filled(self, sizes: Sequence[int], values: Sequence[Any]) -> CpuExecutable:
        assembly = copy(self._executable.assembly)
        assembly.code = assembly.code.copy()
        assembly.code[self._places] = np.array(values[: self._count], int64)[self._sources]
        if assembly.stops:
            assembly.stops = Substitution(sizes, zip(self.blanks, values, strict=True))(
                assembly.stops
            )
        return self._executable.following(assembly, sizes, values[self._count :])
