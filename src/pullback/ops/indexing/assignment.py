"""Writes. Each points one handle at a new value, and changes nothing that another can see."""

from typing import Any, TypeVar

import numpy as np

from pullback.core.arrays import literal
from pullback.core.dispatch import apply, as_view_of
from pullback.core.dtypes import kind_of, kind_of_scalar
from pullback.core.handles import (
    history_of,
    is_view,
    node_of,
    set_history,
    set_node,
    spec_of,
    viewed,
)
from pullback.core.modes import modes
from pullback.core.node import Variable
from pullback.core.ownership import note_write
from pullback.core.tape import Leaf
from pullback.core.tensor import Tensor, TensorLike, resolve
from pullback.core.unread import replace_value
from pullback.ir.dtypes import INEXACT, bool_
from pullback.ir.symbols import is_symbol
from pullback.ops.elementwise.logic import where
from pullback.ops.indexing.gather import SCATTER
from pullback.ops.indexing.subscripts import Selection, select
from pullback.ops.indexing.windows import WRITE_WINDOW
from pullback.ops.operands import ShapeLike, as_tensor
from pullback.ops.shapes.movement import expanded, inverse, reshaped, transposed
from pullback.ops.shapes.reshaping import moveaxis, reshape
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
        raise TypeError(f"{name}: {x.dtype} cannot hold {got}. Convert one with astype()")
    if tensor is None:
        return literal(value, x.dtype, x.device)
    if tensor.device is not x.device:
        raise ValueError(f"{name}: the tensor is on {x.device}, and the value on {tensor.device}")
    if isinstance(value, list | tuple) and tensor.dtype is not x.dtype:
        return asarray(value, x.dtype, device=x.device)  # At full precision.
    return cast(tensor, x.dtype)


def _like(name: str, x: Tensor, value: Any) -> Tensor:
    """`value` with the spec of `x`, whose shape it must already have."""
    if isinstance(value, Tensor) and spec_of(value) is spec_of(x):
        return value
    fitted = _fitted(name, x, value)
    if fitted.shape != x.shape:
        raise ValueError(
            f"{name}: needs a value of the tensor's shape {x.shape}, got {fitted.shape}"
        )
    return fitted


def _is_leaf(x: Tensor) -> bool:
    """In a recording every tensor from outside looks like a leaf, so the one outside decides."""
    if not isinstance(history_of(x), Leaf):
        return False
    recording = modes.recording
    return recording is None or recording.is_leaf_outside(x)


def set_whole(x: Tensor, value: TensorLike) -> None:
    """`x.set(value)`. A view that was made a leaf is a tensor in its own right."""
    if is_view(x) and not isinstance(history_of(x), Leaf):
        raise ValueError(
            "set: cannot write into a view: tensors are values, so the write would not reach the "
            "tensor that it came from. Write x[0] = v for x[0].set(v), or take a .copy() first"
        )
    set_value(x, value)


def _has_free_axes(x: Tensor) -> bool:
    return spec_of(x).is_sized and isinstance(node_of(x), Variable)


def _resized(x: Tensor, value: TensorLike) -> Tensor:
    fitted = _fitted("set", x, value)
    pairs = zip(x.shape, fitted.shape, strict=False)
    if fitted.ndim != x.ndim or not all(is_symbol(own) or own == size for own, size in pairs):
        raise ValueError(
            f"set: needs a value of the variable's shape {x.shape}, got {fitted.shape}"
        )
    return fitted


def set_value(x: Tensor, value: TensorLike) -> None:
    x = resolve(x)
    value = _resized(x, value) if _has_free_axes(x) else _like("set", x, value)
    node = node_of(value)
    if node.data is None or modes.recording is not None:
        node = node_of(detach(value))
    if isinstance(variable := node_of(x), Variable):
        if node.data is None:
            raise TypeError("set: a variable needs numbers, got an expression. Evaluate it first")
        variable.value = node
        return
    set_node(x, node)
    if not _is_leaf(x):
        set_history(x, None)


def as_grad(x: Tensor, grad: TensorLike, name: str = "grad") -> Tensor:
    """A new handle on `grad`, without history, in the shape, dtype and device of `x`."""
    return detach(_like(name, x, grad))


