"""The `xp` of twins on a GPU: CuPy, with the gaps filled that twins would fall into."""

from functools import partial
from typing import Any

import cupy
import cupyx
import numpy as np

from pullback.ir.dtypes import COMPLEX, DType, int32, working
from pullback.ir.views import Shape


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


class _Fft:
    """CuPy refuses an empty batch, and cuFFT's inverse is undefined off Hermitian spectra."""

    def __getattr__(self, name: str) -> Any:
        return partial(self._transform, name)

    def _transform(self, name: str, x: Any, sizes: Shape, axes: Shape, norm: str) -> Any:
        if x.size == 0:
            return cupy.asarray(getattr(np.fft, name)(x.get(), sizes, axes, norm))
        if name != "irfftn":
            return getattr(cupy.fft, name)(x, sizes, axes, norm)
        # As in NumPy: complex transforms first, and then the imaginary parts are dropped from the
        # frequencies that are their own mirror images.
        x = cupy.fft.ifftn(x, sizes[:-1], axes[:-1], norm) if axes[:-1] else x.copy()
        imaginary = cupy.moveaxis(x.imag, axes[-1], 0)
        imaginary[0] = 0
        if sizes[-1] % 2 == 0:
            imaginary[-1] = 0
        return cupy.fft.irfft(x, sizes[-1], axes[-1], norm)


add, fft, linalg = _Add(), _Fft(), _Linalg()


def __getattr__(name: str) -> Any:
    return getattr(cupy, name)
