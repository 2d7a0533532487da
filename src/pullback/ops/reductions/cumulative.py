"""Running sums and products, and differences between neighbours."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.dtypes import DTypeLike, as_dtype
from pullback.core.handles import spec_of
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.dtypes import bool_, widest
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.ops.operands import as_axis, as_shape, as_tensor, device_of
from pullback.ops.promotion import promote
from pullback.ops.reductions.basic import ABSORBING_PRODUCT, kept_shape, total_dtype
from pullback.ops.shapes.movement import expanded, filled
from pullback.ops.shapes.slicing import concat, flip, narrow
from pullback.ops.values.conversion import astype, cast


class Running(Primitive):
    """Its name is the NumPy function."""

    kernel = "indexing.running"
    is_precise = True

    @property
    def kind(self) -> str:
        """The reduction whose partial results it gives."""
        return self.name.removeprefix("cum")

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        return 4 * operands[0].size

    def launch(self, *arguments: Any, **params: Any) -> None:
        super().launch(*arguments, kind=self.kind, **params)

    def infer(self, x: Spec, *, axis: int) -> Spec:
        return x

    def twin(self, xp: Any, x: Any, *, axis: int) -> Any:
        return getattr(xp, self.name)(x, axis, dtype=x.dtype)

    def batch(self, size: int, batched: Sequence[bool], x: Tensor, *, axis: int) -> Tensor:
        return apply(self, x, axis=axis + 1)


class RunningSum(Running):
    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return ()

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        axis = step.params["axis"]
        return [flip(apply(self, flip(g, axis), axis=axis), axis)]


class RunningProduct(Running):
    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return (0,)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        """Solves `total[i] = g[i] + x[i + 1] * total[i + 1]` by doubling, and never divides.

        A run of factors can overflow although every running product is ordinary, so this works in
        double precision, and a zero cancels whatever it meets.
        """
        axis, times = step.params["axis"], partial(apply, ABSORBING_PRODUCT)
        x, total = conjugated(cast(step.operands[0], widest(g.dtype))), cast(g, widest(g.dtype))
        factor, reach = _shifted(x, axis, 1, 0), 1
        while reach < x.shape[axis]:
            total = total + times(_shifted(total, axis, reach, 0), factor)
            factor, reach = times(factor, _shifted(factor, axis, reach, 1)), 2 * reach
        before = _starting_with(1, apply(self, x, axis=axis), axis)
        return [times(total, narrow(before, axis, 0, x.shape[axis]))]


def _shifted(x: Tensor, axis: int, distance: int, fill: int) -> Tensor:
    """`x[i + distance]` along `axis`, and `fill` beyond the end."""
    distance = min(distance, x.shape[axis])
    end = filled(spec_of(x).like((*x.shape[:axis], distance, *x.shape[axis + 1 :])), fill)
    return concat([narrow(x, axis, distance, x.shape[axis] - distance), end], axis)


def _starting_with(value: int, x: Tensor, axis: int) -> Tensor:
    return concat([filled(spec_of(x).like(kept_shape(x.shape, [axis])), value), x], axis)


CUMSUM = RunningSum("cumsum")
CUMPROD = RunningProduct("cumprod")


def _run(
    name: str, x: TensorLike, axis: int | None, dtype: DTypeLike | None, include_initial: bool
) -> Tensor:
    x = as_tensor(x)
    if axis is None and x.ndim > 1:
        raise ValueError(f"{name}: needs an axis for shape {x.shape}. Give one, or flatten()")
    x, axis = (x.flatten(), 0) if axis is None else (x, as_axis(name, axis, x.ndim))
    primitive, initial = (CUMSUM, 0) if name == "cumulative_sum" else (CUMPROD, 1)
    total = total_dtype(x.dtype) if dtype is None else as_dtype(dtype)
    result = apply(primitive, astype(x, total), axis=axis)
    return _starting_with(initial, result, axis) if include_initial else result


def cumulative_sum(
    x: TensorLike,
    /,
    axis: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running sum along an axis. `include_initial` puts a 0 first.

    >>> pb.cumulative_sum(pb.tensor([1, 2, 3]))
    tensor([1, 3, 6])
    """
    return _run("cumulative_sum", x, axis, dtype, include_initial)


def cumulative_prod(
    x: TensorLike,
    /,
    axis: int | None = None,
    *,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running product along an axis. `include_initial` puts a 1 first.

    >>> pb.cumulative_prod(pb.tensor([2, 3, 4]))
    tensor([ 2,  6, 24])
    """
    return _run("cumulative_prod", x, axis, dtype, include_initial)


def diff(
    x: TensorLike,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: TensorLike | None = None,
    append: TensorLike | None = None,
) -> Tensor:
    """Each element less the one before it, `n` times over, after joining on the ends given.

    With `n=0` it is `x` itself, without the ends.

    >>> pb.diff(pb.tensor([1, 4, 9]))
    tensor([3, 5])
    """
    x = as_tensor(x, device_of(prepend, append))
    axis, (count,) = as_axis("diff", axis, x.ndim), as_shape("diff", n)
    edge = kept_shape(x.shape, [axis])
    pieces = promote(*(piece for piece in (prepend, x, append) if piece is not None))
    if count and len(pieces) > 1:
        x = concat([piece if piece.ndim else expanded(piece, edge) for piece in pieces], axis)
    for _ in range(min(count, x.shape[axis])):
        later, earlier = (narrow(x, axis, first, x.shape[axis] - 1) for first in (1, 0))
        x = later != earlier if x.dtype is bool_ else later - earlier
    return astype(x, x.dtype)
