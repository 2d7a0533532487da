"""Convolution layers for channels-last images."""

from math import prod
from typing import ClassVar

from pullback.core.devices import DeviceLike
from pullback.core.dtypes import DTypeLike
from pullback.core.tensor import Tensor, TensorLike
from pullback.nn.dense import uniform_parameter
from pullback.nn.module import Module
from pullback.ops.networks.convolution import convolution, convolution_transpose
from pullback.ops.networks.windows import PaddingLike, PerAxis, as_padding, per_axis, spans_of
from pullback.ops.operands import as_tensor
from pullback.ops.promotion import autocast_operands
from pullback.ops.shapes.tiling import PadMode, pad

_PAD_MODES: dict[str, PadMode] = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


class Windowed(Module):
    """A layer that slides a window over a fixed number of axes."""

    _axes: ClassVar[int]

    def _checked(self, x: TensorLike) -> Tensor:
        x = as_tensor(x)
        if x.ndim != self._axes + 2:
            raise ValueError(
                f"{type(self).__name__}: needs x of shape [batch, *space, channels] with "
                f"{self._axes + 2} axes, got {x.shape}"
            )
        return x


class _Convolution(Windowed):
    _is_transposed: ClassVar[bool] = False
    _has_kernel = True
    padding_mode = "zeros"

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: PerAxis, stride: PerAxis = 1,
        padding: PaddingLike = 0, dilation: PerAxis = 1, groups: int = 1, bias: bool = True,
        padding_mode: str = "zeros", *, device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:  # fmt: skip
        name = type(self).__name__
        if padding_mode in _PAD_MODES:
            self.padding_mode = padding_mode
        elif padding_mode != "zeros":
            raise ValueError(
                f"{name}: padding_mode must be one of {['zeros', *_PAD_MODES]}, "
                f"got {padding_mode!r}"
            )
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{name}: groups must divide both the {in_channels} input and the {out_channels} "
                f"output channels, got {groups}"
            )
        self.in_channels, self.out_channels = in_channels, out_channels
        self.kernel_size = per_axis(name, "kernel_size", kernel_size, self._axes)
        self.stride = per_axis(name, "stride", stride, self._axes)
        self.dilation = per_axis(name, "dilation", dilation, self._axes)
        self.padding, self.groups = padding, groups
        grouped, last = (in_channels, out_channels)[:: -1 if self._is_transposed else 1]
        shape = (*self.kernel_size, grouped // groups, last)
        fan_in = prod(shape[:-1])
        self.weight = uniform_parameter(shape, fan_in, device, dtype)
        self.bias = uniform_parameter(out_channels, fan_in, device, dtype) if bias else None

    def _convolve(self, x: Tensor) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            spans = spans_of(self.kernel_size, self.dilation)
            widths = as_padding(type(self).__name__, padding, x.shape[1:-1], spans, self.stride)
            x, padding = pad(x, [(0, 0), *widths, (0, 0)], _PAD_MODES[self.padding_mode]), 0
        return convolution(
            x, self.weight, stride=self.stride, padding=padding, dilation=self.dilation,
            groups=self.groups,
        )  # fmt: skip

    def forward(self, x: TensorLike) -> Tensor:
        result = self._convolve(self._checked(x))
        return result if self.bias is None else result + autocast_operands(self.bias)[0]


class _TransposedConvolution(_Convolution):
    _is_transposed = True

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: PerAxis, stride: PerAxis = 1,
        padding: PaddingLike = 0, output_padding: PerAxis = 0, groups: int = 1, bias: bool = True,
        dilation: PerAxis = 1, *, device: DeviceLike | None = None, dtype: DTypeLike | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias,
            device=device, dtype=dtype,
        )  # fmt: skip
        self.output_padding = output_padding

    def _convolve(self, x: Tensor) -> Tensor:
        return convolution_transpose(
            x, self.weight, stride=self.stride, padding=self.padding,
            output_padding=self.output_padding, dilation=self.dilation, groups=self.groups,
        )  # fmt: skip


class Conv1d(_Convolution):
    """`pb.convolution` of `[batch, length, in]`, plus a bias.

    `weight` is `[*window, in / groups, out]`.

    >>> pb.nn.Conv1d(3, 16, 3)(pb.ones((1, 8, 3))).shape
    (1, 6, 16)
    """

    _axes = 1


class Conv2d(_Convolution):
    """`pb.convolution` of `[batch, height, width, in]`, plus a bias.

    `weight` is `[*window, in / groups, out]`.

    >>> pb.nn.Conv2d(3, 16, 3)(pb.ones((1, 8, 8, 3))).shape
    (1, 6, 6, 16)
    """

    _axes = 2


class Conv3d(_Convolution):
    """`pb.convolution` of `[batch, depth, height, width, in]`, plus a bias.

    `weight` is `[*window, in / groups, out]`.

    >>> pb.nn.Conv3d(3, 16, 3)(pb.ones((1, 8, 8, 8, 3))).shape
    (1, 6, 6, 6, 16)
    """

    _axes = 3


class ConvTranspose1d(_TransposedConvolution):
    """`pb.convolution_transpose` of `[batch, length, in]`, plus a bias.

    `weight` is `[*window, out / groups, in]`.

    >>> pb.nn.ConvTranspose1d(3, 4, 2, stride=2)(pb.ones((1, 8, 3))).shape
    (1, 16, 4)
    """

    _axes = 1


class ConvTranspose2d(_TransposedConvolution):
    """`pb.convolution_transpose` of `[batch, height, width, in]`, plus a bias.

    `weight` is `[*window, out / groups, in]`.

    >>> pb.nn.ConvTranspose2d(3, 4, 2, stride=2)(pb.ones((1, 8, 8, 3))).shape
    (1, 16, 16, 4)
    """

    _axes = 2


class ConvTranspose3d(_TransposedConvolution):
    """`pb.convolution_transpose` of `[batch, depth, height, width, in]`, plus a bias.

    `weight` is `[*window, out / groups, in]`.

    >>> pb.nn.ConvTranspose3d(3, 4, 2, stride=2)(pb.ones((1, 8, 8, 8, 3))).shape
    (1, 16, 16, 16, 4)
    """

    _axes = 3
