"""What optimizers share: groups of parameters, their state, and one kernel for each update.

All that changes from step to step is in tensors, the learning rate included, so a step compiles.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import pullback as pb
from pullback.core.dispatch import apply_many
from pullback.core.modes import modes, no_grad, switched
from pullback.core.tensor import Tensor
from pullback.kernels.dtypes import COMPLEX, HALF, DType, real_part, working
from pullback.ops.assignment import is_sole_owner
from pullback.ops.conversion import cast, moved
from pullback.ops.elementwise import fuse
from pullback.ops.movement import reshaped
from pullback.ops.slicing import SPLIT
from pullback.ops.state import clear_grads, relocate, restore, snapshot
from pullback.optim.groups import Group, groups_of

Rule: TypeAlias = Callable[..., Sequence[Tensor]]
"""From real `(value, grad, *moments, *scalars)` to `(value, *moments)`, element by element."""

_RESIDUAL = "residual"


def as_update(rule: Rule, moments: int) -> Callable[..., Any]:
    """`rule` as one kernel, for a parameter of any dtype.

    A complex parameter is two real ones. One in half precision has, after its moments, the float32
    residual that rounding took from it: without that, updates smaller than its last bit are lost.
    """

    def update(value: Tensor, grad: Tensor, *rest: Tensor) -> Sequence[Tensor]:
        held, scalars = rest[:moments], rest[moments:]
        if value.dtype in COMPLEX:
            real = rule(*[x.real for x in (value, grad, *held)], *scalars)
            imag = rule(*[x.imag for x in (value, grad, *held)], *scalars)
            return list(map(pb.complex, real, imag))
        if value.dtype not in HALF:
            return rule(value, grad, *rest)
        residual, scalars = scalars[0], scalars[1:]
        wide = residual.dtype
        exact, *new = rule(cast(value, wide) + residual, cast(grad, wide), *held, *scalars)
        rounded = cast(exact, value.dtype)
        return [rounded, *new, exact - cast(rounded, wide)]

    return fuse(update, at_any_size=True)


def _each(scalar: Tensor, count: int) -> list[Tensor]:
    """One element for each of `count` parameters, from a vector or from a number for them all."""
    return (
        apply_many(SPLIT, scalar, sizes=(1,) * count, axis=0) if scalar.ndim else [scalar] * count
    )


def _step_parameter(
    update: Callable[..., Any],
    parameter: Tensor,
    grad: Tensor,
    moments: list[Tensor],
    scalars: list[Tensor],
    is_alone: bool,
) -> None:
    """Writes the new values over the old ones if nothing can see those, which saves bandwidth."""
    changed = [parameter, *moments]
    is_unseen = is_alone and all(map(is_sole_owner, changed))
    over = (0, *range(2, 2 + len(moments))) if is_unseen else ()
    results = update(parameter, grad, *moments, *scalars, over=over)
    results = results if moments else [results]
    if is_unseen and results[0]._node.data is parameter._node.data:
        return  # A kernel wrote in place. A twin would have returned new arrays.
    for tensor, value in zip(changed, results, strict=True):
        tensor.set(value)


class Optimizer:
    """Takes any leaves, or dicts of `"params"` and of the options in which they differ.

    A subclass names its `_moments`, and gives its `_update` and the `_scalars` that it takes.

    >>> weight, bias = pb.nn.Parameter(1.0), pb.nn.Parameter(1.0)
    >>> optimizer = pb.optim.SGD([{"params": [weight]}, {"params": [bias], "lr": 0.5}], lr=0.25)
    >>> _ = (weight + bias).backward()
    >>> optimizer.step()
    >>> weight.item(), bias.item()
    (0.75, 0.5)
    """

    def __init__(self, params: Iterable[Any], lr: float, **defaults: Any) -> None:
        self._defaults = {"lr": lr, **defaults}
        self.param_groups: list[Group] = []
        for given in groups_of(type(self).__name__, params):
            self.add_param_group(given)

    def _moments(self, options: Mapping[str, Any]) -> Sequence[str]:
        """The names of the tensors that are kept for each parameter. They start as zeros."""
        raise NotImplementedError

    def _update(self, options: Mapping[str, Any]) -> Callable[..., Any]:
        """The result of `as_update` for these options."""
        raise NotImplementedError

    def _scalars(self, group: Group, dtype: DType) -> Sequence[Tensor]:
        """The rule's last operands in `dtype`: 0-d, or with an element for each parameter."""
        raise NotImplementedError

    def _check(self, options: Mapping[str, Any]) -> None:
        for name, value in options.items():
            numbers = value if isinstance(value, tuple) else (value,)
            if not all(isinstance(number, int | float) and number >= 0 for number in numbers):
                raise ValueError(f"{type(self).__name__}: {name} must be 0 or more, got {value!r}")

    def add_param_group(self, given: Mapping[str, Any]) -> None:
        """Trains more parameters from now on."""
        taken = [parameter for group in self.param_groups for parameter in group.params]
        group = Group(type(self).__name__, given, self._defaults, taken)
        self._check(group.options)
        self._fit_state(group)
        self.param_groups.append(group)

    def _fit_state(self, group: Group) -> None:
        """Makes the state, or makes it follow parameters that `Module.to` has moved."""
        with switched(recording=None):
            for shared in (group.rate, group.steps) if group.params else ():
                relocate(shared, group.params[0].device, None)
            for at, parameter in enumerate(group.params):
                dtype, device, old = working(parameter.dtype), parameter.device, group.state[at]
                names = [*self._moments(group.options), *[_RESIDUAL] * (parameter.dtype in HALF)]
                for tensor in old.values():
                    relocate(tensor, device, dtype)
                group.state[at] = {
                    name: old[name] if name in old else pb.zeros_like(parameter, dtype=dtype)
                    for name in names
                }
        group.fitted_to = self._layout(group)

    def _layout(self, group: Group) -> tuple[Any, ...]:
        return self._moments(group.options), *[each._node.spec for each in group.params]

    @property
    def lr(self) -> float:
        """The first group's learning rate. Setting it sets every group's, and compiles nothing."""
        return float(self.param_groups[0]["lr"])

    @lr.setter
    def lr(self, lr: float | Tensor) -> None:
        for group in self.param_groups:
            group["lr"] = lr

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Sets every parameter's `.grad` to None, or else those that exist to zeros."""
        for group in self.param_groups:
            clear_grads(group.params, set_to_none)

    @no_grad()
    def step(self) -> None:
        """Updates each parameter that has a gradient."""
        for group in self.param_groups:
            self._step_group(group)

    def _step_group(self, group: Group) -> None:
        if group.fitted_to != self._layout(group):
            self._fit_state(group)
        grads = [parameter.grad for parameter in group.params]
        is_stepped = [grad is not None for grad in grads]
        if not any(is_stepped):
            return
        group.steps += 1 if all(is_stepped) else pb.asarray(is_stepped, device=group.steps.device)
        update = self._update(group.options)
        # Another thread could take a snapshot while a kernel writes, and see it change afterwards.
        is_alone = modes.observer is None and threading.active_count() == 1
        converted: dict[Any, list[list[Tensor]]] = {}
        for at, (parameter, grad) in enumerate(zip(group.params, grads, strict=True)):
            if grad is None:
                continue
            spec = parameter._node.spec
            kind = dtype, device = real_part(working(spec.dtype)), spec.device
            if kind not in converted:
                scalars = self._scalars(group, dtype)
                converted[kind] = [_each(moved(scalar, device), len(grads)) for scalar in scalars]
            own = [x[at] if spec.ndim else reshaped(x[at], ()) for x in converted[kind]]
            _step_parameter(update, parameter, grad, list(group.state[at].values()), own, is_alone)

    def tensors(self) -> dict[str, Tensor]:
        """The optimizer's own state, by name: the handles themselves, not a snapshot."""
        named: dict[str, Tensor] = {}
        for index, group in enumerate(self.param_groups):
            if group.fitted_to != self._layout(group):
                self._fit_state(group)
            named |= {f"{index}.lr": group.rate, f"{index}.steps": group.steps}
            for at, held in enumerate(group.state):
                named |= {f"{index}.{at}.{name}": tensor for name, tensor in held.items()}
        return named

    def state_dict(self) -> dict[str, Any]:
        """A snapshot of the state and the options, for `pb.save`."""
        options = [dict(group.options) for group in self.param_groups]
        return {"state": snapshot(self.tensors()), "options": options}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Goes on from a snapshot. If entries do not fit, it lists them and takes none."""
        wanted = [sorted(group.options) for group in self.param_groups]
        try:
            state, options = state_dict["state"], [dict(each) for each in state_dict["options"]]
        except (KeyError, TypeError, ValueError):
            raise ValueError("load_state_dict: needs the state_dict of an optimizer") from None
        if (got := [sorted(each) for each in options]) != wanted:
            raise ValueError(f"load_state_dict: needs groups with the options {wanted}, got {got}")
        for each in options:
            self._check(each)
        restore(self.tensors(), state)
        for group, each in zip(self.param_groups, options, strict=True):
            group.options.update(each)
