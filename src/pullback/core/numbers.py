"""A symbol as an operand."""

from typing import Any

import numpy as np

from pullback.core import devices
from pullback.core.dispatch import apply
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INTEGER, DType, number_array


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
