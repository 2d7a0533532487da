"""Copying an array whose contiguous axis is not that of its copy.

Element by element, each read or each write would fetch a cache line of its own. Instead a square
of whole vectors is read along one axis, transposed in registers, and written along the other.
"""

from pullback.backends.cpu.kernels.strided import advance, unravel
from pullback.backends.cpu.program import CpuProgram, split
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.ir.sizes import ceil_div, larger
from pullback.ir.views import View, merge_axes

_LONGEST_SIDE = 16
_SHORTEST_SIDE = 4
_BLOCK = 64
"""Squares are taken in blocks of this many rows and columns, to touch few pages at a time."""


def _layout(result: View, source: View) -> tuple[list[int], list[int], list[int]] | None:
    """Sizes and both strides, with the source's contiguous axis just before the result's."""
    sizes, (reading, writing) = merge_axes(result.shape, [source.strides, result.strides])
    if writing[-1] != 1 or abs(reading[-1]) <= 1 or 1 not in reading:
        return None
    along, last = reading.index(1), len(sizes) - 1
    if min(sizes[along], sizes[last]) < _SHORTEST_SIDE or source.dtype.itemsize > 8:
        return None
    order = [*(axis for axis in range(last) if axis != along), along, last]
    return [sizes[at] for at in order], [reading[at] for at in order], [writing[at] for at in order]


def suits(result: View, source: View) -> bool:
    """Whether `copy` can take these views, which have one shape and one dtype."""
    return _layout(result, source) is not None


def copy(program: CpuProgram, result: View, source: View) -> None:
    layout = _layout(result, source)
    assert layout is not None
    (*batch, rows, columns), reading, writing = layout
    longest = min(
        _LONGEST_SIDE, program.target.vector_bytes // source.dtype.itemsize, rows, columns
    )
    # The last block of an axis takes what is left over, so that every block holds a square.
    grid = [*batch, larger(rows // _BLOCK, 1), larger(columns // _BLOCK, 1)]
    blocks = result.size // (rows * columns) * grid[-2] * grid[-1]
    chunks, per_chunk = split(blocks, ceil_div(result.size, blocks))
    program.launch(
        _transpose, chunks, result.as_bits(), source.as_bits(), writing, reading, grid,
        (rows, columns), blocks, per_chunk, side=1 << (longest.bit_length() - 1),
    )  # fmt: skip


def _transpose(
    k: Builder,
    result: Pointer,
    source: Pointer,
    writing: list[Value],
    reading: list[Value],
    grid: list[Value],
    sizes: list[Value],
    blocks: Value,
    per_chunk: Value,
    *,
    side: int,
) -> None:
    for block in k.range(*k.share(blocks, per_chunk)):
        place = unravel(block, grid)
        goal, origin = advance(result, place[:-2], writing), advance(source, place[:-2], reading)
        (top, bottom), (left, right) = (
            (at * _BLOCK, k.select(at == count - 1, size, (at + 1) * _BLOCK))
            for at, count, size in zip(place[-2:], grid[-2:], sizes, strict=True)
        )
        for first_row in k.range(top, bottom, side):
            for first_column in k.plain_range(left, right, side):
                # A square that would stick out moves back, and copies some elements again.
                row = k.smaller(first_row, bottom - side)
                column = k.smaller(first_column, right - side)
                line, vectors = origin + column * reading[-1], []
                for _ in range(side):
                    vectors.append(line[Span(row, side)])
                    line += reading[-1]
                line = goal + row * writing[-2]
                for vector in transposed_squares(k, vectors):
                    line[Span(column, side)] = vector
                    line += writing[-2]


def transposed_squares(k: Builder, vectors: list[Value]) -> list[Value]:
    """Transposes each of the squares that lie side by side in the vectors."""
    side, lanes = len(vectors), vectors[0].lanes
    half = side // 2
    lower = [
        square + at + source
        for square in range(0, lanes, side)
        for at in range(half)
        for source in (0, lanes)
    ]
    upper = [pick + half for pick in lower]
    for _ in range(half.bit_length()):
        pairs = zip(vectors[:half], vectors[half:], strict=True)
        vectors = [k.shuffle(*pair, picks) for pair in pairs for picks in (lower, upper)]
    return vectors
