"""CUDA C++ to machine code, through NVRTC and the kernel cache. Neither needs a driver."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cuda.bindings import nvrtc

from pullback.backends import disk_cache, settings
from pullback.backends.cuda import source

# Separate operations are never contracted, so the kernels ask for each fused multiply-add by name.
OPTIONS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space")


def _value(status: Any, *values: Any) -> Any:
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"NVRTC failed: {status.name}")
    return values[0] if values else None


def build(text: str, architecture: str, *options: str) -> tuple[bytes, str]:
    """The machine code of a translation unit for `"sm_90"` or the like, and the compiler's log."""
    program = _value(*nvrtc.nvrtcCreateProgram(text.encode(), b"pullback.cu", 0, [], []))
    try:
        flags = [flag.encode() for flag in (*OPTIONS, f"-arch={architecture}", *options)]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        log = bytearray(_value(*nvrtc.nvrtcGetProgramLogSize(program)))
        _value(*nvrtc.nvrtcGetProgramLog(program, log))
        report = log.decode(errors="replace").rstrip("\0")
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(f"NVRTC cannot build for {architecture}: {status.name}\n{report}")
        image = bytearray(_value(*nvrtc.nvrtcGetCUBINSize(program)))
        _value(*nvrtc.nvrtcGetCUBIN(program, image))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    return bytes(image), report


def images(kernels: Sequence[source.Kernel], architecture: str) -> list[bytes]:
    """The machine code of each kernel. Those that the cache lacks are built side by side."""
    version = str(nvrtc.nvrtcVersion()[1:])
    texts = [source.unit([kernel]) for kernel in kernels]
    keys = [disk_cache.key_of(text, architecture, version, *OPTIONS) for text in texts]
    found = {key: image for key in keys if (image := disk_cache.read(key))}
    missing = {key: text for key, text in zip(keys, texts, strict=True) if key not in found}
    with ThreadPoolExecutor() as pool:
        built = pool.map(lambda text: build(text, architecture)[0], missing.values())
        for key, image in zip(missing, built, strict=True):
            disk_cache.write(key, image)
            found[key] = image
    settings.counts["compiled"] += len(missing)
    settings.counts["loaded"] += len(found) - len(missing)
    return [found[key] for key in keys]
