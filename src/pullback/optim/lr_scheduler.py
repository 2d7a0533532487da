"""Learning rates as functions of the step. They work inside a compiled step, and outside one."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import pullback as pb
from pullback.core.modes import switched
from pullback.core.tensor import Tensor
from pullback.ops.values.state import restore, snapshot
from pullback.optim.groups import Group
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
                self._bases.append(self._admit(group))

    def _admit(self, group: Group) -> Tensor:
        """Prepares a group that came after the schedule, and returns its base rate."""
        return group.rate.detach()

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


def _for_each_group(name: str, value: float | Sequence[float], optimizer: Optimizer) -> list[float]:
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, Sequence) else [value] * count
    if len(values) != count or not all(each >= 0 for each in values):
        raise ValueError(
            f"a schedule's {name} is one number or {count}, none negative, got {value}"
        )
    return values


class OneCycleLR(LRScheduler):
    """Rises to `max_lr` and falls far below its start, while the momentum does the opposite.

    It takes `total_steps`, or `epochs` of `steps_per_epoch`, and then stays where it is.
    A group that is added later gets the `max_lr` of the last one, from the next step on.

    >>> optimizer = pb.optim.SGD([pb.nn.Parameter(0.0)])
    >>> pb.optim.OneCycleLR(optimizer, max_lr=2.0, total_steps=100, div_factor=4).get_last_lr()
    [0.5]
    """

    def __init__(
        self, optimizer: Optimizer, max_lr: float | Sequence[float],
        total_steps: int | None = None, epochs: int = 0, steps_per_epoch: int = 0,
        pct_start: float = 0.3, anneal_strategy: str = "cos", cycle_momentum: bool = True,
        base_momentum: float = 0.85, max_momentum: float = 0.95, div_factor: float = 25.0,
        final_div_factor: float = 1e4, three_phase: bool = False,
    ) -> None:  # fmt: skip
        total = epochs * steps_per_epoch if total_steps is None else total_steps
        _positive("total_steps, or epochs times steps_per_epoch,", total)
        if not 0 <= pct_start <= (0.5 if three_phase else 1):
            raise ValueError(f"OneCycleLR: pct_start {pct_start} leaves no room for the phases")
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f'OneCycleLR: anneals by "cos" or "linear", got {anneal_strategy!r}')
        if cycle_momentum and not {"momentum", "betas"} & set(optimizer.param_groups[0]):
            raise ValueError("OneCycleLR: the optimizer has no momentum. Pass cycle_momentum=False")
        peaks = _for_each_group("max_lr", max_lr, optimizer)
        self._is_linear, rise = anneal_strategy == "linear", pct_start * total - 1
        # The steps at which phases begin and end, with the factor on the rate and the momentum.
        self._corners = [
            (0.0, 1.0, max_momentum),
            (rise, _positive("div_factor", div_factor), base_momentum),
            *([(2 * rise, 1.0, max_momentum)] if three_phase else []),
            (total - 1, 1 / _positive("final_div_factor", final_div_factor), max_momentum),
        ]
        for group, peak in zip(optimizer.param_groups, peaks, strict=True):
            group["lr"] = peak / div_factor
            if cycle_momentum:
                group.schedule_momentum(max_momentum)
        self._cycles_momentum = cycle_momentum
        super().__init__(optimizer)

    def _admit(self, group: Group) -> Tensor:
        """It joins the last group's cycle. Its own rate, as a start, could peak far above that."""
        if self._cycles_momentum:
            group.schedule_momentum(self._corners[0][2])
        return self._bases[-1].to(group.rate.device).detach()

    def _along(self, column: int, count: Tensor) -> Tensor:
        """What a column of the corners is at step `count`."""
        value = pb.full_like(count, self._corners[0][column])
        for start, end in pairwise(self._corners):
            progress = pb.ones_like(count)
            if end[0] > start[0]:
                progress = pb.minimum((count - start[0]) / (end[0] - start[0]), 1)
            left = 1 - progress if self._is_linear else _half_cosine(progress)
            inside = end[column] + (start[column] - end[column]) * left
            value = pb.where(count >= start[0], inside, value)
        return value

    def rate(self, base: Tensor, count: Tensor) -> Tensor:
        return base * self._along(1, count)

    def _set_rates(self) -> None:
        super()._set_rates()
        for group in self._groups:
            if group.momentum is not None:
                group.momentum.set(self._along(2, self.count.to(group.momentum.device)))


