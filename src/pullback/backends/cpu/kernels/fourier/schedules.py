"""All the passes over a group for one transform: of real signals too, and of any length."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pullback.backends.cpu.kernels.fourier import butterflies
from pullback.backends.cpu.kernels.fourier.butterflies import radices, roots, times
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.language import Builder, Complex, Pointer, Span, Value
from pullback.codegen.routine import Routine, routine
from pullback.ir.dtypes import DType, complex_of, int64


class Chirp(NamedTuple):
    """Bluestein's method, which turns a transform into a convolution of a convenient length.

    Multiply by `turns`, pad, transform, multiply by `response`, invert, and multiply by `turns`.
    """

    turns: NDArray[Any]
    response: NDArray[Any]

    @classmethod
    def of(cls, length: int, is_inverse: bool) -> "Chirp":
        turns, padded = roots(np.arange(length) ** 2 % (2 * length), 2 * length), _padded(length)
        turns = turns.conj() if is_inverse else turns
        wrapped = np.concatenate([turns, np.zeros(padded - 2 * length + 1), turns[:0:-1]])
        return cls(turns, np.fft.fft(wrapped.conj()) / padded)


def _padded(length: int) -> int:
    return min(odd << ((2 * length - 2) // odd).bit_length() for odd in (1, 3, 5, 9, 15))


def positions(length: int, is_real: bool) -> int:
    """How many complex numbers the longest pass of a transform covers."""
    points = length // 2 if is_real and length % 2 == 0 else length
    return _padded(points) if radices(points) is None else points


def of_complex(program: CpuProgram, length: int, part: DType, is_inverse: bool) -> list[Routine]:
    if radices(length) is not None:
        return butterflies.passes(program, length, part, is_inverse)
    chirp = Chirp.of(length, is_inverse)
    turns, response = (_as_parts(program, table, part) for table in chirp)
    padded = len(chirp.response)
    return [
        routine(_multiply, (part, part), turns, length, padded),
        *butterflies.passes(program, padded, part, False),
        routine(_multiply, (part, part), response, padded, padded),
        *butterflies.passes(program, padded, part, True),
        routine(_multiply, (part, part), turns, length, length),
    ]


def of_real(program: CpuProgram, length: int, part: DType, is_inverse: bool) -> list[Routine]:
    """An even number of real numbers is transformed as half as many complex ones."""
    if length % 2:
        return _of_odd_real(program, length, part, is_inverse)
    half = length // 2
    table = -1j * roots(np.arange(half // 2 + 1), length)
    twiddles = _as_parts(program, table.conj() if is_inverse else table, part)
    untangle = routine(_untangle, (part, part), twiddles, half, is_inverse=is_inverse)
    passes = of_complex(program, half, part, is_inverse)
    return [untangle, *passes] if is_inverse else [*passes, untangle]


def _of_odd_real(program: CpuProgram, length: int, part: DType, is_inverse: bool) -> list[Routine]:
    def rearranged(sources: Any, signs: Any) -> Routine:
        table = np.stack(np.broadcast_arrays(sources, signs), -1).astype(int64, order="C")
        return routine(_rearrange, (part, part), program.constant(table), table.size)

    every, passes = np.arange(length), of_complex(program, length, part, is_inverse)
    if is_inverse:
        mirrored = 2 * np.minimum(every, length - every)[:, None] + [0, 1]
        signs = np.stack([np.ones(length), np.sign(length - 2 * every) * (every > 0)], -1)
        return [rearranged(mirrored, signs), *passes, rearranged(2 * every, 1)]
    kept = np.arange(length + 1)
    return [rearranged(every[:, None], [1, 0]), *passes, rearranged(kept, kept != 1)]


def _as_parts(program: CpuProgram, table: NDArray[Any], part: DType) -> Any:
    return program.constant(table.astype(complex_of(part)).view(part))


def _read(k: Builder, group: Pointer, at: Value | int) -> Complex:
    lanes = k.target.lanes(group.dtype)
    return Complex(*(group[Span((2 * at + part) * lanes, lanes)] for part in (0, 1)))


def _write(k: Builder, group: Pointer, at: Value | int, real: Value, imag: Value) -> None:
    lanes = k.target.lanes(group.dtype)
    group[Span(2 * at * lanes, lanes)], group[Span((2 * at + 1) * lanes, lanes)] = real, imag


def _multiply(
    k: Builder, old: Pointer, new: Pointer, factors: Pointer, count: Value, padded: Value
) -> None:
    for at in k.range(count):
        z = times(k, _read(k, old, at), factors[2 * at], factors[2 * at + 1])
        _write(k, new, at, z.real, z.imag)
    for at in k.range(count, padded):
        _write(k, new, at, *[k.constant(0, new.dtype)] * 2)


def _rearrange(k: Builder, old: Pointer, new: Pointer, table: Pointer, entries: Value) -> None:
    """For each new vector, the table has the number of an old one and a sign, which may be 0."""
    lanes = k.target.lanes(old.dtype)
    for at in k.range(0, entries, 2):
        vector, sign = old[Span(table[at] * lanes, lanes)], table[at + 1]
        new[Span(at * (lanes // 2), lanes)] = k.select(sign == 0, 0, vector * sign.to(old.dtype))


def _untangle(
    k: Builder, old: Pointer, new: Pointer, twiddles: Pointer, half: Value, *, is_inverse: bool
) -> None:
    """Turns the transform of paired real numbers into their half spectrum, or that back."""
    first = _read(k, old, 0)
    if is_inverse:
        last = _read(k, old, half)
        _write(k, new, 0, first.real + last.real, first.real - last.real)
    else:
        _write(k, new, 0, first.real + first.imag, k.constant(0, new.dtype))
        _write(k, new, half, first.real - first.imag, k.constant(0, new.dtype))
    for at in k.range(1, half // 2 + 1):
        pair = _read(k, old, at), _read(k, old, half - at).conjugate()
        z, mirrored = (x if is_inverse else Complex(x.real * 0.5, x.imag * 0.5) for x in pair)
        even, odd = z + mirrored, times(k, z - mirrored, twiddles[2 * at], twiddles[2 * at + 1])
        _write(k, new, at, even.real + odd.real, even.imag + odd.imag)
        _write(k, new, half - at, even.real - odd.real, odd.imag - even.imag)
