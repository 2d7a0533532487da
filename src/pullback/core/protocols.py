"""How a type from a higher layer, such as a sparse tensor, takes part in the lower ones."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from pullback.core.tensor import Tensor


class Container(ABC):
    """Holds tensors, which transforms and `compile` see through.

    `compile` takes the sizes of those tensors as symbols from the start. If the static part is a
    tuple of integers, those are sizes too.
    """

    @abstractmethod
    def flatten(self) -> tuple[Sequence[Tensor], Hashable]:
        """The tensors, and whatever else `unflatten` needs. The latter is compared with `==`."""

    @classmethod
    @abstractmethod
    def unflatten(cls, static: Any, tensors: Sequence[Tensor]) -> Self:
        """A container like the flattened one, on other tensors."""

    def unstacked(self) -> Self:
        """For mapping over the first axis: one element, whose float tensors keep that axis."""
        raise TypeError(f"a {type(self).__name__} has no axis to map over")

    def stacked(self) -> Self:
        """Undoes `unstacked`."""
        raise TypeError(f"a {type(self).__name__} cannot be stacked. Return its tensors instead")


class Overloading(ABC):
    """An operand that takes over `matmul` and the elementwise functions of two operands."""

    __array_ufunc__ = None

    @abstractmethod
    def take_over(self, name: str, *operands: Any, **options: Any) -> Any:
        """The result of the function `pb.<name>`, or a `TypeError` that says what to do."""