class ReduceLROnPlateau:
    """Multiplies the rates by `factor` when a metric has not improved for over `patience` steps.

    It must improve by more than `threshold`: a share of the best so far, or with `"abs"` an amount.

    >>> optimizer = pb.optim.SGD([pb.nn.Parameter(0.0)], lr=1.0)
    >>> schedule = pb.optim.ReduceLROnPlateau(optimizer, factor=0.5, patience=1)
    >>> for loss in (3.0, 3.0, 3.0):
    ...     schedule.step(loss)
    >>> optimizer.lr
    0.5
    """

    def __init__(
        self, optimizer: Optimizer, mode: str = "min", factor: float = 0.1, patience: int = 10,
        threshold: float = 1e-4, threshold_mode: str = "rel", cooldown: int = 0,
        min_lr: float | Sequence[float] = 0, eps: float = 1e-8,
    ) -> None:  # fmt: skip
        if (
            mode not in ("min", "max")
            or threshold_mode not in ("rel", "abs")
            or not 0 <= factor < 1
        ):
            raise ValueError(
                'ReduceLROnPlateau: needs the mode "min" or "max", the threshold_mode "rel" or '
                f'"abs", and a factor from 0 to below 1, got {mode!r}, {threshold_mode!r}, {factor}'
            )
        self.mode, self.factor, self.patience, self.cooldown = mode, factor, patience, cooldown
        self.threshold, self.threshold_mode, self.eps = threshold, threshold_mode, eps
        self._groups = optimizer.param_groups
        self._floors = _for_each_group("min_lr", min_lr, optimizer)
        rate = self._groups[0].rate
        self.best = pb.full_like(rate, math.inf if mode == "min" else -math.inf)
        self.num_bad_epochs, self.cooldown_counter = pb.zeros_like(rate), pb.zeros_like(rate)

    def _improves(self, metric: Tensor) -> Tensor:
        change = -self.threshold if self.mode == "min" else self.threshold
        goal = self.best * (1 + change) if self.threshold_mode == "rel" else self.best + change
        return metric < goal if self.mode == "min" else metric > goal

    def step(self, metrics: float | Tensor) -> None:
        """Takes the latest value of the metric, such as a validation loss."""
        metric = pb.asarray(metrics, pb.float64, device=self.best.device).detach().reshape(())
        improves, cools = self._improves(metric), self.cooldown_counter > 0
        bad = pb.where(improves | cools, 0, self.num_bad_epochs + 1)
        is_due = bad > self.patience
        self.best.set(pb.where(improves, metric, self.best))
        self.num_bad_epochs.set(pb.where(is_due, 0, bad))
        self.cooldown_counter.set(pb.where(is_due, self.cooldown, self.cooldown_counter - cools))
        for at, group in enumerate(self._groups):
            floor = self._floors[at : at + 1] or self._floors[-1:]  # The group may have come later.
            lower = pb.maximum(group.rate * self.factor, floor[0])
            changes = is_due.to(lower.device) & (group.rate - lower > self.eps)
            group["lr"] = pb.where(changes, lower, group.rate)

    def get_last_lr(self) -> list[float]:
        return [group["lr"] for group in self._groups]

    def _tensors(self) -> dict[str, Tensor]:
        return {
            name: getattr(self, name) for name in ("best", "num_bad_epochs", "cooldown_counter")
        }

    def state_dict(self) -> dict[str, Tensor]:
        """What it has seen. The rates themselves are in the optimizer's state."""
        return snapshot(self._tensors())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        restore(self._tensors(), state_dict)
