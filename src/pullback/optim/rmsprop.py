"""RMSprop (Tieleman and Hinton, 2012), and its centered form (Graves, 2013)."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import DType
from pullback.ops.values.conversion import cast
from pullback.optim.groups import Group
from pullback.optim.optimizer import Optimizer
from pullback.optim.updates import Update


@lru_cache(maxsize=64)
def _rmsprop(
    alpha: float, eps: float, weight_decay: float, momentum: float | None, centered: bool,
    maximize: bool,
) -> Update:  # fmt: skip
    count = 1 + bool(centered) + (momentum != 0)

    def rule(value: Tensor, grad: Tensor, *others: Tensor) -> list[Tensor]:
        moments, (lr, *scheduled) = list(others[:count]), others[count:]
        grad = -grad if maximize else grad
        grad = grad + weight_decay * value if weight_decay else grad
        spread = moments[0] = alpha * moments[0] + (1 - alpha) * grad * grad
        if centered:
            mean = moments[1] = alpha * moments[1] + (1 - alpha) * grad
            spread = pb.maximum(spread - mean * mean, 0)  # Rounding can take it below.
        change = grad / (pb.sqrt(spread) + eps)
        if momentum != 0:
            kept = scheduled[0] if momentum is None else momentum
            change = moments[-1] = kept * moments[-1] + change
        return [value - lr * change, *moments]

    return Update(rule, count)


class RMSprop(Optimizer):
    """Steps along the gradient, over the root of its running square, or if `centered` variance.

    >>> x = pb.nn.Parameter(3.0)
    >>> optimizer = pb.optim.RMSprop([x], lr=0.5, alpha=0.75)
    >>> _ = (x * x).backward()
    >>> optimizer.step()
    >>> x.item()
    2.0
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, lr, alpha=alpha, eps=eps, weight_decay=weight_decay, momentum=momentum,
            centered=centered, maximize=maximize,
        )  # fmt: skip

    def _check(self, options: Mapping[str, Any]) -> None:
        super()._check(options)
        if options["alpha"] > 1:
            raise ValueError(f"RMSprop: alpha must be from 0 to 1, got {options['alpha']}")

    def _moments(self, options: Mapping[str, Any]) -> Sequence[str]:
        mean = ["grad_avg"] if options["centered"] else []
        velocity = [] if options["momentum"] == 0 else ["momentum_buffer"]
        return "square_avg", *mean, *velocity

    def _update(self, options: Mapping[str, Any]) -> Update:
        return _rmsprop(**options)

    def _scalars(self, group: Group, dtype: DType) -> Sequence[Tensor]:
        return [
            cast(scalar, dtype) for scalar in (group.rate, group.momentum) if scalar is not None
        ]
