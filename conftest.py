"""What every test and every docstring example can use."""

import gc
import signal
import zlib
from importlib.util import find_spec

import numpy as np
import pytest

import pullback as pb
from pullback.backends import settings
from pullback.core import dispatch

# CuPy has no build for some systems, and these cannot even be imported without it.
collect_ignore = [] if find_spec("cupy") else ["src/pullback/backends/cuda", "tests/backends/cuda"]


@pytest.fixture(autouse=True, scope="session")
def _native_dispatch():
    """It would otherwise begin in the middle of whichever test came at that point."""
    dispatch.dispatch_natively()


@pytest.fixture(autouse=True, scope="session")
def _ctrl_c():
    """A shell's background job ignores Ctrl-C, and the tests that send one would never end."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True, scope="module")
def _small_heap():
    """Each full collection would otherwise walk every test, and all that earlier ones imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def _names_for_examples(doctest_namespace):
    doctest_namespace.update(pb=pb, np=np)


@pytest.fixture(params=[str(device) for device in pb.devices()])
def device(request):
    return request.param


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def guard_pages(request, monkeypatch):
    """Puts each buffer against a protected page, on a side that differs from test to test."""
    if settings.guard == "auto":
        side = ("after", "after", "before")[zlib.crc32(request.node.name.encode()) % 3]
        monkeypatch.setattr(settings, "guard", side)


@pytest.fixture
def quiet_numpy():
    """For references that overflow or divide by zero on purpose."""
    with np.errstate(all="ignore"):
        yield
