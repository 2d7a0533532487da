"""Pooling layers for channels-last images."""

from pullback.core.tensor import Tensor, TensorLike
from pullback.nn.convolution import Windowed
from pullback.ops.networks.pooling import avg_pool, max_pool
from pullback.ops.networks.windows import PaddingLike, PerAxis


class _MaxPool(Windowed):
    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PaddingLike = 0,
        dilation: PerAxis = 1, *, ceil_mode: bool = False,
    ) -> None:  # fmt: skip
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.dilation, self.ceil_mode = dilation, ceil_mode

    def forward(self, x: TensorLike) -> Tensor:
        options = self.stride, self.padding, self.dilation, self.ceil_mode
        return max_pool(self._checked(x), self.kernel_size, *options)


class _AveragePool(Windowed):
    def __init__(
        self, kernel_size: PerAxis, stride: PerAxis | None = None, padding: PaddingLike = 0,
        ceil_mode: bool = False, count_include_pad: bool = True,
    ) -> None:  # fmt: skip
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, x: TensorLike) -> Tensor:
        options = self.stride, self.padding, self.ceil_mode, self.count_include_pad
        return avg_pool(self._checked(x), self.kernel_size, *options)


class MaxPool1d(_MaxPool):
    """`max_pool` of `[batch, length, channels]`.

    >>> pb.nn.MaxPool1d(2)(pb.ones((1, 8, 3))).shape
    (1, 4, 3)
    """

    _axes = 1


class MaxPool2d(_MaxPool):
    """`max_pool` of `[batch, height, width, channels]`.

    >>> pb.nn.MaxPool2d(2)(pb.ones((1, 8, 8, 3))).shape
    (1, 4, 4, 3)
    """

    _axes = 2


class MaxPool3d(_MaxPool):
    """`max_pool` of `[batch, depth, height, width, channels]`.

    >>> pb.nn.MaxPool3d(2)(pb.ones((1, 8, 8, 8, 3))).shape
    (1, 4, 4, 4, 3)
    """

    _axes = 3


class AvgPool1d(_AveragePool):
    """`avg_pool` of `[batch, length, channels]`.

    >>> pb.nn.AvgPool1d(2)(pb.ones((1, 8, 3))).shape
    (1, 4, 3)
    """

    _axes = 1


class AvgPool2d(_AveragePool):
    """`avg_pool` of `[batch, height, width, channels]`.

    >>> pb.nn.AvgPool2d(2)(pb.ones((1, 8, 8, 3))).shape
    (1, 4, 4, 3)
    """

    _axes = 2


class AvgPool3d(_AveragePool):
    """`avg_pool` of `[batch, depth, height, width, channels]`.

    >>> pb.nn.AvgPool3d(2)(pb.ones((1, 8, 8, 8, 3))).shape
    (1, 4, 4, 4, 3)
    """

    _axes = 3
