"""Operators on images, which PyTorch has channels-first and our kernels channels-last.

Each rule moves the channels to the end, and moves them back in its result. Both are views, and
between two such rules they cancel.
"""

from collections.abc import Callable, Sequence
from functools import partial
from math import prod
from typing import Any

import pullback as pb
from pullback import nn
from pullback.core.dispatch import apply
from pullback.core.tensor import Tensor
from pullback.interop.pytorch.operators.networks import moments
from pullback.interop.pytorch.operators.table import Layout, rule
from pullback.ir.dtypes import working
from pullback.ops.networks.pooling import SELECT, max_pool_params
from pullback.ops.reductions.statistics import center
from pullback.ops.values.conversion import cast

image_rule = partial(rule, layout=Layout.IMAGE)

Sizes = Sequence[int]


def _channels_last(function: Callable[[Tensor], Tensor], x: Tensor, rank: int) -> Tensor:
    """`function` of images with `rank` axes of space. `x` may be one image, without a batch."""
    if x.ndim == rank + 1:
        return _channels_last(function, x[None], rank)[0]
    return pb.moveaxis(function(pb.moveaxis(x, 1, -1)), -1, 1)


def _each(values: Sizes, rank: int) -> tuple[int, ...]:
    """One value may stand for all axes."""
    return tuple(values) * (rank if len(values) == 1 else 1)


@image_rule("convolution")
def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Sizes,
    padding: Sizes | str,
    dilation: Sizes,
    is_transposed: bool,
    output_padding: Sizes,
    groups: int,
) -> Tensor:
    rank = weight.ndim - 2
    kernel = pb.moveaxis(weight, (0, 1), (-1, -2))
    options: dict[str, Any] = {
        "stride": _each(stride, rank),
        "padding": padding if isinstance(padding, str) else _each(padding, rank),
        "dilation": _each(dilation, rank),
        "groups": groups,
    }

    def convolve(images: Tensor) -> Tensor:
        if is_transposed:
            extra = _each(output_padding, rank)
            y = pb.convolution_transpose(images, kernel, output_padding=extra, **options)
        else:
            y = pb.convolution(images, kernel, **options)
        return y if bias is None else y + bias

    return _channels_last(convolve, x, rank)


@image_rule("conv1d conv2d conv3d conv1d.padding conv2d.padding conv3d.padding")
def plain_convolution(*arguments: Any) -> Tensor:
    x, weight, bias, stride, padding, dilation, groups = arguments
    return convolution(x, weight, bias, stride, padding, dilation, False, [0], groups)


@image_rule("conv_transpose1d conv_transpose2d.input conv_transpose3d.input")
def transposed_convolution(*arguments: Any) -> Tensor:
    x, weight, bias, stride, padding, extra, groups, dilation = arguments
    return convolution(x, weight, bias, stride, padding, dilation, True, extra, groups)


def _windows(rank: int, size: Sizes, stride: Sizes, *others: Sizes) -> list[Any]:
    return [_each(values, rank) for values in (size, stride or size, *others)]


def max_pool(rank: int, x: Tensor, *arguments: Any) -> Tensor:
    *windows, ceil_mode = arguments
    options = [*_windows(rank, *windows), ceil_mode]
    return _channels_last(lambda images: nn.max_pool(images, *options), x, rank)


