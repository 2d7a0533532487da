"""From random bits to distributions."""

import math
from functools import cache, partial
from typing import Any

import numpy as np

from pullback.core.devices import DeviceLike, device_or_cpu
from pullback.core.dtypes import DTypeLike, as_dtype, dtype_or_default
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir import dtypes
from pullback.ir.dtypes import COMPLEX, FLOAT, INTEGER, DType, float64, int64, uint64
from pullback.ir.symbols import as_size
from pullback.ir.views import Shape
from pullback.ops.elementwise import arithmetic, transcendental
from pullback.ops.elementwise.base import fuse
from pullback.ops.indexing import sorting
from pullback.ops.operands import ShapeLike, as_axis, as_shape, as_tensor
from pullback.ops.promotion import inexact
from pullback.ops.reductions import basic
from pullback.ops.shapes import reshaping
from pullback.ops.values.checks import checked
from pullback.ops.values.conversion import asarray, cast, detach
from pullback.random.pieces import goes_in_pieces, in_pieces
from pullback.random.streams import Stream, default_stream

_SIGNIFICANT_BITS = {dtypes.bfloat16: 8, dtypes.float16: 11, dtypes.float32: 24, float64: 53}


def stream_for(generator: Stream | None, device: DeviceLike | None) -> Stream:
    if generator is None:
        return default_stream(device)
    if device is not None and device_or_cpu(device) is not generator.state.device:
        raise ValueError(
            f"random: the generator is on {generator.state.device}, and the draw on {device}. "
            "Make one with Generator(seed, device)"
        )
    return generator


def _long_words(stream: Stream, shape: Shape) -> Tensor:
    halves = cast(stream.words((2, *shape)), uint64)
    return halves[0] << 32 | halves[1]


@cache
def _to_unit_interval(dtype: DType) -> Any:
    """Keeps as many bits as `dtype` holds, so that rounding never gives 1."""
    kept = _SIGNIFICANT_BITS[dtype]

    def unit_interval(bits: Tensor) -> Tensor:
        top = bits >> (8 * bits.dtype.itemsize - kept)
        return cast(cast(top, dtypes.working(dtype)) * 2.0**-kept, dtype)

    return fuse(unit_interval)


def _unit(stream: Stream, shape: Shape, dtype: DType) -> Tensor:
    bits = _long_words(stream, shape) if dtype is float64 else stream.words(shape)
    values: Tensor = _to_unit_interval(dtype)(bits)
    return values


@fuse
def _box_muller(radial: Tensor, angular: Tensor) -> Tensor:
    return arithmetic.sqrt(-2 * transcendental.log(1 - radial)) * transcendental.cos(
        2 * math.pi * angular
    )


def _is(value: TensorLike, number: float) -> bool:
    return isinstance(value, int | float) and value == number


def uniform(
    shape: ShapeLike = (),
    *,
    low: TensorLike = 0.0,
    high: TensorLike = 1.0,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    generator: Stream | None = None,
) -> Tensor:
    """Numbers spread evenly over [0, 1), or from `low` up to but not including `high`.

    >>> x = pb.random.uniform((2, 3), low=-1)
    >>> x.shape, bool((abs(x) <= 1).all())
    ((2, 3), True)
    """
    sizes, dtype = as_shape("uniform", shape), dtype_or_default(dtype)
    if dtype not in FLOAT:
        raise TypeError(f"uniform: needs a float dtype, got {dtype}. See pb.random.integers")
    stream = stream_for(generator, device)
    if goes_in_pieces(stream, sizes, low, high):
        return in_pieces(stream, sizes, dtype, partial(uniform, low=low, high=high, dtype=dtype))
    values = _unit(stream, sizes, dtype)
    if _is(low, 0) and _is(high, 1):
        return values
    values = cast(values, dtypes.working(dtype))
    return _within(cast(values * high + (1 - values) * low, dtype), low, high)


def _within(values: Tensor, low: TensorLike, high: TensorLike) -> Tensor:
    """Moves values that rounding has taken to `high`, or outside the bounds, back between them."""
    low, high = (asarray(bound, values.dtype, device=values.device) for bound in (low, high))
    last = arithmetic.nextafter(high, low)
    return arithmetic.clip(values, arithmetic.minimum(low, last), arithmetic.maximum(low, last))


def normal(
    shape: ShapeLike = (),
    *,
    mean: TensorLike = 0.0,
    std: TensorLike = 1.0,
    dtype: DTypeLike | None = None,
    device: DeviceLike | None = None,
    generator: Stream | None = None,
) -> Tensor:
    """Gaussian numbers, differentiable in `mean` and `std`. Complex parts share the variance.

    >>> abs(pb.random.normal(1000, mean=5).mean().item() - 5) < 0.3
    True
    """
    sizes, dtype = as_shape("normal", shape), dtype_or_default(dtype)
    if dtype not in dtypes.INEXACT:
        raise TypeError(f"normal: needs a float or complex dtype, got {dtype}")
    stream = stream_for(generator, device)
    if goes_in_pieces(stream, sizes, mean, std):
        return in_pieces(stream, sizes, dtype, partial(normal, mean=mean, std=std, dtype=dtype))
    real = dtypes.working(dtypes.real_part(dtype))
    sizes = (2, *sizes) if dtype in COMPLEX else sizes
    pairs = _unit(stream, (2, *sizes), real)
    values: Tensor = _box_muller(pairs[0], pairs[1])
    if dtype in COMPLEX:
        values = arithmetic.complex(values[0], values[1]) * math.sqrt(0.5)
    values = values if _is(std, 1) else values * std
    return cast(values if _is(mean, 0) else values + mean, dtype)


