"""Cutting regular pieces out of tensors, and putting pieces together."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from typing import Any

from pullback.core.dispatch import apply, apply_many, as_view_of
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Axes, Tensor, TensorLike
from pullback.ir.dtypes import working
from pullback.ir.views import Bounds, Shape, View
from pullback.ops.operands import ShapeLike, as_axes, as_axis, as_ints, as_tensor
from pullback.ops.promotion import promote
from pullback.ops.shapes.movement import Movement, all_batched, filled, reshaped
from pullback.ops.shapes.writes import IndexedWrite, apart_from


def whole(shape: Shape) -> Bounds:
    return tuple([(0, size, 1) for size in shape])


@lru_cache(1024)
def _key(bounds: Bounds) -> tuple[Any, ...]:
    stops = [first + count * step for first, count, step in bounds]
    pairs = zip(bounds, stops, strict=True)
    return (
        *(slice(first, stop if stop >= 0 else None, step) for (first, _, step), stop in pairs),
        ...,
    )


@lru_cache(64)
def _keys_of_pieces(sizes: Shape, axis: int) -> list[tuple[slice, ...]]:
    pieces = zip(accumulate(sizes), sizes, strict=True)
    return [(*[slice(None)] * axis, slice(stop - size, stop)) for stop, size in pieces]


def _shape_of(name: str, x: Spec, bounds: Bounds) -> Shape:
    fits = len(bounds) == x.ndim and all(
        step
        and count >= 0
        and first >= 0
        and (count == 0 or (first < size and 0 <= first + (count - 1) * step < size))
        for (first, count, step), size in zip(bounds, x.shape, strict=True)
    )
    if not fits:
        raise IndexError(f"{name}: the bounds {bounds} do not fit shape {x.shape}")
    return tuple(count for _, count, _ in bounds)


class Slice(Movement):
    accumulates = True

    def infer(self, x: Spec, *, bounds: Bounds) -> Spec:
        return x.like(_shape_of("slice", x, bounds))

    def twin(self, xp: Any, x: Any, *, bounds: Bounds) -> Any:
        return x[_key(bounds)]

    def view(self, x: View, *, bounds: Bounds) -> View:
        return x.slice(bounds)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        bounds = step.params["bounds"]
        if g.shape == step.specs[0].shape:  # It only flips, and flipping again undoes that.
            return [apply(self, g, bounds=bounds)]
        total = step.take_total(0)
        if total is None:
            return [apply(WRITE_SLICE, filled(step.specs[0], 0), g, bounds=bounds)]
        return [WRITE_SLICE.write(total, g, bounds=bounds, mode="add")]

    def batch(self, size: int, batched: Sequence[bool], x: Tensor, *, bounds: Bounds) -> Tensor:
        return apply(self, x, bounds=((0, size, 1), *bounds))


class WriteSlice(IndexedWrite):
    """`x` with `values` `"set"` in a slice, or with `"add"` added to it."""

    kernel = "portable.write_slice"

    @property
    def reader(self) -> Primitive:
        return SLICE

    def infer(
        self, x: Spec, values: Spec, *, bounds: Bounds, mode: str = "set", in_place: bool = False
    ) -> Spec:
        if values != x.like(_shape_of("write_slice", x, bounds)) or mode not in ("set", "add"):
            raise ValueError(f"write_slice: cannot {mode} {values} in the bounds {bounds} of {x}")
        return x

    def update(self, xp: Any, x: Any, values: Any, *, bounds: Bounds, mode: str = "set") -> None:
        key, wide = _key(bounds), working(x.dtype)
        if mode == "set":
            x[key] = values
        elif wide == x.dtype:
            x[key] += values
        else:
            x[key] = (x[key].astype(wide) + values.astype(wide)).astype(x.dtype)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        bounds, is_set = step.params["bounds"], step.params.get("mode") != "add"
        to_values = apply(SLICE, g, bounds=bounds) if step.needs[1] else None
        if not step.needs[0]:
            return [None, to_values]
        if to_values is not None:
            to_values = apart_from(g, to_values)
        to_x = self.write(g, filled(step.specs[1], 0), bounds=bounds) if is_set else g
        return [to_x, to_values]

    def batch(
        self, size: int, batched: Sequence[bool], *operands: Tensor, bounds: Bounds, **options: str
    ) -> Tensor:
        operands = tuple(all_batched(size, batched, operands))
        return apply(self, *operands, bounds=((0, size, 1), *bounds), **options)


class Split(Movement):
    """Consecutive pieces along an axis. Their gradients are joined in one step."""

    def infer(self, x: Spec, *, sizes: Shape, axis: int) -> list[Spec]:
        if sum(sizes) != x.shape[as_axis("split", axis, x.ndim)] or any(
            n < 0 for n in (*sizes, axis)
        ):
            raise ValueError(f"split: sizes {sizes} do not add up to axis {axis} of {x.shape}")
        return [x.like((*x.shape[:axis], size, *x.shape[axis + 1 :])) for size in sizes]

    def twin(self, xp: Any, x: Any, *, sizes: Shape, axis: int) -> Any:
        return [x[key] for key in _keys_of_pieces(sizes, axis)]

    def view(self, x: View, *, sizes: Shape, axis: int) -> list[View]:
        pieces = zip(accumulate(sizes), sizes, strict=True)
        return [x.narrow(axis, stop - size, size) for stop, size in pieces]

    def reverse(self, step: Step, gs: Sequence[Tensor | None]) -> list[Tensor]:
        pairs = zip(gs, step.call.results, strict=True)
        pieces = [filled(spec, 0) if g is None else g for g, spec in pairs]
        return [apply(CONCAT, *pieces, axis=step.params["axis"])]

    def batch(
        self, size: int, batched: Sequence[bool], x: Tensor, *, sizes: Shape, axis: int
    ) -> list[Tensor]:
        return apply_many(self, x, sizes=sizes, axis=axis + 1)


class Concat(Movement):
    kernel = "portable.concat"

    def infer(self, *pieces: Spec, axis: int) -> Spec:
        first = pieces[0]
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for piece in pieces:
            fits = 0 <= axis < piece.ndim and piece.dtype is first.dtype
            if not fits or (piece.shape[:axis], piece.shape[axis + 1 :]) != (before, after):
                raise ValueError(
                    f"concat: shapes may differ only along axis {axis}, "
                    f"got {first.shape} and {piece.shape}"
                )
        return first.like((*before, sum(piece.shape[axis] for piece in pieces), *after))

    def twin(self, xp: Any, *pieces: Any, axis: int) -> Any:
        return xp.concatenate(pieces, axis)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        axis = step.params["axis"]
        return apply_many(SPLIT, g, sizes=tuple(spec.shape[axis] for spec in step.specs), axis=axis)

    def batch(self, size: int, batched: Sequence[bool], *pieces: Tensor, axis: int) -> Tensor:
        return apply(self, *all_batched(size, batched, pieces), axis=axis + 1)


SLICE = Slice("slice")
WRITE_SLICE = WriteSlice("write_slice")
SPLIT = Split("split")
CONCAT = Concat("concat")


def narrow(x: Tensor, axis: int, first: int, count: int, step: int = 1) -> Tensor:
    """`count` elements along one axis."""
    bounds = list(whole(x.shape))
    bounds[axis] = (first, count, step)
    return apply(SLICE, x, bounds=tuple(bounds))


def flip(x: TensorLike, /, axis: Axes = None) -> Tensor:
    """The elements in reverse order along some axes, or all.

    >>> pb.flip(pb.arange(3))
    tensor([2, 1, 0])
    """
    x = as_tensor(x)
    axes = as_axes("flip", axis, x.ndim)
    sizes = enumerate(x.shape)
    bounds = tuple(
        (size - 1, size, -1) if size and at in axes else (0, size, 1) for at, size in sizes
    )
    return as_view_of(x, apply(SLICE, x, bounds=bounds))


def _pieces(name: str, arrays: Sequence[TensorLike]) -> list[Tensor]:
    if not isinstance(arrays, list | tuple):
        raise TypeError(f"{name}: needs a list or tuple of tensors, got {type(arrays).__name__}")
    if not arrays:
        raise ValueError(f"{name}: needs at least one tensor")
    return promote(*arrays)


def concat(arrays: Sequence[TensorLike], /, axis: int | None = 0) -> Tensor:
    """Tensors joined along an axis that they have. With None they are flattened first.

    >>> pb.concat([pb.arange(2), pb.arange(3)])
    tensor([0, 1, 0, 1, 2])
    """
    pieces = _pieces("concat", arrays)
    if axis is None:
        pieces, axis = [reshaped(piece, (piece.size,)) for piece in pieces], 0
    return apply(CONCAT, *pieces, axis=as_axis("concat", axis, pieces[0].ndim))


def stack(arrays: Sequence[TensorLike], /, axis: int = 0) -> Tensor:
    """Tensors of one shape joined along a new axis.

    >>> pb.stack([pb.ones(3), pb.zeros(3)], axis=1).shape
    (3, 2)
    """
    pieces = _pieces("stack", arrays)
    shape = pieces[0].shape
    for piece in pieces:
        if piece.shape != shape:
            raise ValueError(f"stack: needs tensors of one shape, got {shape} and {piece.shape}")
    at = as_axis("stack", axis, len(shape) + 1)
    return apply(
        CONCAT, *(reshaped(piece, (*shape[:at], 1, *shape[at:])) for piece in pieces), axis=at
    )


def split(x: TensorLike, /, sections: ShapeLike, axis: int = 0) -> list[Tensor]:
    """`x` cut into that many equal pieces, or at each of those positions.

    >>> pb.split(pb.arange(4), [1])
    [tensor([0]), tensor([1, 2, 3])]
    """
    x, cuts = as_tensor(x), as_ints("split", "sections", sections)
    axis = as_axis("split", axis, x.ndim)
    length = x.shape[axis]
    if not (isinstance(sections, Sequence) or getattr(sections, "ndim", 0) > 0):
        if cuts[0] <= 0 or length % cuts[0]:
            raise ValueError(f"split: cannot cut {length} elements into {sections} equal pieces")
        sizes = (length // cuts[0],) * cuts[0]
    else:
        stops = [*(max(cut + length, 0) if cut < 0 else min(cut, length) for cut in cuts), length]
        sizes = tuple(stop - start for start, stop in zip([0, *stops], stops, strict=False))
    return [as_view_of(x, piece) for piece in apply_many(SPLIT, x, sizes=sizes, axis=axis)]


def unstack(x: TensorLike, /, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices of `x` along an axis, without that axis.

    >>> pb.unstack(pb.arange(2))
    (tensor(0), tensor(1))
    """
    x = as_tensor(x)
    axis = as_axis("unstack", axis, x.ndim)
    pieces = apply_many(SPLIT, x, sizes=(1,) * x.shape[axis], axis=axis) if x.shape[axis] else []
    shape = (*x.shape[:axis], *x.shape[axis + 1 :])
    return tuple(as_view_of(x, reshaped(piece, shape)) for piece in pieces)
