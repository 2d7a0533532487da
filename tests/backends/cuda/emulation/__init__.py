"""GPUs, emulated on the CPU beneath the real backend.

| File | Stands in for |
|---|---|
| `device.h`, `machine` | NVRTC and the GPU: blocks, warps, barriers, shuffles, shared memory |
| `driver`, `arrays` | CuPy |
| `cublas`, `fourier` | libcublas, and the limits of cuFFT |

`nvrtc` then gives every kernel that ran to the real compiler.

As a plugin, `pytest -p tests.backends.cuda.emulation`, it gives any test a `"cuda"` device.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock

import pytest


@contextmanager
def emulated(count=2):
    from pullback.backends import cuda
    from pullback.backends.cuda import backend, namespace
    from pullback.backends.cuda.runtime import addressing, compiler, cublas, executable
    from pullback.core import devices
    from pullback.random import streams
    from tests.backends.cuda.emulation import arrays, machine
    from tests.backends.cuda.emulation import cublas as library

    with ExitStack() as stack:
        for module in (addressing, backend, cublas, executable, namespace):
            stack.enter_context(mock.patch.object(module, "cupy", arrays))
        stack.enter_context(mock.patch.object(cuda, "_survey", lambda: (count, [])))
        stack.enter_context(mock.patch.object(compiler, "images", machine.images))
        stack.enter_context(mock.patch.object(cublas, "open_library", lambda: library))
        stack.enter_context(mock.patch.dict(devices._known))
        stack.enter_context(mock.patch.dict(streams._defaults))
        yield


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config):
    stack = ExitStack()
    stack.enter_context(emulated(count=1))
    early_config.add_cleanup(stack.close)


@pytest.fixture(scope="module", autouse=True)
def new_kernels_compile():
    from tests.backends.cuda.emulation import machine, nvrtc

    known = set(machine.kernels)
    yield
    nvrtc.assert_compiles_without_spills([each for each in machine.kernels if each not in known])
