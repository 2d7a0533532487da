"""Matrix products with a sparse operand: flags, vectors and batches come down to one 2-D form."""

from math import prod
from typing import Any

import pullback as pb
from pullback.core.dispatch import apply
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import INEXACT
from pullback.ir.views import Shape
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.ops.operands import as_tensor
from pullback.sparse import checks, structure
from pullback.sparse.conversion import broadcast_batch
from pullback.sparse.pattern import Pattern
from pullback.sparse.primitives import products
from pullback.sparse.primitives.triangles import PRODUCT, TRIANGLE_SUM
from pullback.sparse.tensor import SparseTensor


def matmul(
    a: Any,
    b: Any,
    *,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    transpose_output: bool = False,
    conjugate_output: bool = False,
) -> SparseTensor | Tensor:
    """`pb.matmul` where either operand is sparse. If both are, so is the result."""
    if not isinstance(a, SparseTensor):
        a = as_tensor(a, b.device)
    elif not isinstance(b, Tensor) and not isinstance(b, SparseTensor):
        b = as_tensor(b, a.device)
    a, b = _in_form(a, transpose_a, adjoint_a), _in_form(b, transpose_b, adjoint_b)
    _check_inner_sizes("matmul", a.shape, b.shape)
    result: SparseTensor | Tensor
    if isinstance(a, SparseTensor):
        result = _with_dense(a, b) if isinstance(b, Tensor) else _with_sparse(a, b)
    else:
        result, transpose_output = _with_dense(b.mT, _transposed(a)), not transpose_output
    if transpose_output and min(a.ndim, b.ndim) > 1:
        result = result.mT
    return result.conj() if conjugate_output else result


def _transposed(operand: Any) -> Any:
    return operand.mT if operand.ndim > 1 else operand


def _in_form(operand: Any, transpose: bool, adjoint: bool) -> Any:
    operand = _transposed(operand) if transpose or adjoint else operand
    return operand.conj() if adjoint else operand


def _check_inner_sizes(name: str, a: Shape, b: Shape) -> None:
    if not a or not b:
        raise ValueError(f"{name}: needs vectors or matrices, got {a} and {b}. Scale with *")
    if a[-1] != b[-2:][0]:
        raise ValueError(f"{name}: inner sizes must match, got {a} and {b}")
    checks.common_batch(name, a, b)


class Columns:
    """A dense operand as the one tall matrix that a block-diagonal matrix multiplies.

    Along batch axes that only the dense operand has, one sparse matrix serves them all. Those axes
    join the columns, so the pattern is never repeated.
    """

    def __init__(self, name: str, pattern: Pattern, dense: Tensor) -> None:
        self._is_vector = dense.ndim == 1
        dense = pb.reshape(dense, (dense.size, 1)) if self._is_vector else dense
        self._is_plain = dense.ndim == len(pattern.shape) == 2
        self.matrix = dense if self._is_plain else self._flattened(name, pattern, dense)

    def _flattened(self, name: str, pattern: Pattern, dense: Tensor) -> Tensor:
        batch = checks.common_batch(name, pattern.shape, dense.shape)
        count = len(batch)
        own = (1,) * (count + 2 - len(pattern.shape)) + pattern.shape[:-2]
        down = [axis for axis in range(count) if own[axis] == batch[axis]]
        across = [axis for axis in range(count) if own[axis] != batch[axis]]
        self._order = (*down, count, *across, count + 1)
        self._shape = (*batch, pattern.shape[-2], dense.shape[-1])
        if dense.shape[:-2] != batch:
            dense = pb.broadcast_to(dense, (*batch, *dense.shape[-2:]))
        dense = pb.permute_dims(dense, self._order) if across else dense
        return pb.reshape(dense, (pattern.columns, prod(dense.shape[len(down) + 1 :])))

    def restore(self, result: Tensor) -> Tensor:
        """A result with a row for each of the pattern's, in the shape that the operands give it."""
        if not self._is_plain:
            result = pb.reshape(result, tuple(self._shape[axis] for axis in self._order))
            if list(self._order) != sorted(self._order):
                result = pb.permute_dims(result, tuple(map(self._order.index, range(result.ndim))))
        return pb.reshape(result, result.shape[:-1]) if self._is_vector else result


def _with_dense(matrix: SparseTensor, dense: Tensor) -> Tensor:
    values, dense = checks.promoted(matrix._values, dense)
    columns = Columns("matmul", matrix._pattern, dense)
    return columns.restore(apply(products.MATMUL, values, columns.matrix, *matrix._pattern.layout))


def _product_pattern(a: Pattern, b: Pattern) -> Pattern:
    arrays = structure.product(*a.on_host(), *b.on_host(), columns=b.columns)
    return Pattern.from_host((*a.shape[:-1], b.shape[-1]), arrays, a.device)


def _with_sparse(a: SparseTensor, b: SparseTensor) -> SparseTensor:
    batch = checks.common_batch("matmul", a.shape, b.shape)
    a, b = broadcast_batch("matmul", a, batch), broadcast_batch("matmul", b, batch)
    pattern = a._pattern.derive(_product_pattern, b._pattern)
    sides = [
        array for side in (a._pattern, b._pattern, pattern) for array in (side.indptr, side.indices)
    ]
    operands = *checks.promoted(a._values, b._values), *sides, *a._pattern.layout.transposed[:3]
    return SparseTensor(
        pattern, apply(TRIANGLE_SUM, *operands, onto=PRODUCT, columns=pattern.columns)
    )


def sampled_matmul(a: TensorLike, b: TensorLike, pattern: SparseTensor) -> SparseTensor:
    """`a @ b` at the stored entries of `pattern`, whose values are not read.

    >>> a = pb.tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> pb.sparse.sampled_matmul(a, a, pb.sparse.eye(2)).values.tolist()
    [7.0, 22.0]
    """
    name = "sampled_matmul"
    device = checks.as_sparse(name, pattern).device
    left, right = checks.promoted(as_tensor(a, device), as_tensor(b, device))
    _check_inner_sizes(name, left.shape, right.shape)
    if left.shape[-2:-1] + right.shape[-2:][1:] != pattern.shape[-2:]:
        raise ValueError(
            f"{name}: the product of {left.shape} and {right.shape} must have the rows and columns "
            f"of the pattern, {pattern.shape}"
        )
    if left.dtype not in INEXACT:
        left, right = left.astype(pattern.dtype), right.astype(pattern.dtype)
    batch = checks.common_batch(name, left.shape, right.shape)
    batch = checks.common_batch(name, (*batch, *pattern.shape[-2:]), pattern.shape)
    where = broadcast_batch(name, pattern, batch)._pattern
    own, fetched = Columns(name, where.transposed, left), Columns(name, where, right.mT)
    return SparseTensor(
        where, apply(products.SAMPLED, conjugated(own.matrix), fetched.matrix, *where.layout)
    )
