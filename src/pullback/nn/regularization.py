"""Dropout."""

import pullback as pb
from pullback import random
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.views import Shape
from pullback.nn.module import Module
from pullback.ops.operands import as_tensor


def _checked(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout: p is a probability from 0 to 1, got {p}")
    return float(p)


def dropout(x: TensorLike, p: float = 0.5, training: bool = True) -> Tensor:
    """Zeroes each element with probability `p`, and scales the rest so that the mean is kept.

    >>> set(pb.nn.dropout(pb.ones(100), 0.5).tolist()) == {0, 2}
    True
    """
    x = as_tensor(x)
    return _dropped(x, x.shape, _checked(p) * bool(training))


def _dropped(x: Tensor, shape: Shape, p: float) -> Tensor:
    """`x` under a mask of `shape`, which broadcasts."""
    if not p:
        return x.astype(x.dtype)
    is_kept = random.bernoulli(1 - p, shape, device=x.device)
    return pb.where(is_kept, x / (1 - p) if p < 1 else x, 0)


class Dropout(Module):
    """`dropout` in training, and nothing after `eval()`.

    >>> pb.nn.Dropout(0.9).eval()(pb.ones(2))
    tensor([1., 1.])
    """

    def __init__(self, p: float = 0.5) -> None:
        self.p = _checked(p)

    def forward(self, x: TensorLike) -> Tensor:
        return dropout(x, self.p, self.training)


class Dropout2d(Dropout):
    """`Dropout` of whole channels, for each image of `[batch, height, width, channels]`.

    >>> pb.nn.Dropout2d()(pb.ones((1, 4, 4, 1))).std().item()
    0.0
    """

    def forward(self, x: TensorLike) -> Tensor:
        x = as_tensor(x)
        if x.ndim != 4:
            raise ValueError(f"Dropout2d: needs [batch, height, width, channels], got {x.shape}")
        return _dropped(x, (x.shape[0], 1, 1, x.shape[3]), self.p if self.training else 0)
