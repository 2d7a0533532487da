"""Streams of random bits, whose state is a tensor."""

import operator
import os
from functools import cache
from math import prod

import numpy as np

from pullback.core.arrays import from_array
from pullback.core.devices import CPU, Device, DeviceLike, device_or_cpu
from pullback.core.dispatch import apply
from pullback.core.handles import node_of, spec_of
from pullback.core.modes import switched
from pullback.core.tensor import Tensor, TensorLike, constant
from pullback.ir.dtypes import uint64
from pullback.ir.views import Shape
from pullback.ops.shapes.movement import reshaped
from pullback.ops.values.conversion import asarray, detach
from pullback.random.philox import PHILOX, WORDS_PER_BLOCK

_DRAWS_PER_RANK = 1 << 44


@cache
def _one_draw(device: Device) -> Tensor:
    with switched(recording=None):
        return constant(node_of(from_array(np.array([0, 1], uint64), device)))


def _first_state(seed: int | None, device: Device) -> Tensor:
    try:
        number = int.from_bytes(os.urandom(8)) if seed is None else operator.index(seed)
    except TypeError:
        raise TypeError(f"seed: needs an integer, got {seed!r}") from None
    if not -(1 << 63) <= number < 1 << 64:
        raise ValueError(f"seed: needs an integer that fits 64 bits, got {number}")
    return from_array(np.array([number % (1 << 64), 0], uint64), device)


class Stream:
    """Random bits on one device. `state` holds the seed and the number of draws so far."""

    rank: int | None = None
    """If it is set, the high bits of that number hold it, so that no two ranks draw alike."""

    def __init__(self, seed: int | None = None, device: DeviceLike | None = None) -> None:
        self.state = _first_state(seed, device_or_cpu(device))

    def seed(self, seed: int) -> None:
        """Starts again from `seed`."""
        self.set_state(_first_state(seed, self.state.device))

    def get_state(self) -> Tensor:
        """A snapshot for `set_state`."""
        return detach(self.state)

    def set_state(self, state: TensorLike) -> None:
        """Goes on from where `get_state` was called."""
        given = asarray(state, device=self.state.device, copy=True)
        if given.shape != (2,) or given.dtype is not uint64:
            raise ValueError(
                "set_state: needs the two uint64 numbers that get_state returns, "
                f"got {spec_of(given)}"
            )
        if self.rank is not None:
            given[1] = given[1] % _DRAWS_PER_RANK + self.rank * _DRAWS_PER_RANK
        self.state.set(given)

    def advance(self) -> None:
        """Counts one draw."""
        self.state.set(self.state + _one_draw(self.state.device))

    def words(self, shape: Shape) -> Tensor:
        """Uniform uint32 numbers. This is one draw, whatever the shape."""
        count = prod(shape)
        blocks = apply(PHILOX, self.state, blocks=(-(-count // WORDS_PER_BLOCK),))
        self.advance()
        if blocks.size > count:
            blocks = reshaped(blocks, (blocks.size,))[:count]
        return reshaped(blocks, shape)


with switched(recording=None):  # The first use, and so this import, may be inside a recording.
    _defaults = {CPU: Stream()}


_forks = 0
"""How many children this process has forked since it was seeded."""


def _count_fork() -> None:
    global _forks
    _forks += 1


def _branch_off() -> None:
    """Gives a forked child a seed of its own, which is repeatable if its parent's was."""
    state = _defaults[CPU].state
    with switched(recording=None):
        inherited, draws = state.tolist()
        own = hash((inherited, draws, _forks)) % (1 << 64)
        state.set(from_array(np.array([own, draws], uint64), CPU))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork, after_in_child=_branch_off)


def default_stream(device: DeviceLike | None) -> Stream:
    """Each device has its own, so that a draw on a GPU never waits for the host."""
    place = device_or_cpu(device)
    if place not in _defaults:
        with switched(recording=None):
            _defaults[place] = Stream(_defaults[CPU].state.tolist()[0], place)
            set_rank(_defaults[CPU].rank)
    return _defaults[place]


def set_rank(rank: int | None) -> None:
    """From now on the default streams differ from other ranks', whatever their seeds."""
    with switched(recording=None):
        for stream in _defaults.values():
            stream.rank = rank
            stream.set_state(stream.state)


def seed(seed: int) -> None:
    """Makes all that follows repeatable: `pb.random`, new layers and dropout, on every device.

    >>> pb.seed(7)
    >>> first = pb.random.uniform(3)
    >>> pb.seed(7)
    >>> bool((pb.random.uniform(3) == first).all())
    True
    """
    global _forks
    for stream in _defaults.values():
        stream.seed(seed)
    _forks = 0


def get_state(device: DeviceLike | None = None) -> Tensor:
    """Where a device's random numbers have got to: the seed, and the number of draws since.

    >>> pb.seed(7)
    >>> _ = pb.random.normal(100)
    >>> pb.random.get_state().tolist()
    [7, 1]
    """
    return default_stream(device).get_state()


def set_state(state: TensorLike, device: DeviceLike | None = None) -> None:
    """Puts a device's random numbers back to where `get_state` found them.

    >>> state, first = pb.random.get_state(), pb.random.uniform(())
    >>> pb.random.set_state(state)
    >>> bool(pb.random.uniform(()) == first)
    True
    """
    default_stream(device).set_state(state)
