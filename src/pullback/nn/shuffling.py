"""Trading an image's channels for its resolution, and back."""

from pullback.core.tensor import Tensor, TensorLike
from pullback.nn.module import Module
from pullback.ops.networks.windows import per_axis
from pullback.ops.operands import as_tensor


def _operands(name: str, x: TensorLike, factor: int) -> tuple[Tensor, int]:
    x = as_tensor(x)
    if x.ndim < 3:
        raise ValueError(f"{name}: needs x of shape [..., height, width, channels], got {x.shape}")
    return x, per_axis(name, "the factor", factor, 1)[0]


def pixel_shuffle(x: TensorLike, upscale_factor: int) -> Tensor:
    """From `[..., height, width, channels * r * r]` to `[..., height * r, width * r, channels]`.

    >>> pb.nn.pixel_shuffle(pb.arange(4).reshape(1, 1, 4), 2)[..., 0].tolist()
    [[0, 1], [2, 3]]
    """
    x, r = _operands("pixel_shuffle", x, upscale_factor)
    *leading, height, width, depth = x.shape
    if depth % (r * r):
        raise ValueError(f"pixel_shuffle: {r * r} must divide the channels, last in {x.shape}")
    channels, n = depth // (r * r), len(leading)
    blocks = x.reshape(*leading, height, width, channels, r, r)
    rows = blocks.transpose((*range(n), n, n + 3, n + 1, n + 4, n + 2))
    return rows.reshape(*leading, height * r, width * r, channels)


def pixel_unshuffle(x: TensorLike, downscale_factor: int) -> Tensor:
    """The inverse of `pixel_shuffle`.

    >>> pb.nn.pixel_unshuffle(pb.ones((8, 6, 6, 3)), 2).shape
    (8, 3, 3, 12)
    """
    x, r = _operands("pixel_unshuffle", x, downscale_factor)
    *leading, height, width, channels = x.shape
    if height % r or width % r:
        raise ValueError(f"pixel_unshuffle: {r} must divide the height and width in {x.shape}")
    n = len(leading)
    rows = x.reshape(*leading, height // r, r, width // r, r, channels)
    blocks = rows.transpose((*range(n), n, n + 2, n + 4, n + 1, n + 3))
    return blocks.reshape(*leading, height // r, width // r, channels * r * r)


class PixelShuffle(Module):
    """`pixel_shuffle` as a module.

    >>> pb.nn.PixelShuffle(2)(pb.ones((8, 3, 3, 12))).shape
    (8, 6, 6, 3)
    """

    def __init__(self, upscale_factor: int) -> None:
        self.upscale_factor = upscale_factor

    def forward(self, x: TensorLike) -> Tensor:
        return pixel_shuffle(x, self.upscale_factor)


class PixelUnshuffle(Module):
    """`pixel_unshuffle` as a module.

    >>> pb.nn.PixelUnshuffle(2)(pb.ones((8, 6, 6, 3))).shape
    (8, 3, 3, 12)
    """

    def __init__(self, downscale_factor: int) -> None:
        self.downscale_factor = downscale_factor

    def forward(self, x: TensorLike) -> Tensor:
        return pixel_unshuffle(x, self.downscale_factor)
