"""Where a distribution's random numbers come from."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import pullback as pb
from pullback.core.devices import Device
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import DType, float16, float64, working
from pullback.ir.views import Shape
from pullback.ops.shapes.movement import expanded
from pullback.ops.values.conversion import cast, detach
from pullback.random.distributions import stream_for
from pullback.random.streams import Stream
from pullback.special.iterated import on_each, remembered

Sampler = Callable[..., Tensor]
"""`sampler(source, *parameters)` makes one draw, in float64, from scalars."""


class Source(NamedTuple):
    """Random numbers of one shape, in at least single precision."""

    shape: Shape
    dtype: DType
    device: Device
    generator: Stream | None

    def _options(self) -> dict[str, Any]:
        return {"dtype": working(self.dtype), "device": self.device, "generator": self.generator}

    def uniform(self) -> Tensor:
        """Never 0 or 1."""
        unit = pb.random.uniform(self.shape, **self._options())
        return pb.maximum(unit, pb.finfo(unit).eps / 4)

    def normal(self) -> Tensor:
        return pb.random.normal(self.shape, **self._options())

    def in_double(self, *parameters: Tensor) -> tuple["Source", list[Tensor]]:
        """The source and the parameters, without their gradients, for a sampler's own work."""
        return self._replace(dtype=float64), [cast(detach(x), float64) for x in parameters]

    def each_by(self, sampler: Sampler, *parameters: Tensor) -> Tensor:
        """A draw for each element, in float64 and with no gradient."""
        stream = stream_for(self.generator, self.device)
        operands = [stream.state, *self.in_double(*parameters)[1]]
        draws, state = remembered(_draws_and_state, (sampler, self.shape), operands)
        stream.state.set(state)
        return draws


def kept_positive(draws: Tensor, dtype: DType, *, below_one: bool = False) -> Tensor:
    """Keeps draws from rounding to an end of their range, where the density may be infinite."""
    limits = pb.finfo(dtype)
    # Only in float16 are the subnormal numbers of everyday sizes: up to 6e-5.
    lowest = limits.smallest_normal * (limits.eps if dtype is float16 else 1)
    highest = 1 - limits.eps / 2 if below_one else limits.max
    return pb.clip(cast(draws, dtype), lowest, highest)


def _draws_and_state(
    sampler: Sampler, shape: Shape, state: Tensor, *parameters: Tensor
) -> list[Tensor]:
    stream = Stream(0, state.device)
    stream.state = state
    for_one = partial(sampler, Source((), float64, state.device, stream))
    return [on_each(for_one, [expanded(x, shape) for x in parameters]), stream.state]
