"""Arithmetic as the text of LLVM IR."""

import struct
from collections.abc import Callable, Sequence
from functools import lru_cache

from pullback.codegen.language.values import Arithmetic, Operand, Value
from pullback.codegen.targets import Target
from pullback.ir import dtypes
from pullback.ir.dtypes import FLOAT, SIGNED, DType, bool_, float32, float64, int32, uint32

_ELEMENTS = {bool_: "i1", dtypes.float16: "half", float32: "float", float64: "double"} | {
    dtype: f"i{8 * dtype.itemsize}" for dtype in dtypes.INTEGER
}
# Each instruction for floats, signed integers and unsigned integers.
_INSTRUCTIONS = {
    "+": ("fadd", "add", "add"),
    "-": ("fsub", "sub", "sub"),
    "*": ("fmul", "mul", "mul"),
    "/": ("fdiv", "sdiv", "udiv"),
    "%": (None, "srem", "urem"),
    "&": (None, "and", "and"),
    "|": (None, "or", "or"),
    "^": (None, "xor", "xor"),
    "<<": (None, "shl", "shl"),
    ">>": (None, "ashr", "lshr"),
    "==": ("fcmp oeq", "icmp eq", "icmp eq"),
    "!=": ("fcmp une", "icmp ne", "icmp ne"),
    "<": ("fcmp olt", "icmp slt", "icmp ult"),
    "<=": ("fcmp ole", "icmp sle", "icmp ule"),
    ">": ("fcmp ogt", "icmp sgt", "icmp ugt"),
    ">=": ("fcmp oge", "icmp sge", "icmp uge"),
}


def type_of(dtype: DType, lanes: int = 1) -> str:
    return _ELEMENTS[dtype] if lanes == 1 else f"<{lanes} x {_ELEMENTS[dtype]}>"


def typed(value: Value) -> str:
    """A value as an instruction's argument, with its type."""
    return f"{type_of(value.dtype, value.lanes)} {value.text}"


def overload_of(dtype: DType, lanes: int) -> str:
    """The suffix that names an intrinsic's overload for this type."""
    element = f"{'f' if dtype in FLOAT else 'i'}{8 * dtype.itemsize}"
    return element if lanes == 1 else f"v{lanes}{element}"


def _literal(number: float, dtype: DType) -> str:
    if dtype == bool_:
        return "true" if number else "false"
    if dtype in FLOAT:
        return "0x" + struct.pack(">d", float(dtype.type(number))).hex()
    if number != int(number):
        raise TypeError(f"{number} is not an {dtype}")
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(number) + half) % (2 * half) - half)


@lru_cache(256)
def _shuffle_mask(picks: tuple[int, ...]) -> str:
    lanes = f"<{', '.join(f'i32 {pick}' for pick in picks)}>" if any(picks) else "zeroinitializer"
    return f"{type_of(int32, len(picks))} {lanes}"


