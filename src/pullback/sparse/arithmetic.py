"""The operators with a sparse operand. None makes anything larger than its operands dense."""

from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

import pullback as pb
from pullback.core.dispatch import apply
from pullback.core.tensor import Tensor
from pullback.ops.indexing.gather import GATHER
from pullback.ops.operands import as_tensor
from pullback.sparse import checks
from pullback.sparse.assembly import Assembly
from pullback.sparse.conversion import broadcast_batch, positions_in
from pullback.sparse.matmul import matmul
from pullback.sparse.pattern import Pattern, index_tensor
from pullback.sparse.tensor import SparseTensor


def take_over(name: str, *operands: Any, **options: Any) -> Any:
    if name not in _OPERATORS:
        raise TypeError(
            f"{name}: needs dense tensors, got a sparse one. Call .to_dense(), or work on the "
            "stored entries with A.with_values(f(A.values))"
        )
    return _OPERATORS[name](*operands, **options)


def _aligned(name: str, a: SparseTensor, b: SparseTensor) -> tuple[SparseTensor, SparseTensor]:
    if a.shape[-2:] != b.shape[-2:]:
        raise ValueError(
            f"{name}: sparse matrices must have one shape, got {a.shape} and {b.shape}"
        )
    batch = checks.common_batch(name, a.shape, b.shape)
    return broadcast_batch(name, a, batch), broadcast_batch(name, b, batch)


def _union(a: Pattern, b: Pattern) -> Assembly:
    return Assembly("add", a.shape, np.concatenate([a.keys(), b.keys()]), a.device)


def _intersection(a: Pattern, b: Pattern) -> tuple[Pattern, Tensor, Tensor]:
    keys, in_a, in_b = np.intersect1d(a.keys(), b.keys(), assume_unique=True, return_indices=True)
    pattern = Pattern.from_keys("multiply", a.shape, keys, a.device)
    return pattern, index_tensor(in_a, a.device), index_tensor(in_b, a.device)


def _add(a: Any, b: Any, name: str = "add") -> SparseTensor | Tensor:
    if not isinstance(a, SparseTensor):
        a, b = b, a
    if isinstance(b, SparseTensor):
        a, b = _aligned(name, a, b)
        if a._pattern is b._pattern:
            return SparseTensor(a._pattern, a._values + b._values)
        values, union = pb.concat([a._values, b._values]), a._pattern.derive(_union, b._pattern)
        return SparseTensor(union.pattern, union(values))
    if isinstance(b, Number) and not b:
        return SparseTensor(a._pattern, a._values + b)
    dense = as_tensor(b, a.device)
    if dense.shape[-2:] != a.shape[-2:]:
        raise ValueError(
            f"{name}: a sparse tensor of shape {a.shape} needs an operand with the same rows and "
            f"columns, got shape {dense.shape}. To fill in its zeros call .to_dense(), and to "
            "change only the stored entries use A.with_values(A.values + x)"
        )
    result: Tensor = a.to_dense() + dense
    return result


def _subtract(a: Any, b: Any) -> SparseTensor | Tensor:
    if isinstance(b, SparseTensor | Number):
        return _add(a, -b if isinstance(b, SparseTensor) else b, "subtract")
    dense = checks.promoted(a._values, as_tensor(b, a.device))[1]
    return _add(a, -dense, "subtract")


def _multiply(a: Any, b: Any) -> SparseTensor:
    if not isinstance(a, SparseTensor):
        a, b = b, a
    if not isinstance(b, SparseTensor):
        return _on_entries("multiply", pb.multiply, a, b)
    a, b = _aligned("multiply", a, b)
    if a._pattern is b._pattern:
        return SparseTensor(a._pattern, a._values * b._values)
    pattern, in_a, in_b = a._pattern.derive(_intersection, b._pattern)
    return SparseTensor(pattern, apply(GATHER, a._values, in_a) * apply(GATHER, b._values, in_b))


def _divide(a: Any, b: Any) -> SparseTensor:
    if isinstance(b, SparseTensor):
        raise TypeError(
            "divide: a sparse divisor would divide by its zeros. To invert its stored entries use "
            "A.with_values(1 / A.values)"
        )
    return _on_entries("divide", pb.divide, a, b)


def _on_entries(
    name: str, function: Callable[[Any, Any], Tensor], matrix: SparseTensor, other: Any
) -> SparseTensor:
    """`function` of each stored value, and of what a dense operand has at that entry."""
    if not isinstance(other, Number | np.generic):
        other = as_tensor(other, matrix.device)
    if shape := np.shape(other):
        rows, columns = (1, *shape)[-2:]
        if rows not in (1, matrix.shape[-2]) or columns not in (1, matrix.shape[-1]):
            raise ValueError(
                f"{name}: a dense operand must broadcast to the rows and columns of the sparse "
                f"{matrix.shape}, got {shape}"
            )
        matrix = broadcast_batch(name, matrix, checks.common_batch(name, matrix.shape, shape))
        other = apply(GATHER, other.flatten(), positions_in(matrix, shape))
    return SparseTensor(matrix._pattern, function(matrix._values, other))


_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": _divide,
    "matmul": matmul,
}
