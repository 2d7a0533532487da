"""A translated graph, as a list of calls. Running it needs nothing of PyTorch."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from pullback.core.devices import Device
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import DType
from pullback.ops.shapes.reshaping import moveaxis
from pullback.ops.values.conversion import cast


class Slot(NamedTuple):
    """Stands for an input, or for the result of a step. Inputs are numbered first."""

    number: int


DEVICE = Slot(-1)
"""Stands for the device on which new tensors are made."""


class Step(NamedTuple):
    """One operator, applied."""

    function: Callable[..., Any]
    args: list[Any]
    kwargs: dict[str, Any]
    operand_dtype: DType | None
    """What the tensors in `args` are cast to first."""
    result_dtype: Any
    """What the result is cast to: a dtype, None, or a list of those for several results."""
    image_axes: int
    """For a pointwise operator that runs channels-last, the result's number of axes. Or else 0."""
    last_uses: list[int]
    """The slots that no later step reads."""
    origin: str


class Interpreter(NamedTuple):
    """`run` applies each step with ordinary operations, so it compiles and differentiates."""

    steps: list[Step]
    outputs: list[Any]

    def run(self, device: Device, *inputs: Any) -> list[Any]:
        values = {DEVICE.number: device, **dict(enumerate(inputs))}
        for number, step in enumerate(self.steps, len(inputs)):
            try:
                values[number] = _result(step, values)
            except Exception as error:
                error.add_note(f"This is PyTorch's {step.origin}")
                raise
            for dead in step.last_uses:
                del values[dead]
        return [_filled(output, values) for output in self.outputs]


def _filled(argument: Any, values: dict[int, Any]) -> Any:
    if type(argument) is Slot:
        return values[argument.number]
    if type(argument) is list:
        return [_filled(item, values) for item in argument]
    if type(argument) is Interpreter:
        return partial(argument.run, values[DEVICE.number])
    return argument


def _result(step: Step, values: dict[int, Any]) -> Any:
    args = _filled(step.args, values)
    kwargs = {name: _filled(value, values) for name, value in step.kwargs.items()}
    if step.image_axes:
        args = [_channels_last(argument, step.image_axes) for argument in args]
    if step.operand_dtype is not None:
        args = [_as(argument, step.operand_dtype) for argument in args]
    result = _as(step.function(*args, **kwargs), step.result_dtype)
    return moveaxis(result, -1, 1) if step.image_axes else result


def _as(value: Any, dtype: DType | Sequence[Any] | None) -> Any:
    if isinstance(dtype, Sequence):
        return [_as(*pair) for pair in zip(value, dtype, strict=True)]
    return cast(value, dtype) if dtype is not None and isinstance(value, Tensor) else value


def _channels_last(value: Any, axes: int) -> Any:
    if not isinstance(value, Tensor) or not value.ndim:
        return value
    if value.ndim < axes:
        value = value.reshape((1,) * (axes - value.ndim) + value.shape)
    return moveaxis(value, 1, -1)
