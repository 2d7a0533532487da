"""Adam (Kingma and Ba, 2015) and AdamW (Loshchilov and Hutter, 2019)."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import DType
from pullback.ops.elementwise.base import fuse
from pullback.ops.values.conversion import cast
from pullback.optim.groups import Group
from pullback.optim.optimizer import Optimizer
from pullback.optim.updates import Update


@lru_cache(maxsize=64)
def _adam(
    is_decoupled: bool, betas: tuple[float, float], eps: float, weight_decay: float, maximize: bool
) -> Update:
    def rule(
        value: Tensor,
        grad: Tensor,
        mean: Tensor,
        square: Tensor,
        stride: Tensor,
        unbias: Tensor,
        kept: Tensor | None = None,
    ) -> list[Tensor]:
        grad = -grad if maximize else grad
        if kept is not None:
            value = value * kept
        elif weight_decay and not is_decoupled:
            grad = grad + weight_decay * value
        mean = betas[0] * mean + (1 - betas[0]) * grad
        square = betas[1] * square + (1 - betas[1]) * grad * grad
        return [value - stride * mean / (pb.sqrt(square) * unbias + eps), mean, square]

    return Update(rule, 2)


@lru_cache(maxsize=64)
def _corrections(first: float, second: float, dtype: DType) -> Callable[..., list[Tensor]]:
    def corrections(rate: Tensor, steps: Tensor) -> list[Tensor]:
        stride, unbias = rate / (1 - first**steps), 1 / pb.sqrt(1 - second**steps)
        return [cast(stride, dtype), cast(unbias, dtype)]

    return fuse(corrections, at_any_size=True)


class Adam(Optimizer):
    """Steps along the running mean of the gradient, over the root of its running square.

    >>> x = pb.nn.Parameter(3.0)
    >>> optimizer = pb.optim.Adam([x], lr=0.5)
    >>> _ = (x * x).backward()
    >>> optimizer.step()
    >>> round(x.item(), 5)
    2.5
    """

    _is_decoupled = False

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params, lr, betas=betas, eps=eps, weight_decay=weight_decay, maximize=maximize
        )

    def _check(self, options: Mapping[str, Any]) -> None:
        super()._check(options)
        betas = options["betas"]
        if not (isinstance(betas, tuple) and len(betas) == 2 and max(betas) < 1):
            raise ValueError(f"{type(self).__name__}: needs two betas below 1, got {betas}")

    def _moments(self, options: Mapping[str, Any]) -> Sequence[str]:
        return "exp_avg", "exp_avg_sq"

    def _update(self, options: Mapping[str, Any]) -> Update:
        return _adam(self._is_decoupled, **options)

    def _scalars(self, group: Group, dtype: DType) -> Sequence[Tensor]:
        first, second = group.options["betas"]
        scalars = _corrections(first, second, dtype)(group.rate, group.steps)
        if self._is_decoupled and (decay := group.options["weight_decay"]):
            return [*scalars, cast(1 - group.rate * decay, dtype)]
        return scalars


class AdamW(Adam):
    """Adam, with weight decay that shrinks the parameters instead of entering the gradient.

    >>> x = pb.nn.Parameter(1.0)
    >>> optimizer = pb.optim.AdamW([x], lr=0.5, weight_decay=0.5)
    >>> x.grad = 0.0
    >>> optimizer.step()
    >>> x.item()
    0.75
    """

    _is_decoupled = True

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, lr, betas, eps, weight_decay, maximize=maximize)
