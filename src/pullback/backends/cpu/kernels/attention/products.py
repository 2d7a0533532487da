"""The matrix products of blocked attention, all on one compiled register tile.

A block of scores has a row for each key and a lane for each query. So a softmax over the keys
never leaves its lane, and the keys and values are read where they are: only the few queries of a
block are transposed.
"""

from pullback.backends.cpu.kernels.attention.operands import (
    HIDDEN,
    Bias,
    Heads,
    Sizes,
    as_heads,
    biased,
    row_of,
)
from pullback.backends.cpu.kernels.gemm.multiply import Right, multiplier
from pullback.backends.cpu.kernels.gemm.packing import packer
from pullback.backends.cpu.kernels.gemm.tile import Panels, Tile
from pullback.backends.cpu.program import CpuProgram
from pullback.codegen.language import Builder, Pointer, Value
from pullback.codegen.routine import Routine
from pullback.ir.dtypes import DType, int32, working
from pullback.ir.sizes import ceil_div
from pullback.ir.views import Shape, View

KEYS_PER_BLOCK = 96

_QUERY_BYTES = 128
_TILES = {"avx512": Tile(8, 2), "avx2": Tile(6, 2), "neon": Tile(4, 4)}


def queries_per_block(dtype: DType) -> int:
    return _QUERY_BYTES // working(dtype).itemsize


class Products:
    """Makes the routines. Each is called as `multiplier`'s is."""

    def __init__(self, program: CpuProgram, dtype: DType) -> None:
        self._program, self._dtype = program, working(dtype)
        self._tile, self._lanes = _TILES[program.target.name], program.target.lanes(dtype)
        self._tile_width = self._tile.vectors * self._lanes
        self.block = queries_per_block(dtype)

    def readable(self, view: View) -> View:
        """`view`, or a copy in the working dtype with contiguous rows at least one tile long."""
        *outer, width = view.shape
        is_by_rows = view.strides[3] == 1 and view.strides[2] != 1
        if view.dtype == self._dtype and is_by_rows and width >= self._tile_width:
            return view
        padded = self._program.scratch((*outer, max(width, self._tile_width)), self._dtype)
        self._program.copy(padded.narrow(3, 0, width), view)
        return padded.narrow(3, 0, width)

    def bias(
        self, bias: View | None, leading: Shape, sizes: Sizes
    ) -> tuple[View, int, int, int, int] | None:
        """The bias laid out as scores are, with its strides; the last is that of the queries."""
        if bias is None:
            return None
        batch, heads, rows, _ = bias.shape
        columns = ceil_div(rows, self.block) * self.block
        transposed = self._program.scratch((batch, heads, sizes.keys, columns), self._dtype)
        filled = transposed if rows == 1 else transposed.narrow(3, 0, sizes.queries)
        self._program.copy(filled, bias.transpose((0, 1, 3, 2)))
        return *as_heads(transposed.broadcast((*leading, sizes.keys, columns))), int(rows > 1)

    def transposer(self, rows: View) -> Routine:
        """The fetcher that gives each of a block of `rows` a lane."""
        packed = Panels(1, self.block, 0)
        return packer(self._dtype, self._lanes, rows.strides[2], 1, packed)

    def scoring(self, rows: View) -> Routine:
        """Keys or values, times a transposed block."""
        return self._routine(rows.strides[2], 1, self.block, is_padded=True)

    def over_keys(self, rows: View) -> Routine:
        """For each query, the sum of `rows` weighted by a block of scores."""
        return self._weighing(1, self.block, rows)

    def over_queries(self, rows: View) -> Routine:
        """For each key, the sum of `rows` weighted by a block of scores."""
        return self._weighing(self.block, 1, rows)

    def _weighing(self, across: int, along: int, rows: View) -> Routine:
        is_padded = rows.shape[3] < self._tile_width
        return self._routine(across, along, rows.strides[2], is_padded=is_padded)

    def _routine(self, across: int, along: int, right_stride: int, *, is_padded: bool) -> Routine:
        left = Panels(across, along, across * self._tile.rows)
        right = Panels(1, right_stride, self._tile_width)
        layout = Right.PADDED if is_padded else Right.WIDE
        return multiplier(self._tile, self._lanes, self._dtype, left, right, layout)


class QueryBlock:
    """The queries from `first` of one head, inside a kernel."""

    def __init__(
        self, k: Builder, head: Value, first: Value, sizes: list[Value], scale: Value,
        bias: Bias | None,
    ) -> None:  # fmt: skip
        self._heads, queries, keys, _, _, reach = sizes
        self._k, self._head, self._scale, self.first = k, head, scale, first
        self.lanes = queries_per_block(scale.dtype)
        self.count = k.smaller(queries - first, self.lanes)
        # At least one key, so that a block that sees none still writes its zeros.
        self.keys = k.larger(k.smaller(first + self.count + reach, keys), 1)
        self._last_seen = k.vector(range(self.lanes), int32) + (first + reach).to(int32)
        self._bias = bias and (self.row(bias[:4], 0) + first * bias[4], bias[3])

    def row(self, operand: Heads, number: Value | int) -> Pointer:
        return row_of(operand, self._head, self._heads, number)

    def score(self, products: Value, key: Value) -> Value:
        """The scores of one key, from its products with the queries."""
        scores = products * self._scale
        if self._bias is not None:
            first, stride = self._bias
            scores = biased(self._k, scores, (first + key * stride).load(self.lanes))
        return self._k.select(self._last_seen >= key.to(int32), scores, HIDDEN)
