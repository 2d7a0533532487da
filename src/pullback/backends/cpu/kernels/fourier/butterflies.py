"""The passes of Stockham's transform, over a group of signals with one in each lane.

A *group* holds a vector of real parts and then a vector of imaginary parts for each position. A
pass reads one group and writes another, so the result needs no reordering. The inverse transform is
the forward one with the two parts exchanged, which costs only exchanging their addresses.
"""

from math import pi
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.language import Builder, Complex, Pointer, Span, Value
from pullback.codegen.routine import Routine, routine
from pullback.ir.dtypes import DType, complex_of

_ODD_RADICES = (3, 5, 7, 11, 13)


def roots(powers: Any, order: int) -> NDArray[Any]:
    """`exp(-2πi · powers / order)`. Whole quarter turns are taken out first, and are exact."""
    quarters = (8 * powers + order) // (2 * order)
    rest = np.exp(-0.5j * pi * ((4 * powers - quarters * order) / order))
    turned: NDArray[Any] = rest * np.array([1, -1j, -1, 1j])[quarters % 4]
    return turned


def radices(length: int) -> list[int] | None:
    """The radix of each pass, or None if `length` has a larger prime factor than any of them."""
    found = []
    for radix in _ODD_RADICES:
        while length % radix == 0:
            found.append(radix)
            length //= radix
    if length & (length - 1):
        return None
    # Eight points and their twiddles overflow the registers, but the last pass has no twiddles.
    twos = length.bit_length() - 1
    last = [8] if twos % 2 and twos > 1 else [2] * (twos % 2)
    return [*found, *[4] * (twos // 2 - (last == [8])), *last]


def passes(program: CpuProgram, length: int, part: DType, is_inverse: bool) -> list[Routine]:
    """Each is `run(old, new)`, for two groups."""
    found, repeats = [], 1
    for radix in radices(length) or ():
        count = length // (repeats * radix)
        table = roots(np.outer(np.arange(count), np.arange(1, radix)), count * radix)
        twiddles = program.constant(table.astype(complex_of(part))) if count > 1 else None
        arguments = twiddles, count, repeats, int(is_inverse)
        found.append(routine(_pass, (part, part), *arguments, radix=radix))
        repeats *= radix
    return found


def times(k: Builder, z: Complex, real: Value | float, imag: Value | float) -> Complex:
    return Complex(k.fma(z.real, real, z.imag * -imag), k.fma(z.real, imag, z.imag * real))


def _plus_multiple(k: Builder, total: Complex | None, z: Complex, factor: float) -> Complex:
    if total is None:
        return Complex(z.real * factor, z.imag * factor)
    return Complex(k.fma(z.real, factor, total.real), k.fma(z.imag, factor, total.imag))


def _dft(k: Builder, x: list[Complex]) -> list[Complex]:
    """The transform of a few points, whose number is odd or a power of two."""
    count, half = len(x), len(x) // 2
    turns = [complex(root) for root in roots(np.arange(count), count)]
    if count % 2 == 0:
        even, odd = _dft(k, x[::2]), _dft(k, x[1::2])
        for at, z in enumerate(odd[1:], 1):
            real, imag = turns[at].real, turns[at].imag
            odd[at] = times(k, z, real, imag) if real else Complex(z.imag, -z.real)
        pairs = list(zip(even, odd, strict=True))
        return [*(a + b for a, b in pairs), *(a - b for a, b in pairs)]
    # Points at opposite positions share their cosines, and have opposite sines.
    sums = [x[at] + x[-at] for at in range(1, half + 1)]
    differences = [x[at] - x[-at] for at in range(1, half + 1)]
    spectrum = [sum(sums, x[0])] * count
    for frequency in range(1, half + 1):
        cosines, sines = x[0], None
        for at, (both, gap) in enumerate(zip(sums, differences, strict=True), 1):
            turn = turns[frequency * at % count]
            cosines = _plus_multiple(k, cosines, both, turn.real)
            sines = _plus_multiple(k, sines, gap, turn.imag)
        assert sines is not None
        turned = Complex(-sines.imag, sines.real)
        spectrum[frequency], spectrum[-frequency] = cosines + turned, cosines - turned
    return spectrum


def _pass(
    k: Builder, old: Pointer, new: Pointer, twiddles: Pointer | None, count: Value, repeats: Value,
    is_inverse: Value, *, radix: int,
) -> None:  # fmt: skip
    """Splits each of `repeats` interleaved transforms into `radix` of the length `count`."""
    lanes = k.target.lanes(old.dtype)
    run, parts = repeats * (2 * lanes), (is_inverse * lanes, (1 - is_inverse) * lanes)
    real, imag, new_real, new_imag = (group + part for group in (old, new) for part in parts)
    for position in k.plain_range(count):
        for offset in k.plain_range(0, run, 2 * lanes):
            source, goal = position * run + offset, position * run * radix + offset
            spans = [Span(source + count * run * at, lanes) for at in range(radix)]
            for at, z in enumerate(_dft(k, [Complex(real[span], imag[span]) for span in spans])):
                if at and twiddles is not None:
                    twiddle = twiddles.cast(old.dtype) + (position * (radix - 1) + (at - 1)) * 2
                    z = times(k, z, twiddle[0], twiddle[1])
                span = Span(goal + run * at, lanes)
                new_real[span], new_imag[span] = z.real, z.imag
