"""What a user without a usable GPU is told."""

import ctypes
from types import SimpleNamespace

import pytest

import pullback as pb
from pullback.backends import cuda

pytestmark = pytest.mark.skipif(
    cuda._survey.__module__ != cuda.__name__, reason="the emulation answers for the driver"
)


def pretend(monkeypatch, *, has_extra=True, has_libraries=True, version=13_000, status=0, count=1):
    def answer(number):
        return lambda pointer: pointer.__setitem__(0, number) or 0

    def load(name):
        if version is None:
            raise OSError(f"{name}: cannot open shared object file")
        return SimpleNamespace(
            cuDriverGetVersion=answer(version),
            cuInit=lambda flags: status,
            cuDeviceGetCount=answer(count),
        )

    monkeypatch.setattr(ctypes, "CDLL", load)
    monkeypatch.setattr(cuda, "find_spec", lambda name: has_extra)
    monkeypatch.setattr(cuda, "_has_libraries", lambda: has_libraries)


@pytest.mark.parametrize(
    ("machine", "message"),
    [
        ({"has_extra": False}, r"available: the cuda extra is not installed.*pip install"),
        ({"has_libraries": False}, r"available: the cuda extra is not installed"),
        ({"version": None}, r"no NVIDIA driver was found.*release 580 or later$"),
        ({"version": None, "has_extra": False}, r"no NVIDIA driver.*Also, the cuda extra"),
        ({"version": 12_040}, r"supports CUDA 12\.4, and 13 is needed"),
        ({"status": 100}, r"sees no GPU.*CUDA_VISIBLE_DEVICES"),
        ({"status": 803}, r"did not start \(error 803\)"),
    ],
)
def test_the_error_says_what_is_missing(monkeypatch, machine, message):
    pretend(monkeypatch, **machine)
    assert pb.devices() == [pb.device("cpu")]
    with pytest.raises(RuntimeError, match=message):
        pb.zeros(3, device="cuda:77")


def test_a_gpu_past_the_last(monkeypatch):
    pretend(monkeypatch, count=2)
    with pytest.raises(RuntimeError, match="cuda:77 is not available: the last GPU is cuda:1"):
        pb.device("cuda:77")
