"""Training one model on many ranks, each with its own share of every batch."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakKeyDictionary
from zlib import crc32

from pullback.autodiff.listeners import listeners
from pullback.core.dispatch import apply_many
from pullback.core.handles import spec_of
from pullback.core.tensor import Tensor, resolve
from pullback.distributed.collectives import broadcast, summed
from pullback.distributed.world import size
from pullback.ir.dtypes import working
from pullback.ops.shapes.movement import filled, reshaped
from pullback.ops.shapes.slicing import SPLIT, concat
from pullback.ops.values.conversion import cast
from pullback.optim.groups import Group
from pullback.optim.optimizer import Optimizer

BUCKET_BYTES = 25 << 20


class _Averager:
    """Listens to `backward`, and replaces the parameters' gradients by their means."""

    def __init__(self, groups: Sequence[Group], bucket_bytes: int, fill_unused: bool) -> None:
        self._groups, self._bucket_bytes, self._fill_unused = groups, bucket_bytes, fill_unused

    def __call__(self, reached: Sequence[Tensor]) -> None:
        parameters = [resolve(each) for group in self._groups for each in group.params]
        if {id(leaf) for leaf in reached}.isdisjoint(map(id, parameters)):
            return
        grads = {}
        for at, parameter in enumerate(parameters):
            if (grad := parameter.grad) is not None:
                grads[at] = grad
            elif self._fill_unused and parameter.requires_grad:
                grads[at] = filled(spec_of(parameter), 0)
        purpose = f"averaging {len(grads)} gradients (set {crc32(str([*grads]).encode()):08x})"
        means: dict[int, Tensor] = {}
        for bucket in self._buckets(grads):
            means |= zip(bucket, _means([grads[at] for at in bucket], purpose), strict=True)
        for at, mean in means.items():
            parameters[at].grad = mean

    def _buckets(self, grads: dict[int, Tensor]) -> Iterator[list[int]]:
        """Gradients that travel together. One that is larger than a bucket goes alone."""
        filling: dict[Any, tuple[list[int], int]] = {}
        for at, grad in grads.items():
            dtype = working(grad.dtype)
            kind, own = (dtype, grad.device), grad.size * dtype.itemsize
            bucket, held = filling.get(kind, ([], 0))
            if bucket and held + own > self._bucket_bytes:
                yield bucket
                bucket, held = [], 0
            bucket.append(at)
            filling[kind] = bucket, held + own
        yield from (bucket for bucket, _ in filling.values())


def _means(grads: Sequence[Tensor], purpose: str) -> list[Tensor]:
    flat = [reshaped(cast(grad, working(grad.dtype)), (grad.size,)) for grad in grads]
    total = summed(concat(flat) if len(flat) > 1 else flat[0], purpose)
    pieces = apply_many(SPLIT, total, sizes=tuple(grad.size for grad in grads), axis=0)
    return [
        cast(reshaped(piece, grad.shape) / size(), grad.dtype)
        for piece, grad in zip(pieces, grads, strict=True)
    ]


_averagers: WeakKeyDictionary[Optimizer, _Averager] = WeakKeyDictionary()
"""Averaging lasts as long as the optimizer does, whether or not its wrapper is kept."""


class DataParallel:
    """Stands in for `optimizer`, and keeps its parameters the same on every rank.

    All ranks start from rank 0's parameters and optimizer state. By the time `backward` returns,
    each `.grad` is the mean over the ranks, so clipping it works as in one process.

    Gradients travel in buckets of about `bucket_bytes`. The ranks must use the same parameters in a
    step, unless `fill_unused` counts a missing gradient as zeros.

    >>> weight = pb.nn.Parameter(1.0)
    >>> optimizer = pb.distributed.DataParallel(pb.optim.SGD([weight], lr=0.25))
    >>> _ = weight.square().backward()
    >>> optimizer.step()
    >>> weight.item()
    0.5
    """

    def __init__(
        self, optimizer: Optimizer, *, bucket_bytes: int = BUCKET_BYTES, fill_unused: bool = False
    ) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"DataParallel: needs an optimizer, got a {type(optimizer).__name__}")
        self.optimizer = optimizer
        self._averager = _Averager(optimizer.param_groups, bucket_bytes, fill_unused)
        if optimizer in _averagers:
            raise ValueError("DataParallel: this optimizer already has one. Use that")
        parameters = [each for group in optimizer.param_groups for each in group.params]
        _start_alike([*parameters, *optimizer.tensors().values()])
        _averagers[optimizer] = self._averager
        if size() > 1 or fill_unused:
            listeners.add(self._averager)

    def no_sync(self) -> AbstractContextManager[None]:
        """A block whose gradients only add up here. The next `backward` averages their sum."""
        return listeners.without(self._averager)

    def add_param_group(self, given: Any) -> None:
        """Trains more parameters from now on, starting from rank 0's."""
        self.optimizer.add_param_group(given)
        _start_alike(self.optimizer.param_groups[-1].params)

    @property
    def lr(self) -> float:
        return self.optimizer.lr

    @lr.setter
    def lr(self, lr: float | Tensor) -> None:
        self.optimizer.lr = lr

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "optimizer"), name)


def _start_alike(tensors: Sequence[Tensor]) -> None:
    for tensor in tensors:
        tensor.set(broadcast(tensor.detach()))
