"""The buffer pool."""

import gc
import sys
import weakref

import numpy as np
import pytest

from pullback.backends.cpu.runtime import memory
from pullback.ir.dtypes import float32

SHAPE = (123, 457)


def test_a_block_is_reused_only_after_its_last_view_is_gone():
    array = memory.empty(SHAPE, float32)
    address, view = array.ctypes.data, array[5:].T
    del array
    other = memory.empty(SHAPE, float32)
    assert not np.shares_memory(other, view)
    del view
    assert memory.empty(SHAPE, float32).ctypes.data == address
    assert address % 64 == 0


def test_borrowed_memory_is_not_ours():
    array = memory.empty(SHAPE, float32)
    assert memory.is_ours(array)
    assert not memory.is_ours(array[1:])
    assert not memory.is_ours(np.frombuffer(bytearray(8), float32))


@pytest.mark.parametrize("shape", [(1 << 55,), (1 << 40, 1 << 40)])
def test_an_impossible_size_is_a_memory_error(shape):
    with pytest.raises(MemoryError, match=r"cannot allocate .* GiB"):
        memory.empty(shape, float32)
    assert memory.empty(SHAPE, float32).shape == SHAPE


def test_freeing_runs_no_python_code_that_could_swallow_an_interrupt():
    arrays, events = [memory.empty(SHAPE, float32)], []
    gc.collect()  # Or a collection could begin below, and run other objects' finalizers.
    sys.setprofile(lambda frame, event, argument: events.append(event))
    arrays.clear()
    sys.setprofile(None)
    assert "c_call" in events
    assert "call" not in events


def test_released_blocks_go_back_to_the_system():
    array = memory.empty(SHAPE, float32)
    pages = weakref.ref(array.base)
    memory.release_idle()
    assert pages() is not None
    del array
    memory.release_idle()
    assert pages() is None
