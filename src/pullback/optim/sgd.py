"""Stochastic gradient descent."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import pullback as pb
from pullback.autodiff.rows import Rows
from pullback.core.handles import spec_of
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import HALF, DType
from pullback.ops.indexing.gather import SCATTER
from pullback.ops.shapes.movement import filled
from pullback.ops.values.conversion import cast
from pullback.optim.groups import Group
from pullback.optim.optimizer import Optimizer
from pullback.optim.updates import Update


@lru_cache(maxsize=64)
def _descent(
    momentum: float | None, dampening: float, weight_decay: float, nesterov: bool, maximize: bool
) -> Update:
    def downhill(value: Tensor, grad: Tensor) -> Tensor:
        grad = -grad if maximize else grad
        return grad + weight_decay * value if weight_decay else grad

    def plain(value: Tensor, grad: Tensor, lr: Tensor) -> list[Tensor]:
        return [value - lr * downhill(value, grad)]

    def with_momentum(
        value: Tensor, grad: Tensor, velocity: Tensor, lr: Tensor, *others: Tensor
    ) -> list[Tensor]:
        kept, grad = others[-1] if momentum is None else momentum, downhill(value, grad)
        velocity = kept * velocity + (others[0] * grad if dampening else grad)
        return [value - lr * (grad + kept * velocity if nesterov else velocity), velocity]

    return Update(plain, 0) if momentum == 0 else Update(with_momentum, 1)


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
        return () if options["momentum"] == 0 else ("momentum_buffer",)

    def _update(self, options: Mapping[str, Any]) -> Update:
        return _descent(**options)

    def _skips_zeros(self, options: Mapping[str, Any]) -> bool:
        return bool(options["momentum"] == options["weight_decay"] == 0)

    def _step_rows(
        self, update: Update, changed: Sequence[Tensor], rows: Rows, scalars: Sequence[Tensor]
    ) -> None:
        """The step is linear in the gradient, so repeated rows need not be summed first."""
        table = changed[0]
        if table.dtype in HALF:
            super()._step_rows(update, changed, rows, scalars)
        else:
            zeros = filled(spec_of(rows.values), 0)
            [changes] = update([zeros], [rows.values], scalars, in_place=False)
            table.set(SCATTER.write(table, changes, rows.ids, mode="add"))

    def _scalars(self, group: Group, dtype: DType) -> Sequence[Tensor]:
        scalars, options = [group.rate], group.fixed_options()
        if options["momentum"] != 0 and options["dampening"]:
            # The first gradient enters the velocity whole.
            scalars.append(pb.where(group.steps == 1, group.steps, 1 - options["dampening"]))
        if group.momentum is not None:
            scalars.append(group.momentum)
        return [cast(scalar, dtype) for scalar in scalars]
