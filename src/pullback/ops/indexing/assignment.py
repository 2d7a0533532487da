"""Writes. Each points one handle at a new value, and changes nothing that another can see."""

import sys
from typing import Any, TypeVar

import numpy as np

from pullback.core.arrays import literal
from pullback.core.dispatch import apply
from pullback.core.dtypes import kind_of, kind_of_scalar
from pullback.core.modes import modes
from pullback.core.node import Variable
from pullback.core.tape import Leaf
from pullback.core.tensor import Tensor, TensorLike, resolve
from pullback.ir.dtypes import INEXACT, bool_
from pullback.ops.elementwise.logic import where
from pullback.ops.indexing.gather import SCATTER
from pullback.ops.indexing.subscripts import Selection, select
from pullback.ops.operands import as_tensor
from pullback.ops.shapes.movement import expanded, inverse, reshaped, transposed
from pullback.ops.shapes.reshaping import moveaxis
from pullback.ops.shapes.slicing import WRITE_SLICE, whole
from pullback.ops.values.conversion import asarray, cast, detach

AnyTensor = TypeVar("AnyTensor", bound=Tensor)


def _fitted(name: str, x: Tensor, value: Any) -> Tensor:
    """`value` in the dtype of `x`, which must be able to hold its kind."""
    if isinstance(value, np.generic):
        value = value.item()
    is_scalar = isinstance(value, int | float | complex)
    tensor = None if is_scalar else as_tensor(value, x.device)
    kind = kind_of_scalar(value) if tensor is None else kind_of(tensor.dtype)
    if kind > max(kind_of(x.dtype), 1 if is_scalar and value in (0, 1) else 0):
        got = type(value).__name__ if tensor is None else tensor.dtype
        raise TypeError(f"{name}: a {x.dtype} tensor cannot hold {got}. Convert one with astype()")
    if tensor is None:
        return literal(value, x.dtype, x.device)
    if tensor.device is not x.device:
        raise ValueError(f"{name}: the tensor is on {x.device}, and the value on {tensor.device}")
    if isinstance(value, list | tuple) and tensor.dtype is not x.dtype:
        return asarray(value, x.dtype, device=x.device)  # At full precision.
    return cast(tensor, x.dtype)


def _like(name: str, x: Tensor, value: Any) -> Tensor:
    """`value` with the spec of `x`, whose shape it must already have."""
    if isinstance(value, Tensor) and value._node.spec is x._node.spec:
        return value
    fitted = _fitted(name, x, value)
    if fitted.shape != x.shape:
        raise ValueError(
            f"{name}: needs a value of the tensor's shape {x.shape}, got {fitted.shape}"
        )
    return fitted


def _is_leaf(x: Tensor) -> bool:
    """In a recording every tensor from outside looks like a leaf, so the one outside decides."""
    if not isinstance(x._link, Leaf):
        return False
    recording = modes.recording
    return recording is None or recording.is_leaf_outside(x)


def set_whole(x: Tensor, value: TensorLike) -> None:
    """`x.set(value)`. A view that was made a leaf is a tensor in its own right."""
    if is_view(x) and not isinstance(x._link, Leaf):
        raise ValueError(
            "set: cannot write into a view: tensors are values, so the write would not reach the "
            "tensor that it came from. Write x[0] = v for x[0].set(v), or take a .copy() first"
        )
    set_value(x, value)


def set_value(x: Tensor, value: TensorLike) -> None:
    x = resolve(x)
    value = _like("set", x, value)
    node = value._node
    if node.data is None or modes.recording is not None:
        node = detach(value)._node
    if isinstance(x._node, Variable):
        if node.data is None:
            raise TypeError("set: a variable needs numbers, got an expression. Evaluate it first")
        x._node.value = node
        return
    x._node, x._base = node, None
    if not _is_leaf(x):
        x._link = None


