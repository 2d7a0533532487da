"""The scalar types, which also convert tensors, and the questions about a value's type."""

from typing import Any

import numpy as np

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.numpy.conventions import in_float64
from pullback.ops.operands import as_axes, as_tensor, holds_tensor


class ScalarType(type):
    """Stands for one of NumPy's scalar types. Called on a tensor, it keeps the gradient."""

    dtype: np.dtype[Any]

    def __call__(cls, value: Any = 0) -> Any:
        if isinstance(value, Tensor | list | tuple):
            return in_float64(pb.asarray)(value, cls.dtype)
        return cls.dtype.type(value)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.dtype.type)

    def __subclasscheck__(cls, kind: type) -> bool:
        return kind is cls or issubclass(kind, cls.dtype.type)

    def __eq__(cls, other: object) -> bool:
        return cls is other or cls.dtype.type == other

    def __hash__(cls) -> int:
        return hash(cls.dtype.type)


def _scalar_type(name: str) -> Any:
    return ScalarType(name, (), {"dtype": np.dtype(name), "__module__": "pullback.numpy"})


bool_ = _scalar_type("bool")
int8 = _scalar_type("int8")
int16 = _scalar_type("int16")
int32 = _scalar_type("int32")
int64 = int_ = intp = _scalar_type("int64")
uint8 = _scalar_type("uint8")
uint16 = _scalar_type("uint16")
uint32 = _scalar_type("uint32")
uint64 = _scalar_type("uint64")
float16 = _scalar_type("float16")
float32 = single = _scalar_type("float32")
float64 = double = _scalar_type("float64")
complex64 = _scalar_type("complex64")
complex128 = _scalar_type("complex128")


class _ArrayType(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, Tensor | np.ndarray)


class ndarray(metaclass=_ArrayType):
    """Tensors and NumPy's arrays are its instances. Called, it is `empty`."""

    def __new__(cls, shape: Any, dtype: Any = float) -> Any:
        return pb.empty(shape, dtype)

    def __class_getitem__(cls, parameters: Any) -> type:
        return cls


def _described(a: Any) -> Any:
    """`a` as something with a shape and a dtype. A list of tensors is stacked."""
    if isinstance(a, Tensor) or (isinstance(a, list | tuple) and holds_tensor(a)):
        return as_tensor(a)
    return np.asarray(a)


@in_float64
def shape(a: Any) -> Any:
    return _described(a).shape


@in_float64
def ndim(a: Any) -> int:
    return len(shape(a))


@in_float64
def size(a: Any, axis: Any = None) -> Any:
    sizes, count = shape(a), 1
    for at in as_axes("size", axis, len(sizes)):
        count *= sizes[at]
    return count


@in_float64
def iscomplexobj(x: Any) -> bool:
    return bool(_described(x).dtype.kind == "c")


@in_float64
def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


@in_float64
def isscalar(element: Any) -> bool:
    """True for a 0-d tensor too, which is what `x[i]` and `x.sum()` give for NumPy's scalars."""
    return element.ndim == 0 if isinstance(element, Tensor) else np.isscalar(element)


@in_float64
def iterable(y: Any) -> bool:
    return y.ndim > 0 if isinstance(y, Tensor) else np.iterable(y)


def _dtype_of(x: Any) -> Any:
    return x.dtype if isinstance(x, Tensor | ScalarType) else x


@in_float64
def result_type(*arrays_and_dtypes: Any) -> np.dtype[Any]:
    return np.result_type(*map(_dtype_of, arrays_and_dtypes))


@in_float64
def can_cast(from_: Any, to: Any, casting: Any = "safe") -> bool:
    return np.can_cast(_dtype_of(from_), to, casting)


@in_float64
def isdtype(dtype: Any, kind: Any) -> bool:
    given = kind if isinstance(kind, tuple) else (kind,)
    kinds = tuple(each.dtype.type if isinstance(each, ScalarType) else each for each in given)
    return np.isdtype(_dtype_of(dtype), kinds)
