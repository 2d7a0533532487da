"""The Tensor: a handle on an immutable value.

Its methods are one-line calls into the package above, which is bound by the time that they run.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Self, TypeAlias
from weakref import ref

import numpy as np
from numpy.typing import NDArray

import pullback as pb
from pullback.core.devices import Device, DeviceLike
from pullback.core.dtypes import DTypeLike, Scalar
from pullback.core.hints import FOR_TENSOR, Absent
from pullback.core.modes import modes
from pullback.core.node import Node
from pullback.core.tape import History, Leaf
from pullback.ir.dtypes import DType
from pullback.ir.views import Shape

if TYPE_CHECKING:
    import pullback.autodiff.backward
    import pullback.core.arrays
    import pullback.ops.indexing.assignment
    import pullback.ops.indexing.items
    import pullback.ops.shapes.reshaping
    import pullback.ops.values.conversion
    import pullback.ops.values.interchange
    import pullback.ops.values.printing
    from pullback.autodiff.backward import Gradients

Axes: TypeAlias = int | Sequence[int] | None

LITERAL: Any = object()
"""The scope of a handle that nothing ever writes to, and which is a constant in every recording."""

UNREAD: Any = object()
"""The `.grad` of a shadow, for as long as it is whatever the tensor outside the recording has."""


class Tensor:
    """An array that can be differentiated. `data` is copied.

    Python floats become float32, ints int64 and complex numbers complex64; arrays keep their dtype.

    >>> x = pb.Tensor([3.0, 1.0], requires_grad=True)
    >>> (x * x).backward()[x]
    tensor([6., 2.])
    """

    __slots__ = ("__weakref__", "_base", "_grad", "_link", "_node", "_scope")
    _node: Node
    _link: History | None
    _grad: Tensor | None
    _scope: object
    """The recording that this handle was made in, if any."""
    _base: ref[Tensor] | None
    """The handle that this one is a view of."""

    __array_priority__ = 1000

    def __init__(
        self,
        data: TensorLike,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool = False,
    ) -> None:
        copy = pb.ops.values.conversion.copied(data, dtype, device, requires_grad)
        wrap(copy._node, copy._link, into=self)
        if requires_grad:
            self.requires_grad_()

    # What it is.

    @property
    def shape(self) -> Shape:
        return self._node.spec.shape

    @shape.setter
    def shape(self, shape: int | Sequence[int]) -> None:
        pb.ops.indexing.assignment.set_shape(self, shape)

    @property
    def dtype(self) -> DType:
        return self._node.spec.dtype

    @property
    def device(self) -> Device:
        return self._node.spec.device

    @property
    def ndim(self) -> int:
        return self._node.spec.ndim

    @property
    def size(self) -> int:
        return self._node.spec.size

    def __len__(self) -> int:
        if not self.ndim:
            raise TypeError("len: a 0-d tensor has no length. Use .item() for its value")
        return self.shape[0]

    def __repr__(self) -> str:
        return pb.ops.values.printing.describe(self)

    def __str__(self) -> str:
        return pb.ops.values.printing.describe(self, bare=True)

    def _repr_latex_(self) -> str | None:
        return pb.ops.values.printing.typeset(self)

    def _repr_html_(self) -> str | None:
        from pullback.drawing.notebook import tensor_html

        return tensor_html(self)

    def __format__(self, style: str) -> str:
        return format(self.item(), style) if style else str(self)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name not in FOR_TENSOR]

    def __hash__(self) -> int:
        return id(self) >> 4

    def __array_namespace__(self, *, api_version: str | None = None) -> ModuleType:
        if api_version not in (None, *_API_VERSIONS):
            raise ValueError(f"api_version must be one of {_API_VERSIONS}, got {api_version!r}")
        return pb

    # Gradients.

    @property
    def requires_grad(self) -> bool:
        """Whether results computed from this tensor are linked to it."""
        return resolve(self)._link is not None

    @requires_grad.setter
    def requires_grad(self, flag: bool) -> None:
        self.requires_grad_(flag)

    @property
    def is_leaf(self) -> bool:
        """Whether this tensor has no history of its own."""
        return isinstance(resolve(self)._link, Leaf | None)

    @property
    def grad(self) -> Tensor | None:
        """The sum of this leaf's gradients from every `backward` since it was last set to None."""
        recording = modes.recording
        if recording is None:
            return self._grad
        shadow = recording.resolve(self)
        return recording.outer_grad(shadow) if shadow._grad is UNREAD else shadow._grad

    @grad.setter
    def grad(self, grad: TensorLike | None) -> None:
        resolve(self)._grad = (
            None if grad is None else pb.ops.indexing.assignment.as_grad(self, grad)
        )

    def requires_grad_(self, flag: bool = True) -> Self:
        """Makes this tensor a leaf that gets gradients, or stops that. Returns it."""
        pb.ops.indexing.assignment.require_grad(self, flag)
        return self

    def detach(self) -> Tensor:
        """The same value, with no history."""
        return pb.ops.values.conversion.detach(self)

    def backward(self, seed: TensorLike | None = None, *, retain_graph: bool = False) -> Gradients:
        """Adds the gradient of `sum(self * seed)` to each leaf's `.grad`, and returns them all."""
        return pb.autodiff.backward.backward(self, seed, retain_graph=retain_graph)

    # Conversions.

    @staticmethod
    def _stack(items: Sequence[Any]) -> Tensor:
        """A list that holds tensors, as one. `as_tensor` needs this, and `stack` needs that."""
        return pb.stack(items)

    def numpy(self) -> NDArray[Any]:
        """The values as a read-only NumPy array."""
        return pb.core.arrays.to_numpy(self)

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self) -> Any:
        """The only element, as a Python number."""
        return pb.ops.values.conversion.only_item(self, "item")

    def __bool__(self) -> bool:
        return bool(pb.ops.values.conversion.only_item(self, "bool"))

    def __int__(self) -> int:
        return int(pb.ops.values.conversion.only_item(self, "int"))

    def __float__(self) -> float:
        return float(pb.ops.values.conversion.converted_item(self, "float"))

    def __complex__(self) -> complex:
        return complex(pb.ops.values.conversion.converted_item(self, "complex"))

    def __index__(self) -> int:
        return pb.ops.values.conversion.as_index(self)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return pb.interop.to_array(self, dtype, copy)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return pb.interop.call_ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        return pb.interop.call_function(function, types, args, options)

    def __dlpack__(
        self,
        *,
        stream: Any = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        return pb.interop.to_capsule(self, stream, max_version, dl_device, copy)

    def __dlpack_device__(self) -> tuple[int, int]:
        return pb.interop.dlpack_device(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return pb.interop.reduced(self)

    def __copy__(self) -> Self:
        return pb.interop.copied(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return pb.interop.copied(self, memo)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return pb.ops.values.interchange.cuda_array_interface(self)

    def evaluate(self, dtype: DTypeLike | None = None) -> NDArray[Any]:
        """The value of this expression for its variables' current values, as a NumPy array."""
        return pb.evaluate(self, dtype)

    def to(
        self, device: DeviceLike | DTypeLike | None = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """This tensor on another device, in another dtype, or both."""
        return pb.ops.values.conversion.to(self, device, dtype)

    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> Tensor:
        return pb.astype(self, self.dtype, device=device)

    def cpu(self) -> Tensor:
        return self.to("cpu")

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Tensor:
        return pb.astype(self, dtype) if copy else pb.numpy.asarray(self, dtype)

    def copy(self, order: str = "C") -> Tensor:
        """A contiguous copy that keeps the history, and is a view of nothing."""
        return pb.ops.values.conversion.copy(self)

    # Reading and writing elements. A write points this handle at a new value.

    def __getitem__(self, key: Any) -> Tensor:
        return pb.ops.indexing.items.get(self, key)

    def __setitem__(self, key: Any, value: TensorLike) -> None:
        pb.ops.indexing.items.assign(self, key, value)

    def __iter__(self) -> Iterator[Tensor]:
        return (self[at] for at in range(len(self)))

    def __contains__(self, value: TensorLike) -> bool:
        return bool(pb.any(self == value))

    def set(self, value: TensorLike) -> None:
        """Replaces the value with one of the same shape, and records no gradient."""
        pb.ops.indexing.assignment.set_whole(self, value)

    # Operators.

    def __add__(self, other: TensorLike) -> Tensor:
        return pb.add(self, other)

    def __radd__(self, other: TensorLike) -> Tensor:
        return pb.add(other, self)

    def __iadd__(self, other: TensorLike) -> Self:
        return pb.ops.indexing.assignment.update(self, pb.add(self, other))

    def __sub__(self, other: TensorLike) -> Tensor:
        return pb.subtract(self, other)

    def __rsub__(self, other: TensorLike) -> Tensor:
        return pb.subtract(other, self)

    def __isub__(self, other: TensorLike) -> Self:
        return pb.ops.indexing.assignment.update(self, pb.subtract(self, other))

    def __mul__(self, other: TensorLike) -> Tensor:
        return pb.multiply(self, other)

    def __rmul__(self, other: TensorLike) -> Tensor:
        return pb.multiply(other, self)

    def __imul__(self, other: TensorLike) -> Self:
        return pb.ops.indexing.assignment.update(self, pb.multiply(self, other))

    def __truediv__(self, other: TensorLike) -> Tensor:
        return pb.divide(self, other)

    def __rtruediv__(self, other: TensorLike) -> Tensor:
        return pb.divide(other, self)

    def __itruediv__(self, other: TensorLike) -> Self:
        return pb.ops.indexing.assignment.update(self, pb.divide(self, other))

    def __floordiv__(self, other: TensorLike) -> Tensor:
        return pb.floor_divide(self, other)

    def __rfloordiv__(self, other: TensorLike) -> Tensor:
        return pb.floor_divide(other, self)

    def __ifloordiv__(self, other: TensorLike) -> Self:
        return pb.ops.indexing.assignment.update(self, pb.floor_divide(self, other))

    def __mod__(self, other: TensorLike) -> Tensor:
        return pb.remainder(self, other)

    def __rmod__(self, other: TensorLike) -> Tensor:
        return pb.remainder(other, self)

    def __imod__(self, other: TensorLike) -> Self:
        return pb.ops.indexing.assignment.update(self, pb.remainder(self, other))

    def __pow__(self, other: TensorLike) -> Tensor:
        return pb.pow(self, other)

    def __rpow__(self, other: TensorLike) -> Tensor:
        return pb.pow(other, self)

    def __ipow__(self, other: TensorLike) -> Self:
        return pb.ops.indexing.assignment.update(self, pb.pow(self, other))

    def __matmul__(self, other: TensorLike) -> Tensor:
        return pb.matmul(self, other)

    def __rmatmul__(self, other: TensorLike) -> Tensor:
        return pb.matmul(other, self)

    def __imatmul__(self, other: TensorLike) -> Self:
        return pb.ops.indexing.assignment.update(self, pb.matmul(self, other))

    def __and__(self, other: TensorLike) -> Tensor:
        return pb.bitwise_and(self, other)

    def __rand__(self, other: TensorLike) -> Tensor:
        return pb.bitwise_and(other, self)

    def __iand__(self, other: TensorLike) -> Self:
        return pb.ops.indexing.assignment.update(self, pb.bitwise_and(self, other))

    def __or__(self, other: TensorLike) -> Tensor:
        return pb.bitwise_or(self, other)

    def __ror__(self, other: TensorLike) -> Tensor:
        return pb.bitwise_or(other, self)

    def __ior__(self, other: TensorLike) -> Self:
        return pb.ops.indexing.assignment.update(self, pb.bitwise_or(self, other))

    def __xor__(self, other: TensorLike) -> Tensor:
        return pb.bitwise_xor(self, other)

    def __rxor__(self, other: TensorLike) -> Tensor:
        return pb.bitwise_xor(other, self)

    def __ixor__(self, other: TensorLike) -> Self:
        return pb.ops.indexing.assignment.update(self, pb.bitwise_xor(self, other))

    def __lshift__(self, other: TensorLike) -> Tensor:
        return pb.bitwise_left_shift(self, other)

    def __rlshift__(self, other: TensorLike) -> Tensor:
        return pb.bitwise_left_shift(other, self)

    def __ilshift__(self, other: TensorLike) -> Self:
        return pb.ops.indexing.assignment.update(self, pb.bitwise_left_shift(self, other))

    def __rshift__(self, other: TensorLike) -> Tensor:
        return pb.bitwise_right_shift(self, other)

    def __rrshift__(self, other: TensorLike) -> Tensor:
        return pb.bitwise_right_shift(other, self)

    def __irshift__(self, other: TensorLike) -> Self:
        return pb.ops.indexing.assignment.update(self, pb.bitwise_right_shift(self, other))

    def __eq__(self, other: Any) -> Tensor:  # type: ignore[override]
        return pb.equal(self, other) if isinstance(other, _COMPARABLE) else NotImplemented

    def __ne__(self, other: Any) -> Tensor:  # type: ignore[override]
        return pb.not_equal(self, other) if isinstance(other, _COMPARABLE) else NotImplemented

    def __lt__(self, other: TensorLike) -> Tensor:
        return pb.less(self, other)

    def __le__(self, other: TensorLike) -> Tensor:
        return pb.less_equal(self, other)

    def __gt__(self, other: TensorLike) -> Tensor:
        return pb.greater(self, other)

    def __ge__(self, other: TensorLike) -> Tensor:
        return pb.greater_equal(self, other)

    def __divmod__(self, other: TensorLike) -> tuple[Tensor, Tensor]:
        return self // other, self % other

    def __rdivmod__(self, other: TensorLike) -> tuple[Tensor, Tensor]:
        return pb.floor_divide(other, self), pb.remainder(other, self)

    def __round__(self, ndigits: int | None = None) -> Tensor:
        return self.round().astype(pb.int64) if ndigits is None else self.round(ndigits)

    def __neg__(self) -> Tensor:
        return pb.negative(self)

    def __pos__(self) -> Tensor:
        return pb.positive(self)

    def __abs__(self) -> Tensor:
        return pb.abs(self)

    def __invert__(self) -> Tensor:
        return pb.bitwise_invert(self)

    # Common functions, as methods. `options` are NumPy's further keywords, such as `out`.

    def abs(self) -> Tensor:
        return pb.abs(self)

    def conj(self) -> Tensor:
        return pb.conj(self)

    def cos(self) -> Tensor:
        return pb.cos(self)

    def exp(self) -> Tensor:
        return pb.exp(self)

    def log(self) -> Tensor:
        return pb.log(self)

    def round(self, decimals: int = 0, **options: Any) -> Tensor:
        return pb.numpy.round(self, decimals, **options) if decimals or options else pb.round(self)

    def sigmoid(self) -> Tensor:
        return pb.sigmoid(self)

    def sin(self) -> Tensor:
        return pb.sin(self)

    def sqrt(self) -> Tensor:
        return pb.sqrt(self)

    def square(self) -> Tensor:
        return pb.square(self)

    def tanh(self) -> Tensor:
        return pb.tanh(self)

    @property
    def real(self) -> Tensor:
        return pb.real(self)

    @property
    def imag(self) -> Tensor:
        return pb.imag(self)

    def clip(
        self, min: TensorLike | None = None, max: TensorLike | None = None, **options: Any
    ) -> Tensor:
        return pb.numpy.clip(self, min, max, **options) if options else pb.clip(self, min, max)

    def sum(
        self,
        axis: Axes = None,
        *,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Tensor:
        if options:
            return pb.numpy.sum(self, axis, dtype=dtype, keepdims=keepdims, **options)
        return pb.sum(self, axis, dtype=dtype, keepdims=keepdims)

    def prod(
        self,
        axis: Axes = None,
        *,
        dtype: DTypeLike | None = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Tensor:
        if options:
            return pb.numpy.prod(self, axis, dtype=dtype, keepdims=keepdims, **options)
        return pb.prod(self, axis, dtype=dtype, keepdims=keepdims)

    def mean(self, axis: Axes = None, *, keepdims: bool = False, **options: Any) -> Tensor:
        if options:
            return pb.numpy.mean(self, axis, keepdims=keepdims, **options)
        return pb.mean(self, axis, keepdims=keepdims)

    def max(self, axis: Axes = None, *, keepdims: bool = False, **options: Any) -> Tensor:
        if options:
            return pb.numpy.max(self, axis, keepdims=keepdims, **options)
        return pb.max(self, axis, keepdims=keepdims)

    def min(self, axis: Axes = None, *, keepdims: bool = False, **options: Any) -> Tensor:
        if options:
            return pb.numpy.min(self, axis, keepdims=keepdims, **options)
        return pb.min(self, axis, keepdims=keepdims)

    def all(self, axis: Axes = None, *, keepdims: bool = False, **options: Any) -> Tensor:
        if options:
            return pb.numpy.all(self, axis, keepdims=keepdims, **options)
        return pb.all(self, axis, keepdims=keepdims)

    def any(self, axis: Axes = None, *, keepdims: bool = False, **options: Any) -> Tensor:
        if options:
            return pb.numpy.any(self, axis, keepdims=keepdims, **options)
        return pb.any(self, axis, keepdims=keepdims)

    def var(
        self,
        axis: Axes = None,
        *,
        correction: float = 0,
        ddof: float = 0,
        keepdims: bool = False,
        **options: Any,
    ) -> Tensor:
        if options:
            return pb.numpy.var(
                self, axis, correction=correction or ddof, keepdims=keepdims, **options
            )
        return pb.var(self, axis, correction=correction or ddof, keepdims=keepdims)

    def std(
        self,
        axis: Axes = None,
        *,
        correction: float = 0,
        ddof: float = 0,
        keepdims: bool = False,
        **options: Any,
    ) -> Tensor:
        if options:
            return pb.numpy.std(
                self, axis, correction=correction or ddof, keepdims=keepdims, **options
            )
        return pb.std(self, axis, correction=correction or ddof, keepdims=keepdims)

    def argmax(self, axis: int | None = None, *, keepdims: bool = False, **options: Any) -> Tensor:
        if options:
            return pb.numpy.argmax(self, axis, keepdims=keepdims, **options)
        return pb.argmax(self, axis, keepdims=keepdims)

    def argmin(self, axis: int | None = None, *, keepdims: bool = False, **options: Any) -> Tensor:
        if options:
            return pb.numpy.argmin(self, axis, keepdims=keepdims, **options)
        return pb.argmin(self, axis, keepdims=keepdims)

    def reshape(self, *shape: Any, **options: Any) -> Tensor:
        sizes = shape[0] if len(shape) == 1 else shape
        return pb.numpy.reshape(self, sizes, **options) if options else pb.reshape(self, sizes)

    def flatten(self, first: int | str = 0, last: int = -1, /, *, order: str = "C") -> Tensor:
        """The axes from `first` to `last` joined into one, or all of them in NumPy's `order`."""
        if isinstance(first, str):
            return self.ravel(first)
        if order != "C":
            if (first, last) != (0, -1):
                raise ValueError("flatten: takes axes or an order, and not both")
            return self.ravel(order)
        return pb.ops.shapes.reshaping.flatten(self, first, last)

    def squeeze(self, axis: Axes = None) -> Tensor:
        return pb.squeeze(self, axis)

    def swapaxes(self, first: int, second: int) -> Tensor:
        return pb.swapaxes(self, first, second)

    def transpose(self, *axes: Any) -> Tensor:
        """The axes in the order given, or reversed."""
        return pb.ops.shapes.reshaping.transpose(self, axes) if axes else self.T

    @property
    def T(self) -> Tensor:
        """The axes in reverse order."""
        return pb.ops.shapes.reshaping.reversed_axes(self)

    @property
    def mT(self) -> Tensor:
        """Each matrix transposed."""
        return pb.matrix_transpose(self)

    # The rest of the methods of NumPy's arrays.

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._node.spec.nbytes

    @property
    def flat(self) -> Tensor:
        """The elements as a vector. It is a view, so it is for reading."""
        return self.flatten()

    def fill(self, value: TensorLike) -> None:
        self[...] = value

    def sort(self, axis: int = -1, kind: str | None = None) -> None:
        """Sorts in place, as NumPy's method does. `pb.sort` returns a new tensor."""
        self[...] = pb.numpy.sort(self, axis)

    def put(self, indices: TensorLike, values: TensorLike, mode: str = "raise") -> None:
        pb.numpy.put(self, indices, values, mode)

    def conjugate(self) -> Tensor:
        return pb.conj(self)

    def nonzero(self) -> tuple[Tensor, ...]:
        return pb.nonzero(self)

    def tobytes(self) -> bytes:
        return self.numpy().tobytes()

    def compress(self, condition: TensorLike, axis: int | None = None, **options: Any) -> Tensor:
        return pb.numpy.compress(condition, self, axis, **options)

    def argpartition(self, kth: Axes, axis: int | None = -1) -> Tensor:
        return pb.numpy.argpartition(self, kth, axis)

    def argsort(self, axis: int | None = -1, kind: str | None = None) -> Tensor:
        return pb.numpy.argsort(self, axis)

    def choose(self, choices: Any, **options: Any) -> Tensor:
        return pb.numpy.choose(self, choices, **options)

    def cumprod(
        self, axis: int | None = None, dtype: DTypeLike | None = None, **options: Any
    ) -> Tensor:
        return pb.numpy.cumprod(self, axis, dtype, **options)

    def cumsum(
        self, axis: int | None = None, dtype: DTypeLike | None = None, **options: Any
    ) -> Tensor:
        return pb.numpy.cumsum(self, axis, dtype, **options)

    def diagonal(self, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
        return pb.numpy.diagonal(self, offset, axis1, axis2)

    def dot(self, b: TensorLike, **options: Any) -> Tensor:
        return pb.numpy.dot(self, b, **options)

    def ravel(self, order: str = "C") -> Tensor:
        return pb.numpy.ravel(self, order)

    def repeat(self, repeats: TensorLike, axis: int | None = None) -> Tensor:
        return pb.numpy.repeat(self, repeats, axis)

    def searchsorted(self, v: TensorLike, side: str = "left", sorter: Any = None) -> Tensor:
        return pb.numpy.searchsorted(self, v, side, sorter)

    def take(self, indices: TensorLike, axis: int | None = None, **options: Any) -> Tensor:
        return pb.numpy.take(self, indices, axis, **options)

    def trace(self, offset: int = 0, axis1: int = 0, axis2: int = 1, **options: Any) -> Tensor:
        return pb.numpy.trace(self, offset, axis1, axis2, **options)


TensorLike: TypeAlias = Tensor | NDArray[Any] | np.generic | Scalar | Sequence[Any]

_API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", "2025.12")
for _name in FOR_TENSOR:
    setattr(Tensor, _name, Absent(_name))

_COMPARABLE = (Tensor, int, float, complex, np.ndarray, np.generic, list, tuple)
_new = object.__new__


def wrap(node: Node, link: History | None = None, into: Tensor | None = None) -> Tensor:
    """A new handle on `node`. `into` is a blank object to make it of."""
    tensor = _new(Tensor) if into is None else into
    tensor._node, tensor._link = node, link
    tensor._grad = tensor._base = None
    recording = tensor._scope = modes.recording
    if recording is not None:
        recording.created.append(ref(tensor))
    return tensor


def constant(node: Node) -> Tensor:
    """A handle that every recording takes as it is. Nothing may write to it."""
    tensor = _new(Tensor)
    tensor._node, tensor._scope = node, LITERAL
    tensor._link = tensor._grad = tensor._base = None
    return tensor


def resolve(tensor: Tensor) -> Tensor:
    """The handle to read and write: `tensor` itself, or its shadow if a recording is on."""
    recording = modes.recording
    return tensor if recording is None else recording.resolve(tensor)