def as_grad(x: Tensor, grad: TensorLike, name: str = "grad") -> Tensor:
    """A new handle on `grad`, without history, in the shape, dtype and device of `x`."""
    return detach(_like(name, x, grad))


def require_grad(x: Tensor, flag: bool) -> None:
    x = resolve(x)
    if not flag:
        if not isinstance(x._link, Leaf | None):
            raise RuntimeError("requires_grad_: only a leaf can stop requiring grad. Use detach()")
        x._link = None
    elif x.dtype not in INEXACT:
        raise TypeError(
            f"requires_grad: needs a float or complex tensor, got {x.dtype}. "
            "Write 1.0 for 1, or pass dtype=pb.float32"
        )
    elif x._link is None:
        x._link = Leaf(x)


def _writable(x: Tensor) -> Tensor:
    x = resolve(x)
    if x._link is not None and modes.grad_enabled and _is_leaf(x):
        raise RuntimeError(
            "cannot change a leaf that requires grad while gradients are on. "
            "Do it inside `with pb.no_grad():`, or use x.set(value)"
        )
    return x


def _rebind(x: Tensor, result: Tensor) -> None:
    x._node, x._base = result._node, None
    if modes.grad_enabled or not _is_leaf(x):
        x._link = result._link


def update(x: AnyTensor, result: Tensor) -> AnyTensor:
    """Finishes `x += y` and its like, given `x + y`."""
    _rebind(_writable(x), _like("in-place operation", x, result))
    return x


def is_sole_owner(x: Tensor) -> bool:
    """Whether no other handle, view, saved value or exported array can see the memory of `x`."""
    # Each count includes one reference from its owner and one from the call.
    return (
        x._node.data is not None
        and modes.recording is None
        and sys.getrefcount(x._node) == 2
        and sys.getrefcount(x._node.data) == 2
        and x.device.backend.is_ours(x._node.data)
    )


def is_view(x: Tensor) -> bool:
    """Whether `x` looks like a window on a tensor that still exists."""
    return x._base is not None and x._base() is not None


def set_item(x: Tensor, key: Any, value: TensorLike) -> None:
    if is_view(x):
        raise ValueError(
            "cannot assign into a view: tensors are values, so the write would not reach the "
            "tensor that it came from. Use one index, as in x[0, 1] = v, or take a .copy() first"
        )
    x, value = _writable(x), _fitted("item assignment", x, value)
    if isinstance(key, Tensor) and key.dtype is bool_ and key.shape == x.shape and not value.ndim:
        _rebind(x, where(key, value, x))
        return
    selection = select(x, key)
    value = _spread(value, selection)
    is_known = all(each._node.data is not None for each in (value, *selection.indices))
    owned = {"in_place": True} if is_known and value is not x and is_sole_owner(x) else {}
    if selection.indices:
        count = selection.indices[0].ndim
        value = moveaxis(value, range(selection.place, selection.place + count), range(count))
        is_whole = selection.bounds == whole(x.shape)
        if (region := selection.region(x)) is x:
            _rebind(x, apply(SCATTER, x, value, *selection.indices, mode="set", **owned))
            return
        value = apply(SCATTER, region, value, *selection.indices, mode="set")
        value = transposed(value, inverse(selection.order))
        if is_whole:
            _rebind(x, reshaped(value, x.shape))
            return
    value = reshaped(value, tuple(count for _, count, _ in selection.bounds))
    _rebind(x, apply(WRITE_SLICE, x, value, bounds=selection.bounds, **owned))


def _spread(value: Tensor, selection: Selection) -> Tensor:
    """`value` broadcast to the shape of what is selected."""
    shape, sizes = selection.result_shape, value.shape
    while len(sizes) > len(shape) and sizes[0] == 1:
        sizes = sizes[1:]
    try:
        return expanded(reshaped(value, sizes), shape)
    except ValueError:
        raise ValueError(
            f"item assignment: cannot broadcast a value of shape {value.shape} to {shape}"
        ) from None
