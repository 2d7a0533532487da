"""Operations that every rank takes part in. They run on the host, eagerly or as a plan's step."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

from pullback.core.devices import device as device_named
from pullback.core.dispatch import apply
from pullback.core.handles import spec_of
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor, TensorLike
from pullback.distributed.world import World, rank, size, world
from pullback.ir.dtypes import INEXACT, REAL, working
from pullback.ops.elementwise.logic import where
from pullback.ops.operands import as_tensor
from pullback.ops.reductions.basic import total_dtype
from pullback.ops.shapes.movement import filled
from pullback.ops.values.conversion import cast


class Collective(Primitive):
    has_effects = True

    def infer(self, x: Spec, **params: Any) -> Spec:
        return x

    def exchange(self, *arguments: Any, **params: Any) -> Any:
        """`exchange(world, array, **params)`: the result, for an array on the host."""
        raise NotImplementedError

    def twin(self, xp: Any, x: Any, *, device: str, **params: Any) -> Any:
        joined, backend = world(), device_named(device).backend
        if joined is None:
            return x
        return backend.from_host(self.exchange(joined, backend.to_host(x), **params))

    def batch(self, size: int, batched: Sequence[bool], x: Tensor, **params: Any) -> Tensor:
        return apply(self, x, **params)


class AllReduce(Collective):
    """`purpose` names the call in messages, and the ranks must agree on it."""

    def exchange(self, joined: World, array: Any, *, op: str, purpose: str) -> Any:
        return joined.all_reduce(array, op, purpose)

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        total = summed(g, f"the gradient of {step.params['purpose']}")
        if step.params["op"] == "sum":
            return [total]
        wins = step.operands[0] == step.results[0]
        return [where(wins, total / summed(cast(wins, g.dtype), "counting ties"), 0)]


class Broadcast(Collective):
    moves_data = True

    def exchange(self, joined: World, array: Any, *, root: int) -> Any:
        return joined.broadcast(array, root)

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return ()

    def reverse(self, step: Step, g: Tensor) -> list[Tensor]:
        # Every rank's gradient reads the sum, or else a plan would drop its part in it.
        is_root = filled(spec_of(g).like(()), rank() == step.params["root"]) != 0
        return [where(is_root, summed(g, "the gradient of broadcast"), 0)]


ALL_REDUCE = AllReduce("all_reduce")
BROADCAST_FROM = Broadcast("broadcast_from_rank")


def summed(x: Tensor, purpose: str) -> Tensor:
    return apply(ALL_REDUCE, x, op="sum", purpose=purpose, device=str(x.device))


def all_reduce(x: TensorLike, op: Literal["sum", "mean", "max", "min"] = "sum") -> Tensor:
    """The ranks' tensors combined element by element. Every rank gets the same new tensor.

    Half precision is combined in float32, and integers are summed in 64 bits. The gradient is that
    of the sum of all ranks' losses.

    >>> pb.distributed.all_reduce(pb.tensor([1.0, 2.0]), "mean")
    tensor([1., 2.])
    """
    x, purpose = as_tensor(x), f"all_reduce ({op})"
    world()  # Joining changes the random state, which a plan that is running must not see.
    if op in ("max", "min"):
        if x.dtype not in REAL:
            raise TypeError(f"all_reduce: {op} needs real numbers, got {x.dtype}")
        extreme = apply(ALL_REDUCE, x, op=op, purpose=purpose, device=str(x.device))
        if x.dtype not in INEXACT:
            return extreme
        # MPI leaves open what a NaN does to a comparison.
        return where(summed(cast(x != x, x.dtype), purpose) > 0, float("nan"), extreme)
    if op not in ("sum", "mean"):
        raise ValueError(f'all_reduce: op must be "sum", "mean", "max" or "min", got {op!r}')
    wide = working(x.dtype) if x.dtype in INEXACT else total_dtype(x.dtype)
    total = summed(cast(x, wide), purpose)
    result = total / size() if op == "mean" else total
    return cast(result, x.dtype) if x.dtype in INEXACT else result


def broadcast(x: TensorLike, root: int = 0) -> Tensor:
    """The tensor that rank `root` gives. The others give one of the same shape and dtype.

    >>> pb.distributed.broadcast(pb.tensor([1, 2]))
    tensor([1, 2])
    """
    x = as_tensor(x)
    if not 0 <= operator.index(root) < size():
        raise ValueError(f"broadcast: the root must be a rank below {size()}, got {root}")
    return apply(BROADCAST_FROM, x, root=int(root), device=str(x.device))
