"""An optimizer's rule as an operation, which updates a run of parameters at once."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from types import NoneType
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias, TypeVar

import pullback as pb
from pullback.backends import Backend
from pullback.core.dispatch import apply_many, dispatch
from pullback.core.handles import array_of, spec_of
from pullback.core.modes import modes
from pullback.core.primitive import NATIVE_FROM, Primitive
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import COMPLEX, HALF
from pullback.ops.elementwise.base import Composite
from pullback.ops.shapes.movement import reshaped
from pullback.ops.shapes.slicing import SPLIT
from pullback.ops.values.conversion import cast

if TYPE_CHECKING:
    from pullback.ir.views import View

Rule: TypeAlias = Callable[..., Sequence[Tensor]]
"""From real `(value, grad, *moments, *scalars)` to `(value, *moments)`, element by element."""

T = TypeVar("T")


def for_any_dtype(rule: Rule, moments: int) -> Rule:
    """`rule` for a parameter that may also be complex, or in half precision.

    A complex parameter is two real ones. One in half precision has, after its moments, the float32
    residual that rounding took from it: without that, updates smaller than its last bit are lost.
    A residual that rounding could not have left belongs to a value since replaced, and is dropped.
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
        before = cast(value, wide) + residual
        before = pb.where(cast(before, value.dtype) == value, before, cast(value, wide))
        exact, *new = rule(before, cast(grad, wide), *held, *scalars)
        rounded = cast(exact, value.dtype)
        return [rounded, *new, exact - cast(rounded, wide)]

    return update


def pieces(scalar: Tensor, sizes: tuple[int, ...]) -> list[Tensor]:
    """A vector in pieces of these sizes, or a number for each piece."""
    if spec_of(scalar).ndim == 0 or len(sizes) == 1:
        return [scalar] * len(sizes)
    return apply_many(SPLIT, scalar, sizes=sizes, axis=0)


class _Counts(NamedTuple):
    """How operands lie: the values and state of `parameters`, their gradients, and then scalars."""

    parameters: int
    held: int
    """The tensors of one parameter: its value, followed by its state."""

    def changed(self, operands: Sequence[T]) -> Sequence[T]:
        return operands[: self.parameters * self.held]

    def own(self, operands: Sequence[T]) -> Iterator[list[T]]:
        """For each parameter, what the rule takes before the scalars."""
        for at in range(self.parameters):
            value, *state = operands[at * self.held : (at + 1) * self.held]
            yield [value, operands[self.parameters * self.held + at], *state]

    def scalars(self, operands: Sequence[T]) -> Sequence[T]:
        return operands[self.parameters * (self.held + 1) :]


class Update(Primitive):
    """A rule with this many `moments`, for any number of parameters of one dtype."""

    kernel = Composite.kernel  # It is launched once for each parameter.

    def __init__(self, rule: Rule, moments: int) -> None:
        super().__init__("update", register=False)
        self._one = Composite("update", for_any_dtype(rule, moments), register=False)

    def __call__(
        self, changed: Sequence[Tensor], grads: Sequence[Tensor], scalars: Sequence[Tensor], *,
        in_place: bool,
    ) -> list[Tensor]:  # fmt: skip
        """New values for `changed`, which lists each parameter followed by its state.

        A scalar is 0-d or has an element for each parameter. Only a caller that alone sees
        `changed` may ask for `in_place`.
        """
        operands, counts = (
            [*changed, *grads, *scalars],
            _Counts(len(grads), len(changed) // len(grads)),
        )
        # A graph fuses the parts itself, and an observer must see each parameter apart.
        is_watched = modes.recording is not None or modes.observer is not None
        if is_watched or NoneType in map(type, map(array_of, operands)):
            return self.composition(*operands, counts=counts, in_place=False)
        return dispatch(self, operands, {"counts": counts, "in_place": in_place})

    def infer(self, *specs: Spec, counts: _Counts, in_place: bool) -> Sequence[Spec]:
        scalars = [spec.like(()) for spec in counts.scalars(specs)]
        for value, grad, *state in counts.own(specs):
            found = self._one.infer(value, grad, *state, *scalars)
            if found != ([value, *state] if state else value):
                raise ValueError(f"step: the gradient {grad} does not fit the parameter {value}")
        return counts.changed(specs)

    def composition(self, *operands: Tensor, counts: _Counts, in_place: bool) -> list[Tensor]:
        scalars = [pieces(x, (1,) * counts.parameters) for x in counts.scalars(operands)]
        results: list[Tensor] = []
        for at, own in enumerate(counts.own(operands)):
            own += [x[at] if own[0].ndim else reshaped(x[at], ()) for x in scalars]
            found = self._one.run_or_compose(own)
            results += found if counts.held > 1 else [found]
        return results

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return NATIVE_FROM

    def overwrites(self, params: Any) -> Sequence[int]:
        return range(prod(params["counts"]) if params["in_place"] else 0)

    def launch(
        self, backend: Backend, program: Any, results: Any, *operands: "View", **params: Any
    ) -> None:
        counts: _Counts = params["counts"]
        for at, own in enumerate(counts.own(operands)):
            for x in counts.scalars(operands):
                own.append(x.restride((), (), at * x.strides[0]) if x.ndim else x)
            written = results[at * counts.held : (at + 1) * counts.held]
            self._one.launch(backend, program, written, *own)


class RowUpdate(Update):
    """An update that leaves alone each row whose gradient is all zero."""

    def __call__(
        self, changed: Sequence[Tensor], grads: Sequence[Tensor], scalars: Sequence[Tensor], *,
        in_place: bool,
    ) -> list[Tensor]:  # fmt: skip
        results = super().__call__(changed, grads, scalars, in_place=False)
        moves = [(grad != 0).any(tuple(range(1, grad.ndim)), keepdims=True) for grad in grads]
        held = len(changed) // len(grads)
        return [pb.where(moves[at // held], new, changed[at]) for at, new in enumerate(results)]
