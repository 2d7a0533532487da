"""Making sparse tensors. A pattern from outside is copied, validated and made canonical here."""

from collections.abc import Callable, Iterable, Sequence
from math import prod
from typing import Any

import numpy as np

import pullback as pb
from pullback.core.arrays import to_numpy
from pullback.core.devices import CPU, Device, DeviceLike, device_or_cpu
from pullback.core.dispatch import apply
from pullback.core.dtypes import DTypeLike, dtype_or_default
from pullback.core.modes import switched
from pullback.core.tensor import TensorLike
from pullback.ir.dtypes import INEXACT, DType, int64
from pullback.ops.indexing.gather import GATHER
from pullback.ops.operands import as_tensor
from pullback.sparse import checks
from pullback.sparse.assembly import Assembly
from pullback.sparse.pattern import Pattern, index_tensor
from pullback.sparse.structure import Indices
from pullback.sparse.tensor import SparseTensor


def csr(
    indptr: TensorLike, indices: TensorLike, values: TensorLike, shape: Sequence[int]
) -> SparseTensor:
    """One matrix, whose row `i` has the entries from `indptr[i]` to before `indptr[i + 1]`.

    A row's columns may come in any order, and the values of repeated ones are summed.

    >>> pb.sparse.csr([0, 2, 3], [2, 0, 1], [1.0, 2.0, 3.0], (2, 3)).to_dense().tolist()
    [[2.0, 0.0, 1.0], [0.0, 3.0, 0.0]]
    """
    sizes = checks.as_shape("csr", shape)
    if len(sizes) != 2:
        raise ValueError(f"csr: makes one matrix, got shape {sizes}. Make a batch with stack")
    starts = checks.as_indices("csr", "indptr", indptr)
    columns = checks.as_indices("csr", "indices", indices)
    if columns.ndim != 1:
        raise ValueError(f"csr: indices must be a vector, got shape {columns.shape}")
    _check_indptr(starts, sizes[0], columns.size)
    checks.check_range("csr", columns, sizes[1], "the columns")
    keys = np.repeat(np.arange(sizes[0]) * sizes[1], np.diff(starts))
    keys += columns
    return _assembled("csr", sizes, keys, values)


def _check_indptr(indptr: Indices, rows: int, entries: int) -> None:
    if indptr.shape != (rows + 1,):
        raise ValueError(
            f"csr: indptr needs {rows + 1} numbers for {rows} rows, got shape {indptr.shape}"
        )
    if indptr[0] != 0 or indptr[-1] != entries:
        raise ValueError(
            f"csr: indptr must run from 0 to the number of indices, {entries}, got {indptr[0]} to "
            f"{indptr[-1]}"
        )
    if (falls := indptr[1:] < indptr[:-1]).any():
        row = int(np.argmax(falls))
        raise ValueError(
            f"csr: indptr must never fall, got {indptr[row]} then {indptr[row + 1]} for row {row}"
        )


def _assembled(name: str, shape: tuple[int, ...], keys: Indices, values: Any) -> SparseTensor:
    tensor = checks.as_values(name, values, keys.size)
    assembly = Assembly(name, shape, keys, tensor.device)
    return SparseTensor(assembly.pattern, assembly(tensor))


def from_coo(locations: TensorLike, values: TensorLike, shape: Sequence[int]) -> SparseTensor:
    """A matrix or a batch with `values` at the `[count, ndim]` locations. Repeats are summed.

    >>> pb.sparse.from_coo([[1, 0], [0, 1], [1, 0]], [1.0, 2.0, 3.0], (2, 2)).to_dense().tolist()
    [[0.0, 2.0], [4.0, 0.0]]
    """
    sizes = checks.as_shape("from_coo", shape)
    return _assembled("from_coo", sizes, checks.keys_of("from_coo", locations, sizes), values)


def assembler(locations: TensorLike, shape: Sequence[int]) -> Callable[[TensorLike], SparseTensor]:
    """`from_coo` as a function of the values alone, so that the locations are sorted only once.

    >>> assemble = pb.sparse.assembler([[0, 0], [1, 1], [0, 0]], (2, 2))
    >>> assemble([1.0, 2.0, 3.0]).values.tolist()
    [4.0, 2.0]
    """
    sizes = checks.as_shape("assembler", shape)
    return _Assembler(sizes, checks.keys_of("assembler", locations, sizes))


class _Assembler:
    def __init__(self, shape: tuple[int, ...], keys: Indices) -> None:
        self._count = keys.size
        self._by_device: dict[Device, Assembly] = {CPU: Assembly("assembler", shape, keys, CPU)}

    def __call__(self, values: TensorLike) -> SparseTensor:
        tensor = checks.as_values("assembler", values, self._count)
        if tensor.device not in self._by_device:
            with switched(recording=None):
                self._by_device[tensor.device] = self._by_device[CPU].to(tensor.device)
        assembly = self._by_device[tensor.device]
        return SparseTensor(assembly.pattern, assembly(tensor))


