"""What optimizers share: groups of parameters, their state, and one kernel for each update.

All that changes from step to step is in tensors, the learning rate included, so a step compiles.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import pullback as pb
from pullback.autodiff.rows import Rows, stored_gradient
from pullback.core.dispatch import apply
from pullback.core.handles import array_of, spec_of
from pullback.core.modes import no_grad, switched
from pullback.core.ownership import overwriting
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import HALF, DType, real_part, working
from pullback.ops.indexing.gather import GATHER
from pullback.ops.values.conversion import cast, moved
from pullback.ops.values.state import clear_grads, relocate, restore, snapshot
from pullback.optim.groups import Group, groups_of
from pullback.optim.updates import Update, pieces

_RESIDUAL = "residual"
_MOST_PARAMETERS, _MOST_ELEMENTS = 32, 1 << 20
"""The bounds of a run. Its old and new values may have to exist side by side."""


def _runs(params: Sequence[Tensor]) -> list[slice]:
    """Neighbours of one dtype and device, which one operation can update.

    Each run needs a program, so runs depend on nothing that changes from step to step.
    """
    runs, first, elements = [], 0, 0
    for at, parameter in enumerate(params):
        spec, leader = spec_of(parameter), spec_of(params[first])
        elements += spec.size
        is_full = at - first == _MOST_PARAMETERS or elements > _MOST_ELEMENTS
        if at > first and (
            is_full or spec.dtype is not leader.dtype or spec.device is not leader.device
        ):
            runs.append(slice(first, at))
            first, elements = at, spec.size
    return [*runs, slice(first, len(params))]


def _step_together(
    update: Update, group: Group, run: slice, grads: Sequence[Any], scalars: Sequence[Tensor]
) -> None:
    """Writes the new values over the old ones if nothing can see those, which saves bandwidth."""
    changed = []
    for parameter, state in zip(group.params[run], group.state[run], strict=True):
        changed += [parameter, *state.values()]

    def step(in_place: bool) -> tuple[list[Tensor], bool]:
        return update(changed, grads[run], scalars, in_place=in_place), in_place

    results, in_place = overwriting(changed, step)
    if in_place and array_of(results[0]) is array_of(changed[0]):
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

    def _update(self, options: Mapping[str, Any]) -> Update:
        """The rule for these options, as an operation."""
        raise NotImplementedError

    def _scalars(self, group: Group, dtype: DType) -> Sequence[Tensor]:
        """The rule's last operands in `dtype`: 0-d, or with an element for each parameter."""
        raise NotImplementedError

    def _skips_zeros(self, options: Mapping[str, Any]) -> bool:
        """Whether a row whose gradient is zero stays as it is, and so need not be visited."""
        return False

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
            for shared in (group.rate, group.steps, group.momentum) if group.params else ():
                if shared is not None:
                    relocate(shared, group.params[0].device, None)
            for at, parameter in enumerate(group.params):
                dtype, device, old = working(parameter.dtype), parameter.device, group.state[at]
                names = [
                    *self._moments(group.fixed_options()),
                    *[_RESIDUAL] * (parameter.dtype in HALF),
                ]
                for tensor in old.values():
                    relocate(tensor, device, dtype)
                group.state[at] = {
                    name: old[name] if name in old else pb.zeros_like(parameter, dtype=dtype)
                    for name in names
                }
        group.fitted_to = self._layout(group)

    def _layout(self, group: Group) -> tuple[Any, ...]:
        return self._moments(group.fixed_options()), *[spec_of(each) for each in group.params]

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
        options = group.fixed_options()
        takes_rows = self._skips_zeros(options)
        grads = [stored_gradient(each) if takes_rows else each.grad for each in group.params]
        is_stepped = [grad is not None for grad in grads]
        if not any(is_stepped):
            return
        group.steps += 1 if all(is_stepped) else pb.asarray(is_stepped, device=group.steps.device)
        update, runs = self._update(options), _runs(group.params)
        sizes = tuple([run.stop - run.start for run in runs])
        converted: dict[Any, list[list[Tensor]]] = {}
        for number, run in enumerate(runs):
            if not any(is_stepped[run]):
                continue
            spec = spec_of(group.params[run.start])
            kind = dtype, device = real_part(working(spec.dtype)), spec.device
            if kind not in converted:
                converted[kind] = [
                    pieces(moved(x, device), sizes) for x in self._scalars(group, dtype)
                ]
            scalars = [each[number] for each in converted[kind]]
            if all(isinstance(grad, Tensor) for grad in grads[run]):
                _step_together(update, group, run, grads, scalars)
                continue
            singles = [pieces(x, (1,) * sizes[number]) for x in scalars]
            for at, *own in zip(range(run.start, run.stop), *singles, strict=True):
                if isinstance(grad := grads[at], Rows):
                    changed = [group.params[at], *group.state[at].values()]
                    self._step_rows(update, changed, grad, own)
                elif grad is not None:
                    _step_together(update, group, slice(at, at + 1), grads, own)

    def _step_rows(
        self, update: Update, changed: Sequence[Tensor], rows: Rows, scalars: Sequence[Tensor]
    ) -> None:
        """Updates some rows of a table and its state. A repeated row is written alike each time."""
        ids, totals = rows.summed()
        old = [apply(GATHER, tensor, ids) for tensor in changed]
        new = update(old, [cast(totals, changed[0].dtype)], scalars, in_place=False)
        for tensor, values in zip(changed, new, strict=True):
            tensor[ids] = values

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
