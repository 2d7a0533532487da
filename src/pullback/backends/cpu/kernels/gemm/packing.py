"""Copying a block of an operand into panels, so that the tile reads it in order.

A panel holds `width` rows of the left operand or columns of the right one, side by side for each
step along the depth, in the working dtype. The last panel is padded.

A *fetcher* is a routine `fetch(buffer, matrix, first, count, first_step, depth)`, for `count` rows
or columns from the `first` on. It returns the address at which the tile finds that block: the
buffer's if it packs, and one in the matrix if the block is read in place.
"""

from pullback.backends.cpu.kernels.gemm.blocking import round_up
from pullback.backends.cpu.kernels.gemm.tile import Panels
from pullback.backends.cpu.kernels.strided import clamped, whole_or_masked
from pullback.backends.cpu.kernels.transpose import transposed_squares
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.codegen.routine import Routine, routine
from pullback.ir.dtypes import DType, uint8, uint16, uint32, working

_STEPS_AT_ONCE = 8
_SHUFFLE_BYTES = 16  # Shuffles that stay within this many bytes are the cheap ones.


def in_place(dtype: DType, across: int, along: int) -> Routine:
    """The fetcher that leaves a matrix with these strides where it is."""
    takes = (uint8, uint8, int, int, int, int)
    return routine(_in_place, takes, across * dtype.itemsize, along * dtype.itemsize)


def _in_place(
    k: Builder, buffer: Pointer, matrix: Pointer, first: Value, count: Value, first_step: Value,
    depth: Value, across: Value, along: Value,
) -> None:  # fmt: skip
    k.leave((matrix + (first * across + first_step * along)).address())


def packed_panels(width: int, depth: int) -> Panels:
    """The layout of packed blocks of at most this depth."""
    # The extra step keeps panels from starting in the same set of the cache.
    return Panels(1, width, width * (round_up(depth, _STEPS_AT_ONCE) + 1))


def packer(dtype: DType, lanes: int, across: int, along: int, packed: Panels) -> Routine:
    """The fetcher that packs a matrix with these strides, one of which is 1.

    The panels' width must be a multiple of `lanes`.
    """
    takes = (working(dtype), dtype, int, int, int, int)
    function, stride = (_pack, along) if across == 1 else (_pack_transposed, across)
    return routine(function, takes, stride, packed.along, packed.between, lanes=lanes)


def interleaver(lanes: int, along: int, steps: int, packed: Panels) -> Routine:
    """The fetcher that packs a matrix of 16-bit numbers as pairs, and counts its depth in those.

    Each of the matrix's `steps` is contiguous. If they are odd, the last is paired with 0.
    """
    takes = (uint32, uint16, int, int, int, int)
    return routine(_interleave, takes, along, steps, packed.along, packed.between, lanes=lanes)


def widener(dtype: DType, lanes: int, across: int, stride: int) -> Routine:
    """The fetcher that copies contiguous rows in the working dtype, `stride` elements apart."""
    return routine(_widen, (working(dtype), dtype, int, int, int, int), across, stride, lanes=lanes)


def _widen(
    k: Builder, buffer: Pointer, matrix: Pointer, first: Value, count: Value, first_step: Value,
    depth: Value, across: Value, stride: Value, *, lanes: int,
) -> None:  # fmt: skip
    for row in k.plain_range(count):
        source, line = matrix + ((first + row) * across + first_step), buffer + row * stride
        for span in k.vectors(depth, lanes):
            line[Span(span.start, lanes)] = source[span]
    k.leave(buffer.address())


def _pack(
    k: Builder, buffer: Pointer, matrix: Pointer, first: Value, count: Value, first_step: Value,
    depth: Value, stride: Value, width: Value, between: Value, *, lanes: int,
) -> None:  # fmt: skip
    # A few steps at a time: the matrix is then read, and the panels written, in runs of lines.
    for start in k.plain_range(0, depth, _STEPS_AT_ONCE):
        source = matrix + ((first_step + start) * stride + first)
        lines = [source + at * stride for at in clamped(k, _STEPS_AT_ONCE, depth - start)]
        panel = k.variable(start * width)
        for left in k.plain_range(0, count, width):
            for offset in k.plain_range(0, width, lanes):
                column, out = left + offset, k.variable(panel.value + offset)
                for span in whole_or_masked(k, column, count, lanes):
                    for line in lines:
                        buffer[Span(out.value, lanes)] = line[span]
                        out.value = k.opaque(out.value + width)
            panel.value += between
    k.leave(buffer.address())


def _interleave(
    k: Builder, buffer: Pointer, matrix: Pointer, first: Value, count: Value, first_pair: Value,
    depth: Value, stride: Value, steps: Value, width: Value, between: Value, *, lanes: int,
) -> None:  # fmt: skip
    for pair in k.plain_range(depth):
        step = 2 * (first_pair + pair)
        is_whole = step + 1 < steps
        low = matrix + (step * stride + first)
        high = low + k.select(is_whole, stride, 0)
        factor = k.select(is_whole, k.constant(1 << 16, uint32), 0)
        panel = k.variable(pair * width)
        for left in k.plain_range(0, count, width):
            for offset in k.plain_range(0, width, lanes):
                for span in whole_or_masked(k, left + offset, count, lanes):
                    joined = low[span].to(uint32) | high[span].to(uint32) * factor
                    buffer[Span(panel.value + offset, lanes)] = joined
            panel.value += between
    k.leave(buffer.address())


def _pack_transposed(
    k: Builder, buffer: Pointer, matrix: Pointer, first: Value, count: Value, first_step: Value,
    depth: Value, stride: Value, width: Value, between: Value, *, lanes: int,
) -> None:  # fmt: skip
    side = _SHUFFLE_BYTES // buffer.dtype.itemsize
    tiled_depth = k.select(depth >= side, depth, 0)
    source = matrix + (first * stride + first_step)
    panel = k.variable(0)
    for left in k.plain_range(0, count, width):
        for offset in k.plain_range(0, width, lanes):
            start = k.smaller(left + offset, count - 1)
            lines = [source + (start + at) * stride for at in clamped(k, lanes, count - start)]
            out = buffer + (panel.value + offset)
            for nearest in k.plain_range(0, tiled_depth, side):
                step = k.smaller(nearest, depth - side)  # The last square moves back.
                pieces = [line[Span(step, side)] for line in lines]
                squares = [k.join(pieces[at::side]) for at in range(side)]
                for at, vector in enumerate(transposed_squares(k, squares)):
                    out[Span((step + at) * width, lanes)] = vector
            for step in k.plain_range(tiled_depth, depth):
                out[Span(step * width, lanes)] = k.from_lanes([line[step] for line in lines])
        panel.value += between
    k.leave(buffer.address())
