"""An optimizer's rule as an operation, which updates a run of parameters at once."""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

import pullback as pb
from pullback.backends import Backend
from pullback.core.dispatch import apply_many, dispatch
from pullback.core.modes import modes
from pullback.core.primitive import NATIVE_FROM, Primitive
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.kernels.dtypes import COMPLEX, HALF
from pullback.ops.conversion import cast
from pullback.ops.elementwise import Composite
from pullback.ops.movement import reshaped
from pullback.ops.slicing import SPLIT

if TYPE_CHECKING:
    from pullback.kernels.views import View

Rule: TypeAlias = Callable[..., Sequence[Tensor]]
"""From real `(value, grad, *moments, *scalars)` to `(value, *moments)`, element by element."""

T = TypeVar("T")


def for_any_dtype(rule: Rule, moments: int) -> Rule:
    """`rule` for a parameter that may also be complex, or in half precision.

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

    return update


def pieces(scalar: Tensor, sizes: tuple[int, ...]) -> list[Tensor]:
    """A vector in pieces of these sizes, or a number for each piece."""
    if scalar._node.spec.ndim == 0 or len(sizes) == 1:
        return [scalar] * len(sizes)
    return apply_many(SPLIT, scalar, sizes=sizes, axis=0)


def _by_parameter(items: Sequence[T], count: int, width: int) -> Iterator[Sequence[T]]:
    return (items[at : at + width] for at in range(0, count * width, width))


class Update(Primitive):
    """Takes the values of `count` parameters, each followed by its state, so that it has `width`.

    Then come their gradients, and scalars that are 0-d or have an element for each parameter. It
    gives the new values and state. A caller that alone sees the old ones may ask for `in_place`.
    """

    kernel = "elementwise.fused"

    def __init__(self, rule: Rule, moments: int) -> None:
        super().__init__("update", register=False)
        self._one = Composite("update", for_any_dtype(rule, moments), register=False)

    def run_or_compose(self, operands: Sequence[Tensor], **params: Any) -> list[Tensor]:
        """One operation on known values. A graph gets the parts instead, and fuses them itself."""
        if modes.recording is None and all(x._node.data is not None for x in operands):
            return dispatch(self, operands, params)
        return self.composition(*operands, **params)

    def _operands(self, items: Sequence[T], count: int, width: int) -> Iterator[list[T]]:
        """What the rule takes for each parameter, apart from the scalars."""
        pairs = zip(_by_parameter(items, count, width), items[count * width :], strict=False)
        return ([held[0], grad, *held[1:]] for held, grad in pairs)

    def infer(self, *specs: Spec, count: int, width: int, in_place: bool) -> Sequence[Spec]:
        scalars = [spec.like(()) for spec in specs[count * (width + 1) :]]
        for own in self._operands(specs, count, width):
            held, found = [own[0], *own[2:]], self._one.infer(*own, *scalars)
            if (found if width > 1 else [found]) != held:
                raise ValueError(f"step: the gradient {own[1]} does not fit the parameter {own[0]}")
        return specs[: count * width]

    def composition(
        self, *operands: Tensor, count: int, width: int, in_place: bool
    ) -> list[Tensor]:
        scalars = [pieces(x, (1,) * count) for x in operands[count * (width + 1) :]]
        results: list[Tensor] = []
        for at, own in enumerate(self._operands(operands, count, width)):
            own += [x[at] if own[0].ndim else reshaped(x[at], ()) for x in scalars]
            found = self._one.run_or_compose(own)
            results += found if width > 1 else [found]
        return results

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return NATIVE_FROM

    def overwrites(self, params: Any) -> Sequence[int]:
        return range(params["count"] * params["width"] if params["in_place"] else 0)

    def launch(
        self, backend: Backend, program: Any, results: Any, *operands: "View", **params: Any
    ) -> None:
        count, width = params["count"], params["width"]
        shared = operands[count * (width + 1) :]
        for at, own in enumerate(self._operands(operands, count, width)):
            own += [x.restride((), (), at * x.strides[0]) if x.ndim else x for x in shared]
            self._one.launch(backend, program, results[at * width : (at + 1) * width], *own)
