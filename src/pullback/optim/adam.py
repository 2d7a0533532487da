"""Adam (Kingma and Ba, 2015), AdamW (Loshchilov and Hutter, 2019), and Adam for tables."""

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
from pullback.optim.updates import RowUpdate, Update


@lru_cache(maxsize=64)
def _adam(
    is_decoupled: bool, betas: tuple[float | None, float], eps: float, weight_decay: float,
    maximize: bool,
) -> Update:  # fmt: skip
    def rule(
        value: Tensor,
        grad: Tensor,
        mean: Tensor,
        square: Tensor,
        stride: Tensor,
        unbias: Tensor,
        *others: Tensor,
    ) -> list[Tensor]:
        grad = -grad if maximize else grad
        if weight_decay and is_decoupled:
            value = value * others[0]
        elif weight_decay:
            grad = grad + weight_decay * value
        first = others[-1] if betas[0] is None else betas[0]
        mean = first * mean + (1 - first) * grad
        square = betas[1] * square + (1 - betas[1]) * grad * grad
        return [value - stride * mean / (pb.sqrt(square) * unbias + eps), mean, square]

    return Update(rule, 2)


@lru_cache(maxsize=64)
def _corrections(first: float | None, second: float, dtype: DType) -> Callable[..., list[Tensor]]:
    def corrections(rate: Tensor, steps: Tensor, *scheduled: Tensor) -> list[Tensor]:
        beta = scheduled[0] if first is None else first
        stride, unbias = rate / (1 - beta**steps), 1 / pb.sqrt(1 - second**steps)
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
        first, second = group.fixed_options()["betas"]
        scheduled = [] if group.momentum is None else [group.momentum]
        scalars = [*_corrections(first, second, dtype)(group.rate, group.steps, *scheduled)]
        if self._is_decoupled and (decay := group.options["weight_decay"]):
            scalars.append(cast(1 - group.rate * decay, dtype))
        return [*scalars, *(cast(beta, dtype) for beta in scheduled)]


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


@lru_cache(maxsize=64)
def _sparse_adam(betas: tuple[float | None, float], eps: float, maximize: bool) -> Update:
    def rule(
        value: Tensor, grad: Tensor, mean: Tensor, square: Tensor, stride: Tensor, unbias: Tensor,
        *others: Tensor,
    ) -> list[Tensor]:  # fmt: skip
        first = others[-1] if betas[0] is None else betas[0]
        mean = first * mean + (1 - first) * (-grad if maximize else grad)
        square = betas[1] * square + (1 - betas[1]) * grad * grad
        return [value - stride / unbias * mean / (pb.sqrt(square) + eps), mean, square]

    return RowUpdate(rule, 2)


class SparseAdam(Adam):
    """Adam that leaves a row, and its moments, alone in a step in which its gradient is all zero.

    >>> table = pb.nn.Embedding(1000, 2, sparse=True)
    >>> optimizer, before = pb.optim.SparseAdam(table.parameters()), table.weight.detach()
    >>> _ = table(pb.tensor([7])).sum().backward()
    >>> optimizer.step()
    >>> pb.nonzero((table.weight != before).any(1))
    (tensor([7]),)
    """

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        maximize: bool = False,
    ) -> None:
        Optimizer.__init__(self, params, lr, betas=betas, eps=eps, maximize=maximize)

    def _update(self, options: Mapping[str, Any]) -> Update:
        return _sparse_adam(**options)

    def _skips_zeros(self, options: Mapping[str, Any]) -> bool:
        return True
