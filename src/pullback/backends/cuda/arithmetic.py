"""Scalar formulas as the text of CUDA C++, so that the GPU computes just what the CPU does."""

from collections.abc import Callable
from math import isfinite

from pullback.codegen.formulas.floats import constant_bits
from pullback.codegen.language import Arithmetic, Complex, Operand, Value
from pullback.ir import dtypes
from pullback.ir.dtypes import COMPLEX, FLOAT, DType, bool_, float32, float64

TYPES = {
    bool_: "bool",
    dtypes.float16: "Half",
    dtypes.bfloat16: "BFloat",
    float32: "float",
    float64: "double",
    dtypes.complex64: "Complex<float>",
    dtypes.complex128: "Complex<double>",
} | {dtype: dtype.name for dtype in dtypes.INTEGER}
"""What `common.cuh` calls each dtype."""


def literal(number: float, dtype: DType) -> str:
    """An expression of exactly this value and type."""
    if dtype == bool_:
        return "true" if number else "false"
    if dtype not in FLOAT:
        return f"{TYPES[dtype]}({int(number) % (1 << 8 * dtype.itemsize)}ull)"
    rounded = float(dtype.type(number))
    if isfinite(rounded):
        return f"{TYPES[dtype]}({rounded.hex()})"
    return f"bits_as<{TYPES[dtype]}>(int{8 * dtype.itemsize}({constant_bits(number, dtype)}))"


def text_of(value: Value | Complex) -> str:
    if isinstance(value, Complex):
        return f"{TYPES[value.dtype]}{{{value.real.text}, {value.imag.text}}}"
    return value.text


class Statements(Arithmetic):
    """The body of a device function. A thread computes scalars, so every value has one lane."""

    def __init__(self) -> None:
        self.lines: list[str] = []

    def _assign(self, expression: str, dtype: DType) -> Value:
        name = f"v{len(self.lines)}"
        self.lines.append(f"{TYPES[dtype]} {name} = {expression};")
        return Value(self, name, dtype)

    def named(self, expression: str, dtype: DType) -> Value | Complex:
        """The value of an expression whose type is the working one of `dtype`."""
        if dtype in COMPLEX:
            part = dtypes.real_part(dtype)
            return Complex(*(self._assign(f"{expression}.{to}", part) for to in ("real", "imag")))
        return self._assign(expression, dtypes.working(dtype))

    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Value:
        return Value(self, literal(number, dtype), dtype)

    def splat(self, value: Value, lanes: int) -> Value:
        return value

    def binary(self, operator: str, left: Value, right: Value) -> Value:
        dtype, first = left.dtype, left.text
        if dtype in dtypes.INTEGER and operator in ("+", "-", "*", "<<"):
            # Only unsigned integers wrap around in C++, and narrow ones are promoted to signed.
            first = f"uint{max(8 * dtype.itemsize, 32)}({first})"
        return self._assign(f"{TYPES[dtype]}({first} {operator} {right.text})", dtype)

    def compare(self, operator: str, left: Value, right: Value) -> Value:
        return self._assign(f"{left.text} {operator} {right.text}", bool_)

    def negate(self, value: Value) -> Value:
        return self._assign(f"-{value.text}", value.dtype) if value.dtype in FLOAT else 0 - value

    def choose(self, condition: Value, yes: Value, no: Value) -> Value:
        return self._assign(f"{condition.text} ? {yes.text} : {no.text}", yes.dtype)

    def convert(self, value: Value, dtype: DType) -> Value:
        return self._assign(f"{TYPES[dtype]}({value.text})", dtype)

    def reinterpret(self, value: Value, dtype: DType) -> Value:
        return self._assign(f"bits_as<{TYPES[dtype]}>({value.text})", dtype)

    def round_to_half(self, value: Value, dtype: DType) -> Value:
        return self._assign(f"widen(narrow<{TYPES[dtype]}>({value.text}))", float32)

    def exact(self, name: str, *operands: Operand) -> Value:
        values = self.unify(*operands)
        suffix = "f" if values[0].dtype == float32 else ""
        arguments = ", ".join(value.text for value in values)
        return self._assign(f"{name}{suffix}({arguments})", values[0].dtype)

    def library(self, name: str, *operands: Value) -> Value:
        # In double precision, so that float32 is rounded once, as in the twins.
        arguments = ", ".join(value.to(float64).text for value in self.unify(*operands))
        return self._assign(f"{name}({arguments})", float64).to(operands[0].dtype)

    def rarely(self, condition: Value, compute: Callable[[], Value], usual: Value) -> Value:
        result = self._assign(usual.text, usual.dtype)
        self.lines.append(f"if ({condition.text}) {{")
        computed = compute()
        self.lines += [f"{result.text} = {computed.text};", "}"]
        return result
