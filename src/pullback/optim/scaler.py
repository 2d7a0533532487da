"""Loss scaling, which keeps small float16 gradients from rounding to zero."""

from collections.abc import Mapping
from typing import Any

import pullback as pb
from pullback.core.devices import DeviceLike
from pullback.core.modes import modes, no_grad
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import float32, int64
from pullback.ops.values.conversion import moved
from pullback.ops.values.state import restore, snapshot
from pullback.optim.clipping import with_grads
from pullback.optim.optimizer import Optimizer


def _parameters(optimizer: Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group.params]


class GradScaler:
    """Scales the loss up, skips each step whose gradients overflow, and adapts the scale.

    >>> x = pb.nn.Parameter(1.0)
    >>> optimizer, scaler = pb.optim.SGD([x], lr=1.0), pb.optim.GradScaler(init_scale=8.0)
    >>> _ = scaler.scale(x * pb.inf).backward()
    >>> scaler.step(optimizer)
    >>> scaler.update()
    >>> x.item(), scaler.get_scale()
    (1.0, 4.0)
    """

    def __init__(
        self,
        device: DeviceLike | None = None,
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if not (init_scale > 0 and 0 < backoff_factor < 1 < growth_factor and growth_interval > 0):
            raise ValueError(
                "GradScaler: needs 0 < backoff_factor < 1 < growth_factor, and a positive "
                f"init_scale and growth_interval, got {backoff_factor}, {growth_factor}, "
                f"{init_scale} and {growth_interval}"
            )
        self.growth_factor, self.backoff_factor = growth_factor, backoff_factor
        self.growth_interval, self.enabled = growth_interval, enabled
        self._scale = pb.tensor(init_scale, float32, device)
        self._streak = pb.tensor(0, int64, device)
        self._all_finite = pb.tensor(True, device=device)
        """Whether no gradient has overflowed since the last `update`."""
        self._unscaled: dict[int, Tensor] = {}
        """For each optimizer between `unscale_` and `step`, whether its gradients were finite."""

    def scale(self, loss: Tensor) -> Tensor:
        """The loss to call `backward` on."""
        return loss * self._scale.to(loss.device) if self.enabled else loss

    @no_grad()
    def unscale_(self, optimizer: Optimizer) -> None:
        """Divides the gradients by the scale. Call it to clip them; otherwise `step` does."""
        if not self.enabled:
            return
        if id(optimizer) in self._unscaled:
            raise RuntimeError("unscale_: these gradients are unscaled already. Call step next")
        inverse, is_finite = 1 / self._scale, pb.ones_like(self._all_finite)
        for parameter, grad in with_grads(_parameters(optimizer)):
            parameter.grad = unscaled = (grad * moved(inverse, grad.device)).astype(parameter.dtype)
            is_finite = is_finite & moved(pb.isfinite(unscaled).all(), is_finite.device)
        self._all_finite &= is_finite
        self._unscaled[id(optimizer)] = is_finite

    @no_grad()
    def step(self, optimizer: Optimizer) -> None:
        """`optimizer.step()`, unless a gradient is infinite or NaN."""
        if not self.enabled:
            optimizer.step()
            return
        if id(optimizer) not in self._unscaled:
            self.unscale_(optimizer)
        is_finite = self._unscaled.pop(id(optimizer))
        if modes.recording is None:
            if is_finite:
                optimizer.step()
            return
        # A recording cannot branch: it takes the step, and chooses between new values and old.
        tensors = [*_parameters(optimizer), *optimizer.tensors().values()]
        before = [tensor.detach() for tensor in tensors]
        optimizer.step()
        for tensor, old in zip(tensors, before, strict=True):
            tensor.set(pb.where(moved(is_finite, old.device), tensor, old))

    def update(self) -> None:
        """Shrinks the scale after an overflow, and grows it after `growth_interval` good steps."""
        if not self.enabled:
            return
        streak = pb.where(self._all_finite, self._streak + 1, 0)
        is_due, grown = streak >= self.growth_interval, self._scale * self.growth_factor
        if_finite = pb.where(is_due & pb.isfinite(grown), grown, self._scale)
        self._scale.set(pb.where(self._all_finite, if_finite, self._scale * self.backoff_factor))
        self._streak.set(pb.where(is_due, 0, streak))
        self._all_finite.set(True)
        self._unscaled.clear()

    def get_scale(self) -> float:
        return float(self._scale) if self.enabled else 1.0

    def _tensors(self) -> dict[str, Tensor]:
        return {"scale": self._scale, "streak": self._streak}

    def state_dict(self) -> dict[str, Tensor]:
        return snapshot(self._tensors())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        restore(self._tensors(), state_dict)
