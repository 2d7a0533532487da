"""Typed scalars and vectors, and the arithmetic that any code generator must offer for them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TypeAlias

from pullback.ir.dtypes import DType, complex_of, float32

Operand: TypeAlias = "Value | int | float"


class Value:
    """A scalar (one lane) or a vector in the code being generated.

    Its dtype is bool, an integer, float32 or float64. Both sides of an operator have one dtype,
    which a Python number takes on, and a scalar spreads over the lanes of a vector. Integer `//`
    and `%` truncate as in C. No operation is ever reordered or contracted.
    """

    __slots__ = ("dtype", "k", "lanes", "text")

    def __init__(self, k: Arithmetic, text: str, dtype: DType, lanes: int = 1) -> None:
        self.k = k
        self.text = text
        self.dtype = dtype
        self.lanes = lanes

    def to(self, dtype: DType) -> Value:
        """The same number in `dtype`. A float must fit the integer type that it is given."""
        return self if dtype == self.dtype else self.k.convert(self, dtype)

    def bits_as(self, dtype: DType) -> Value:
        """The same bits, read as a dtype of the same size."""
        return self if dtype == self.dtype else self.k.reinterpret(self, dtype)

    def _binary(self, operator: str, other: Operand, *, swap: bool = False) -> Value:
        if not isinstance(other, _OPERANDS):
            return NotImplemented
        left, right = self.k.unify(other, self) if swap else self.k.unify(self, other)
        return self.k.binary(operator, left, right)

    def _compare(self, operator: str, other: Operand) -> Value:
        return self.k.compare(operator, *self.k.unify(self, other))

    def __add__(self, other: Operand) -> Value:
        return self._binary("+", other)

    def __radd__(self, other: Operand) -> Value:
        return self._binary("+", other, swap=True)

    def __sub__(self, other: Operand) -> Value:
        return self._binary("-", other)

    def __rsub__(self, other: Operand) -> Value:
        return self._binary("-", other, swap=True)

    def __mul__(self, other: Operand) -> Value:
        return self._binary("*", other)

    def __rmul__(self, other: Operand) -> Value:
        return self._binary("*", other, swap=True)

    def __truediv__(self, other: Operand) -> Value:
        return self._binary("/", other)

    def __rtruediv__(self, other: Operand) -> Value:
        return self._binary("/", other, swap=True)

    __floordiv__ = __truediv__
    __rfloordiv__ = __rtruediv__

    def __mod__(self, other: Operand) -> Value:
        return self._binary("%", other)

    def __and__(self, other: Operand) -> Value:
        return self._binary("&", other)

    def __or__(self, other: Operand) -> Value:
        return self._binary("|", other)

    def __xor__(self, other: Operand) -> Value:
        return self._binary("^", other)

    def __lshift__(self, other: Operand) -> Value:
        return self._binary("<<", other)

    def __rshift__(self, other: Operand) -> Value:
        return self._binary(">>", other)

    def __neg__(self) -> Value:
        return self.k.negate(self)

    def __invert__(self) -> Value:
        return self ^ -1

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._compare("==", other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return self._compare("!=", other)

    def __lt__(self, other: Operand) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Operand) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare(">=", other)

    def __bool__(self) -> bool:
        raise TypeError("a kernel's value is not known while it is generated: use k.when")


_OPERANDS = (Value, int, float)


class Complex:
    """A complex scalar or vector, as its two parts."""

    def __init__(self, real: Value, imag: Value) -> None:
        self.real, self.imag = real, imag

    @property
    def dtype(self) -> DType:
        return complex_of(self.real.dtype)

    def conjugate(self) -> Complex:
        return Complex(self.real, -self.imag)

    def __neg__(self) -> Complex:
        return Complex(-self.real, -self.imag)

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def __mul__(self, other: Complex) -> Complex:
        return Complex(
            self.real * other.real - self.imag * other.imag,
            self.real * other.imag + self.imag * other.real,
        )


class Arithmetic(ABC):
    """What scalar formulas are written against, so that one formula serves every backend."""

    @abstractmethod
    def constant(self, number: float, dtype: DType, lanes: int = 1) -> Value: ...

    @abstractmethod
    def splat(self, value: Value, lanes: int) -> Value:
        """A scalar in every lane. A vector of that many lanes is returned as it is."""

    @abstractmethod
    def binary(self, operator: str, left: Value, right: Value) -> Value:
        """One of C's `+ - * / % & | ^ << >>`. Integers wrap around."""

    @abstractmethod
    def compare(self, operator: str, left: Value, right: Value) -> Value:
        """One of C's comparisons: with a NaN, only `!=` holds."""

    @abstractmethod
    def negate(self, value: Value) -> Value: ...

    @abstractmethod
    def choose(self, condition: Value, yes: Value, no: Value) -> Value:
        """`select`, on operands that already agree in lanes."""

    @abstractmethod
    def convert(self, value: Value, dtype: DType) -> Value: ...

    @abstractmethod
    def reinterpret(self, value: Value, dtype: DType) -> Value: ...

    @abstractmethod
    def round_to_half(self, value: Value, dtype: DType) -> Value:
        """The float32 `value`, rounded to the nearest number that the half `dtype` holds."""

    @abstractmethod
    def exact(self, name: str, *operands: Operand) -> Value:
        """An exactly rounded instruction: fma, sqrt, fabs, copysign, floor, ceil, trunc or rint."""

    @abstractmethod
    def library(self, name: str, *operands: Value) -> Value:
        """The function of that name in C's math library, lane by lane."""

    def unify(self, *operands: Operand) -> list[Value]:
        """The operands as values of one dtype and one number of lanes."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        dtype, lanes = values[0].dtype, values[0].lanes
        for value in values[1:]:
            if value.dtype != dtype:
                raise TypeError(f"operands differ in dtype: {[each.dtype for each in values]}")
            lanes = max(lanes, value.lanes)
        return [
            self.splat(operand, lanes)
            if isinstance(operand, Value)
            else self.constant(operand, dtype, lanes)
            for operand in operands
        ]

    def select(self, condition: Value, yes: Operand, no: Operand) -> Value:
        """`yes` where `condition` holds and `no` elsewhere. One of the two must be a Value."""
        yes, no = self.unify(yes, no)
        lanes = max(condition.lanes, yes.lanes)
        return self.choose(*(self.splat(value, lanes) for value in (condition, yes, no)))

    def fma(self, left: Operand, right: Operand, addend: Operand) -> Value:
        """`left * right + addend`, rounded once."""
        return self.exact("fma", left, right, addend)

    def smaller(self, left: Operand, right: Operand) -> Value:
        """The lesser operand, or `right` if either is NaN: one instruction on most processors."""
        left, right = self.unify(left, right)
        return self.select(left < right, left, right)

    def larger(self, left: Operand, right: Operand) -> Value:
        """The greater operand, or `right` if either is NaN."""
        left, right = self.unify(left, right)
        return self.select(left > right, left, right)

    def lookup(self, table: Sequence[float], index: Value) -> Value:
        """`table[index & 7]` for eight float32 constants and int32 lanes, without a load."""
        choices = [self.constant(entry, float32) for entry in table]
        for bit in (1, 2, 4):
            is_set = (index & bit) != 0
            pairs = zip(choices[::2], choices[1::2], strict=True)
            choices = [self.select(is_set, odd, even) for even, odd in pairs]
        return choices[0]

    def rarely(self, condition: Value, compute: Callable[[], Value], usual: Value) -> Value:
        """`select(condition, compute(), usual)`, which may skip `compute` if no lane needs it."""
        return self.select(condition, compute(), usual)
