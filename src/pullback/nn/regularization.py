"""Dropout."""

import pullback as pb
from pullback import random
from pullback.core.tensor import Tensor, TensorLike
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
    x, p = as_tensor(x), _checked(p)
    if not (training and p):
        return x.astype(x.dtype)
    is_kept = random.bernoulli(1 - p, x.shape, device=x.device)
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
