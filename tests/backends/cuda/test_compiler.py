"""The real NVRTC, and the cache in front of it."""

import pytest

import pullback as pb
from pullback.backends.cuda.program import CudaProgram
from pullback.backends.cuda.runtime import compiler
from pullback.backends.cuda.runtime.compiler import images
from pullback.ir.dtypes import bfloat16, float32


@pytest.mark.skipif(images.__module__ != compiler.__name__, reason="the emulation builds instead")
def test_kernels_are_built_once_for_each_architecture(tmp_path, monkeypatch):
    monkeypatch.setenv("PULLBACK_CACHE_DIR", str(tmp_path))
    program = CudaProgram(processors=1)
    program.copy(program.argument((3,), bfloat16), program.argument((3,), float32))
    kernels, before = [program.steps[0].kernel], pb.kernel_stats()
    first, again, older = (images(kernels, name)[0] for name in ("sm_90", "sm_90", "sm_75"))
    assert first.startswith(b"\x7fELF") and kernels[0].symbol.encode() in first
    assert first == again != older
    after = pb.kernel_stats()
    assert (after["compiled"] - before["compiled"], after["loaded"] - before["loaded"]) == (2, 1)


def test_a_gpu_that_nvrtc_does_not_know():
    with pytest.raises(RuntimeError, match="NVRTC cannot build for sm_999"):
        compiler.build("", "sm_999")
