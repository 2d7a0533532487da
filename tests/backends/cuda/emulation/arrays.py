"""A stand-in for `cupy`: NumPy does the work, and the real CuPy says what may be asked of it.

A name that CuPy lacks, arguments that its function does not take, and operands for which its ufunc
has no loop are refused. So are host arrays among device ones, arrays of another device, and indices
out of range, which CuPy wraps around in silence.
"""

import inspect
import operator
from contextlib import suppress
from functools import cache
from math import prod
from types import ModuleType

import cupy
import cupyx
import numpy as np

from tests.backends.cuda.emulation import driver as cuda
from tests.backends.cuda.emulation import fourier, machine
from tests.backends.cuda.emulation.machine import Fault, counts

_TAKE_HOST_ARRAYS = {"array", "asarray"}
_ATOMIC = {"add": "ilILefd", "maximum": "ilILfd", "minimum": "ilILfd"}
_UFUNC_METHODS = {
    "reduce": ("add", "multiply"),
    "accumulate": ("add", "multiply"),
    "reduceat": ("add",),
}
_UFUNC_KEYWORDS = {"out", "dtype", "casting"}


class ndarray:
    __array_priority__ = 100
    __hash__ = None

    def __init__(self, shape, dtype=float, memptr=None, strides=None):
        self.base, dtype = None, np.dtype(dtype)
        self.data = memptr or cuda.alloc(prod(shape) * dtype.itemsize)
        memory = self.data.mem
        self._host = np.ndarray(shape, dtype, memory.bytes, self.data.ptr - memory.ptr, strides)

    @property
    def device(self):
        return cuda.Device(self.data.device_id)

    def get(self):
        counts["wait"] += 1
        return np.array(self._host, order="C")

    def set(self, array):
        assert isinstance(array, np.ndarray) and self._host.flags.c_contiguous
        assert (array.shape, array.dtype) == (self.shape, self.dtype)
        self._host[...] = array

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __array_ufunc__(self, ufunc, method, *arguments, **keywords):
        return getattr(__getattr__(ufunc.__name__), method)(*arguments, **keywords)

    def __array_function__(self, function, _, arguments, keywords):
        *path, name = *function.__module__.split(".")[1:], function.__name__
        return _stand_in(*path, name)(*arguments, **keywords)

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        model, found = getattr(cupy.ndarray, name), getattr(self._host, name)
        if callable(found):
            return lambda *given, **more: _call(
                getattr(np.ndarray, name), model, (self, *given), more
            )
        return _to_device(found, [self]) if isinstance(found, np.ndarray) else found

    def __setattr__(self, name, value):
        if name in ("real", "imag"):
            getattr(self, name)[...] = value
        else:
            assert name in ("base", "data", "_host"), name
            super().__setattr__(name, value)

    def __getitem__(self, key):
        return _call(_indexed(operator.getitem), None, (self, _as_index(key)), {})

    def __setitem__(self, key, value):
        _call(_indexed(operator.setitem), None, (self, _as_index(key), value), {})

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[at] for at in range(len(self)))

    @property
    def __cuda_array_interface__(self):
        described = self._host.__array_interface__ | {"data": (self.data.ptr, False)}
        return described | {"stream": cuda.get_current_stream().ptr or 1}

    def __dlpack_device__(self):
        return 2, self.data.device_id

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """The array plays the capsule's part."""
        _check_device(self)
        counts[f"stream {stream} waits"] += 1
        return self


def _define_operators():
    binary = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "true_divide"}
    binary |= {"floordiv": "floor_divide", "mod": "remainder", "pow": "power", "matmul": "matmul"}
    binary |= {"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"}
    binary |= {"lshift": "left_shift", "rshift": "right_shift"}
    plain = {"eq": "equal", "ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater"}
    plain |= {"ge": "greater_equal", "neg": "negative", "abs": "absolute", "invert": "invert"}
    for short, name in (binary | plain).items():
        setattr(ndarray, f"__{short}__", lambda *given, to=name: _stand_in(to)(*given))
    for short, name in binary.items():
        setattr(ndarray, f"__r{short}__", lambda b, a, to=name: _stand_in(to)(a, b))
        setattr(ndarray, f"__i{short}__", lambda a, b, to=name: _stand_in(to)(a, b, out=a))
    for kind in (bool, int, float, complex):
        setattr(ndarray, f"__{kind.__name__}__", lambda self, to=kind: to(self.get()))


_define_operators()


def _check_device(array):
    if array.data.device_id != machine.current.device:
        raise Fault(f"an array of device {array.data.device_id} is used on another")


def _as_index(key):
    """The key with its host arrays on the device, since CuPy takes those as indices."""
    parts = key if isinstance(key, tuple) else (key,)
    parts = [_to_device(part, []) if isinstance(part, np.ndarray) else part for part in parts]
    return (*parts, *[...] * all(part is not ... for part in parts))


def _indexed(function):
    def checked(*arguments):
        try:
            return function(*arguments)
        except IndexError as error:
            raise Fault(f"CuPy would wrap this index around: {error}") from None

    return checked


