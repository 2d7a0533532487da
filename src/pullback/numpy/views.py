"""The functions that give views in NumPy. A write into one raises, as it does for any view."""

from typing import Any

import pullback as pb
from pullback.core.tensor import Tensor
from pullback.numpy.conventions import choice, in_float64, not_covered
from pullback.numpy.creation import with_ndim
from pullback.ops.operands import as_axes, as_axis, as_ints, as_tensor, as_tensors


@in_float64
def reshape(a: Any, /, shape: Any, order: Any = "C", *, copy: bool | None = None) -> Tensor:
    x = as_tensor(a)
    if order in ("A", "K"):
        raise not_covered("reshape", "an order that depends on the layout in memory")
    choice("reshape", "the order", order, ("C", "F", None))
    if order == "F":
        result = x.T.reshape(as_ints("reshape", "the shape", shape)[::-1]).T
        return result.copy() if copy else result
    return pb.reshape(x, shape, copy=copy)


@in_float64
def ravel(a: Any, order: Any = "C") -> Tensor:
    return reshape(a, -1, order)


@in_float64
def transpose(a: Any, axes: Any = None) -> Tensor:
    return as_tensor(a).T if axes is None else pb.permute_dims(a, axes)


permute_dims = transpose


@in_float64
def matrix_transpose(x: Any, /) -> Tensor:
    return pb.matrix_transpose(x)


@in_float64
def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    return pb.swapaxes(a, axis1, axis2)


@in_float64
def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    return pb.moveaxis(a, source, destination)


@in_float64
def rollaxis(a: Any, axis: int, start: int = 0) -> Tensor:
    x = as_tensor(a)
    axis = as_axis("rollaxis", axis, x.ndim)
    start = start if start == x.ndim else as_axis("rollaxis", start, x.ndim)
    return pb.moveaxis(x, axis, start - (axis < start))


@in_float64
def squeeze(a: Any, axis: Any = None) -> Tensor:
    return pb.squeeze(a, axis)


@in_float64
def expand_dims(a: Any, axis: Any) -> Tensor:
    return pb.expand_dims(a, axis)


def _one_or_all(results: list[Tensor]) -> Any:
    return results[0] if len(results) == 1 else tuple(results)


@in_float64
def atleast_1d(*arys: Any) -> Any:
    return _one_or_all([with_ndim(1, a) for a in arys])


@in_float64
def atleast_2d(*arys: Any) -> Any:
    return _one_or_all([with_ndim(2, a) for a in arys])


@in_float64
def atleast_3d(*arys: Any) -> Any:
    matrices = [with_ndim(2, a) for a in arys]
    return _one_or_all([x[..., None] if x.ndim == 2 else x for x in matrices])


@in_float64
def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Tensor:
    return pb.broadcast_to(array, shape)


@in_float64
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Tensor, ...]:
    return tuple(pb.broadcast_arrays(*as_tensors(*args)))


@in_float64
def flip(m: Any, axis: Any = None) -> Tensor:
    return pb.flip(m, axis)


@in_float64
def fliplr(m: Any) -> Tensor:
    return pb.flip(m, 1)


@in_float64
def flipud(m: Any) -> Tensor:
    return pb.flip(m, 0)


@in_float64
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Tensor:
    x = as_tensor(m)[...]
    first, second = as_axes("rot90", axes, x.ndim)
    for _ in range(k % 4):
        x = pb.flip(x, second).swapaxes(first, second)
    return x


@in_float64
def real(val: Any) -> Tensor:
    return pb.real(val)


@in_float64
def imag(val: Any) -> Tensor:
    return pb.imag(val)


@in_float64
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return pb.linalg.diagonal(pb.moveaxis(a, (axis1, axis2), (-2, -1)), offset)


@in_float64
def diag(v: Any, k: int = 0) -> Tensor:
    return pb.diag(v, k)


@in_float64
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    return pb.unstack(x, axis)


@in_float64
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x = as_tensor(ary)
    if (
        not isinstance(indices_or_sections, list | tuple)
        and not as_tensor(indices_or_sections).ndim
    ):
        return pb.split(x, int(indices_or_sections), axis)
    return array_split(x, indices_or_sections, axis)


@in_float64
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    x, cuts = as_tensor(ary), indices_or_sections
    axis = as_axis("array_split", axis, x.ndim)
    if not isinstance(cuts, list | tuple) and not as_tensor(cuts).ndim:
        if cuts < 1:
            raise ValueError(f"array_split: needs at least one section, got {cuts}")
        size, longer = divmod(x.shape[axis], int(cuts))
        cuts = [at * size + min(at, longer) for at in range(1, int(cuts))]
    spans = zip([0, *cuts], [*cuts, None], strict=True)
    return [x[(*[slice(None)] * axis, slice(start, stop))] for start, stop in spans]


@in_float64
def vsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    as_axis("vsplit", 1, as_tensor(ary).ndim)
    return split(ary, indices_or_sections, 0)


@in_float64
def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, 1 if as_tensor(ary).ndim > 1 else 0)


@in_float64
def dsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, 2)


@in_float64
def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Tensor:
    x, sides = as_tensor(filt), trim.lower()
    choice("trim_zeros", "trim", sides, ("fb", "bf", "f", "b"))
    key, places = [slice(None)] * x.ndim, pb.nonzero(x)
    for at in as_axes("trim_zeros", axis, x.ndim):
        kept = places[at].tolist()
        first, stop = min(kept, default=0), max(kept, default=-1) + 1
        key[at] = slice(first if "f" in sides else 0, stop if "b" in sides or not kept else None)
    return x[tuple(key)]
