"""Runs a launcher on a GPU from NumPy arrays, with no Tensor in between."""

import numpy as np
from numpy.lib.array_utils import byte_bounds

from pullback.backends.cuda import backend as module
from pullback.ir.dtypes import HALF, bfloat16, real_part


def upload(backend, array):
    """A device array with the same strides, and the same offset from a 16-byte boundary."""
    if array.size == 0:
        return backend.empty(array.shape, array.dtype)
    low, high = byte_bounds(array)
    skip = array.ctypes.data - low + low % 16
    room = np.zeros(high - low + low % 16, np.uint8)
    np.ndarray(array.shape, array.dtype, room, skip, array.strides)[...] = array
    pointer = module.cupy.cuda.MemoryPointer(backend.from_host(room).data.mem, skip)
    return module.cupy.ndarray(array.shape, array.dtype, pointer, array.strides)


def build(backend, name, results, /, *operands, **params):
    """The program that fills the arrays `results` from the arrays `operands`."""
    program = backend.program()
    views = [
        program.argument(each.shape, each.dtype, [step // each.itemsize for step in each.strides])
        for each in (*operands, *results)
    ]
    backend.launcher(name)(program, views[len(operands) :], *views[: len(operands)], **params)
    return program


def run(backend, name, specs, /, *operands, **params):
    """The launcher's results, for a (shape, dtype) pair each."""
    operands = [upload(backend, np.asarray(operand)) for operand in operands]
    results = [backend.empty(shape, np.dtype(dtype)) for shape, dtype in specs]
    backend.finish(build(backend, name, results, *operands, **params))([*operands, *results])
    return [backend.to_host(result) for result in results]


def normal(rng, shape, dtype):
    values = rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.standard_normal(shape)
    return values.astype(dtype)


def wide(array):
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def log_softmax(x, axis=None):
    shifted = x - x.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(x, axis=None):
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


def assert_close(got, wanted, roundings=16):
    """Within a few roundings of the largest entry, or one in half precision."""
    dtype = real_part(got.dtype)
    epsilon = 2.0**-7 if dtype == bfloat16 else float(np.finfo(dtype).eps)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    allowed = scale * epsilon * (1 if dtype in HALF else roundings)
    assert got.shape == wanted.shape
    np.testing.assert_allclose(wide(got), wanted, rtol=0, atol=allowed)
