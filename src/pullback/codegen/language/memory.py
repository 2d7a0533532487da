"""Typed pointers, and the loads and stores through them."""

from __future__ import annotations

from typing import Any

from pullback.codegen.language.llvm import Emitter, overload_of, type_of, typed
from pullback.codegen.language.values import Complex, Value
from pullback.ir import dtypes
from pullback.ir.dtypes import COMPLEX, HALF, DType, bool_, int64, real_part


class Span:
    """The elements that one vector covers: `lanes` of them from `start`, where `mask` is set."""

    def __init__(self, start: Value | int, lanes: int, mask: Value | None = None) -> None:
        self.start, self.lanes, self.mask = start, lanes, mask

    def __add__(self, offset: Value | int) -> Span:
        return Span(self.start + offset, self.lanes, self.mask)


class Pointer:
    """The address of elements of `dtype`, which need only be aligned to one element.

    `pointer[i]` is a scalar and `pointer[span]` a vector, to read or to assign. Half precision is
    read as float32 and rounded when written, and complex numbers are read as a `Complex`. Lanes
    that are masked off read as zero and touch no memory.
    """

    def __init__(self, k: Emitter, text: str, dtype: DType) -> None:
        self.k, self.text, self.dtype = k, text, dtype

    def __add__(self, offset: Value | int) -> Pointer:
        return self if isinstance(offset, int) and not offset else self._at(offset)

    def _at(self, offset: Value | int) -> Pointer:
        index = typed(offset.to(int64)) if isinstance(offset, Value) else f"i64 {offset}"
        element = f"[{self.dtype.itemsize} x i8]"
        address = self.k.assign(f"getelementptr {element}, ptr {self.text}, {index}")
        return Pointer(self.k, address, self.dtype)

    def cast(self, dtype: DType) -> Pointer:
        """The same address, for elements of another dtype."""
        return Pointer(self.k, self.text, dtype)

    def address(self) -> Value:
        return self.k.emit(f"ptrtoint ptr {self.text} to i64", int64)

    def __getitem__(self, at: Span | Value | int) -> Any:
        if isinstance(at, Span):
            return (self + at.start).load(at.lanes, at.mask)
        return (self + at).load()

    def __setitem__(self, at: Span | Value | int, value: Value | Complex) -> None:
        if isinstance(at, Span):
            (self + at.start).store(value, at.lanes, at.mask)
        else:
            (self + at).store(value)

    @property
    def _stored(self) -> DType:
        return (
            dtypes.uint16
            if self.dtype in HALF
            else dtypes.uint8
            if self.dtype == bool_
            else self.dtype
        )

    def _decode(self, stored: Value) -> Value:
        return (
            self.k.widen_half(stored, self.dtype) if self.dtype in HALF else stored.to(self.dtype)
        )

    def _encode(self, value: Value | Complex, lanes: int) -> Value:
        if not isinstance(value, Value) or value.dtype != dtypes.working(self.dtype):
            raise TypeError(f"cannot store {value.dtype} through a pointer to {self.dtype}")
        value = self.k.splat(value, lanes)
        return (
            self.k.narrow_half(value, self.dtype) if self.dtype in HALF else value.to(self._stored)
        )

    def _doubled(self, mask: Value | None, lanes: int) -> Value | None:
        return None if mask is None else self.k.shuffle(mask, mask, sorted([*range(lanes)] * 2))

    def load(self, lanes: int = 1, mask: Value | None = None) -> Any:
        """The next `lanes` elements: a `Complex` if they are complex, or else a `Value`."""
        k, stored = self.k, self._stored
        if self.dtype in COMPLEX:
            pairs = self.cast(real_part(stored)).load(2 * lanes, self._doubled(mask, lanes))
            return Complex(*(k.shuffle(pairs, pairs, range(at, 2 * lanes, 2)) for at in (0, 1)))
        kind = type_of(stored, lanes)
        if mask is None:
            instruction = f"load {kind}, ptr {self.text}, align {stored.itemsize}"
        else:
            where = f"ptr align {stored.itemsize} {self.text}"
            name = f"llvm.masked.load.{overload_of(stored, lanes)}.p0"
            instruction = k.declare(name, kind, [where, typed(mask), f"{kind} zeroinitializer"])
        return self._decode(k.emit(instruction, stored, lanes))

    def store(self, value: Value | Complex, lanes: int = 1, mask: Value | None = None) -> None:
        """Writes a vector, or a scalar `lanes` times."""
        k, stored = self.k, self._stored
        if isinstance(value, Complex) and self.dtype in COMPLEX:
            order = [lane + part * lanes for lane in range(lanes) for part in (0, 1)]
            pairs = k.shuffle(k.splat(value.real, lanes), k.splat(value.imag, lanes), order)
            self.cast(real_part(stored)).store(pairs, 2 * lanes, self._doubled(mask, lanes))
            return
        encoded = typed(self._encode(value, lanes))
        if mask is None:
            k.lines.append(f"store {encoded}, ptr {self.text}, align {stored.itemsize}")
        else:
            where = f"ptr align {stored.itemsize} {self.text}"
            name = f"llvm.masked.store.{overload_of(stored, lanes)}.p0"
            k.lines.append(k.declare(name, "void", [encoded, where, typed(mask)]))

    def stream(self, value: Value) -> None:
        """Writes a vector of whole, aligned cache lines to memory without reading them first."""
        encoded = typed(self._encode(value, value.lanes))
        self.k.lines.append(f"store {encoded}, ptr {self.text}, align 64, !nontemporal !{{i32 1}}")

    def load_strided(self, first: Value | int, stride: Value, lanes: int) -> Any:
        """`lanes` elements that are `stride` apart, from the `first` such element on."""
        if self.dtype in COMPLEX:
            parts = self.cast(real_part(self.dtype))
            return Complex(*((parts + at).load_strided(first, stride * 2, lanes) for at in (0, 1)))
        start = self.cast(self._stored) + stride * first
        return self._decode(self.k.from_lanes([start[stride * lane] for lane in range(lanes)]))

    def _lane_addresses(self, offsets: Value) -> str:
        return f"<{offsets.lanes} x ptr> align {self._stored.itemsize} {self._at(offsets).text}"

    def gather(self, offsets: Value, mask: Value | None = None) -> Any:
        """The elements at a vector of offsets."""
        k, stored, lanes = self.k, self._stored, offsets.lanes
        if self.dtype in COMPLEX:
            parts = self.cast(real_part(stored))
            return Complex(*((parts + at).gather(offsets.to(int64) * 2, mask) for at in (0, 1)))
        kind = type_of(stored, lanes)
        mask = k.constant(True, bool_, lanes) if mask is None else mask
        arguments = [self._lane_addresses(offsets), typed(mask), f"{kind} zeroinitializer"]
        name = f"llvm.masked.gather.{overload_of(stored, lanes)}.v{lanes}p0"
        return self._decode(k.emit(k.declare(name, kind, arguments), stored, lanes))

    def scatter(self, offsets: Value, value: Value | Complex, mask: Value | None = None) -> None:
        """Writes each lane at its offset, in the order of the lanes."""
        k, stored, lanes = self.k, self._stored, offsets.lanes
        if isinstance(value, Complex) and self.dtype in COMPLEX:
            for at, part in enumerate((value.real, value.imag)):
                (self.cast(real_part(stored)) + at).scatter(offsets.to(int64) * 2, part, mask)
            return
        mask = k.constant(True, bool_, lanes) if mask is None else mask
        arguments = [typed(self._encode(value, lanes)), self._lane_addresses(offsets), typed(mask)]
        name = f"llvm.masked.scatter.{overload_of(stored, lanes)}.v{lanes}p0"
        k.lines.append(k.declare(name, "void", arguments))

    def prefetch(self) -> None:
        """Asks for this address's cache line. Any address is safe."""
        arguments = [f"ptr {self.text}", "i32 0", "i32 3", "i32 1"]
        self.k.lines.append(self.k.declare("llvm.prefetch.p0", "void", arguments))

    def atomic_load(self) -> Value:
        """This int64, ordered with all other atomic operations."""
        return self.k.emit(f"load atomic i64, ptr {self.text} seq_cst, align 8", int64)

    def atomic(self, operation: str, operand: Value | int) -> Value:
        """Applies LLVM's `atomicrmw` operation (add, xchg, ...), and returns the int64 before."""
        text = operand.text if isinstance(operand, Value) else operand
        return self.k.emit(f"atomicrmw {operation} ptr {self.text}, i64 {text} seq_cst", int64)
