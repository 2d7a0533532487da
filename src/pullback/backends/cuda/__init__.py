"""The CUDA backend: CuPy arrays, kernels built by NVRTC, and cuBLAS. CuPy loads on first use.

| File | Job |
|---|---|
| `backend`, `namespace` | One GPU's memory and transfers, and the `xp` that twins run on |
| `program`, `source`, `arithmetic` | Steps, and the CUDA C++ that stands for each kernel |
| `kernels/` | A launcher in Python beside each header of device code |
| `runtime/` | The calls into NVRTC and cuBLAS, and running a program, directly or as CUDA graphs |
"""

import ctypes
import sys
from importlib.util import find_spec

from pullback.backends import Backend, settings

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_OLDEST_DRIVER = 13_000
_NO_DEVICE = 100
_EXTRA = "the cuda extra is not installed. In a clone of pullback, run: pip install '.[cuda]'"
_NEEDED_DRIVER = "Install NVIDIA's driver, release 580 or later"


def allow_tf32(flag: bool = True) -> None:
    """Lets float32 and complex64 products on a GPU round their operands to 10 bits of fraction.

    That puts them on the tensor cores. It is off until asked for, and has no effect on the CPU.

    >>> pb.allow_tf32(False)
    """
    settings.uses_tf32 = bool(flag)


def _has_packages() -> bool:
    return all(find_spec(name) for name in ("cupy", "cuda", "cuda.bindings"))


def _ask_driver() -> tuple[int, str]:
    """The number of GPUs, and the reason if there are none. It needs no package to answer."""
    try:
        driver = ctypes.CDLL(_DRIVER)
    except OSError:
        return 0, f"no NVIDIA driver was found ({_DRIVER}). {_NEEDED_DRIVER}"
    version, count = ctypes.c_int(), ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.pointer(version))
    if version.value < _OLDEST_DRIVER:
        found = f"{version.value // 1000}.{version.value % 1000 // 10}"
        return 0, f"the NVIDIA driver supports CUDA {found}, and 13 is needed. {_NEEDED_DRIVER}"
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.pointer(count))
    if status not in (0, _NO_DEVICE):
        return 0, f"the NVIDIA driver did not start (error {status}). See what nvidia-smi says"
    return count.value, "the driver sees no GPU. Check nvidia-smi and CUDA_VISIBLE_DEVICES"


def _has_libraries() -> bool:
    """CuPy can be installed without them."""
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        return all(map(load_nvidia_dynamic_lib, ("nvrtc", "cublas")))
    except DynamicLibNotFoundError:
        return False


def _survey() -> tuple[int, list[str]]:
    """How many GPUs can be used, and if none, all that is missing."""
    count, reason = _ask_driver()
    missing = [] if count else [reason]
    if not _has_packages() or (count and not _has_libraries()):
        missing.append(_EXTRA)
    return 0 if missing else count, missing


def device_count() -> int:
    """How many GPUs can be used: 0 without the extra, a driver or a GPU."""
    return _survey()[0] if _has_packages() else 0


def open_backend(index: int) -> Backend:
    """The backend of one GPU. If there is none, a RuntimeError names all that is missing."""
    count, missing = _survey()
    if missing:
        raise RuntimeError("cuda is not available: " + ". Also, ".join(missing))
    if index >= count:
        raise RuntimeError(f"cuda:{index} is not available: the last GPU is cuda:{count - 1}")
    from pullback.backends.cuda.backend import CudaBackend

    return CudaBackend(index)
