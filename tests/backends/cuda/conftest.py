"""These tests run on a GPU if there is one, and on the emulation if not."""

from contextlib import nullcontext

import pytest

import pullback as pb
from pullback.backends import cuda
from pullback.backends.cuda.runtime import compiler
from pullback.core.calls import use_kernels
from tests.backends.cuda import emulation
from tests.backends.cuda.emulation import machine, new_kernels_compile  # noqa: F401


@pytest.fixture(scope="module")
def backend():
    """The first GPU."""
    gpu = nullcontext() if cuda.device_count() else emulation.emulated()
    with gpu, use_kernels("auto"):
        yield pb.device("cuda").backend


@pytest.fixture
def driver(backend):
    """The counts of the emulated driver."""
    if compiler.images is not machine.images:
        pytest.skip("needs the emulation")
    machine.counts.clear()
    return machine.counts