def require_grad(x: Tensor, flag: bool) -> None:
    x = resolve(x)
    if not flag:
        if not isinstance(history_of(x), Leaf | None):
            raise RuntimeError("requires_grad_: only a leaf can stop requiring grad. Use detach()")
        set_history(x, None)
    elif x.dtype not in INEXACT:
        raise TypeError(
            f"requires_grad: needs a float or complex tensor, got {x.dtype}. "
            "Write 1.0 for 1, or pass dtype=pb.float32"
        )
    elif history_of(x) is None:
        set_history(x, Leaf(x))


def _writable(x: Tensor) -> Tensor:
    x = resolve(x)
    if history_of(x) is not None and modes.grad_enabled and _is_leaf(x):
        raise RuntimeError(
            "cannot change a leaf that requires grad while gradients are on. "
            "Do it inside `with pb.no_grad():`, or use x.set(value)"
        )
    return x


def _rebind(x: Tensor, result: Tensor) -> None:
    set_node(x, node_of(result))
    if modes.grad_enabled or not _is_leaf(x):
        set_history(x, history_of(result))


def update(x: AnyTensor, result: Tensor) -> AnyTensor:
    """Finishes `x += y` and its like, given `x + y`."""
    target = _writable(x)
    if spec_of(result) is not spec_of(x):
        result = _like("in-place operation", x, result)
    if modes.grad_enabled or not _is_leaf(target):
        set_history(target, history_of(result))
    replace_value(target, node_of(result), is_leaf=type(history_of(target)) is Leaf)
    return x


def set_shape(x: Tensor, shape: ShapeLike) -> None:
    """`x.shape = shape`. A view stays a view, so that a write into it still raises."""
    x = _writable(x)
    base = viewed(x)
    _rebind(x, reshape(x, shape))
    if base is not None:
        as_view_of(base, x)


def _target(x: Tensor) -> Tensor:
    """The handle that a write into some elements of `x` changes."""
    if is_view(x):
        raise ValueError(
            "cannot assign into a view: tensors are values, so the write would not reach the "
            "tensor that it came from. Use one index, as in x[0, 1] = v, or take a .copy() first"
        )
    return _writable(x)


def add_at(x: Tensor, key: Any, value: TensorLike) -> None:
    """`x[key] += value`, except that a place which `key` names twice is added to twice."""
    x, value = _target(x), _fitted("add.at", x, value)
    result = written(x, select(x, key), value, "add")
    note_write(x, result)
    _rebind(x, result)


def set_item(x: Tensor, key: Any, value: TensorLike) -> None:
    x, value = _target(x), _fitted("item assignment", x, value)
    if isinstance(key, Tensor) and key.dtype is bool_ and key.shape == x.shape and not value.ndim:
        _rebind(x, where(key, value, x))
        return
    result = written(x, select(x, key), value)
    note_write(x, result)
    _rebind(x, result)


def written(x: Tensor, selection: Selection, value: Tensor, mode: str = "set") -> Tensor:
    """`x` with `value` in the selected places, in the memory of `x` if nothing else can see it.

    With the mode `"add"` it is added to them.
    """
    value = _spread(value, selection)
    if selection.indices:
        count = selection.indices[0].ndim
        value = moveaxis(value, range(selection.place, selection.place + count), range(count))
        if selection.is_leading(x):
            return SCATTER.write(x, value, *selection.indices, mode=mode)
        if indices := selection.leading_indices(x):
            value = reshaped(value, indices[0].shape + x.shape[len(indices) :])
            return SCATTER.write(x, value, *indices, mode=mode)
        value = apply(SCATTER, selection.region(x), value, *selection.indices, mode=mode)
        value, mode = transposed(value, inverse(selection.order)), "set"
        if selection.bounds == whole(x.shape) and not selection.scalars:
            return reshaped(value, x.shape)
    value = reshaped(value, tuple(count for _, count, _ in selection.bounds))
    if selection.scalars:
        place = {"bounds": selection.bounds, "moves": selection.moves}
        return WRITE_WINDOW.write(x, value, *selection.scalars, **place, mode=mode)
    if mode == "add":
        return WRITE_SLICE.write(x, value, bounds=selection.bounds, mode=mode)
    return WRITE_SLICE.write(x, value, bounds=selection.bounds)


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
