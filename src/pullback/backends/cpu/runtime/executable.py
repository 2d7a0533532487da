"""A program with its kernels compiled and its buffers placed, ready to run many times."""

from collections.abc import Sequence
from functools import cached_property
from time import perf_counter
from typing import Any, NamedTuple

from numpy.typing import NDArray

from pullback.backends import arena, settings
from pullback.backends.cpu import frame
from pullback.backends.cpu.program import CpuProgram, Launch
from pullback.backends.cpu.runtime import jit, memory, pool, table
from pullback.backends.cpu.runtime.assembler import Assembly
from pullback.backends.stacks import Stacks
from pullback.ir.control import Begin, Reserve
from pullback.ir.dtypes import int64, uint8
from pullback.ir.program import HostCall
from pullback.ir.symbols import is_symbol
from pullback.ir.views import Buffer, View


class _Memory(NamedTuple):
    """Where the buffers of one call lie."""

    arrays: Sequence[NDArray[Any]]
    frame: NDArray[Any]
    blocks: dict[Buffer, Any]


class CpuExecutable:
    """Runs a program: `executable(arrays)`, with one NumPy array for each of its arguments.

    It is one native call, which returns early only for a step in Python or to grow a stack. Any
    number of threads may call at once.
    """

    def __init__(self, program: CpuProgram) -> None:
        self.steps, self._program = program.steps, program
        every = [*program.steps, *program.undo]
        self._offsets, self.scratch_bytes = arena.place(every)
        launches = [step for step in every if isinstance(step, Launch)]
        self._is_threaded = any(
            is_symbol(x.callee) or is_symbol(x.chunks) or x.chunks not in (0, 1) for x in launches
        )
        self.can_fail = any(launch.error for launch in launches)
        self._steers = not all(isinstance(step, Launch | HostCall) for step in every)
        self._watches = any(launch.may_be_endless for launch in launches) or any(
            isinstance(step, Begin) and step.repeats for step in every
        )
        own = [pool.STEER] * self._steers + [pool.WATCH] * self._watches
        # Kernels with more words tend to take longer to compile, so threads start with those.
        longest_first = sorted(launches, key=lambda launch: -len(launch.words))
        codes = [code for launch in longest_first for code in launch.codes]
        self._loaded = jit.load([*codes, *pool.unloaded(self._is_threaded, own)], program.target)
        self._only_launches = len(launches) == len(every) and not self._watches
        self._stacks = Stacks(_new_block, memory.spare_bytes)
        self._run, self._held = pool.runner(), None
        self._follow(self._assemble(pauses=False), ())

    def _follow(self, assembly: Assembly, sizes: Sequence[int]) -> None:
        self.assembly, self._sizes = assembly, sizes
        # The thread's own frame is safe for one native call, during which no Python runs on it.
        is_brief = self._only_launches and 8 * assembly.frame_words <= pool.OWN_FRAME_BYTES
        self._brief = assembly.code if is_brief else None

    def following(self, assembly: Assembly, sizes: Sequence[int], held: Any) -> "CpuExecutable":
        """For a program with symbols: the executable whose table was filled in for `sizes`.

        It keeps `held` alive, in which are the subprograms whose addresses the table has.
        """
        executable = object.__new__(CpuExecutable)
        executable.__dict__ = vars(self).copy()
        executable._follow(assembly, sizes)
        executable._held = held
        return executable

    def _assemble(self, *, pauses: bool) -> Assembly:
        assembly = Assembly(
            self._program, self._offsets, self.scratch_bytes,
            lambda code: self._loaded[code].address, pauses=pauses,
        )  # fmt: skip
        if self._steers:
            assembly.code[table.STEER] = pool.address_of(pool.STEER)
        return assembly

    @cached_property
    def _observed(self) -> Assembly:
        return self._assemble(pauses=True)

    @cached_property
    def _fixed(self) -> "CpuExecutable":
        """Observers read the steps, which must hold numbers for that."""
        return CpuExecutable(self._substituted(self._program))

    @cached_property
    def _new_frame(self) -> Any:
        return memory.pooled_allocator((self.assembly.frame_words,), int64)

    def __call__(self, arrays: Sequence[NDArray[Any]]) -> None:
        if self._brief is None or settings.observers:
            self.with_stacks(arrays, {})
            return
        if self._is_threaded and not pool.staffed:
            pool.staff()
        settings.counts["launched"] += len(self.steps)
        if place := self._run(self._brief, pool.caller.frame, *arrays):
            raise self._error_of(self.assembly, place, pool.caller.frame.item(frame.FAILURE))

    def with_stacks(self, arrays: Sequence[NDArray[Any]], blocks: dict[Buffer, Any]) -> None:
        if self._sizes and settings.observers and not self._held:
            self._fixed.with_stacks(arrays, blocks)
            return
        if self._is_threaded and not pool.staffed:
            pool.staff()
        assembly = self._observed if settings.observers and not self._sizes else self.assembly
        own = self._new_frame()
        own[: frame.WORDS] = pool.caller.header
        if self._steers:
            own[assembly.registers_at :] = 0
        if self._watches:
            own[frame.WATCH] = pool.address_of(pool.WATCH)
        resumed = 0.0
        try:
            while place := self._run(assembly.code, own, *arrays):
                if place in assembly.launches:
                    raise self._error_of(assembly, place, own.item(frame.FAILURE))
                step, operands, own[frame.START] = assembly.stops[place]
                registers = own[assembly.registers_at :]
                values = [registers.item(number) + added for number, added in operands]
                if isinstance(step, Reserve):
                    block = self._stacks.reserve(blocks, step.buffer, values[-1])
                    (address, _), (capacity, _), _ = operands
                    registers[address], registers[capacity] = block.ctypes.data, block.nbytes
                elif isinstance(step, HostCall):
                    resumed = perf_counter()
                    self._call_host(step, values, _Memory(arrays, own, blocks))
                if assembly is not self.assembly and isinstance(step, Launch | HostCall):
                    settings.observe(step, resumed, perf_counter())
                resumed = perf_counter()
        except BaseException:
            # Ctrl-C can also arrive just after the last step, when there is nothing to undo.
            if self._program.undo and own[frame.STOPPED]:
                own[frame.START], own[frame.INTERRUPTED] = assembly.undo_place, 0
                self._run(assembly.code, own, *arrays)
            raise
        finally:
            settings.counts["launched"] += own.item(frame.LAUNCHED)

    def _call_host(self, step: HostCall, offsets: Sequence[int], held: _Memory) -> None:
        def array_of(view: View, offset: int) -> NDArray[Any]:
            buffer = view.settled().buffer
            if buffer.position is not None:
                return memory.view_of(held.arrays[buffer.position], view, offset)
            if buffer.is_scratch:
                return memory.view_of(held.frame, view, offset)
            return memory.view_of(held.blocks.get(buffer, buffer.data), view, offset)

        arrays, count = list(map(array_of, step.views, offsets)), len(step.operands)
        for array, result in zip(arrays[count:], step.function(arrays[:count]), strict=True):
            array[...] = result

    def _error_of(self, assembly: Assembly, place: int, failure: int) -> BaseException:
        launch = assembly.launches[place]
        if launch.callee is not None:
            callee: CpuExecutable = self._substituted(launch.callee)
            return callee._error_of(callee.assembly, *divmod(failure, table.FAILURES))
        assert launch.error is not None
        kind, message = [launch.error, *launch.other_errors][failure - 1]
        return kind(self._substituted(message))

    def _substituted(self, item: Any) -> Any:
        from pullback.ir.substitution import Substitution

        return Substitution(self._sizes)(item)


def _new_block(nbytes: int) -> NDArray[Any]:
    return memory.pooled_allocator((nbytes,), uint8)()
