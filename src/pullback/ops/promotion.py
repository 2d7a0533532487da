"""Bringing operands to one dtype, and applying an elementwise primitive to what users pass."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from pullback.core.arrays import literal
from pullback.core.devices import CPU, Device
from pullback.core.dispatch import NO_PARAMS, dispatch
from pullback.core.dtypes import (
    default_of_kind,
    get_default_dtype,
    kind_of_scalar,
    promote_dtypes,
    promote_with_scalar,
)
from pullback.core.handles import spec_of
from pullback.core.modes import modes
from pullback.core.primitive import Primitive
from pullback.core.protocols import Overloading
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import INEXACT, INTEGER, DType, float32
from pullback.ops.operands import as_tensor, holds_tensor
from pullback.ops.values.conversion import asarray, cast

_HOLDERS = {float: INEXACT, np.float64: INEXACT, int: {*INEXACT, *INTEGER}}
"""For the usual types of number, the dtypes that they take beside a tensor."""


def inexact(dtype: DType) -> DType:
    """`dtype` if it is float or complex, or else the default float."""
    return dtype if dtype in INEXACT else get_default_dtype()


def promote(*values: TensorLike, then: Callable[[DType], DType] | None = None) -> list[Tensor]:
    """The values as tensors of their common dtype, or of what `then` makes of that.

    They may be the operands themselves or shared literals, so they are not for users' hands.
    """
    first: Any = values[0]
    is_float = isinstance(first, Tensor) and first.dtype in INEXACT and then in (None, inexact)
    if is_float and (usual := _like_first(spec_of(first), values)):
        return usual
    device = next((value.device for value in values if isinstance(value, Tensor)), CPU)
    items: list[Any] = [
        value.item() if isinstance(value, np.generic) else value for value in values
    ]
    items = [
        item if isinstance(item, int | float | complex) else as_tensor(item, device)
        for item in items
    ]
    typed = [item.dtype for item in items if isinstance(item, Tensor)]
    scalars = [item for item in items if not isinstance(item, Tensor)]
    typed = typed or [as_tensor(value).dtype for value in values if isinstance(value, np.generic)]
    start = reduce(promote_dtypes, typed) if typed else default_of_kind(kind_of_scalar(scalars[0]))
    dtype = reduce(promote_with_scalar, scalars, start)
    dtype = dtype if then is None else then(dtype)
    return [_as(dtype, device, *pair) for pair in zip(values, items, strict=True)]


def _as(dtype: DType, device: Device, value: TensorLike, item: Any) -> Tensor:
    """`value`, of which `item` is the first reading, in `dtype`."""
    if not isinstance(item, Tensor):
        return literal(item, dtype, device)
    if isinstance(value, list | tuple) and item.dtype is not dtype and not holds_tensor(value):
        return asarray(value, dtype, device=device)  # The default float would have rounded it.
    return cast(item, dtype)


def _like_first(spec: Spec, values: tuple[Any, ...]) -> list[Tensor] | None:
    """The usual case, quickly: each value has the dtype of `spec`, or is a real Python number."""
    tensors = []
    for value in values:
        if type(value) is float or type(value) is int:
            value = literal(value, spec.dtype, spec.device)
        elif not isinstance(value, Tensor) or spec_of(value).dtype is not spec.dtype:
            return None
        tensors.append(value)
    return tensors


def unary(primitive: Primitive, x: TensorLike) -> Tensor:
    return dispatch(primitive, (x if isinstance(x, Tensor) else as_tensor(x),), NO_PARAMS)[0]


def unary_inexact(primitive: Primitive, x: TensorLike) -> Tensor:
    """Applies `primitive` to `x`, as a float if it is not one."""
    x = as_tensor(x)
    return dispatch(primitive, (cast(x, inexact(spec_of(x).dtype)),), NO_PARAMS)[0]


def binary(
    primitive: Primitive, x: Any, y: Any, then: Callable[[DType], DType] | None = None
) -> Tensor:
    """Applies `primitive` to the promoted operands, unless one of them takes it over."""
    # The usual cases come first, because they decide what a small eager operation costs.
    if isinstance(x, Tensor):
        spec = spec_of(x)
        if isinstance(y, Tensor):
            if spec_of(y).dtype is spec.dtype and (then is None or spec.dtype in INEXACT):
                return dispatch(primitive, (x, y), NO_PARAMS)[0]
        elif spec.dtype in _HOLDERS.get(type(y), ()) and (then is None or spec.dtype in INEXACT):
            return dispatch(primitive, (x, literal(y, spec.dtype, spec.device)), NO_PARAMS)[0]
    elif isinstance(y, Tensor):
        spec = spec_of(y)
        if spec.dtype in _HOLDERS.get(type(x), ()) and (then is None or spec.dtype in INEXACT):
            return dispatch(primitive, (literal(x, spec.dtype, spec.device), y), NO_PARAMS)[0]
    for operand in (x, y):
        if isinstance(operand, Overloading):
            result: Tensor = operand.take_over(primitive.name, x, y)
            return result
    return dispatch(primitive, promote(x, y, then=then), NO_PARAMS)[0]


def autocast_operands(*operands: Tensor) -> list[Tensor]:
    """The operands of a product, with float32 narrowed to this thread's autocast dtype."""
    dtype = modes.autocast
    if dtype is None or modes.in_reverse:
        return list(operands)
    return [cast(x, dtype) if x.dtype is float32 else x for x in operands]
