"""The `xp` of twins on a GPU: CuPy, with the gaps filled that twins would fall into."""

from typing import Any

import cupy
import cupyx
import numpy as np

from pullback.ir.dtypes import COMPLEX, DType, int32, working


def _summed_as(dtype: DType) -> DType:
    return int32 if working(dtype).itemsize < 4 else working(dtype)


class _Add:
    """CuPy's `add.at` takes neither complex numbers nor integers of under 32 bits."""

    def __call__(self, *operands: Any, **options: Any) -> Any:
        return cupy.add(*operands, **options)

    def at(self, array: Any, key: Any, values: Any) -> None:
        if array.dtype in COMPLEX:
            pairs = [(array.real, values.real), (array.imag, values.imag)]
        else:
            pairs = [(array, values)]
        for part, addends in pairs:
            sums = part.astype(_summed_as(part.dtype))
            cupy.add.at(sums, key, addends.astype(sums.dtype))
            part[...] = sums.astype(part.dtype)


class _Linalg:
    """CuPy's factorizations fail in silence by default, and its `solve` does not broadcast."""

    def __getattr__(self, name: str) -> Any:
        def checked(*arguments: Any, **options: Any) -> Any:
            with cupyx.errstate(linalg="raise"):
                return getattr(cupy.linalg, name)(*arguments, **options)

        return checked

    def solve(self, a: Any, b: Any) -> Any:
        batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a, b = (cupy.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
        return self.__getattr__("solve")(a, b)


add, linalg = _Add(), _Linalg()


def __getattr__(name: str) -> Any:
    return getattr(cupy, name)
