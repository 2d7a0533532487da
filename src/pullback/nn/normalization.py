"""Layers that normalize. Channels are on the last axis."""

from math import prod

import pullback as pb
from pullback.core.devices import DeviceLike
from pullback.core.dtypes import DTypeLike
from pullback.core.modes import no_grad
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import FLOAT, working
from pullback.nn.module import Module, Parameter
from pullback.ops.elementwise.base import fuse
from pullback.ops.networks.normalization import layer_norm, rms_norm
from pullback.ops.operands import ShapeLike, as_shape, as_tensor
from pullback.ops.reductions.statistics import center
from pullback.ops.values.conversion import cast


def _filled(
    is_wanted: bool,
    shape: ShapeLike,
    value: int,
    device: DeviceLike | None,
    dtype: DTypeLike | None,
) -> Parameter | None:
    dtype = pb.get_default_dtype() if dtype is None else dtype
    return Parameter(pb.full(shape, value, dtype, device=device)) if is_wanted else None


def _check_channels(name: str, x: Tensor, channels: int) -> None:
    if x.dtype not in FLOAT:
        raise TypeError(f"{name}: needs floats, got {x.dtype}")
    if x.ndim < 2 or x.shape[-1] != channels:
        raise ValueError(
            f"{name}: needs [batch, ..., {channels}] with the channels last, got {x.shape}"
        )


@fuse
def _rescaled(x: Tensor, mean: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return cast((cast(x, mean.dtype) - mean) * scale + shift, x.dtype)


class LayerNorm(Module):
    """`layer_norm` over the last axes, whose sizes are given.

    >>> pb.nn.LayerNorm(2, eps=0)(pb.tensor([1.0, 3.0])).tolist()
    [-1.0, 1.0]
    """

    def __init__(
        self,
        normalized_shape: ShapeLike,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape("LayerNorm", normalized_shape), eps
        self.weight = _filled(elementwise_affine, normalized_shape, 1, device, dtype)
        self.bias = _filled(elementwise_affine and bias, normalized_shape, 0, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(Module):
    """`rms_norm` over the last axes, whose sizes are given.

    >>> pb.nn.RMSNorm(2, eps=0)(pb.tensor([-2.0, 2.0])).tolist()
    [-1.0, 1.0]
    """

    def __init__(
        self,
        normalized_shape: ShapeLike,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.normalized_shape, self.eps = as_shape("RMSNorm", normalized_shape), eps
        self.weight = _filled(elementwise_affine, normalized_shape, 1, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(Module):
    """Normalizes each sample's groups of channels, together with their positions.

    >>> pb.nn.GroupNorm(2, 4, eps=0)(pb.tensor([[1.0, 3.0, 8.0, 0.0]])).tolist()
    [[-1.0, 1.0, 1.0, -1.0]]
    """

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(
                f"GroupNorm: {num_groups} groups do not divide {num_channels} channels"
            )
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.weight = _filled(affine, num_channels, 1, device, dtype)
        self.bias = _filled(affine, num_channels, 0, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        x = as_tensor(x)
        _check_channels("GroupNorm", x, self.num_channels)
        groups = self.num_groups, self.num_channels // self.num_groups
        rows = x.reshape(x.shape[0], prod(x.shape[1:-1]), *groups).swapaxes(1, 2)
        y = layer_norm(rows, rows.shape[2:], eps=self.eps).swapaxes(1, 2).reshape(x.shape)
        if self.weight is None or self.bias is None:
            return y
        return cast(y * self.weight + self.bias, x.dtype)


class InstanceNorm(GroupNorm):
    """Normalizes each channel of each sample over its positions, for any number of axes.

    >>> pb.nn.InstanceNorm(1, eps=0)(pb.tensor([[[1.0], [3.0]], [[9.0], [0.0]]])).tolist()
    [[[-1.0], [1.0]], [[1.0], [-1.0]]]
    """

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        *,
        affine: bool = False,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        super().__init__(num_features, num_features, eps, affine, device, dtype)

    def forward(self, x: Tensor) -> Tensor:
        x = as_tensor(x)
        _check_channels("InstanceNorm", x, self.num_channels)
        if x.ndim < 3:
            raise ValueError(f"InstanceNorm: needs [batch, *space, channels], got {x.shape}")
        return super().forward(x)


class BatchNorm(Module):
    """Normalizes each channel over all other axes: by the batch, or after `eval()` by history.

    With `momentum=None` the running statistics are plain averages over all batches.

    >>> norm = pb.nn.BatchNorm(1, eps=0, momentum=0.5)
    >>> norm(pb.tensor([[1.0], [3.0]])).tolist(), norm.running_mean.tolist()
    ([[-1.0], [1.0]], [1.0])
    """

    running_mean: Tensor
    running_var: Tensor
    num_batches_tracked: Tensor

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.track_running_stats = track_running_stats
        self.weight = _filled(affine, num_features, 1, device, dtype)
        self.bias = _filled(affine, num_features, 0, device, dtype)
        if track_running_stats:
            self.register_buffer("running_mean", pb.zeros(num_features, dtype, device=device))
            self.register_buffer("running_var", pb.ones(num_features, dtype, device=device))
            self.register_buffer("num_batches_tracked", pb.zeros((), pb.int64, device=device))

    def forward(self, x: Tensor) -> Tensor:
        x = as_tensor(x)
        _check_channels("BatchNorm", x, self.num_features)
        wide = working(x.dtype)
        if self.training or not self.track_running_stats:
            mean, variance = self._measure(cast(x, wide))
        else:
            mean, variance = cast(self.running_mean, wide), cast(self.running_var, wide)
        gain = 1 if self.weight is None else cast(self.weight, wide)
        scale = gain / pb.sqrt(variance + self.eps)
        shift = pb.zeros_like(mean) if self.bias is None else cast(self.bias, wide)
        y: Tensor = _rescaled(x, mean, scale, shift)
        return y

    def _measure(self, x: Tensor) -> tuple[Tensor, Tensor]:
        axes, count = tuple(range(x.ndim - 1)), prod(x.shape[:-1])
        if count < 2:
            raise ValueError(
                f"BatchNorm: training needs more than one value for each channel, got {x.shape}. "
                "Use a larger batch, or call eval()"
            )
        mean = center(x, axes).flatten()
        variance = (x - mean).square().mean(axes)
        if self.track_running_stats:
            self._remember(mean, variance * (count / (count - 1)))
        return mean, variance

    @no_grad()
    def _remember(self, mean: Tensor, variance: Tensor) -> None:
        self.num_batches_tracked.set(self.num_batches_tracked + 1)
        batches = cast(self.num_batches_tracked, mean.dtype)
        share = 1 / batches if self.momentum is None else self.momentum
        for running, seen in ((self.running_mean, mean), (self.running_var, variance)):
            running.set((1 - share) * cast(running, seen.dtype) + share * seen)
