"""Averages of a model's weights over training."""

from collections.abc import Callable
from copy import deepcopy
from typing import Any

import pullback as pb
from pullback.core.devices import DeviceLike
from pullback.core.modes import no_grad
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import HALF, INEXACT, float32
from pullback.nn.module import Module, Parameter
from pullback.ops.values.state import relocate


def _tensors(model: Module) -> list[Tensor]:
    return [*model.parameters(), *model.buffers()]


class AveragedModel(Module):
    """A copy of `model` that holds the mean of the weights that `update_parameters` was shown.

    With `decay` the mean is an exponential moving one, and `avg_fn(mean, new, count)` may give any
    other. Buffers are copied, or with `use_buffers` averaged too. Half precision becomes float32,
    in which small changes still add up.

    >>> model = pb.nn.Linear(1, 1, bias=False)
    >>> averaged = pb.optim.AveragedModel(model)
    >>> for value in (1.0, 2.0):
    ...     model.weight.set([[value]])
    ...     averaged.update_parameters(model)
    >>> averaged(pb.ones(1)).item()
    1.5
    """

    n_averaged: Tensor

    def __init__(
        self,
        model: Module,
        device: DeviceLike | None = None,
        avg_fn: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None,
        *,
        decay: float | None = None,
        use_buffers: bool = False,
    ) -> None:
        if decay is not None and (avg_fn is not None or not 0 <= decay <= 1):
            raise ValueError(f"AveragedModel: takes avg_fn, or a decay from 0 to 1, got {decay}")
        self.module = deepcopy(model).to(device)
        self.module.zero_grad()
        self.avg_fn, self.decay, self.use_buffers = avg_fn, decay, use_buffers
        tensors = _tensors(self.module)
        for tensor in tensors:
            if tensor.dtype in HALF:
                relocate(tensor, None, float32)
        place = tensors[0].device if tensors else device
        self.register_buffer("n_averaged", pb.zeros((), pb.int64, device=place))

    def forward(self, *arguments: Any, **options: Any) -> Any:
        return self.module(*arguments, **options)

    @no_grad()
    def update_parameters(self, model: Module) -> None:
        """Takes the weights that `model` has now into the mean."""
        ours, theirs = _tensors(self.module), _tensors(model)
        if [x.shape for x in ours] != [x.shape for x in theirs]:
            raise ValueError("update_parameters: needs a model like the one that was copied")
        for mean, new in zip(ours, theirs, strict=True):
            new = new.to(mean.device, mean.dtype)
            if mean.dtype in INEXACT and (self.use_buffers or isinstance(mean, Parameter)):
                count = self.n_averaged.to(mean.device)
                new = pb.where(count == 0, new, self._averaged(mean, new, count))
            mean.set(new)
        self.n_averaged.set(self.n_averaged + 1)

    def _averaged(self, mean: Tensor, new: Tensor, count: Tensor) -> Tensor:
        if self.avg_fn is not None:
            return self.avg_fn(mean, new, count)
        share = 1 / (count + 1).astype(mean.dtype) if self.decay is None else 1 - self.decay
        return mean + (new - mean) * share
