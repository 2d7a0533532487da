"""Products of vectors, matrices and tensors, and sliding ones."""

from string import ascii_lowercase, ascii_uppercase
from typing import Any

import numpy as np

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.numpy.conventions import choice, in_dtype, numpy_function
from pullback.numpy.creation import with_ndim
from pullback.numpy.views import diagonal
from pullback.ops.operands import as_tensors
from pullback.ops.promotion import promote

_LETTERS = ascii_uppercase + ascii_lowercase


@numpy_function
def dot(a: Any, b: Any, out: Any = None) -> Tensor:
    return pb.dot(a, b)


@numpy_function
def vdot(a: Any, b: Any, /) -> Tensor:
    return pb.vecdot(*(x.flatten() for x in as_tensors(a, b)))


@numpy_function
def inner(a: Any, b: Any, /) -> Tensor:
    x, y = promote(a, b)
    return pb.tensordot(x, y, ([-1], [-1])) if x.ndim and y.ndim else x * y


@numpy_function
def outer(a: Any, b: Any, out: Any = None) -> Tensor:
    return pb.linalg.outer(*(x.flatten() for x in as_tensors(a, b)))


@numpy_function
def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    return pb.tensordot(a, b, axes)


@numpy_function
def kron(a: Any, b: Any) -> Tensor:
    x, y = as_tensors(a, b)
    left, right = with_ndim(y.ndim, x), with_ndim(x.ndim, y)
    blocks = left.reshape([size for outside in left.shape for size in (outside, 1)])
    cells = right.reshape([size for within in right.shape for size in (1, within)])
    sizes = zip(left.shape, right.shape, strict=True)
    return pb.reshape(blocks * cells, [outside * within for outside, within in sizes])


@numpy_function
def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Tensor:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = as_tensors(a, b)
    x, y = pb.moveaxis(a, axisa, -1), pb.moveaxis(b, axisb, -1)
    if x.shape[-1] == y.shape[-1] == 2:
        return x[..., 0] * y[..., 1] - x[..., 1] * y[..., 0]
    x, y = (
        pb.concat([v, pb.zeros_like(v[..., :1])], -1) if v.shape[-1] == 2 else v for v in (x, y)
    )
    return pb.moveaxis(pb.linalg.cross(x, y), -1, axisc)


@numpy_function
def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Tensor:
    return pb.sum(diagonal(a, offset, axis1, axis2), -1, dtype=dtype)


def _subscripts(numbers: Any) -> str:
    if not all(each is ... or 0 <= each < len(_LETTERS) for each in numbers):
        raise ValueError(f"einsum: an axis needs a number under {len(_LETTERS)}, got {numbers}")
    return "".join("..." if each is ... else _LETTERS[each] for each in numbers)


@numpy_function
def einsum(
    *operands: Any,
    out: Any = None,
    optimize: Any = False,
    dtype: Any = None,
    order: Any = "K",
    casting: str = "safe",
) -> Tensor:
    """The order of the products is always optimized."""
    if isinstance(operands[0], str):
        formula, arrays = operands[0], operands[1:]
    else:
        formula, arrays = ",".join(map(_subscripts, operands[1::2])), operands[:-1:2]
        formula += "->" + _subscripts(operands[-1]) if len(operands) % 2 else ""
    factors = arrays if dtype is None else in_dtype("einsum", arrays, dtype, casting)
    return pb.einsum(formula, *factors)


@numpy_function
def einsum_path(*operands: Any, optimize: Any = "greedy", einsum_call: Any = False) -> Any:
    """NumPy's own path, which depends on shapes alone."""
    blanks = [np.broadcast_to(0.0, x.shape) if isinstance(x, Tensor) else x for x in operands]
    return np.einsum_path(*blanks, optimize=optimize, einsum_call=einsum_call)


def _sliding_products(signal: Tensor, weights: Tensor) -> Tensor:
    """`signal[i : i + n] @ weights` for each place that the `n` weights fit in."""
    if signal.dtype.kind == "f":
        return pb.convolution(signal[None, :, None], weights[:, None, None])[0, :, 0]
    count = signal.size - weights.size + 1
    starts, steps = (pb.arange(size, device=signal.device) for size in (count, weights.size))
    return pb.sum(signal[starts[:, None] + steps] * weights, 1).astype(signal.dtype)


@numpy_function
def convolve(a: Any, v: Any, mode: str = "full") -> Tensor:
    choice("convolve", "the mode", mode, ("full", "same", "valid"))
    long, short = (with_ndim(1, x) for x in promote(a, v))
    if long.ndim > 1 or short.ndim > 1 or not long.size or not short.size:
        raise ValueError(f"convolve: needs vectors with elements, got {long.shape}, {short.shape}")
    if short.size > long.size:
        long, short = short, long
    reach = short.size - 1
    border = {"full": (reach, reach), "same": (reach - reach // 2, reach // 2), "valid": (0, 0)}
    return _sliding_products(pb.pad(long, border[mode]), short[::-1])


@numpy_function
def correlate(a: Any, v: Any, mode: str = "valid") -> Tensor:
    a, v = as_tensors(a, v)
    x, y = with_ndim(1, a), pb.conj(with_ndim(1, v))
    if y.size > x.size:  # NumPy then swaps the two, which moves the middle of an even length.
        return convolve(y, x[::-1], mode)[::-1]
    return convolve(x, y[::-1], mode)
