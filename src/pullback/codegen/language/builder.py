"""Loops, branches, variables and calls: the builder that a kernel function is given."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from pullback.codegen.language.llvm import Emitter, type_of, typed
from pullback.codegen.language.memory import Pointer, Span
from pullback.codegen.language.values import Value
from pullback.codegen.targets import Target
from pullback.ir.dtypes import DType, float64, int32, int64, uint8

_UNLIKELY = ', !prof !{!"branch_weights", i32 1, i32 10000}'
_LIKELY = ', !prof !{!"branch_weights", i32 100, i32 1}'


class Variable:
    """A value that loops and branches can change. LLVM keeps it in a register."""

    def __init__(self, k: "Builder", initial: Value) -> None:
        self._k, self._dtype, self._lanes = k, initial.dtype, initial.lanes
        self._slot = k.reserve(type_of(initial.dtype, initial.lanes))
        self.value = initial

    @property
    def value(self) -> Value:
        kind = type_of(self._dtype, self._lanes)
        return self._k.emit(f"load {kind}, ptr {self._slot}", self._dtype, self._lanes)

    @value.setter
    def value(self, value: Value) -> None:
        if value.dtype != self._dtype:
            raise TypeError(f"a variable of {self._dtype} cannot take {value.dtype}")
        self._k.lines.append(f"store {typed(self._k.splat(value, self._lanes))}, ptr {self._slot}")


class Builder(Emitter):
    """Builds one function, which returns 0 unless it calls `leave`.

    Loops are generators that run their Python body once for each copy of it in the kernel. A value
    made inside a loop or a branch is visible only there: carry it out in a `variable`.
    """

    chunk: Value
    """In a kernel, the number of the chunk to compute."""
    workspace: Pointer
    """In a kernel, `WORKSPACE_BYTES` that no other thread uses, aligned to a cache line.

    It lasts from one of a launch's chunks to the next on the same thread. Its first int64 is 0
    before the first of them.
    """

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._slots: list[str] = []
        self._loops = 0
        self._lane_arrays: dict[tuple[int, int], list[Pointer]] = {}

    def reserve(self, kind: str) -> str:
        name = "%" + self.fresh_name()
        self._slots.append(f"{name} = alloca {kind}")
        return name

    def local(self, dtype: DType, count: int) -> Pointer:
        """A small array on the stack. Keep a function's total under a page."""
        return Pointer(self, self.reserve(f"[{count * dtype.itemsize} x i8], align 64"), dtype)

    def index(self, value: Value | int) -> Value:
        """An int64."""
        return value.to(int64) if isinstance(value, Value) else self.constant(value, int64)

    def pointer(self, address: Value, dtype: DType) -> Pointer:
        return Pointer(self, self.assign(f"inttoptr {typed(address)} to ptr"), dtype)

    def variable(self, initial: Value | int) -> Variable:
        return Variable(self, initial if isinstance(initial, Value) else self.index(initial))

    def _enter(self, label: str, *, then: str | None = None) -> None:
        """Ends the current block by going to `then` (by default `label`), and starts `label`."""
        self.lines += [f"br label %{then or label}", f"{label}:"]

    def _fork(self, condition: Value, hint: str = "", *, otherwise: str = "") -> str:
        """Goes on where `condition` holds, and returns the label for where it does not."""
        yes, no = self.fresh_name(), otherwise or self.fresh_name()
        self.lines += [f"br {typed(condition)}, label %{yes}, label %{no}{hint}", f"{yes}:"]
        return no

    @contextmanager
    def when(self, condition: Value, *, is_rare: bool = False) -> Iterator[None]:
        """`with k.when(c):` is `if c:`."""
        after = self._fork(condition, _UNLIKELY if is_rare else "")
        yield
        self._enter(after)

    def rarely(self, condition: Value, compute: Callable[[], Value], usual: Value) -> Value:
        result = self.variable(usual)
        after = self._fork(self.any(condition), _UNLIKELY)
        result.value = self.select(condition, compute(), usual)
        self._enter(after)
        return result.value

    def either(self, condition: Value) -> Iterator[bool]:
        """Yields True inside the branch where `condition` holds, then False inside the other."""
        otherwise, after = self._fork(condition), self.fresh_name()
        yield True
        self._enter(otherwise, then=after)
        yield False
        self._enter(after)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        """`with k.repeat_while(lambda: c):` is `while c:`."""
        head = self.fresh_name()
        self._loops += 1
        self._enter(head)
        after = self._fork(condition())
        yield
        self._enter(after, then=head)

    def range(
        self, start: Value | int, stop: Value | int | None = None, step: Value | int = 1
    ) -> Iterator[Value]:
        """A counting loop, with the arguments of Python's `range` and a positive step."""
        return self._count(start, stop, step, is_plain=False)

    def _count(
        self, start: Value | int, stop: Value | int | None, step: Value | int, *, is_plain: bool
    ) -> Iterator[Value]:
        if stop is None:
            start, stop = 0, start
        counter, limit = self.variable(self.index(start)), self.index(stop)
        with self.repeat_while(lambda: counter.value < limit):
            current, loops = counter.value, self._loops
            yield current
            # LLVM sees through a counter that is opaque only where it is used, so hide each step.
            is_hidden = is_plain or self._loops > loops
            counter.value = self.opaque(current + step) if is_hidden else current + step

    def unrolled_while(self, condition: Callable[[], Value], copies: int) -> Iterator[int]:
        """A `while` loop that goes through `copies` of its body in turn, and yields their numbers.

        Every copy has its own test, and so its own block. Within one long block LLVM may start all
        of the loads first, and then spill what they loaded.
        """
        head, after = self.fresh_name(), self.fresh_name()
        self._loops += 1
        self._enter(head)
        for copy in range(copies):
            self._fork(condition(), _LIKELY, otherwise=after)
            yield copy
        self._enter(after, then=head)

    def opaque(self, value: Value) -> Value:
        """`value`, but LLVM does not see how it was made.

        LLVM gives every address that depends on a loop's counter a counter of its own. Where there
        are dozens, they spill and take long to compile; those made from an opaque counter do not.
        """
        return self.emit(f"freeze {typed(value)}", value.dtype, value.lanes)

    def plain_range(
        self, start: Value | int, stop: Value | int | None = None, step: Value | int = 1
    ) -> Iterator[Value]:
        """`range` with an `opaque` counter, which every loop that is not innermost has anyway."""
        return self._count(start, stop, step, is_plain=True)

    def first_lanes(self, count: Value | int, lanes: int) -> Value:
        """A mask that is set in the first `count` lanes, for any count that fits 32 bits."""
        return self.vector(range(lanes), int32) < self.index(count).to(int32)

    def vectors(
        self, count: Value | int, lanes: int, start: Value | int = 0, *, is_plain: bool = False
    ) -> Iterator[Span]:
        """Covers `start` to `count` with whole vectors in a loop, then with one masked vector."""
        rest = (count - start) % lanes if lanes > 1 else 0
        whole = count - rest
        if isinstance(whole - start, Value) or whole != start:
            for first in self._count(start, whole, lanes, is_plain=is_plain):
                yield Span(first, lanes)
        if isinstance(rest, Value):
            with self.when(rest > 0):
                yield Span(whole, lanes, self.first_lanes(rest, lanes))
        elif rest:
            yield Span(whole, lanes, self.first_lanes(rest, lanes))

    def share(self, count: Value | int, per_chunk: Value | int) -> tuple[Value, Value]:
        """The start and stop of this chunk's part of `count` items."""
        start = self.chunk * per_chunk
        return start, self.smaller(start + per_chunk, count)

    def _arguments(self, arguments: Sequence[Pointer | Value | int]) -> list[str]:
        return [
            f"ptr {argument.text}"
            if isinstance(argument, Pointer)
            else typed(argument if isinstance(argument, Value) else self.index(argument))
            for argument in arguments
        ]

    def call(self, function: Value | str, *arguments: Pointer | Value | int) -> Value:
        """Calls the function at an address, or an outside one by name, for its int64 result."""
        if isinstance(function, str):
            return self.emit(self.declare(function, "i64", self._arguments(arguments)), int64)
        callee = self.pointer(function, uint8).text
        return self.emit(f"call i64 {callee}({', '.join(self._arguments(arguments))})", int64)

    def library(self, name: str, *operands: Value) -> Value:
        # Always in double precision, so that float32 is rounded once, as in the twins.
        wide = [value.to(float64) for value in self.unify(*operands)]
        lanes = wide[0].lanes
        if lanes == 1:
            return self.invoke(name, float64, 1, *wide).to(operands[0].dtype)
        if (len(wide), lanes) not in self._lane_arrays:
            self._lane_arrays[len(wide), lanes] = [self.local(float64, lanes) for _ in wide]
        arrays = self._lane_arrays[len(wide), lanes]
        for array, value in zip(arrays, wide, strict=True):
            array.store(value, lanes)
        for lane in self.plain_range(lanes):
            arrays[0][lane] = self.invoke(name, float64, 1, *(array[lane] for array in arrays))
        results: Value = arrays[0].load(lanes)
        return results.to(operands[0].dtype)

    def leave(self, result: Value | int) -> None:
        """Returns at once. A kernel that returns anything but 0 has failed."""
        self.lines += [f"ret {typed(self.index(result))}", f"{self.fresh_name()}:"]

    def pause(self) -> None:
        """Tells the processor that this thread is waiting for another."""
        hints = {"x86_64": ("llvm.x86.sse2.pause", []), "aarch64": ("llvm.aarch64.isb", ["i32 15"])}
        name, arguments = hints[self.target.architecture]
        self.lines.append(self.declare(name, "void", arguments))

    def module(self, parameters: Sequence[Pointer | Value]) -> str:
        """The finished IR: one function named `entry` that takes `parameters`."""
        width = 8 * self.target.vector_bytes
        attributes = (
            f'nounwind "prefer-vector-width"="{width}" "min-legal-vector-width"="{width}" '
            '"no-builtins" "no-stack-arg-probe"'
        )
        header = f"define i64 @entry({', '.join(self._arguments(parameters))}) {attributes} {{"
        body = [header, *self._slots, *self.lines, "ret i64 0", "}"]
        return "\n".join([*body, *self.declarations.values(), ""])
