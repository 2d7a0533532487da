"""Cholesky's factor `L` of a sparse matrix by supernodes, and solving with it (Ng and Peyton).

A *supernode* is a run of columns with the same rows below its diagonal block. It is stored as a
dense block, one column after another, so that most of the work runs on the product's register tile.
Each in turn takes the updates of the earlier supernodes that have rows among its columns.

The `structure` has three arrays with an element for each supernode and one more: its first column,
where its rows start, and where its block starts. The fourth holds those rows, in rising order.
"""

from collections.abc import Iterator, Sequence

from numpy.linalg import LinAlgError

from pullback.backends.cpu.kernels.gemm.tile import Sums, Tile
from pullback.backends.cpu.kernels.sparse.elimination import entries_of
from pullback.backends.cpu.kernels.strided import clamped
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.language import Builder, Pointer, Span, Value
from pullback.ir.dtypes import float64, int32
from pullback.ir.failures import NOT_DEFINITE
from pullback.ir.views import View

_TILE = Tile(rows=4, vectors=2)


def factor(
    program: CpuProgram, results: Sequence[View], values: View, owners: View, *arrays: View
) -> None:
    """Launches the blocks of `L`. `arrays` are the `matrix` and then the `structure`.

    `owners` has each column's supernode. The result needs room for two more vectors at its end.
    """
    matrix, structure = arrays[:4], arrays[4:]
    count = structure[0].size - 1
    queues = [program.scratch((count,), int32) for _ in range(3)]
    places = program.scratch(owners.shape, int32)
    arguments = results[0], values, owners, matrix, structure, queues, places, count
    program.launch(_factor, 1, *arguments).error = LinAlgError, NOT_DEFINITE


def solve(program: CpuProgram, results: Sequence[View], blocks: View, *structure: View) -> None:
    """Launches `(L·Lᵀ)⁻¹·x` in place, for an `x` of shape `[chunks, size, lanes]`."""
    chunks, size, lanes = results[0].shape
    count = structure[0].size - 1
    program.launch(_solve, chunks, results[0], blocks, structure, count, size, lanes=lanes)


class _Supernode:
    def __init__(self, k: Builder, blocks: Pointer, structure: list[Pointer], at: Value) -> None:
        firsts, row_starts, block_starts, rows = structure
        self.number, self.first, self.end = at, firsts[at], firsts[at + 1]
        self.width, self.height = self.end - self.first, row_starts[at + 1] - row_starts[at]
        self.rows, self.block = rows + row_starts[at], blocks + block_starts[at]

    def column(self, at: Value) -> Pointer:
        column: Pointer = self.block + at * self.height
        return column


class _Queues:
    """For each supernode, a linked list of those that must update it next."""

    def __init__(self, k: Builder, arrays: list[Pointer], owners: Pointer, count: Value) -> None:
        self._k, self._owners = k, owners
        self._heads, self._links, self._starts = arrays
        for at in k.range(count):
            self._heads[at] = k.constant(-1, int32)

    def add(self, source: _Supernode, start: Value) -> None:
        """Makes `source` wait for the owner of its row at `start`, if it has that many."""
        with self._k.when(start < source.height):
            head = self._heads + self._owners[source.rows[start]]
            self._links[source.number], self._starts[source.number] = head[0], start.to(int32)
            head[0] = source.number.to(int32)

    def waiting_for(self, target: _Supernode) -> Iterator[tuple[Value, Value]]:
        """Loops over the numbers of those supernodes, each with its `start`."""
        k = self._k
        following = k.variable(k.index(self._heads[target.number]))
        with k.repeat_while(lambda: following.value >= 0):
            number = following.value
            following.value = k.index(self._links[number])
            yield number, k.index(self._starts[number])


def _factor(
    k: Builder, blocks: Pointer, values: Pointer, owners: Pointer, matrix: list[Pointer],
    structure: list[Pointer], arrays: list[Pointer], places: Pointer, count: Value,
) -> None:  # fmt: skip
    """`places` says where each row of the matrix lies among those of the current supernode."""
    queues = _Queues(k, arrays, owners, count)
    for at in k.range(count):
        target = _Supernode(k, blocks, structure, at)
        for row in k.range(target.height):
            places[target.rows[row]] = row.to(int32)
        for span in k.vectors(target.width * target.height, k.target.lanes(float64)):
            target.block[span] = k.constant(0, float64)
        for column in k.range(target.first, target.end):
            for entry, row in entries_of(k, matrix, column):
                with k.when(row >= column):
                    target.column(column - target.first)[places[row]] = values[entry]
        for number, start in queues.waiting_for(target):
            source = _Supernode(k, blocks, structure, number)
            queues.add(source, _update(k, target, source, start, places))
        _factor_block(k, target)
        queues.add(target, target.width)


