"""Groups of parameters that share a learning rate and options."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT, float64


def groups_of(name: str, params: Iterable[Any]) -> list[Mapping[str, Any]]:
    """What an optimizer is given, as a list of dicts."""
    if isinstance(params, Tensor | Mapping | set) or not isinstance(params, Iterable):
        raise TypeError(
            f"{name}: needs tensors in order, got a {type(params).__name__}. "
            "Pass model.parameters() or a list"
        )
    given = list(params)
    groups = given if all(isinstance(each, Mapping) for each in given) else [{"params": given}]
    if all(isinstance(each.get("params"), list | tuple) and not each["params"] for each in groups):
        raise _no_parameters(name)
    return groups


def _no_parameters(name: str) -> ValueError:
    return ValueError(f"{name}: got no parameters. Was model.parameters() used up already?")


def _leaves(name: str, given: Any, taken: Iterable[Tensor]) -> list[Tensor]:
    leaves = [given] if isinstance(given, Tensor) else list(given)
    if not leaves and not isinstance(given, list | tuple):
        raise _no_parameters(name)
    seen = set(map(id, taken))
    for leaf in leaves:
        if not isinstance(leaf, Tensor) or leaf.dtype not in INEXACT:
            got = leaf.dtype if isinstance(leaf, Tensor) else type(leaf).__name__
            raise TypeError(f"{name}: needs float or complex tensors, got {got}")
        if not leaf.is_leaf:
            raise ValueError(
                f"{name}: needs leaves, got the result of an operation. "
                "Make one with .detach().requires_grad_()"
            )
        if id(leaf) in seen:
            raise ValueError(f"{name}: a parameter of shape {leaf.shape} is listed twice")
        seen.add(id(leaf))
    return leaves


def _plain(option: Any) -> Any:
    if isinstance(option, list | tuple):
        return tuple(map(_plain, option))
    return option.item() if isinstance(option, np.generic) else option


class Group:
    """Reads and sets like a dict: `group["lr"]`, `group["weight_decay"]`, `group["params"]`."""

    momentum: Tensor | None = None
    """What stands for the option of that name, or for the first beta, if a schedule changes it."""

    def __init__(
        self,
        name: str,
        given: Mapping[str, Any],
        defaults: Mapping[str, Any],
        taken: Iterable[Tensor],
    ) -> None:
        if "params" not in given or not set(given) <= {"params", "name", *defaults}:
            raise ValueError(
                f'{name}: a group has "params" and any of {["name", *defaults]}, got {list(given)}'
            )
        self.name = given.get("name")
        self.params = _leaves(name, given["params"], taken)
        self.options = {key: _plain(given.get(key, value)) for key, value in defaults.items()}
        device = self.params[0].device if self.params else None
        self.rate = pb.zeros((), float64, device=device)
        self["lr"] = self.options.pop("lr")
        self.steps = pb.zeros(len(self.params), float64, device=device)
        """How often each parameter has been updated. One that is thawed late starts from 0."""
        self.state: list[dict[str, Tensor]] = [{} for _ in self.params]
        self.fitted_to: tuple[Any, ...] = ()

    def _with_momentum(self, momentum: float | None) -> dict[str, Any]:
        if "betas" in self.options:
            return self.options | {"betas": (momentum, self.options["betas"][1])}
        return self.options | {"momentum": momentum}

    def schedule_momentum(self, first: float) -> None:
        """Keeps the momentum in a tensor from now on, so that changing it compiles nothing."""
        self.options.update(self._with_momentum(first))
        self.momentum = pb.full_like(self.rate, first)

    def fixed_options(self) -> dict[str, Any]:
        """The options that a rule is built for. A momentum that is an operand is None there."""
        return self.options if self.momentum is None else self._with_momentum(None)

    def __iter__(self) -> Iterator[str]:
        return iter(["params", "name", "lr", *self.options])

    def __repr__(self) -> str:
        shown = [f"{key}={self[key]!r}" for key in self if key != "params"]
        return f"Group({len(self.params)} params, {', '.join(shown)})"

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self else default  # noqa: SIM401

    def __getitem__(self, key: str) -> Any:
        if key == "lr":
            return self.rate.item()
        if self.momentum is not None and key in ("betas", "momentum"):
            return self._with_momentum(self.momentum.item())[key]
        return {"params": self.params, "name": self.name, **self.options}[key]

    def __setitem__(self, key: str, value: Any) -> None:
        if key in self.options:
            self.options[key] = _plain(value)
            if self.momentum is not None and key in ("betas", "momentum"):
                self.momentum.set(value[0] if key == "betas" else value)
        elif key != "lr":
            raise KeyError(f"a group can set {['lr', *self.options]}, got {key!r}")
        elif isinstance(value, Tensor):
            self.rate.set(value.to(self.rate.device))
        elif value >= 0:
            self.rate.set(float(value))
        else:
            raise ValueError(f"the learning rate must be 0 or more, got {value}")
