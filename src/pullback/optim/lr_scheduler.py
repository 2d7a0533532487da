"""Learning rates as functions of the step. They work inside a compiled step, and outside one."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import pullback as pb
from pullback.core.modes import switched
from pullback.core.tensor import Tensor
from pullback.ops.values.state import restore, snapshot
from pullback.optim.optimizer import Optimizer


def _positive(name: str, count: float) -> float:
    if not count > 0:
        raise ValueError(f"a schedule's {name} must be positive, got {count}")
    return count


def _half_cosine(progress: Tensor) -> Tensor:
    """Falls from 1 to 0 as `progress` goes from 0 to 1."""
    return 0.5 + 0.5 * pb.cos(math.pi * progress)


class LRScheduler:
    """Sets each group's rate to `rate(base, count)`, where `count` is the calls of `step` so far.

    >>> class Harmonic(pb.optim.LRScheduler):
    ...     def rate(self, base, count):
    ...         return base / (1 + count)
    >>> optimizer = pb.optim.SGD([pb.nn.Parameter(0.0)], lr=1.0)
    >>> Harmonic(optimizer).step()
    >>> optimizer.lr
    0.5
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self._groups = optimizer.param_groups
        self._bases = [group.rate.detach() for group in self._groups]
        self.count = pb.zeros_like(self._bases[0])
        self._set_rates()

    def rate(self, base: Tensor, count: Tensor) -> Tensor:
        """The learning rate, from the one that the group began with. Both are 0-d float64."""
        raise NotImplementedError

    def _take_on(self, count: int) -> None:
        """Starts to follow any of the first `count` groups that the optimizer has gained."""
        for group in self._groups[len(self._bases) : count]:
            with switched(recording=None):
                self._bases.append(group.rate.detach())

    def _set_rates(self) -> None:
        for group, base in zip(self._groups, self._bases, strict=False):
            group["lr"] = self.rate(base, self.count.to(base.device))

    def step(self) -> None:
        """Moves on by one step or epoch. Call it after the optimizer's."""
        self._take_on(len(self._groups))
        self.count += 1
        self._set_rates()

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self._groups]

    def _tensors(self) -> dict[str, Tensor]:
        return {"count": self.count} | {f"base.{at}": base for at, base in enumerate(self._bases)}

    def state_dict(self) -> dict[str, Tensor]:
        self._take_on(len(self._groups))
        return snapshot(self._tensors())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._take_on(sum(f"base.{at}" in state_dict for at in range(len(self._groups))))
        restore(self._tensors(), state_dict)
        self._set_rates()


class LambdaLR(LRScheduler):
    """Multiplies by `lr_lambda(count)`. The count is a tensor: to compile, use only `pb` on it.

    >>> optimizer = pb.optim.SGD([pb.nn.Parameter(0.0)], lr=1.0)
    >>> pb.optim.LambdaLR(optimizer, lambda count: (count + 1) / 4).get_last_lr()
    [0.25]
    """

    def __init__(self, optimizer: Optimizer, lr_lambda: Callable[[Tensor], Any]) -> None:
        self.lr_lambda = lr_lambda
        super().__init__(optimizer)

    def rate(self, base: Tensor, count: Tensor) -> Tensor:
        return pb.multiply(base, self.lr_lambda(count))


class StepLR(LRScheduler):
    """Multiplies by `gamma` every `step_size` steps.

    >>> optimizer = pb.optim.SGD([pb.nn.Parameter(0.0)], lr=1.0)
    >>> pb.optim.StepLR(optimizer, 1, gamma=0.5).step()
    >>> optimizer.lr
    0.5
    """

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1) -> None:
        self.step_size, self.gamma = _positive("step_size", step_size), gamma
        super().__init__(optimizer)

    def rate(self, base: Tensor, count: Tensor) -> Tensor:
        return base * self.gamma ** (count // self.step_size)


class ExponentialLR(StepLR):
    """Multiplies by `gamma` every step.

    >>> optimizer = pb.optim.SGD([pb.nn.Parameter(0.0)], lr=1.0)
    >>> pb.optim.ExponentialLR(optimizer, 0.5).step()
    >>> optimizer.lr
    0.5
    """

    def __init__(self, optimizer: Optimizer, gamma: float) -> None:
        super().__init__(optimizer, 1, gamma)


class MultiStepLR(LRScheduler):
    """Multiplies by `gamma` at each of the `milestones`.

    >>> optimizer = pb.optim.SGD([pb.nn.Parameter(0.0)], lr=1.0)
    >>> pb.optim.MultiStepLR(optimizer, [1, 30], gamma=0.5).step()
    >>> optimizer.lr
    0.5
    """

    def __init__(self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1) -> None:
        self.milestones, self.gamma = tuple(milestones), gamma
        super().__init__(optimizer)

    def rate(self, base: Tensor, count: Tensor) -> Tensor:
        for milestone in self.milestones:
            base = pb.where(count >= milestone, base * self.gamma, base)
        return base


class LinearLR(LRScheduler):
    """Multiplies by a factor that goes from `start_factor` to `end_factor`, and stays there.

    >>> optimizer = pb.optim.SGD([pb.nn.Parameter(0.0)], lr=1.0)
    >>> pb.optim.LinearLR(optimizer, 0.5, total_iters=2).step()
    >>> optimizer.lr
    0.75
    """

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
    ) -> None:
        self.start_factor, self.end_factor = start_factor, end_factor
        self.total_iters = _positive("total_iters", total_iters)
        super().__init__(optimizer)

    def rate(self, base: Tensor, count: Tensor) -> Tensor:
        progress = pb.minimum(count / self.total_iters, 1)
        return base * (self.start_factor + (self.end_factor - self.start_factor) * progress)


class CosineAnnealingLR(LRScheduler):
    """Follows a cosine down to `eta_min` at step `T_max`, and up again after that.

    >>> optimizer = pb.optim.SGD([pb.nn.Parameter(0.0)], lr=1.0)
    >>> pb.optim.CosineAnnealingLR(optimizer, T_max=2).step()
    >>> optimizer.lr
    0.5
    """

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0) -> None:
        self.T_max, self.eta_min = _positive("T_max", T_max), eta_min
        super().__init__(optimizer)

    def rate(self, base: Tensor, count: Tensor) -> Tensor:
        return self.eta_min + (base - self.eta_min) * _half_cosine(count / self.T_max)


class WarmupCosineLR(LRScheduler):
    """Rises in a line for `warmup` steps, follows a cosine to `eta_min` at `total`, and stays.

    >>> optimizer = pb.optim.SGD([pb.nn.Parameter(0.0)], lr=1.0)
    >>> pb.optim.WarmupCosineLR(optimizer, warmup=4, total=100).get_last_lr()
    [0.25]
    """

    def __init__(self, optimizer: Optimizer, warmup: int, total: int, eta_min: float = 0.0) -> None:
        if not 0 <= warmup < total:
            raise ValueError(f"WarmupCosineLR: needs 0 <= warmup < total, got {warmup}, {total}")
        self.warmup, self.total, self.eta_min = warmup, total, eta_min
        super().__init__(optimizer)

    def rate(self, base: Tensor, count: Tensor) -> Tensor:
        progress = pb.minimum((count - self.warmup) / (self.total - self.warmup), 1)
        falling = self.eta_min + (base - self.eta_min) * _half_cosine(progress)
        return pb.where(count < self.warmup, base * (count + 1) / self.warmup, falling)
