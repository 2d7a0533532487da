"""Symbols as operands: one alone, or an array that NumPy makes from some."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pullback.core import devices
from pullback.core.dispatch import apply
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INTEGER, DType, number_array
from pullback.ir.views import Shape


class Number(Primitive):
    """A 0-d tensor that holds `value`. A graph for fixed sizes has a constant in its place."""

    kernel = "portable.number"
    is_constant = True

    def infer(self, *, value: float, dtype: DType, device: str) -> Spec:
        return Spec((), dtype, devices.device(device))

    def twin(self, xp: Any, *, value: float, dtype: DType, device: str) -> Any:
        return devices.device(device).backend.from_host(number_array(value, dtype))


NUMBER = Number("number")


def number(symbol: float, dtype: DType, device: devices.Device) -> Tensor:
    if dtype in INTEGER and not int(np.iinfo(dtype).min) <= symbol <= int(np.iinfo(dtype).max):
        raise OverflowError(f"Python integer {symbol} out of bounds for {dtype}")
    return apply(NUMBER, value=symbol, dtype=dtype, device=str(device))


class Table(Primitive):
    """The array `function(*arguments, dtype)`. Like a `Number`, it is a constant at fixed sizes."""

    is_constant = True

    def __init__(self, name: str, function: Callable[..., NDArray[Any]]) -> None:
        super().__init__(name)
        self._function = function

    def infer(self, *, arguments: tuple[Any, ...], shape: Shape, dtype: DType, device: str) -> Spec:
        return Spec(shape, dtype, devices.device(device))

    def twin(
        self, xp: Any, *, arguments: tuple[Any, ...], shape: Shape, dtype: DType, device: str
    ) -> Any:
        array = self._function(*arguments, dtype).reshape(shape)
        return devices.device(device).backend.from_host(array)

    def of(self, arguments: tuple[Any, ...], spec: Spec) -> Tensor:
        shape, device = spec.shape, str(spec.device)
        return apply(self, arguments=arguments, shape=shape, dtype=spec.dtype, device=device)
