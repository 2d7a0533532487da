"""Matrices from diagonals and from other matrices. Patterns are made on the host."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import pullback as pb
from pullback.core.tensor import TensorLike
from pullback.ops.operands import as_tensor
from pullback.sparse import checks
from pullback.sparse.construction import from_coo
from pullback.sparse.primitives.layout import check_fits
from pullback.sparse.tensor import SparseTensor


def diags(
    diagonals: TensorLike | Sequence[TensorLike],
    offsets: int | Sequence[int] = 0,
    shape: Sequence[int] | None = None,
) -> SparseTensor:
    """The matrix with these diagonals, where a positive offset is above the main one.

    One offset takes one diagonal. A number fills its diagonal. Without a `shape` the matrix is
    square, and the first vector gives its size.

    >>> pb.sparse.diags([[1.0, 2.0], -1.0], [0, 1]).to_dense().tolist()
    [[1.0, -1.0], [0.0, 2.0]]
    """
    places = checks.as_indices("diags", "offsets", offsets)
    given: Any = diagonals if places.ndim else [diagonals]
    shifts, given = places.reshape(-1).tolist(), list(given)
    if len(given) != len(shifts) or len(set(shifts)) != len(shifts) or not shifts:
        raise ValueError(
            f"diags: needs a different offset for each diagonal, got {shifts} for {len(given)}"
        )
    # Python numbers take the dtype and the device of the vectors.
    vectors = [
        each if isinstance(each, int | float | complex) else as_tensor(each) for each in given
    ]
    tensors = [each for each in vectors if isinstance(each, pb.Tensor)]
    dtype = pb.result_type(*vectors, 1.0, *([] if tensors else [pb.get_default_dtype()]))
    device = tensors[0].device if tensors else None
    bands = [pb.asarray(each, dtype, device=device) for each in vectors]
    if shape is None:
        sizes = [len(band) + abs(at) for band, at in zip(bands, shifts, strict=True) if band.ndim]
        if not sizes:
            raise ValueError("diags: needs a shape, since every diagonal is one number")
        shape = sizes[0], sizes[0]
    rows, columns = _single("diags", checks.as_shape("diags", shape))
    locations, values = [], []
    for band, shift in zip(bands, shifts, strict=True):
        length = min(rows + min(shift, 0), columns - max(shift, 0))
        if length < 0 or band.shape not in ((), (1,), (length,)):
            raise ValueError(
                f"diags: a matrix of shape {(rows, columns)} has {max(length, 0)} entries at the "
                f"offset {shift}, got shape {band.shape}"
            )
        locations.append(np.arange(length)[:, None] + [max(-shift, 0), max(shift, 0)])
        values.append(pb.broadcast_to(band, (length,)))
    return from_coo(np.concatenate(locations), pb.concat(values), (rows, columns))


def kron(A: SparseTensor, B: SparseTensor) -> SparseTensor:
    """The Kronecker product: each entry of `A` becomes a block, that entry times `B`.

    >>> pb.sparse.kron(pb.sparse.eye(2), pb.sparse.from_dense([[1.0, 2.0]])).to_dense().tolist()
    [[1.0, 2.0, 0.0, 0.0], [0.0, 0.0, 1.0, 2.0]]
    """
    shapes = [_single("kron", checks.as_sparse("kron", each).shape) for each in (A, B)]
    check_fits("kron", entries=A.nnz * B.nnz)
    outer, inner = (
        np.stack(np.divmod(each._pattern.keys(), max(each.shape[1], 1)), axis=1) for each in (A, B)
    )
    locations = (outer[:, None] * shapes[1] + inner).reshape(-1, 2)
    shape = shapes[0][0] * shapes[1][0], shapes[0][1] * shapes[1][1]
    return from_coo(locations, (A.values[:, None] * B.values).flatten(), shape)


def _single(name: str, shape: tuple[int, ...]) -> tuple[int, ...]:
    if len(shape) != 2:
        raise ValueError(f"{name}: works on single matrices, got shape {shape}")
    return shape
