"""Stochastic gradient descent."""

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
def _descent(
    momentum: float, weight_decay: float, nesterov: bool, maximize: bool, **_: float
) -> Update:
    def downhill(value: Tensor, grad: Tensor) -> Tensor:
        grad = -grad if maximize else grad
        return grad + weight_decay * value if weight_decay else grad

    def plain(value: Tensor, grad: Tensor, lr: Tensor) -> list[Tensor]:
        return [value - lr * downhill(value, grad)]

    def with_momentum(
        value: Tensor, grad: Tensor, velocity: Tensor, lr: Tensor, share: Tensor | None = None
    ) -> list[Tensor]:
        grad = downhill(value, grad)
        velocity = momentum * velocity + (grad if share is None else share * grad)
        return [value - lr * (grad + momentum * velocity if nesterov else velocity), velocity]

    return Update(with_momentum, 1) if momentum else Update(plain, 0)


class SGD(Optimizer):
    """Gradient descent, with momentum if asked.

    >>> x = pb.nn.Parameter(3.0)
    >>> optimizer = pb.optim.SGD([x], lr=0.25)
    >>> _ = (x * x).backward()
    >>> optimizer.step()
    >>> x.item()
    1.5
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, lr, momentum=momentum, dampening=dampening, weight_decay=weight_decay,
            nesterov=nesterov, maximize=maximize,
        )  # fmt: skip

    def _check(self, options: Mapping[str, Any]) -> None:
        super()._check(options)
        if options["nesterov"] and (options["dampening"] or not options["momentum"]):
            raise ValueError("SGD: nesterov needs momentum, and no dampening")

    def _moments(self, options: Mapping[str, Any]) -> Sequence[str]:
        return ("momentum_buffer",) if options["momentum"] else ()

    def _update(self, options: Mapping[str, Any]) -> Update:
        return _descent(**options)

    def _scalars(self, group: Group, dtype: DType) -> Sequence[Tensor]:
        if not (group.options["momentum"] and group.options["dampening"]):
            return [cast(group.rate, dtype)]
        # The first gradient enters the velocity whole.
        share = pb.where(group.steps == 1, group.steps, 1 - group.options["dampening"])
        return [cast(group.rate, dtype), cast(share, dtype)]
