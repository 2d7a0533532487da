"""Adagrad (Duchi et al., 2011)."""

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
def _adagrad(
    weight_decay: float, initial_accumulator_value: float, eps: float, maximize: bool, **_: float
) -> Update:
    def rule(value: Tensor, grad: Tensor, total: Tensor, lr: Tensor) -> list[Tensor]:
        grad = -grad if maximize else grad
        grad = grad + weight_decay * value if weight_decay else grad
        total = total + grad * grad
        scaled = grad / (pb.sqrt(total + initial_accumulator_value) + eps)
        return [value - lr * pb.where(grad == 0, 0, scaled), total]

    return Update(rule, 1)


class Adagrad(Optimizer):
    """Steps along the gradient, over the root of the sum of its squares so far.

    >>> x = pb.nn.Parameter(3.0)
    >>> optimizer = pb.optim.Adagrad([x], lr=0.5)
    >>> _ = (x * x).backward()
    >>> optimizer.step()
    >>> x.item()
    2.5
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, lr, lr_decay=lr_decay, weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value, eps=eps, maximize=maximize,
        )  # fmt: skip

    def _moments(self, options: Mapping[str, Any]) -> Sequence[str]:
        return ("sum",)

    def _update(self, options: Mapping[str, Any]) -> Update:
        return _adagrad(**options)

    def _skips_zeros(self, options: Mapping[str, Any]) -> bool:
        return not options["weight_decay"]

    def _scalars(self, group: Group, dtype: DType) -> Sequence[Tensor]:
        decay = group.options["lr_decay"]
        return [cast(group.rate / (1 + (group.steps - 1) * decay) if decay else group.rate, dtype)]
