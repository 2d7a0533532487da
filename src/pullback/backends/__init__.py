"""Where arrays live and programs run. A backend sees buffers, shapes and dtypes, never a Tensor."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

from pullback.backends import launchers
from pullback.ir.dtypes import DType
from pullback.ir.views import Buffer

if TYPE_CHECKING:
    from pullback.ir.program import Program
    from pullback.ir.scopes import Scope
    from pullback.ir.variants import Template


class Executable(Protocol):
    """A finished program."""

    def __call__(self, arrays: Sequence[Any], /) -> None:
        """Runs it, with an array for each of its arguments."""

    def with_stacks(self, arrays: Sequence[Any], blocks: dict[Buffer, Any], /) -> None:
        """Runs it. `blocks` holds the bytes of its growing buffers, both before and after."""


class Backend(ABC):
    """One device's memory, kernels and array namespace."""

    kind: str
    """`"cpu"` or `"cuda"`."""

    xp: Any
    """The NumPy-like module that twins use for this device's arrays."""

    def on_device(self, function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
        """`function`, made to run with `xp` working on this device."""
        return function

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: DType) -> Any:
        """An uninitialised contiguous array."""

    def allocator(self, shape: tuple[int, ...], dtype: DType) -> Callable[[], Any]:
        """`empty`, for a shape and a dtype that will be asked for many times."""
        return partial(self.empty, shape, dtype)

    def broadcast(self, array: Any, shape: tuple[int, ...]) -> Any:
        """`array` itself if it has `shape`, or else a view that repeats it."""
        return array if array.shape == shape else self.xp.broadcast_to(array, shape)

    @abstractmethod
    def from_host(self, array: NDArray[Any]) -> Any:
        """An array on this device with the same values. It may share memory with `array`."""

    @abstractmethod
    def to_host(self, array: Any) -> NDArray[Any]:
        """A NumPy array with the same values. It may share memory with `array`."""

    @abstractmethod
    def is_ours(self, array: Any) -> bool:
        """Whether `array` is contiguous, not borrowed, and held by every view of its memory."""

    @abstractmethod
    def program(self) -> Program:
        """An empty program for this device. Raises `Unsupported` if it can have no kernels."""

    def launcher(self, name: str) -> launchers.Launcher:
        """The launcher that a primitive names. Raises `Unsupported` if this device has none."""
        return launchers.find(name, self.kind)

    @abstractmethod
    def finish(self, program: Program) -> Executable:
        """Compiles a program into a function of its argument arrays."""

    def sized_programs(self) -> Callable[[Scope], Program]:
        """`program`, for each variant of a graph whose sizes are the symbols of a scope."""
        return lambda scope: self.program()

    def template(self, program: Program) -> Template[Executable]:
        """`finish`, for a program whose sizes are symbols."""
        from pullback.backends.templates import ProgramTemplate

        return ProgramTemplate(program, self.finish)

    @abstractmethod
    def synchronize(self) -> None:
        """Waits for all work on this device."""