def max_pool_with_indices(rank: int, x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    *windows, ceil_mode = arguments

    def winners(images: Tensor) -> Tensor:
        images, space = cast(images.detach(), pb.float64), images.shape[1:-1]
        cells = pb.arange(prod(space), dtype=pb.float64, device=x.device).reshape(*space, 1)
        params = max_pool_params(images.shape, *_windows(rank, *windows), ceil_mode)
        return apply(SELECT, images, pb.broadcast_to(cells, images.shape), **params)

    return max_pool(rank, x, *arguments), _channels_last(winners, x, rank)


def avg_pool(
    rank: int,
    x: Tensor,
    size: Sizes,
    stride: Sizes,
    padding: Sizes,
    ceil_mode: bool,
    counts_padding: bool,
    divisor: int | None = None,
) -> Tensor:
    if divisor is not None:
        raise NotImplementedError("average pooling with divisor_override is not supported")
    options = [*_windows(rank, size, stride, padding), ceil_mode, counts_padding]
    return _channels_last(lambda images: nn.avg_pool(images, *options), x, rank)


def adaptive_avg_pool(rank: int, x: Tensor, size: Sizes) -> Tensor:
    return _channels_last(lambda images: nn.adaptive_avg_pool(images, size), x, rank)


for _rank in (1, 2, 3):
    image_rule(f"max_pool{_rank}d")(partial(max_pool, _rank))
    image_rule(f"max_pool{_rank}d_with_indices")(partial(max_pool_with_indices, _rank))
    image_rule(f"avg_pool{_rank}d")(partial(avg_pool, _rank))
    image_rule(f"adaptive_avg_pool{_rank}d")(partial(adaptive_avg_pool, _rank))
image_rule("_adaptive_avg_pool2d")(partial(adaptive_avg_pool, 2))
image_rule("_adaptive_avg_pool3d")(partial(adaptive_avg_pool, 3))


def resize(
    mode: str, x: Tensor, size: Sizes | None, align_corners: bool | None, factors: Any
) -> Tensor:
    resized = partial(
        nn.interpolate, size=size, scale_factor=factors, mode=mode, align_corners=align_corners
    )
    return _channels_last(resized, x, x.ndim - 2)


for _mode in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d"):
    image_rule(f"upsample_{_mode}.vec")(partial(resize, _mode[:-2]))


@image_rule("upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec")
def resize_to_nearest(x: Tensor, size: Sizes | None, factors: Any) -> Tensor:
    return resize("nearest", x, size, None, factors)


@image_rule("grid_sampler grid_sampler_2d grid_sampler_3d")
def grid_sample(x: Tensor, grid: Tensor, mode: int, padding: int, align_corners: bool) -> Tensor:
    modes = ("bilinear", "nearest", "bicubic")[mode], ("zeros", "border", "reflection")[padding]
    return _channels_last(
        lambda images: nn.grid_sample(images, grid, *modes, align_corners), x, x.ndim - 2
    )


def _affine(x: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    x = x if weight is None else x * weight
    return x if bias is None else x + bias


@image_rule("_native_batch_norm_legit_functional")
def batch_norm_with_state(
    x: Tensor,
    weight: Tensor | None,
    bias: Tensor | None,
    running_mean: Any,
    running_variance: Any,
    is_training: bool,
    momentum: float,
    eps: float,
) -> tuple[Any, ...]:
    """The result, the mean and the reciprocal deviation that it used, and the new running ones."""
    images = cast(pb.moveaxis(x, 1, -1), working(x.dtype))
    if is_training:
        axes, count = tuple(range(x.ndim - 1)), prod(images.shape[:-1])
        mean = center(images, axes).flatten()
        variance = (images - mean).square().mean(axes)
        if running_mean is not None:
            unbiased = variance.detach() * count / (count - 1)
            running_mean = (1 - momentum) * running_mean + momentum * mean.detach()
            running_variance = (1 - momentum) * running_variance + momentum * unbiased
    else:
        mean, variance = cast(running_mean, images.dtype), cast(running_variance, images.dtype)
    reciprocal = 1 / pb.sqrt(variance + eps)
    y = _affine(images - mean, _affine(reciprocal, weight, None), bias)
    return pb.moveaxis(cast(y, x.dtype), -1, 1), mean, reciprocal, running_mean, running_variance


@image_rule("batch_norm")
def batch_norm(*arguments: Any) -> Any:
    """`rewriting` has replaced each use that updates running statistics."""
    return batch_norm_with_state(*arguments[:-1])[0]


@image_rule("_native_batch_norm_legit.no_stats")
def batch_norm_without_state(x: Tensor, weight: Any, bias: Any, *options: Any) -> tuple[Any, ...]:
    return batch_norm_with_state(x, weight, bias, None, None, *options)[:3]


@image_rule("_native_batch_norm_legit_no_training")
def stored_batch_norm(*arguments: Any) -> tuple[Any, ...]:
    *operands, momentum, eps = arguments
    y = batch_norm_with_state(*operands, False, momentum, eps)[0]  # type: ignore[call-arg]
    return y, *[pb.zeros(0, device=y.device)] * 2


@image_rule("group_norm")
def group_norm(
    x: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float, *_: Any
) -> Tensor:
    images = cast(pb.moveaxis(x, 1, -1), working(x.dtype))
    grouped = images.reshape(x.shape[0], prod(x.shape[2:]), groups, x.shape[1] // groups)
    mean, reciprocal = moments(grouped, (1, 3), eps)
    y = _affine(((grouped - mean) * reciprocal).reshape(images.shape), weight, bias)
    return pb.moveaxis(cast(y, x.dtype), -1, 1)


@image_rule("native_group_norm")
def group_norm_with_statistics(x: Tensor, weight: Any, bias: Any, *sizes: Any) -> tuple[Any, ...]:
    batch, channels, cells, groups, eps = sizes
    statistics = moments(x.reshape(batch, groups, channels // groups * cells), (2,), eps)
    return group_norm(x, groups, weight, bias, eps), *(each[..., 0] for each in statistics)