class Emitter(Arithmetic):
    """The instructions of one LLVM function, and what it declares."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.lines: list[str] = []
        self.declarations: dict[str, str] = {}
        self._names = 0

    def fresh_name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    def assign(self, instruction: str) -> str:
        """Emits an instruction, and returns the name of its result."""
        name = "%" + self.fresh_name()
        self.lines.append(f"{name} = {instruction}")
        return name

    def emit(self, instruction: str, dtype: DType, lanes: int = 1) -> Value:
        return Value(self, self.assign(instruction), dtype, lanes)

    def declare(self, name: str, result: str, arguments: Sequence[str]) -> str:
        """The instruction that calls an intrinsic or an outside function on typed arguments."""
        if name not in self.declarations:
            types = [text[: text.index(">") + 1] if text[0] == "<" else text.split()[0]
                     for text in arguments]  # fmt: skip
            self.declarations[name] = f"declare {result} @{name}({', '.join(types)})"
        return f"call {result} @{name}({', '.join(arguments)})"

    def invoke(self, name: str, dtype: DType, lanes: int, *arguments: Value) -> Value:
        """The result of an intrinsic or an outside function."""
        call = self.declare(name, type_of(dtype, lanes), [typed(value) for value in arguments])
        return self.emit(call, dtype, lanes)

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Value:
        text = _literal(number, dtype)
        if lanes > 1:
            text = f"splat ({_ELEMENTS[dtype]} {text})"
        return Value(self, text, dtype, lanes)

    def vector(self, numbers: Sequence[float], dtype: DType) -> Value:
        """A constant with one number for each lane."""
        if len(numbers) == 1:
            return self.constant(numbers[0], dtype)
        elements = ", ".join(f"{_ELEMENTS[dtype]} {_literal(each, dtype)}" for each in numbers)
        return Value(self, f"<{elements}>", dtype, len(numbers))

    def _instruction(self, operator: str, left: Value, right: Value) -> str:
        column = 0 if left.dtype in FLOAT else 1 if left.dtype in SIGNED else 2
        if (instruction := _INSTRUCTIONS[operator][column]) is None:
            raise TypeError(f"{operator} needs integers, got {left.dtype}")
        return f"{instruction} {typed(left)}, {right.text}"

    def binary(self, operator: str, left: Value, right: Value) -> Value:
        return self.emit(self._instruction(operator, left, right), left.dtype, left.lanes)

    def compare(self, operator: str, left: Value, right: Value) -> Value:
        return self.emit(self._instruction(operator, left, right), bool_, left.lanes)

    def negate(self, value: Value) -> Value:
        if value.dtype in FLOAT:
            return self.emit(f"fneg {typed(value)}", value.dtype, value.lanes)
        return 0 - value

    def choose(self, condition: Value, yes: Value, no: Value) -> Value:
        operands = ", ".join(map(typed, (condition, yes, no)))
        return self.emit(f"select {operands}", yes.dtype, yes.lanes)

    def _cast(self, instruction: str, value: Value, dtype: DType) -> Value:
        goal = type_of(dtype, value.lanes)
        return self.emit(f"{instruction} {typed(value)} to {goal}", dtype, value.lanes)

    def convert(self, value: Value, dtype: DType) -> Value:
        source = value.dtype
        if dtype == bool_:
            return value != 0
        if source in FLOAT and dtype in FLOAT:
            instruction = "fpext" if dtype.itemsize > source.itemsize else "fptrunc"
        elif source in FLOAT:
            instruction = "fptosi" if dtype in SIGNED else "fptoui"
        elif dtype in FLOAT:
            instruction = "sitofp" if source in SIGNED else "uitofp"
        elif source == bool_ or dtype.itemsize > source.itemsize:
            instruction = "sext" if source in SIGNED else "zext"
        else:
            instruction = "trunc" if dtype.itemsize < source.itemsize else "bitcast"
        return self._cast(instruction, value, dtype)

    def reinterpret(self, value: Value, dtype: DType) -> Value:
        return self._cast("bitcast", value, dtype)

    def widen_half(self, bits: Value, dtype: DType) -> Value:
        """The float32 that the uint16 `bits` of a half `dtype` stand for."""
        if dtype == dtypes.float16:
            return bits.bits_as(dtype).to(float32)
        return (bits.to(uint32) << 16).bits_as(float32)

    def narrow_half(self, value: Value, dtype: DType) -> Value:
        """The uint16 bits of the half `dtype` that is nearest to the float32 `value`."""
        if dtype == dtypes.float16:
            # LLVM could join this cast to one from float64, which calls a compiler runtime.
            fence = f"llvm.arithmetic.fence.{overload_of(float32, value.lanes)}"
            return self.invoke(fence, float32, value.lanes, value).to(dtype).bits_as(dtypes.uint16)
        # By integer arithmetic, since LLVM's own bfloat16 cast calls a compiler runtime.
        bits = value.bits_as(uint32)
        nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        return self.select(value != value, 0x7FC0, nearest_even).to(dtypes.uint16)

    def round_to_half(self, value: Value, dtype: DType) -> Value:
        return self.widen_half(self.narrow_half(value, dtype), dtype)

    def exact(self, name: str, *operands: Operand) -> Value:
        values = self.unify(*operands)
        dtype, lanes = values[0].dtype, values[0].lanes
        name = "roundeven" if name == "rint" else name
        return self.invoke(f"llvm.{name}.{overload_of(dtype, lanes)}", dtype, lanes, *values)

    def add_pair_products(self, left: Value, right: Value, total: Value) -> Value:
        """`total` plus the products of the two bfloat16 in each uint32 lane: `BFLOAT16_PAIRS`."""
        kind, lanes = f"<{2 * total.lanes} x bfloat>", total.lanes
        halves = [f"{kind} {self.assign(f'bitcast {typed(x)} to {kind}')}" for x in (left, right)]
        name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * lanes}"
        call = self.declare(name, type_of(float32, lanes), [typed(total), *halves])
        return self.emit(call, float32, lanes)

    def splat(self, value: Value, lanes: int) -> Value:
        if value.lanes == lanes:
            return value
        if value.lanes != 1:
            raise TypeError(f"a vector of {value.lanes} lanes cannot fill {lanes}")
        first = self.with_lane(Value(self, "poison", value.dtype, lanes), 0, value)
        return self.shuffle(first, first, [0] * lanes)

    def lane(self, vector: Value, index: Value | int) -> Value:
        """One lane of a vector."""
        if vector.lanes == 1:
            return vector
        position = typed(index) if isinstance(index, Value) else f"i32 {index}"
        return self.emit(f"extractelement {typed(vector)}, {position}", vector.dtype)

    def with_lane(self, vector: Value, index: int, scalar: Value) -> Value:
        instruction = f"insertelement {typed(vector)}, {typed(scalar)}, i32 {index}"
        return self.emit(instruction, vector.dtype, vector.lanes)

    def from_lanes(self, scalars: Sequence[Value]) -> Value:
        if len(scalars) == 1:
            return scalars[0]
        vector = Value(self, "poison", scalars[0].dtype, len(scalars))
        for index, scalar in enumerate(scalars):
            vector = self.with_lane(vector, index, scalar)
        return vector

    def shuffle(self, first: Value, second: Value, picks: Sequence[int]) -> Value:
        """The lanes at `picks`, counted through `first` and then `second`."""
        if list(picks) == list(range(first.lanes)):
            return first
        if first.lanes == 1:
            return self.from_lanes([(first, second)[pick] for pick in picks])
        if len(picks) == 1:
            return self.lane((first, second)[picks[0] // first.lanes], picks[0] % first.lanes)
        operands = f"{typed(first)}, {typed(second)}, {_shuffle_mask(tuple(picks))}"
        return self.emit(f"shufflevector {operands}", first.dtype, len(picks))

    def fold(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Combines a power-of-two number of lanes into a scalar, half against half."""
        while (lanes := vector.lanes) > 1:
            low = self.shuffle(vector, vector, range(lanes // 2))
            vector = combine(low, self.shuffle(vector, vector, range(lanes // 2, lanes)))
        return vector

    def any(self, mask: Value) -> Value:
        """Whether any lane of `mask` is set."""
        if mask.lanes == 1:
            return mask
        return self.invoke(f"llvm.vector.reduce.or.v{mask.lanes}i1", bool_, 1, mask)

    def count(self, mask: Value) -> Value:
        """How many lanes of a vector `mask` are set, as an int64. It has fewer than 64."""
        bits = self.assign(f"bitcast {typed(mask)} to i{mask.lanes}")
        word = self.emit(f"zext i{mask.lanes} {bits} to i64", dtypes.int64)
        return self.invoke("llvm.ctpop.i64", dtypes.int64, 1, word)

    def join(self, vectors: Sequence[Value]) -> Value:
        """A power-of-two number of vectors, end to end."""
        if len(vectors) == 1:
            return vectors[0]
        low, high = self.join(vectors[: len(vectors) // 2]), self.join(vectors[len(vectors) // 2 :])
        return self.shuffle(low, high, range(2 * low.lanes))

    def lookup(self, table: Sequence[float], index: Value) -> Value:
        if self.target.architecture != "x86_64" or index.lanes == 1:
            return super().lookup(table, index)
        lanes = 16 if min(self.target.lanes(float32), index.lanes) == 16 else 8
        name = "llvm.x86." + ("avx2.permps" if lanes == 8 else "avx512.permvar.sf.512")
        entries = self.vector([*table] * (lanes // 8), float32)
        parts = [
            self.shuffle(index, index, [(first + lane) % index.lanes for lane in range(lanes)])
            for first in range(0, index.lanes, lanes)
        ]
        found = self.join([self.invoke(name, float32, lanes, entries, part) for part in parts])
        return self.shuffle(found, found, range(index.lanes))
