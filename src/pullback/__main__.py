"""`python -m pullback`: what is installed, and whether it works."""

import argparse
import platform
import sys
from contextlib import suppress
from importlib import metadata

import numpy as np

import pullback as pb
from pullback.backends import disk_cache, settings
from pullback.compiler.explain import in_bytes
from pullback.ir.failures import Unsupported

_OPTIONAL = ("scipy", "safetensors", "pygraphviz", "mpi4py", "cupy-cuda13x")


def _versions(names: tuple[str, ...]) -> str:
    found = []
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            found.append(f"{name} {metadata.version(name)}")
    return ", ".join(found) or "none"


def _processor() -> str:
    from pullback.backends.cpu.runtime import jit

    try:
        target, machine = jit.host()
    except Unsupported as reason:
        return f"{platform.machine()}: {reason}, so NumPy does the work"
    return f"{machine.cpu}, kernels for {target.name} ({', '.join(target.features)})"


def _cache_size() -> str:
    sizes = [status.st_size for _, status in disk_cache.entries()]
    most = in_bytes(disk_cache.MOST_BYTES)
    return f"{len(sizes):,} kernels, {in_bytes(sum(sizes))} of at most {most}"


def _gradient_error(device: pb.Device) -> float:
    """How far a compiled, threaded gradient is from its formula."""
    x, weight = np.random.default_rng(0).standard_normal((2, 200, 200)) / 4
    gradient = pb.compile(pb.grad(lambda weight, x: pb.tanh(x @ weight).sum()))
    found = gradient(pb.tensor(weight, pb.float32, device), pb.tensor(x, pb.float32, device))
    return float(np.abs(found.numpy() - x.T @ (1 - np.tanh(x @ weight) ** 2)).max())


def main() -> int:
    parser = argparse.ArgumentParser("python -m pullback", description=__doc__)
    parser.add_argument("--clear-cache", action="store_true", help="delete the cached kernels")
    if parser.parse_args().clear_cache:
        before = _cache_size()
        disk_cache.trim(0)
        print(f"{disk_cache.directory()} held {before}, and now has {len(disk_cache.entries())}")
        return bool(disk_cache.entries())
    report = {
        "pullback": pb.__version__,
        "python": f"{platform.python_version()} on {platform.platform()}",
        "needs": _versions(("numpy", "llvmlite", "ml_dtypes")),
        "extras": _versions(_OPTIONAL),
        "processor": _processor(),
        "threads": pb.get_num_threads(),
        "kernels": settings.kernels,
        "devices": ", ".join(map(str, pb.devices())),
        "cache": f"{disk_cache.directory()}: {_cache_size()}",
    }
    for name, value in report.items():
        print(f"{name:11}{value}")
    errors = {device: _gradient_error(device) for device in pb.devices()}
    for device, error in errors.items():
        verdict = "passed" if error < 1e-3 else "FAILED"
        print(f"{'self-check':11}{verdict} on {device}: a compiled gradient is off by {error:.0e}")
    return not all(error < 1e-3 for error in errors.values())


if __name__ == "__main__":
    sys.exit(main())
