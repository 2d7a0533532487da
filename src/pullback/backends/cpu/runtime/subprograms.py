"""In a program with symbols, each launcher's steps are a table of their own, which it calls.

Launchers choose kernels by many thresholds. If those were guards of the whole program, it would
be lowered again for every combination of choices. This way a new choice costs one launcher's
work, and layers that are alike share it.
"""

from collections.abc import Callable, Sequence
from typing import Any

from pullback.backends.cpu import frame
from pullback.backends.cpu.program import CpuProgram, Launch
from pullback.backends.cpu.runtime import native, pool
from pullback.backends.cpu.runtime.executable import CpuExecutable
from pullback.backends.cpu.runtime.template import CpuTemplate
from pullback.codegen.routine import Word, routine
from pullback.codegen.targets import Target
from pullback.ir.dtypes import int64, uint8
from pullback.ir.failures import Unsupported
from pullback.ir.scopes import Scope
from pullback.ir.sizes import Expression
from pullback.ir.substitution import Substitution
from pullback.ir.symbols import SMALLEST, Symbol, deferred, guarded
from pullback.ir.variants import Variants
from pullback.ir.views import Buffer, View

_CALL = routine(native.call_table, None, 0, 0).code


class _Renaming(Substitution):
    """Turns the buffers that it meets into a subprogram's arguments, in that order."""

    def __init__(self, sizes: Sequence[Any], arguments: dict[tuple[int, int], Buffer]) -> None:
        super().__init__(sizes)
        self._arguments = arguments
        self.buffers: list[Buffer] = []
        self.has_symbols = self.has_registers = False

    def _substituted(self, item: Any) -> Any:
        if type(item) is Symbol:
            self.has_symbols = True
        if isinstance(item, Expression) or (isinstance(item, Buffer) and item.grows):
            self.has_registers = True
            return item
        if not isinstance(item, Buffer):
            return super()._substituted(item)
        if item.data is not None:
            return item
        position = len(self.buffers)
        self.buffers.append(item)
        argument = Buffer(self(item.nbytes), position)
        return self._arguments.setdefault((position, argument.nbytes), argument)


class _Subprogram:
    """One launcher on arguments with symbols. Called on sizes, it gives their executable."""

    def __init__(self, target: Target, launcher: Callable[..., None], given: Any, count: int):
        self._target, self._launcher, self._given, self._count = target, launcher, given, count
        self._variants = Variants(self._template)
        self.__name__ = "subprogram"

    def _template(self, scope: Scope, sizes: Sequence[int]) -> CpuTemplate:
        program = CpuProgram(self._target)
        program.arguments = self._count
        self._launcher(program, *Substitution(sizes)(self._given))
        if not all(isinstance(step, Launch) and not step.may_be_endless for step in program.steps):
            raise Unsupported("a subprogram only launches kernels that end by themselves")
        return CpuTemplate(program)

    def __call__(self, *sizes: int) -> CpuExecutable | None:
        try:
            return self._variants.at(sizes)
        except Unsupported:
            return None


def _can_fail(executable: CpuExecutable | None) -> bool | None:
    return None if executable is None else executable.can_fail


def _address(executable: CpuExecutable) -> int:
    return int(executable.assembly.code.__array_interface__["data"][0])


def _frame_bytes(executable: CpuExecutable) -> int:
    return 8 * executable.assembly.frame_words


class Subprograms:
    """Those of all the programs that it makes, which are variants for one list of sizes."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._scope = Scope(is_private=True)
        """Its symbols stand for those of every variant, so that equal expressions are one key."""
        self._arguments: dict[tuple[int, int], Buffer] = {}
        self._known: dict[Any, _Subprogram] = {}

    def __call__(self, scope: Scope) -> CpuProgram:
        for size in scope.sizes[len(self._scope.sizes) :]:
            self._scope.size(max(size.value, SMALLEST))
        return _SizedProgram(self, scope)

    def find(
        self, launcher: Callable[..., None], arguments: Any
    ) -> tuple[_Subprogram, list[Buffer]] | None:
        """The subprogram for a launcher, and the buffers to pass it, if it should have one."""
        rename = _Renaming(self._scope.sizes, self._arguments)
        key = launcher, rename(arguments)
        if rename.has_registers or not rename.has_symbols:
            return None
        if key not in self._known:
            self._known[key] = _Subprogram(self.target, *key, len(rename.buffers))
        return self._known[key], rename.buffers


class _SizedProgram(CpuProgram):
    def __init__(self, subprograms: Subprograms, scope: Scope) -> None:
        super().__init__(subprograms.target)
        self._subprograms, self._scope = subprograms, scope

    def delegate(self, launcher: Callable[..., None], *arguments: Any) -> None:
        # In a loop, a launcher may move work ahead of it.
        if not self.loops and (found := self._subprograms.find(launcher, arguments)):
            callee = deferred(found[0], *self._scope.sizes)
            if (can_fail := guarded(_can_fail, callee)) is not None:
                self._call(callee, can_fail, found[1])
                return
        launcher(self, *arguments)

    def _call(self, callee: Any, can_fail: bool, buffers: Sequence[Buffer]) -> None:
        own = View(Buffer(deferred(_frame_bytes, callee)), int64, (frame.WORDS,), (1,))
        arrays = [View(buffer, uint8, (), ()) for buffer in buffers]
        words: list[Word] = [pool.address(), deferred(_address, callee), 0, own, *arrays]
        error = (RuntimeError, "a subprogram failed") if can_fail else None
        self.steps.append(Launch(_CALL, 1, words, error, callee=callee))
