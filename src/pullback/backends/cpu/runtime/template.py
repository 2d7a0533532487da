"""A program whose sizes are symbols. It is assembled once, and other sizes only change words."""

from collections.abc import Sequence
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
        callees = [launch.callee for launch in assembly.launches.values()]
        self.blanks = symbols_in([list(assembly.blanks.values()), operands, callees])
        self._places = np.array(list(assembly.blanks), int64)
        self._calls = bool(symbols_in(callees))

    def filled(self, sizes: Sequence[int], values: Sequence[Any]) -> CpuExecutable:
        assembly = self._executable.assembly
        code, stops = assembly.code.copy(), assembly.stops
        code[self._places] = values[: len(self._places)]
        if stops:
            stops = Substitution(sizes, zip(self.blanks, values, strict=True))(stops)
        held = values if self._calls else None
        return self._executable.following(assembly.filled(code, stops), sizes, held)