def from_dense(dense: TensorLike, locations: TensorLike | None = None) -> SparseTensor:
    """The entries of a matrix or a batch at `[count, ndim]` locations, by default its non-zeros.

    The gradient reaches `dense` at those locations, and is 0 elsewhere.

    >>> pb.sparse.from_dense([[0.0, 2.0], [3.0, 0.0]]).values.tolist()
    [2.0, 3.0]
    """
    tensor = as_tensor(dense)
    shape = checks.as_shape("from_dense", tensor.shape)
    if locations is None:
        keys = np.flatnonzero(
            to_numpy(tensor, "calls from_dense without locations on a tensor") != 0
        )
    else:
        keys = np.unique(checks.keys_of("from_dense", locations, shape))
    values = apply(GATHER, tensor.flatten(), index_tensor(keys, tensor.device, int64))
    pattern = Pattern.from_keys("from_dense", shape, keys, tensor.device)
    return SparseTensor(pattern, checks.as_values("from_dense", values, keys.size))


def from_scipy(matrix: Any) -> SparseTensor:
    """A copy of any SciPy sparse array or matrix. Integer values become the default float.

    >>> import scipy.sparse
    >>> pb.sparse.from_scipy(scipy.sparse.eye_array(3))
    SparseTensor(shape=(3, 3), nnz=3, dtype=float64)
    """
    if not checks.scipy_module("from_scipy", "sparse").issparse(matrix):
        raise TypeError(f"from_scipy: needs a SciPy sparse array, got {type(matrix).__name__}")
    shape = checks.as_shape("from_scipy", matrix.shape)
    # SciPy does not validate its compressed forms, and its conversions trust them.
    if matrix.format == "csr":
        return csr(matrix.indptr, matrix.indices, matrix.data, shape)
    if matrix.format == "csc":
        return csr(matrix.indptr, matrix.indices, matrix.data, shape[::-1]).mT
    entries = matrix.tocoo()
    keys = checks.keys_of("from_scipy", np.stack(entries.coords, axis=1), shape)
    return _assembled("from_scipy", shape, keys, entries.data)


def stack(matrices: Iterable[SparseTensor]) -> SparseTensor:
    """A batch of matrices of one shape, along a new first axis. Their patterns may differ.

    >>> pb.sparse.stack([pb.sparse.eye(3), pb.sparse.zeros((3, 3))])
    SparseTensor(shape=(2, 3, 3), nnz=3, dtype=float32)
    """
    parts = [checks.as_sparse("stack", matrix) for matrix in matrices]
    shapes = list(dict.fromkeys(part.shape for part in parts))
    if len(shapes) != 1:
        raise ValueError(f"stack: needs matrices that all have one shape, got {shapes or 'none'}")
    shape = checks.as_shape("stack", (len(parts), *shapes[0]))
    values = pb.concat([part._values for part in parts])
    keys = [part._pattern.keys() + at * prod(shapes[0]) for at, part in enumerate(parts)]
    return SparseTensor(
        Pattern.from_keys("stack", shape, np.concatenate(keys), values.device), values
    )


def zeros(
    shape: Sequence[int], *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> SparseTensor:
    """A matrix or a batch with no stored entries.

    >>> pb.sparse.zeros((2, 3)).nnz
    0
    """
    return _ones_at("zeros", checks.as_shape("zeros", shape), np.arange(0), dtype, device)


def eye(
    n: int, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> SparseTensor:
    """The identity matrix.

    >>> pb.sparse.eye(2).to_dense().tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """
    shape = checks.as_shape("eye", (n, n))
    return _ones_at("eye", shape, np.arange(shape[0]) * (shape[0] + 1), dtype, device)


def _ones_at(
    name: str,
    shape: tuple[int, ...],
    keys: Indices,
    dtype: DTypeLike | None,
    device: DeviceLike | None,
) -> SparseTensor:
    values = pb.ones(keys.size, dtype=inexact(name, dtype_or_default(dtype)), device=device)
    return SparseTensor(Pattern.from_keys(name, shape, keys, device_or_cpu(device)), values)


def inexact(name: str, dtype: DType) -> DType:
    if dtype not in INEXACT:
        raise TypeError(f"{name}: a sparse tensor needs a float or complex dtype, got {dtype}")
    return dtype


def with_values(matrix: SparseTensor, values: TensorLike) -> SparseTensor:
    indices = matrix._pattern.indices
    tensor = checks.as_values("with_values", values, indices.size, indices.device)
    return SparseTensor(matrix._pattern, tensor)
