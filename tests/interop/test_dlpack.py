"""DLPack on the CPU. The GPU's side is in tests/backends/cuda/test_tensors.py."""

import ctypes

import numpy as np
import pytest

import pullback as pb


def test_an_import_borrows_and_never_writes():
    array = np.arange(6.0).reshape(2, 3).T
    x = pb.from_dlpack(array)
    assert np.shares_memory(x.numpy(), array)
    assert not np.shares_memory(pb.from_dlpack(array, copy=True).numpy(), array)
    x[0] = 7
    assert array[0].tolist() == [0, 3]


def test_an_export_is_shared_read_only_and_outlasts_writes():
    x = pb.tensor([1.0, 2.0])
    array = np.from_dlpack(x)
    assert np.shares_memory(array, x.numpy()) and not array.flags.writeable
    x[0] = 7
    assert array.tolist() == [1, 2]


def test_an_export_that_needs_a_copy():
    flipped = pb.tensor([1.0, 2.0])[::-1]
    assert np.from_dlpack(flipped).strides == (4,)
    assert np.from_dlpack(flipped).tolist() == [2, 1]
    with pytest.raises(BufferError, match="needs a copy"):
        np.from_dlpack(flipped, copy=False)
    with pytest.raises(BufferError, match="needs a copy"):
        pb.asarray(pb.ones(2).numpy()).__dlpack__(copy=False)


def test_what_cannot_be_shared():
    with pytest.raises(TypeError, match="needs an array with __dlpack__, got list"):
        pb.from_dlpack([1.0])
    with pytest.raises(BufferError, match="drop the tensor's gradient"):
        np.from_dlpack(pb.ones(2, requires_grad=True))
    assert not hasattr(pb.ones(2), "__cuda_array_interface__")


@pytest.mark.parametrize("name", ["float32", "bfloat16", "complex64", "int64", "bool"])
def test_pytorch_shares_memory_both_ways(name):
    torch = pytest.importorskip("torch")
    x = pb.tensor([[0, 1, 2], [3, 0, 5]]).astype(name).T
    theirs = torch.from_dlpack(x)
    back = pb.from_dlpack(theirs)
    assert (theirs.dtype, back.dtype) == (getattr(torch, name), x.dtype)
    assert theirs.tolist() == back.tolist() == x.tolist()
    assert theirs.data_ptr() == back.numpy().ctypes.data == x.numpy().ctypes.data


def test_a_write_by_pytorch_cannot_reach_a_shared_constant():
    torch = pytest.importorskip("torch")
    for shape in [(), (3,)]:
        torch.from_dlpack(pb.grad(pb.sum)(pb.zeros(shape))).mul_(5)
    assert (pb.zeros(()) + 1).item() == 1


@pytest.mark.parametrize("name", ["float32", "bfloat16"])
def test_jax_shares_memory_both_ways(name):
    jax = pytest.importorskip("jax")
    # JAX copies memory that is not aligned to 64 bytes. That of a large tensor is.
    x = pb.tensor((np.arange(1 << 15) % 7).astype(name))
    theirs = jax.numpy.from_dlpack(x)
    back = pb.from_dlpack(theirs)
    assert theirs.dtype == back.dtype == x.dtype
    assert theirs.unsafe_buffer_pointer() == back.numpy().ctypes.data == x.numpy().ctypes.data
    assert jax.numpy.from_dlpack(x[:9:2]).tolist() == [0, 2, 4, 6, 1]


def is_flagged_as_a_copy(capsule):
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    # In dlpack.h the flags follow a version and two pointers, and the second bit says so.
    return bool(
        ctypes.c_uint64.from_address(pointer(capsule, b"dltensor_versioned") + 24).value & 2
    )


def test_a_capsule_says_whether_it_is_a_copy():
    x = pb.arange(4.0)
    cases = [(x, None, False), (x, False, False), (x, True, True), (x[::2], None, True)]
    for tensor, copy, expected in cases:
        assert is_flagged_as_a_copy(tensor.__dlpack__(max_version=(1, 0), copy=copy)) == expected


class OnAnotherDevice:
    """An array in Metal's memory, which its library copies to the host on request."""

    def __dlpack_device__(self):
        return 8, 0

    def __dlpack__(self, *, dl_device=None, copy=None, **options):
        if dl_device != (1, 0) or copy is False:
            raise BufferError("it is not on the host")
        return np.arange(3.0).__dlpack__(**options)


def test_the_producer_is_asked_for_the_device():
    assert pb.from_dlpack(OnAnotherDevice(), device="cpu").tolist() == [0, 1, 2]
    for options in ({}, {"device": "cpu", "copy": False}):
        with pytest.raises(BufferError, match="not on the host"):
            pb.from_dlpack(OnAnotherDevice(), **options)


def test_a_producer_from_before_version_1():
    class Old:
        def __dlpack__(self, stream=None):
            return np.arange(3.0).__dlpack__()

    assert pb.from_dlpack(Old(), device="cpu", copy=False).tolist() == [0, 1, 2]