def _update(
    k: Builder, target: _Supernode, source: _Supernode, start: Value, places: Pointer
) -> Value:
    """Subtracts what `source` gives to `target`, and returns the next `start` of `source`."""
    stop = k.variable(start)

    def is_inside() -> Value:
        row = k.index(source.rows[k.smaller(stop.value, source.height - 1)])
        inside: Value = (stop.value < source.height) & (row < target.end)
        return inside

    with k.repeat_while(is_inside):
        stop.value += 1
    lanes = k.target.lanes(float64)
    width = _TILE.vectors * lanes
    products = k.local(float64, _TILE.rows * width)
    for left in k.plain_range(start, stop.value, _TILE.rows):
        numbers = [left + at for at in clamped(k, _TILE.rows, stop.value - left)]
        for top in k.plain_range(left, source.height, width):
            sums, factors = Sums(k, _TILE, float64, lanes), [source.block + at for at in numbers]
            steps = source.height
            sums.add_products(factors, steps, source.block + top, steps, source.width)
            for at, total in enumerate(total for row in sums.rows for total in row):
                products[Span(at * lanes, lanes)] = total.value
            rows, length = source.rows + top, k.smaller(source.height - top, width)
            for line in k.plain_range(k.smaller(stop.value - left, _TILE.rows)):
                column = target.column(k.index(source.rows[left + line]) - target.first)
                _subtract(k, column, products + line * width, rows, length, places)
    return stop.value


def _subtract(
    k: Builder, column: Pointer, products: Pointer, rows: Pointer, length: Value, places: Pointer
) -> None:
    """Subtracts up to one row of a tile from a column, as vectors if its rows are neighbours."""
    lanes, first = k.target.lanes(float64), k.index(places[rows[0]])
    width = _TILE.vectors * lanes
    is_run = (length == width) & (k.index(places[rows[length - 1]]) == first + (width - 1))
    for is_whole in k.either(is_run):
        if is_whole:
            for at in range(0, width, lanes):
                column[Span(first + at, lanes)] -= products[Span(at, lanes)]
        else:
            for row in k.plain_range(length):
                column[places[rows[row]]] -= products[row]


def _factor_block(k: Builder, node: _Supernode) -> None:
    """The dense factorization of one supernode, a column at a time."""
    lanes = k.target.lanes(float64)
    for at in k.range(node.width):
        column, root = node.column(at), k.variable(k.constant(0, float64))
        for top in k.plain_range(at, node.height, lanes):
            span = Span(top, lanes, k.first_lanes(node.height - top, lanes))
            total = k.variable(column[span])
            for earlier in k.plain_range(at):
                other = node.column(earlier)
                total.value = k.fma(-other[at], other[Span(top, lanes)], total.value)
            with k.when(top == at):
                pivot = k.lane(total.value, 0)
                with k.when(~(pivot > 0), is_rare=True):
                    k.leave(1)
                root.value = k.exact("sqrt", pivot)
            column[span] = total.value / root.value


def _solve(
    k: Builder, right: Pointer, blocks: Pointer, structure: list[Pointer], count: Value,
    size: Value, *, lanes: int,
) -> None:  # fmt: skip
    """Each lane has a right side of its own."""
    x = right + k.chunk * size * lanes

    def row(number: Value) -> Span:
        return Span(k.index(number) * lanes, lanes)

    for number in k.range(count):
        node = _Supernode(k, blocks, structure, number)
        for at in k.range(node.width):
            column, own = node.column(at), row(node.first + at)
            x[own] = found = x[own] / column[at]
            for below in k.range(at + 1, node.height):
                other = row(node.rows[below])
                x[other] = k.fma(-column[below], found, x[other])
    for done in k.range(count):
        node = _Supernode(k, blocks, structure, count - 1 - done)
        for later in k.range(node.width):
            at = node.width - 1 - later
            column, own = node.column(at), row(node.first + at)
            total = k.variable(x[own])
            for below in k.range(at + 1, node.height):
                total.value -= column[below] * x[row(node.rows[below])]
            x[own] = total.value / column[at]
