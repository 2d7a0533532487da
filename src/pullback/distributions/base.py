"""What all distributions share: parameters, shapes, and the checks of both."""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from math import inf
from typing import Any, Self

import numpy as np

import pullback as pb
from pullback.core.devices import Device
from pullback.core.tensor import Tensor, TensorLike
from pullback.distributions import constraints
from pullback.distributions.constraints import Constraint
from pullback.distributions.source import Source
from pullback.ir.dtypes import FLOAT, DType, float64
from pullback.ir.views import Shape
from pullback.ops.operands import ShapeLike, as_shape, common_shape
from pullback.ops.shapes.movement import expanded
from pullback.ops.values.checks import checked
from pullback.ops.values.conversion import cast, detach
from pullback.random.streams import Stream
from pullback.special.precision import real_operands

ENTROPY_SERIES_FROM = 1000
"""From this shape upwards the terms of an entropy cancel, and four of its series are enough."""


def precisely(formula: Callable[..., Tensor], *operands: Tensor) -> Tensor:
    """`formula` in float64, for one whose terms are far larger than their sum."""
    return cast(formula(*(cast(x, float64) for x in operands)), pb.result_type(*operands))


def with_double_parameters(formula: Callable[..., Tensor], *distributions: Distribution) -> Tensor:
    """`formula` of distributions in float64, for one whose steps leave a narrower range."""
    dtype = pb.result_type(*(each.dtype for each in distributions))
    widened = [each._widened() for each in distributions]
    if not any(each.dtype is float64 for each in widened):
        return formula(*distributions)  # A subclass may keep its parameters to itself.
    return cast(formula(*widened), dtype)


def weighted(weight: Tensor, logarithm: Tensor) -> Tensor:
    """Their product, in which an outcome that never happens counts for 0."""
    return weight * pb.where((weight == 0) & ~pb.isfinite(logarithm), 0, logarithm)


class Parameter:
    """Declares a parameter and its domain. Reading it gives it the distribution's batch shape.

    If the distribution was given another parameter in its place, `otherwise` computes this one.
    """

    def __init__(
        self, constraint: Constraint, otherwise: Callable[[Any], Tensor] | None = None
    ) -> None:
        self.constraint, self._otherwise = constraint, otherwise

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Distribution | None, owner: type) -> Tensor:
        if instance is None:
            return self  # type: ignore[return-value]
        if self._otherwise is not None and self._name not in instance.given:
            return self._otherwise(instance)
        value = instance.given[self._name]
        event = value.shape[value.ndim - self.constraint.event_dim :]
        return expanded(value, instance.batch_shape + event)

    def __set__(self, instance: Distribution, value: Tensor) -> None:
        raise AttributeError(f"{self._name} cannot be replaced. Make a new distribution")


