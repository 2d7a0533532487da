"""The switches that each thread has for itself."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast, overload

from pullback.ir.dtypes import DType

if TYPE_CHECKING:
    from pullback.core.calls import Call
    from pullback.core.errors import Site
    from pullback.core.recording import Recording
    from pullback.core.tape import History
    from pullback.core.tensor import Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

Reads: TypeAlias = "dict[History, Site | None]"
"""Histories that were left behind, each with the user's line if that may be by accident."""


class _Modes(threading.local):
    grad_enabled: bool = True
    recording: Recording | None = None
    autocast: DType | None = None
    default_dtype: DType | None = None
    """What stands in for the default dtype, as float64 does inside `pullback.numpy`."""
    draws_weights: bool = True
    """Whether new layers get random weights. `nn.skip_init` turns it off."""
    in_reverse: bool = False
    """Whether a reverse sweep is running, so that drawings can tell its operations apart."""
    expects_reverse: bool = True
    """Whether links that are made now may be swept, so that loops had better save residuals."""
    read: Reads | None = None
    """Inside `grad` and its like: the histories of the tensors whose values were taken out."""
    site: Site | None = None
    """The user's line that operations stand for, if that is not the one running now."""
    observer: Callable[[Call, Sequence[Tensor], Sequence[Tensor]], None] | None = None
    """Is shown each operation that has run, with its operands and its results."""


modes = _Modes()


class switched:
    """Sets some of this thread's modes, for a block or for each call of a function."""

    def __init__(self, **settings: Any) -> None:
        self._settings = settings
        self._before: list[dict[str, Any]] = []

    def __call__(self, function: Function) -> Function:
        settings = tuple(self._settings.items())

        @wraps(function)
        def inside(*args: Any, **kwargs: Any) -> Any:
            # Not a `with`: a Ctrl-C on the way into `__exit__` would leave the modes switched.
            own, before = modes.__dict__, {name: getattr(modes, name) for name, _ in settings}
            try:
                own.update(settings)
                return function(*args, **kwargs)
            finally:
                own.update(before)

        return cast(Function, inside)

    def __enter__(self) -> None:
        self._before.append({name: getattr(modes, name) for name in self._settings})
        modes.__dict__.update(self._settings)

    def __exit__(self, *exception: object) -> None:
        modes.__dict__.update(self._before.pop())


@overload
def no_grad() -> switched: ...
@overload
def no_grad(function: Function, /) -> Function: ...
def no_grad(function: Any = None, /) -> Any:
    """A block, or a decorator, in which this thread links no result to its operands.

    >>> x = pb.tensor(2.0, requires_grad=True)
    >>> with pb.no_grad():
    ...     (x * x).requires_grad
    False
    """
    block = switched(grad_enabled=False)
    return block if function is None else block(function)


def enable_grad() -> switched:
    """A block, or a decorator, that undoes an enclosing `no_grad`.

    >>> x = pb.tensor(2.0, requires_grad=True)
    >>> with pb.no_grad(), pb.enable_grad():
    ...     (x * x).requires_grad
    True
    """
    return switched(grad_enabled=True)
