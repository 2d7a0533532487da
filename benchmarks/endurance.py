"""The checks that are too long or too large for the test suite.

    python -m benchmarks.endurance                  all of them; `huge` needs 9 GB of memory
    python -m benchmarks.endurance compiled shapes

Each runs in a process of its own, on Linux, and fails if its result is wrong or its memory grows.
"""

import gc
import mmap
import os
import subprocess
import sys
import tempfile
import time

import numpy as np

import pullback as pb
from pullback.backends.cpu.runtime import jit
from tests.robustness.workloads import Training

MOST_GROWTH = 4.0
"""In MB, from the second quarter of a run to the last. The first fills the bounded caches."""


def resident_megabytes():
    gc.collect()
    with open("/proc/self/statm", encoding="ascii") as file:
        return int(file.read().split()[1]) * mmap.PAGESIZE / 1e6


def stays_flat(work, count):
    sizes = []
    for number in range(1, count + 1):
        work(number)
        if number % (count // 40) == 0:
            sizes.append(resident_megabytes())
    # The buffer pool fills and empties as shapes change, so single readings would mislead.
    peaks = np.reshape(sizes, (4, -1)).max(axis=1)
    print("  peak MB in each quarter:", *peaks.round(1), pb.kernel_stats())
    return peaks[3] - peaks[1] <= MOST_GROWTH


def compiled():
    """100,000 compiled training steps."""
    training = Training(64, 32, compiled=True)
    return stays_flat(lambda _: training.step(), 100_000)


def eager():
    """100,000 eager training steps."""
    training = Training(64, 32)
    return stays_flat(lambda _: training.step(), 100_000)


def shapes():
    """1,000 batch sizes in a shuffled order, each eager and compiled."""
    training, rng = Training(), np.random.default_rng(0)
    sizes = rng.permutation(1000) + 1

    def work(number):
        batch = [pb.tensor(rng.integers(50, size=sizes[number - 1])) for _ in range(2)]
        for step in (training.update, pb.compile(training.update)):
            step(*batch)

    return stays_flat(work, 1000)


def kernels():
    """1,000 kernels, of which 100 may stay loaded, are compiled and then loaded twice more."""
    jit.MOST_LOADED = 100
    x = pb.ones(100)

    def work(number):
        def function(x):
            for bit in f"{number % 1000:010b}":
                x = x + x if bit == "1" else abs(x - 3)
            return x

        pb.compile(function)(x)

    with tempfile.TemporaryDirectory() as folder:
        os.environ["PULLBACK_CACHE_DIR"] = folder
        sizes = []
        for first in (0, 500):
            for number in range(first, first + 500):
                work(number)
            sizes.append(resident_megabytes())
        print(f"  each compilation keeps {(sizes[1] - sizes[0]) / 500 * 1e3:.1f} kB")
        return stays_flat(work, 2000)


def huge():
    """A tensor of more than 2³¹ elements is summed, searched, indexed, mapped and transposed."""
    rows, columns = 46_349, 46_351
    size = rows * columns
    array = np.ones(size, np.int8)
    array[[5, 2**31 + 7, -1]] = 2, 9, 3
    x = pb.asarray(array)
    places = pb.tensor([5, 2**31 + 7, size - 1, -size])
    matrix, (row, column) = pb.reshape(x, (rows, columns)), divmod(2**31 + 7, columns)
    checks = {
        "sum": lambda: x.sum().item() == size + 11,
        "column sums": lambda: matrix.sum(axis=0)[column].item() == rows + 8,
        "row sums": lambda: matrix.sum(axis=1)[row].item() == columns + 8,
        "argmax": lambda: x.argmax().item() == 2**31 + 7,
        "map and gather": lambda: (x * x)[places].tolist() == [4, 81, 9, 1],
        "gather rows": lambda: matrix[pb.tensor([row] * 8)][7, column].item() == 9,
        "transposed map": lambda: (-matrix.T)[column, row].item() == -9,
        "fused sum": lambda: pb.compile(lambda x: (x * x).sum())(x).item() == size + 91,
        "scatter": lambda: assigned(x, places).sum().item() == size - 4,
    }
    wrong = [name for name, check in checks.items() if not check()]
    print(f"  {size:,} elements; wrong: {', '.join(wrong) or 'none'}")
    return not wrong


def assigned(x, places):
    copy = x.detach()
    copy[places] = 0
    return copy


CHECKS = {check.__name__: check for check in (compiled, eager, shapes, kernels, huge)}


def main():
    names = sys.argv[1:] or list(CHECKS)
    if not set(names) <= set(CHECKS):
        raise SystemExit(f"{__doc__}\nThe checks are: {', '.join(CHECKS)}")
    if len(names) > 1:
        command = [sys.executable, "-m", "benchmarks.endurance"]
        raise SystemExit(max(subprocess.call([*command, name]) != 0 for name in names))
    check, start = CHECKS[names[0]], time.perf_counter()
    print(check.__doc__, flush=True)
    is_right = check()
    print(f"  {'passed' if is_right else 'FAILED'} in {time.perf_counter() - start:.0f} s")
    raise SystemExit(not is_right)


if __name__ == "__main__":
    main()
