"""The primitives that reshape, transpose, broadcast and copy, and shorthands for rules."""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from math import prod
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from pullback.core.arrays import literal
from pullback.core.calls import Call
from pullback.core.dispatch import apply, dispatch
from pullback.core.handles import array_of, spec_of
from pullback.core.primitive import NATIVE_FROM, Linearity, Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, resolve
from pullback.ir.views import Shape

if TYPE_CHECKING:
    from pullback.ir.views import View


class Movement(Primitive):
    """A primitive that only moves elements, so its reverse rule needs nothing but shapes."""

    moves_data = True
    linearity = Linearity.JOINT

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return ()


class Reshape(Movement):
    def infer(self, x: Spec, *, shape: Shape) -> Spec:
        if prod(shape) != x.size or any(size < 0 for size in shape):
            raise ValueError(f"reshape: cannot make shape {shape} of {x.shape}: the sizes differ")
        return x.like(shape)

    def twin(self, xp: Any, x: Any, *, shape: Shape) -> Any:
        return x.reshape(shape)

    def bind_twin(self, call: Call) -> Callable[..., Any]:
        return methodcaller("reshape", call.params["shape"])

    def view(self, x: "View", *, shape: Shape) -> "View | None":
        return x.reshape(shape)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        return [reshaped(g, step.specs[0].shape)]

    def batch(self, size: int, batched: Sequence[bool], x: Tensor, *, shape: Shape) -> Tensor:
        return reshaped(x, (size, *shape))


class Transpose(Movement):
    def infer(self, x: Spec, *, order: Shape) -> Spec:
        if sorted(order) != list(range(x.ndim)):
            hint = ". To exchange two, use swapaxes" * (len(order) == 2)
            raise ValueError(f"permute_dims: needs each of {x.ndim} axes once, got {order}{hint}")
        return x.like(tuple(x.shape[axis] for axis in order))

    def twin(self, xp: Any, x: Any, *, order: Shape) -> Any:
        return x.transpose(order)

    def bind_twin(self, call: Call) -> Callable[..., Any]:
        return methodcaller("transpose", call.params["order"])

    def view(self, x: "View", *, order: Shape) -> "View":
        return x.transpose(order)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        return dispatch(self, (g,), {"order": _undoing(step.call.params["order"])})

    def batch(self, size: int, batched: Sequence[bool], x: Tensor, *, order: Shape) -> Tensor:
        return apply(self, x, order=(0, *(axis + 1 for axis in order)))


class Broadcast(Movement):
    def infer(self, x: Spec, *, shape: Shape) -> Spec:
        pairs = zip(x.shape[::-1], shape[::-1], strict=False)
        fits = x.ndim <= len(shape) and all(size in (1, wanted) for size, wanted in pairs)
        if not fits or any(size < 0 for size in shape):
            raise ValueError(f"broadcast_to: cannot broadcast shape {x.shape} to {shape}")
        return x.like(shape)

    def twin(self, xp: Any, x: Any, *, shape: Shape) -> Any:
        return x if x.shape == shape else xp.broadcast_to(x, shape)

    def bind_twin(self, call: Call) -> Callable[..., Any]:
        shape, broadcast = call.params["shape"], call.backend.broadcast
        return lambda x: broadcast(x, shape)

    def view(self, x: "View", *, shape: Shape) -> "View":
        return x.broadcast(shape)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        return [g]

    def batch(self, size: int, batched: Sequence[bool], x: Tensor, *, shape: Shape) -> Tensor:
        return expanded(with_rank(x, len(shape)), (size, *shape))


class Copy(Movement):
    """A contiguous copy."""

    kernel = "portable.single"

    def infer(self, x: Spec) -> Spec:
        return x

    def twin(self, xp: Any, x: Any) -> Any:
        return x.copy(order="C")

    def launch(self, backend: Any, program: Any, results: Any, x: Any) -> None:  # type: ignore[override]
        super().launch(backend, program, results, x, name="copy")

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        return [g]

    def batch(self, size: int, batched: Sequence[bool], x: Tensor) -> Tensor:
        return apply(self, x)


RESHAPE = Reshape("reshape")
TRANSPOSE = Transpose("transpose")
BROADCAST = Broadcast("broadcast")
COPY = Copy("copy")


# For rules and other operations. These may return their operand itself.


def inverse(order: Sequence[int]) -> Shape:
    """The permutation that undoes `order`."""
    undoing = list(order)
    for place, axis in enumerate(order):
        undoing[axis] = place
    return tuple(undoing)


_undoing = lru_cache(64)(inverse)


def reshaped(x: Tensor, shape: Shape) -> Tensor:
    if spec_of(x).shape == shape:
        return x
    return dispatch(RESHAPE, (viewable(x, shape),), {"shape": shape})[0]


def viewable(x: Tensor, shape: Shape) -> Tensor:
    """`x`, or if reshaping it takes a large copy, that copy: our kernel is faster than NumPy's."""
    data, size = array_of(resolve(x)), spec_of(x).size
    if data is None or size < NATIVE_FROM or data.flags.c_contiguous or prod(shape) != size:
        return x
    from pullback.ir.views import Buffer, View

    strides = tuple(stride // x.dtype.itemsize for stride in data.strides)
    return x if View(Buffer(0), x.dtype, x.shape, strides).reshape(shape) else apply(COPY, x)


def transposed(x: Tensor, order: Sequence[int]) -> Tensor:
    return x if list(order) == sorted(order) else apply(TRANSPOSE, x, order=tuple(order))


def swap_last_axes(x: Tensor) -> Tensor:
    """`x` with its last two axes exchanged."""
    return dispatch(TRANSPOSE, (x,), {"order": _last_axes_swapped(spec_of(x).ndim)})[0]


@cache
def _last_axes_swapped(ndim: int) -> Shape:
    return (*range(ndim - 2), ndim - 1, ndim - 2)


def expanded(x: Tensor, shape: Shape) -> Tensor:
    return x if spec_of(x).shape == shape else apply(BROADCAST, x, shape=shape)


def filled(spec: Spec, value: float) -> Tensor:
    """A constant that takes no memory."""
    return apply(BROADCAST, literal(value, spec.dtype, spec.device), shape=spec.shape)


def with_rank(x: Tensor, ndim: int) -> Tensor:
    """A batched `x` with axes of size 1 after its first, so that `ndim` axes follow that."""
    return reshaped(x, (x.shape[0], *[1] * (ndim + 1 - x.ndim), *x.shape[1:]))


def rank_aligned(batched: Sequence[bool], operands: Sequence[Tensor]) -> list[Tensor]:
    """The operands of a batching rule that broadcasts, with the batch axis before all others."""
    pairs = list(zip(operands, batched, strict=True))
    ndim = max(x.ndim - has_axis for x, has_axis in pairs)
    return [with_rank(x, ndim) if has_axis else x for x, has_axis in pairs]


def all_batched(size: int, batched: Sequence[bool], operands: Sequence[Tensor]) -> list[Tensor]:
    """The operands of a batching rule, with the batch axis given to those that lack it."""
    pairs = zip(operands, batched, strict=True)
    return [x if has_axis else expanded(x, (size, *x.shape)) for x, has_axis in pairs]