class Distribution:
    """A batch of distributions, of `batch_shape`, whose values each have `event_shape`.

    Parameters and values outside their domains raise `ValueError`, compiled too. With
    `validate_args=False` parameters are not checked, and such values have a `log_prob` of `-inf`,
    except that a fraction between two counts goes into the formula.

    >>> normal = pb.distributions.Normal(pb.zeros(3), 1.0)
    >>> normal.batch_shape, normal.sample(5).shape
    ((3,), (5, 3))
    """

    has_rsample = True
    has_enumerate_support = False
    batch_shape: Shape
    event_shape: Shape
    dtype: DType
    device: Device

    def __init__(
        self,
        batch_shape: Shape = (),
        event_shape: Shape = (),
        validate_args: bool | None = None,
        **parameters: TensorLike,
    ) -> None:
        self.batch_shape, self.event_shape = tuple(batch_shape), tuple(event_shape)
        self.validate_args = validate_args is None or bool(validate_args)
        self.given: dict[str, Tensor] = {}
        self.dtype, self.device = pb.get_default_dtype(), pb.device("cpu")
        are_numbers = all(isinstance(value, int | float) for value in parameters.values())
        self._numbers = parameters if are_numbers else {}
        if parameters:
            values = real_operands(self._name, *parameters.values())
            self.dtype, self.device = values[0].dtype, values[0].device
            for name, value in zip(parameters, values, strict=True):
                self._take(name, value)

    def _take(self, name: str, value: Tensor) -> None:
        constraint: Constraint = getattr(type(self), name).constraint
        axes = value.ndim - constraint.event_dim
        event = value.shape[axes:]
        if axes < 0 or any(size == 0 or size != event[0] for size in event):
            kind = "vector" if constraint.event_dim == 1 else "square matrix"
            raise ValueError(f"{self._name}: {name} must be a {kind}, got shape {value.shape}")
        self.batch_shape = common_shape(self._name, [self.batch_shape, value.shape[:axes]])
        self.given[name] = self._within(name, value, constraint)

    @property
    def _name(self) -> str:
        return type(self).__name__

    def _within(self, name: str, value: Tensor, constraint: Constraint) -> Tensor:
        if not self.validate_args:
            return value
        message = f"{self._name}: {name} must be {constraint.description}"
        return checked(value, constraint.check(value), message)

    def _one_of(self, **choices: TensorLike | None) -> dict[str, TensorLike]:
        chosen = {name: value for name, value in choices.items() if value is not None}
        if len(chosen) != 1:
            raise ValueError(f"{self._name}: needs exactly one of {', '.join(choices)}")
        return chosen

    def _beside(self, value: TensorLike) -> Self:
        """Itself, with any Python numbers on the device of `value`, and in float64 if it is."""
        if not self._numbers or not isinstance(value, Tensor | np.ndarray):
            return self
        dtype = float64 if value.dtype == float64 else self.dtype
        device = value.device if isinstance(value, Tensor) else self.device
        if dtype is self.dtype and device is self.device:
            return self
        moved = copy(self)
        moved.dtype, moved.device, moved.given = dtype, device, {}
        for name, number in self._numbers.items():
            moved._take(name, pb.tensor(number, dtype, device))
        return moved

    def _widened(self) -> Self:
        """Itself, with the parameters that it declares in float64."""
        if not self.given:
            return self
        wide = copy(self)
        wide.given = {name: cast(value, float64) for name, value in self.given.items()}
        wide.dtype = float64
        return wide

    def _converted(self, value: TensorLike) -> Tensor:
        if isinstance(value, Tensor) and value.dtype is self.dtype:
            return value
        like = pb.zeros((), dtype=self.dtype, device=self.device)
        return real_operands(self._name, like, value)[1]

    def _as_value(self, value: TensorLike) -> Tensor:
        x = self._converted(value)
        axes = x.ndim - len(self.event_shape)
        if axes < 0 or x.shape[axes:] != self.event_shape:
            raise ValueError(
                f"{self._name}: the value's shape must end in {self.event_shape}, got {x.shape}"
            )
        common_shape(self._name, [x.shape[:axes], self.batch_shape])
        return x

    def _missing(self, what: str) -> NotImplementedError:
        return NotImplementedError(f"{self._name}: has no formula for {what}")

    def _filled(self, number: float) -> Tensor:
        shape = self.batch_shape + self.event_shape
        return pb.full(shape, number, dtype=self.dtype, device=self.device)

    def __repr__(self) -> str:
        shown = [f"{name}={x if x.size == 1 else x.shape}" for name, x in self.given.items()]
        return f"{self._name}({', '.join(shown) or f'batch_shape={self.batch_shape}'})"

    @property
    def arg_constraints(self) -> dict[str, Constraint]:
        """The domain of each parameter, by its name."""
        declared = {name: getattr(type(self), name) for name in dir(type(self))}
        return {name: x.constraint for name, x in declared.items() if isinstance(x, Parameter)}

    @property
    def support(self) -> Constraint:
        """The values that it can take."""
        return constraints.independent(constraints.real, len(self.event_shape))

    @property
    def mean(self) -> Tensor:
        """The expected value: `inf` if that diverges, and NaN if it is undefined."""
        raise self._missing("the mean")

    @property
    def variance(self) -> Tensor:
        """The variance of each element."""
        raise self._missing("the variance")

    @property
    def stddev(self) -> Tensor:
        """The standard deviation of each element."""
        return with_double_parameters(lambda wide: pb.sqrt(wide.variance), self)

    @property
    def mode(self) -> Tensor:
        """A most likely value."""
        raise self._missing("the mode")

    def entropy(self) -> Tensor:
        """The entropy, in nats."""
        raise self._missing("the entropy")

    def enumerate_support(self, expand: bool = True) -> Tensor:
        """Every value, along a new first axis. Without `expand`, the batch axes have size 1."""
        values = self._all_values()
        count, ones = values.shape[0], (1,) * len(self.batch_shape)
        values = values.reshape(count, *ones, *self.event_shape)
        return expanded(values, (count, *self.batch_shape, *self.event_shape)) if expand else values

    def expand(self, batch_shape: ShapeLike) -> Self:
        """The same distribution, broadcast to `batch_shape`."""
        shape = as_shape(self._name, batch_shape)
        if common_shape(self._name, [self.batch_shape, shape]) != shape:
            raise ValueError(f"{self._name}: cannot expand {self.batch_shape} to {shape}")
        wider = copy(self)
        wider.batch_shape = shape
        return wider

    def log_prob(self, value: TensorLike) -> Tensor:
        """The logarithm of the density or the mass at `value`."""
        own = self._beside(value)
        x, support = own._as_value(value), own.support
        if self.validate_args or support is constraints.real:
            return own._log_prob(self._within("the value", x, support))
        is_number = constraints.independent(constraints.real, support.event_dim).check(x)
        is_possible = (support.relaxed_check or support.check)(x)
        return pb.where(is_number & ~is_possible, -inf, own._log_prob(x))

    def cdf(self, value: TensorLike) -> Tensor:
        """The probability of `value` or less, for any real `value`."""
        own = self._beside(value)
        x, support = own._as_value(value), own.support
        inside = pb.where(x > support.upper_bound, 1, own._cdf(x))
        return pb.where(x < support.lower_bound, 0, inside)

    def icdf(self, value: TensorLike) -> Tensor:
        """The inverse of `cdf`."""
        own = self._beside(value)
        share = own._as_value(value)
        return own._icdf(self._within("icdf's value", share, constraints.unit_interval))

    def sample(self, sample_shape: ShapeLike = (), *, generator: Stream | None = None) -> Tensor:
        """Draws, of shape `sample_shape + batch_shape + event_shape`, that carry no gradient."""
        with pb.no_grad():
            return detach(self._drawn(sample_shape, generator))

    def rsample(self, sample_shape: ShapeLike = (), *, generator: Stream | None = None) -> Tensor:
        """The same draws as `sample`, differentiable by the parameters."""
        if not self.has_rsample:
            raise NotImplementedError(f"{self._name}: its draws have no gradient. Use sample")
        return self._drawn(sample_shape, generator)

    def _drawn(self, sample_shape: ShapeLike, generator: Stream | None) -> Tensor:
        shape = as_shape(self._name, sample_shape) + self.batch_shape + self.event_shape
        draws = self._draw(Source(shape, self.dtype, self.device, generator))
        return cast(draws, self.dtype) if draws.dtype in FLOAT else draws

    def _draw(self, source: Source) -> Tensor:
        return self._icdf(source.uniform())

    def _all_values(self) -> Tensor:
        raise NotImplementedError(f"{self._name}: cannot enumerate its support")

    def _log_prob(self, x: Tensor) -> Tensor:
        raise self._missing("log_prob")

    def _cdf(self, x: Tensor) -> Tensor:
        raise self._missing("cdf")

    def _icdf(self, share: Tensor) -> Tensor:
        raise self._missing("icdf")
