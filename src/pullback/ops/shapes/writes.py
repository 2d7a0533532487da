"""What writing by slices and by index arrays have in common."""

from collections.abc import Mapping, Sequence
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.handles import array_of, spec_of
from pullback.core.modes import modes
from pullback.core.ownership import IN_PLACE_FROM, is_small_part, overwriting
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.ir.failures import Unsupported
from pullback.ops.shapes.movement import COPY, Movement


class IndexedWrite(Movement):
    """A primitive whose result is its first operand with some elements set or added to.

    With `in_place`, which is for an operand that nothing else can see, the twin does not copy it.
    """

    accumulates = True

    @property
    def reader(self) -> Primitive:
        """What reads the same elements, given the same indices and their `place`."""
        raise NotImplementedError

    @staticmethod
    def place(params: Mapping[str, Any]) -> dict[str, Any]:
        """The params that say where a write goes."""
        return {key: value for key, value in params.items() if key not in ("mode", "in_place")}

    def write(self, x: Tensor, *others: Tensor, **params: Any) -> Tensor:
        """`apply`, in the memory of `x` if it can be. The handle `x` must not be read again."""
        if modes.recording is not None or spec_of(x).size < IN_PLACE_FROM:
            return apply(self, x, *others, **params)
        is_watched = modes.observer is not None
        if is_watched or any(each is x or array_of(each) is None for each in others):
            return apply(self, x, *others, **params)

        def run(in_place: bool) -> Tensor:
            return apply(self, x, *others, **(params | {"in_place": True} if in_place else params))

        return overwriting([x], run)

    def update(self, *arguments: Any, **params: Any) -> None:
        """`update(xp, x, *others, **params)`: changes the array `x`, or raises before it does."""
        raise NotImplementedError

    def twin(self, xp: Any, x: Any, *others: Any, in_place: bool = False, **params: Any) -> Any:
        result = x if in_place else x.copy(order="C")
        self.update(xp, result, *others, **params)
        return result

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return 0 if params.get("in_place") else super().work(operands, results, params)

    def launch(self, *arguments: Any, in_place: bool = False, **params: Any) -> None:
        if in_place:
            raise Unsupported("only the twin writes into its operand")
        super().launch(*arguments, **params)


def apart_from(x: Tensor, part: Tensor) -> Tensor:
    """A view `part` of `x`, or if it is small a copy, which lets `x` be written in place later."""
    is_small = array_of(part) is not None and is_small_part(spec_of(part).size, spec_of(x).size)
    return apply(COPY, part) if is_small else part
