"""Limiting gradients before a step."""

from collections.abc import Iterable

import pullback as pb
from pullback.core.modes import no_grad
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import working
from pullback.ops.reductions.norms import norm_along
from pullback.ops.values.conversion import cast, moved


def with_grads(parameters: Tensor | Iterable[Tensor]) -> list[tuple[Tensor, Tensor]]:
    """The parameters that have a gradient, with it in at least single precision."""
    listed = [parameters] if isinstance(parameters, Tensor) else parameters
    pairs = [(parameter, parameter.grad) for parameter in listed]
    return [(each, cast(grad, working(grad.dtype))) for each, grad in pairs if grad is not None]


def _norm(x: Tensor, order: float) -> Tensor:
    return norm_along(x, tuple(range(x.ndim)), order)


@no_grad()
def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor], max_norm: float, norm_type: float = 2.0
) -> Tensor:
    """Scales the gradients so that their joint norm is at most `max_norm`. Returns it as it was.

    >>> x = pb.nn.Parameter([0.0, 0.0])
    >>> x.grad = [3.0, 4.0]
    >>> pb.optim.clip_grad_norm_([x], 1.0).item(), (x.grad * 10).round()
    (5.0, tensor([6., 8.]))
    """
    if not (max_norm >= 0 and norm_type > 0):
        raise ValueError(
            f"clip_grad_norm_: needs max_norm >= 0 and norm_type > 0, got {max_norm}, {norm_type}"
        )
    pairs = [(parameter, grad) for parameter, grad in with_grads(parameters) if grad.size]
    if not pairs:
        return pb.zeros(())
    parts = [moved(_norm(grad, norm_type), pairs[0][1].device) for _, grad in pairs]
    norm = _norm(pb.stack(parts), norm_type)
    factor = pb.minimum(max_norm / (norm + 1e-6), 1)
    for parameter, grad in pairs:
        parameter.grad = grad * moved(factor, grad.device)
    return norm


@no_grad()
def clip_grad_value_(parameters: Tensor | Iterable[Tensor], clip_value: float) -> None:
    """Clips each element of the gradients to `±clip_value`.

    >>> x = pb.nn.Parameter([0.0, 0.0])
    >>> x.grad = [-3.0, 0.5]
    >>> pb.optim.clip_grad_value_([x], 1.0)
    >>> x.grad
    tensor([-1. ,  0.5])
    """
    if not clip_value >= 0:
        raise ValueError(f"clip_grad_value_: the limit must be 0 or more, got {clip_value}")
    for parameter, grad in with_grads(parameters):
        parameter.grad = grad.clip(-clip_value, clip_value)