def _to_host(value, sources, takes_host):
    if isinstance(value, ndarray):
        sources.append(value)
        return value._host
    if isinstance(value, np.ndarray) and not takes_host:
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if type(value) in (tuple, list):
        return type(value)(_to_host(each, sources, takes_host) for each in value)
    return value


def _to_device(value, sources):
    if isinstance(value, tuple | list):
        parts = [_to_device(each, sources) for each in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    value = np.asarray(value)
    for source in sources:
        memory = source.data.mem
        if value is source._host:
            return source
        if value.size and 0 <= (offset := value.ctypes.data - memory.ptr) < memory.size:
            pointer = cuda.MemoryPointer(memory, offset)
            view = ndarray(value.shape, value.dtype, pointer, value.strides)
            view.base = source if source.base is None else source.base
            return view
    for source in sources:
        _check_device(source)
    result = ndarray(value.shape, value.dtype)
    result._host[...] = value
    return result


def _check_loop(ufunc, arguments, keywords):
    if unknown := set(keywords) - _UFUNC_KEYWORDS:
        raise TypeError(f"cupy.{ufunc.name} takes no {unknown}")
    kinds = [each.dtype for each in arguments[: ufunc.nin] if hasattr(each, "dtype")]
    loops = (types.partition("->")[0] for types in ufunc.types)
    widest = np.result_type(
        *(np.float32 if kind.name == "bfloat16" else kind for kind in kinds), bool
    )
    if not any(np.can_cast(widest, loop[0]) for loop in loops if loop[0] in np.typecodes["All"]):
        raise TypeError(f"cupy.{ufunc.name} has no loop for {kinds}")


_signature = cache(inspect.signature)


def _call(function, model, arguments, keywords):
    if isinstance(model, cupy.ufunc):
        _check_loop(model, arguments, keywords)
    elif model is not None:
        # Some of CuPy's compiled functions do not tell their signatures.
        with suppress(ValueError):
            _signature(model).bind(*arguments, **keywords)
    sources, takes_host = [], getattr(function, "__name__", "") in _TAKE_HOST_ARRAYS
    given = _to_host(tuple(arguments), sources, takes_host)
    more = {name: _to_host(value, sources, takes_host) for name, value in keywords.items()}
    if function is np.linalg.solve and given[0].shape[:-1] != given[1].shape[:-1]:
        raise ValueError("cupy.linalg.solve does not broadcast")
    if getattr(function, "__module__", None) == "numpy.fft":
        fourier.check(function, *given, **more)
    try:
        with np.errstate(all="ignore"):  # A GPU raises no floating-point warnings.
            return _to_device(function(*given, **more), sources)
    except np.linalg.LinAlgError as error:
        if cupyx.geterr()["linalg"] == "ignore":
            raise Fault(f"CuPy would go on in silence: {error}") from None
        raise


class Function:
    def __init__(self, function, model):
        self._function, self._model = function, model

    def __call__(self, *arguments, **keywords):
        return _call(self._function, self._model, arguments, keywords)

    def at(self, array, key, values):
        if array.dtype.char not in _ATOMIC.get(self._function.__name__, ""):
            raise TypeError(f"cupy.{self._function.__name__}.at does not take {array.dtype}")
        _call(_indexed(self._function.at), None, (array, _as_index(key), values), {})

    def __getattr__(self, name):
        if self._function.__name__ not in _UFUNC_METHODS.get(name, ()):
            raise AttributeError(f"cupy.{self._function.__name__}.{name} is not supported")
        return Function(getattr(self._function, name), getattr(self._model, name))


class Namespace:
    def __init__(self, *path):
        self._path = path

    def __getattr__(self, name):
        return _stand_in(*self._path, name)


@cache
def _stand_in(*path):
    model, found = (operator.attrgetter(".".join(path))(root) for root in (cupy, np))
    if isinstance(found, ModuleType):
        return Namespace(*path)
    return Function(found, model) if callable(found) and not isinstance(found, type) else found


def from_dlpack(exporter):
    with cuda.Device(exporter.__dlpack_device__()[1]):
        stream = cuda.get_current_stream().ptr or 1
        array = exporter.__dlpack__(stream=stream, max_version=(1, 0), copy=None)
    memory = cuda.UnownedMemory(array.data.mem.ptr, array.data.mem.size, array, array.device.id)
    pointer = cuda.MemoryPointer(memory, array.data.ptr - memory.ptr)
    return ndarray(array.shape, array.dtype, pointer, array.strides)


def asarray(source, dtype=None, order=None):
    if not isinstance(source, ndarray) and hasattr(source, "__cuda_array_interface__"):
        described = source.__cuda_array_interface__
        address, whole = described["data"][0], machine.allocation_at(described["data"][0])
        memory = cuda.UnownedMemory(whole.ptr, whole.size, source, whole.device_id)
        pointer = cuda.MemoryPointer(memory, address - whole.ptr)
        source = ndarray(described["shape"], described["typestr"], pointer, described["strides"])
    return _stand_in("asarray")(source, dtype, order)


def asnumpy(array):
    return array.get()


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)
    return _stand_in(name)
