"""The sparse tensor: a pattern that never changes, and an ordinary tensor of values.

Its methods are one-line calls into the rest of the package, which is bound by the time they run.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import pullback as pb
from pullback import sparse
from pullback.core.devices import Device, DeviceLike
from pullback.core.dtypes import DTypeLike
from pullback.core.protocols import Container, Overloading
from pullback.core.tensor import Axes, Tensor, TensorLike
from pullback.ir.dtypes import DType
from pullback.ir.views import Shape
from pullback.sparse.pattern import Pattern
from pullback.sparse.primitives.rows import transposed_values

if TYPE_CHECKING:
    import pullback.sparse.arithmetic
    import pullback.sparse.conversion


class SparseTensor(Container, Overloading):
    """A CSR matrix, or a batch of them whose patterns may differ. `pb.sparse.csr` makes one.

    >>> A = pb.sparse.csr([0, 1, 3], [1, 0, 1], [1.0, 2.0, 3.0], (2, 2))
    >>> A
    SparseTensor(shape=(2, 2), nnz=3, dtype=float32)
    >>> (A @ [1.0, 10.0]).tolist()
    [10.0, 32.0]
    """

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self._pattern, self._values = pattern, values

    @property
    def shape(self) -> Shape:
        return self._pattern.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self._values.dtype

    @property
    def device(self) -> Device:
        return self._values.device

    @property
    def nnz(self) -> int:
        """The number of stored entries, in the whole batch."""
        return self.values.size

    @property
    def values(self) -> Tensor:
        """The matrix's own handle on its stored values: row by row, and batch by batch."""
        return self._values

    def with_values(self, values: TensorLike) -> SparseTensor:
        """The same pattern with other values, in the order of `values`."""
        return sparse.construction.with_values(self, values)

    def detach(self) -> SparseTensor:
        """The same matrix, with no history."""
        return SparseTensor(self._pattern, self._values.detach())

    def copy(self) -> SparseTensor:
        """The same matrix and history, with a handle of its own on the values."""
        return SparseTensor(self._pattern, self._values.copy())

    def __copy__(self) -> SparseTensor:
        return SparseTensor(self._pattern, copy.copy(self._values))

    def __repr__(self) -> str:
        place = "" if self.device.kind == "cpu" else f", device={self.device}"
        return f"SparseTensor(shape={self.shape}, nnz={self.nnz}, dtype={self.dtype}{place})"

    # Conversions.

    def _repr_html_(self) -> str:
        from pullback.drawing.notebook import pattern_html

        return pattern_html(self)

    def to_dense(self) -> Tensor:
        return sparse.conversion.to_dense(self)

    def to_coo(self) -> tuple[Tensor, Tensor]:
        """The `[nnz, ndim]` locations of the stored entries, and their values."""
        return pb.stack(self._pattern.coordinates(), axis=1), self.values.astype(self.dtype)

    def to_scipy(self) -> Any:
        """A copy as a `scipy.sparse.csr_array`. Half precision becomes float32."""
        return sparse.conversion.to_scipy(self)

    def to(
        self, device: DeviceLike | DTypeLike | None = None, dtype: DTypeLike | None = None
    ) -> SparseTensor:
        """This matrix on another device, in another dtype, or both."""
        return sparse.conversion.to(self, device, dtype)

    def cpu(self) -> SparseTensor:
        return self.to("cpu")

    def astype(self, dtype: DTypeLike) -> SparseTensor:
        return self.to(dtype=dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NoReturn:
        raise TypeError(
            "this needs a dense tensor, and a sparse one is never made dense in silence. Call "
            ".to_dense(), or work on the stored entries with A.with_values(f(A.values))"
        )

    def __bool__(self) -> NoReturn:
        raise TypeError("bool: a sparse tensor has no truth value. Test its .nnz, or `is None`")

    # Parts and sums.

    def __getitem__(self, key: Any) -> SparseTensor:
        return sparse.conversion.get_item(self, key)

    def __iter__(self) -> Iterator[SparseTensor]:
        return (self[at] for at in range(self.shape[0]))

    @property
    def mT(self) -> SparseTensor:
        """Each matrix transposed."""
        return SparseTensor(
            self._pattern.transposed, transposed_values(self._values, self._pattern.layout)
        )

    @property
    def T(self) -> SparseTensor:
        """The transpose of a single matrix."""
        if self.ndim != 2:
            raise ValueError(f"T: needs a single sparse matrix, got shape {self.shape}. Use .mT")
        return self.mT

    def conj(self) -> SparseTensor:
        return SparseTensor(self._pattern, pb.conj(self._values))

    @property
    def real(self) -> SparseTensor:
        return SparseTensor(self._pattern, pb.real(self._values))

    @property
    def imag(self) -> SparseTensor:
        return SparseTensor(self._pattern, pb.imag(self._values))

    def diagonal(self) -> Tensor:
        """Each matrix's main diagonal, as a dense tensor with 0 where nothing is stored."""
        return sparse.reductions.diagonal(self)

    def sum(self, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
        """The sum over some axes, or over all of them, as a dense tensor."""
        return sparse.reductions.total(self, axis, keepdims)

    # Operators.

    def take_over(self, name: str, *operands: Any, **options: Any) -> Any:
        return sparse.arithmetic.take_over(name, *operands, **options)

    def __add__(self, other: Any) -> Any:
        return self.take_over("add", self, other)

    def __radd__(self, other: Any) -> Any:
        return self.take_over("add", other, self)

    def __sub__(self, other: Any) -> Any:
        return self.take_over("subtract", self, other)

    def __rsub__(self, other: Any) -> Any:
        return self.take_over("subtract", other, self)

    def __mul__(self, other: Any) -> Any:
        return self.take_over("multiply", self, other)

    def __rmul__(self, other: Any) -> Any:
        return self.take_over("multiply", other, self)

    def __truediv__(self, other: Any) -> Any:
        return self.take_over("divide", self, other)

    def __matmul__(self, other: Any) -> Any:
        return self.take_over("matmul", self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return self.take_over("matmul", other, self)

    def __neg__(self) -> SparseTensor:
        return SparseTensor(self._pattern, -self._values)

    def __abs__(self) -> SparseTensor:
        return SparseTensor(self._pattern, abs(self._values))

    # Transforms and `compile` see the values and the pattern's arrays.

    def flatten(self) -> tuple[Sequence[Tensor], Hashable]:
        return (self._values, *self._pattern.handles()), self.shape

    @classmethod
    def unflatten(cls, static: Any, tensors: Sequence[Tensor]) -> Self:
        return cls(Pattern(static, tensors[1:]), tensors[0])

    def unstacked(self) -> Self:
        return type(self)(*sparse.conversion.unstacked(self))

    def stacked(self) -> Self:
        return type(self)(*sparse.conversion.stacked(self))
