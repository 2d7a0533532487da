"""The factor that `solve` makes of a large positive definite matrix, with native kernels.

Such a matrix needs no pivoting, so its ordering and the structure of its factor depend on its
pattern alone, and are found once. SuperLU is the twin of these kernels, and takes all other cases.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core.devices import CPU
from pullback.ir.dtypes import float64, int32
from pullback.sparse.orderings import minimum_degree
from pullback.sparse.structure import Indices, inverse_of

_WIDEST = 64
"""Wider supernodes are cut, since the work inside one does not run on the register tile."""
_LANES = 8
"""The most elements in a vector, and the right sides that are solved for at a time."""


def _launch(name: str, results: Sequence[NDArray[Any]], *operands: NDArray[Any]) -> None:
    backend, arrays = CPU.backend, [*results, *operands]
    program = backend.program()
    views = [program.argument(array.shape, array.dtype) for array in arrays]
    backend.launcher(f"sparse.{name}")(program, views[: len(results)], *views[len(results) :])
    backend.finish(program)(arrays)


def _starts(lengths: Indices) -> Indices:
    return np.cumulative_sum(lengths, dtype=np.int64, include_initial=True)


class Supernodes:
    """The structure of the Cholesky factor of a symmetric pattern, in the kernels' terms."""

    def __init__(self, indptr: Indices, indices: Indices) -> None:
        size, order = indptr.size - 1, minimum_degree("solve", indptr, indices).astype(int32)
        parents, lengths, places = tree = [np.empty(size, int32) for _ in range(3)]
        _launch("elimination.tree", tree, indptr, indices, order, inverse_of(order))
        # In a postorder the fill is the same, and the columns of a supernode are neighbours.
        visited, columns = inverse_of(places), np.arange(size)
        parents = np.append(places, np.int32(size))[parents[visited]]
        order, lengths = order[visited], lengths[visited]
        self.position = inverse_of(order)
        self.matrix = indptr, indices, order, self.position

        continues = np.append(False, (parents[:-1] == columns[1:]) & (np.diff(lengths) == -1))
        run_starts = np.maximum.accumulate(np.where(continues, 0, columns))
        is_first = (columns - run_starts) % _WIDEST == 0
        firsts, heights = np.append(columns[is_first], size), lengths[is_first]
        row_starts, block_starts = _starts(heights), _starts(heights * np.diff(firsts))
        self.owners = np.cumsum(is_first, dtype=int32) - 1

        rows = np.empty(row_starts[-1], int32)
        starts = np.where(is_first, row_starts[self.owners], -1)
        _launch("elimination.rows", [rows], parents, starts, *self.matrix)
        self.structure = firsts, row_starts, block_starts, rows
        steps = (columns - firsts[self.owners]) * (heights[self.owners] + 1)
        self.diagonal = (block_starts[self.owners] + steps)[self.position]
        """Where the diagonal entry for each row of the matrix lies in the blocks."""


class DefiniteFactor:
    """`L` with `L·Lᵀ = A`. A pivot that is not positive raises `LinAlgError`."""

    def __init__(self, supernodes: Supernodes, values: NDArray[Any]) -> None:
        self._supernodes, entries = supernodes, int(supernodes.structure[2][-1])
        self._blocks = CPU.backend.empty((entries + 2 * _LANES,), float64)
        operands = values, supernodes.owners, *supernodes.matrix, *supernodes.structure
        _launch("supernodal.factor", [self._blocks], *operands)
        self.nbytes = self._blocks.nbytes

    def pivots(self) -> NDArray[Any]:
        """One for each row of `A`."""
        pivots: NDArray[Any] = self._blocks[self._supernodes.diagonal] ** 2
        return pivots

    def solve(self, right: NDArray[Any], *, adjoint: bool = False) -> Any:
        if right.dtype.kind == "c":
            return self.solve(right.real) + 1j * self.solve(right.imag)
        size, count = len(right), right.size // len(right)
        lanes = 1 if count <= 2 else _LANES
        padded = np.zeros((size, count + -count % lanes))
        padded[self._supernodes.position, :count] = right.reshape(size, count)
        x = np.ascontiguousarray(padded.reshape(size, -1, lanes).swapaxes(0, 1))
        _launch("supernodal.solve", [x], self._blocks, *self._supernodes.structure)
        solved = x.swapaxes(0, 1).reshape(size, -1)[self._supernodes.position, :count]
        return solved.reshape(right.shape)