def integers(
    low: int,
    high: int | None = None,
    shape: ShapeLike = (),
    *,
    dtype: DTypeLike = int64,
    device: DeviceLike | None = None,
    generator: Stream | None = None,
) -> Tensor:
    """Integers from `low` up to but not including `high`, or from 0 up to `low`.

    Each is the remainder of 64 random bits, which favours no value by more than 1 in 2**64.

    >>> pb.random.integers(3, 4, (2,))
    tensor([3, 3])
    """
    sizes, dtype = as_shape("integers", shape), as_dtype(dtype)
    try:
        low, high = map(as_size, (0, low) if high is None else (low, high))
    except TypeError:
        raise TypeError(f"integers: the bounds must be integers, got {low!r}, {high!r}") from None
    if dtype not in INTEGER:
        raise TypeError(f"integers: needs an integer dtype, got {dtype}")
    if not np.iinfo(dtype).min <= low < high <= np.iinfo(dtype).max + 1:
        raise ValueError(f"integers: needs low < high, within {dtype}, got {low} and {high}")
    bits, everything = _long_words(stream_for(generator, device), sizes), 1 << 64
    offsets = bits if high - low == everything else bits % (high - low)
    return cast(offsets + low % everything, dtype)


def bernoulli(
    p: TensorLike,
    shape: ShapeLike | None = None,
    *,
    device: DeviceLike | None = None,
    generator: Stream | None = None,
) -> Tensor:
    """True with probability `p`, in `shape` or in the shape of `p`.

    >>> pb.random.bernoulli(pb.tensor([0.0, 1.0]))
    tensor([False,  True])
    """
    if not isinstance(p, int | float):
        p = as_tensor(p, device_or_cpu(device))
        shape, device = p.shape if shape is None else shape, p.device
    elif not 0 <= p <= 1:
        raise ValueError(f"bernoulli: a probability is from 0 to 1, got {p}")
    sizes = as_shape("bernoulli", () if shape is None else shape)
    stream = stream_for(generator, device)
    if isinstance(p, Tensor):
        return _unit(stream, sizes, dtypes.working(inexact(p.dtype))) < p
    below = round(p * (1 << 32))
    return stream.words(sizes) <= below - 1 if below else stream.words(sizes) < 0


def permutation(
    x: int | TensorLike, *, device: DeviceLike | None = None, generator: Stream | None = None
) -> Tensor:
    """The numbers below `x` in a random order, or the rows of a tensor.

    >>> sorted(pb.random.permutation(4).tolist())
    [0, 1, 2, 3]
    """
    if isinstance(x, int | np.integer):
        sizes = as_shape("permutation", as_size(x))
        return sorting.argsort(_long_words(stream_for(generator, device), sizes))
    rows = as_tensor(x, device_or_cpu(device))
    return rows[permutation(rows.shape[0], device=rows.device, generator=generator)]


def categorical(
    logits: TensorLike,
    shape: ShapeLike | None = None,
    *,
    axis: int = -1,
    generator: Stream | None = None,
) -> Tensor:
    """Indices along `axis`, with the probabilities `softmax(logits)`.

    The other axes of `logits` broadcast to `shape`, so that one call can draw many from each row.
    A row with a NaN, or with only `-inf`, raises `ValueError`.

    >>> pb.random.categorical(pb.tensor([-pb.inf, 0.0]), (3,))
    tensor([1, 1, 1])
    """
    scores = detach(as_tensor(logits))
    scores = reshaping.moveaxis(scores, as_axis("categorical", axis, scores.ndim), -1)
    scores = cast(scores, dtypes.working(inexact(scores.dtype)))
    rows = scores.shape[:-1] if shape is None else as_shape("categorical", shape)
    top = scores.max(-1, keepdims=True)
    message = "categorical: each row of logits needs an entry above -inf, and no NaN"
    top = checked(top, top > -math.inf, message)
    scores = reshaping.broadcast_to(scores - top, (*rows, scores.shape[-1]))
    words = stream_for(generator, scores.device).words(scores.shape)
    return basic.argmax(_with_gumbel_noise(scores, words), axis=-1)


@fuse
def _with_gumbel_noise(scores: Tensor, words: Tensor) -> Tensor:
    # Wins come from small `unit`, where floats are finest. It is never 0 or 1, so noise is finite.
    unit = (cast(words, scores.dtype) + 0.5) * (2.0**-32 * (1 - 2.0**-23))
    return scores - transcendental.log(-transcendental.log1p(-unit))
