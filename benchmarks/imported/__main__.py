"""Times imported models beside their peers: `python -m benchmarks.imported [name ...]`.

Each contestant has its own process and an empty cache. `torch.compile` needs minutes to start, so
for a quick run name the `--peers`. It downloads 1.3 GB.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from typing import Any, NamedTuple

import numpy as np

from benchmarks.imported.workloads import WORKLOADS


class Measurement(NamedTuple):
    best: float
    start: float
    peak_bytes: int
    answer: Any


def measure(name, contestant, seconds):
    start = WORKLOADS[name][0](contestant)
    began = time.perf_counter()
    run = start()
    answer, to_start, times = run(), time.perf_counter() - began, []
    while len(times) < 4 or sum(times[1:]) < seconds:
        began = time.perf_counter()
        run()
        times.append(time.perf_counter() - began)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return Measurement(
        min(times), to_start, peak * (1 if sys.platform == "darwin" else 1024), answer
    )


def in_new_process(*arguments):
    with tempfile.TemporaryDirectory() as cache:
        os.environ.update(PULLBACK_CACHE_DIR=cache, TORCHINDUCTOR_CACHE_DIR=cache)
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            return pool.apply(measure, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"beginnings of: {', '.join(WORKLOADS)}")
    parser.add_argument("--peers", nargs="*", choices=("torch", "torch.compile", "onnxruntime"))
    parser.add_argument("--seconds", type=float, default=3.0)
    options = parser.parse_args()
    names = [name for name in WORKLOADS if name.startswith(tuple(options.names or [""]))]
    if not names:
        parser.error(f"no workload begins with {' or '.join(options.names)}")
    print("| Workload | Contestant | Time | Our lead | Start | Peak memory |")
    print("|---|---|--:|--:|--:|--:|")
    for name in names:
        peers = [x for x in WORKLOADS[name][1] if options.peers is None or x in options.peers]
        found = {}
        for contestant in ("pullback", *peers):
            each = found[contestant] = in_new_process(name, contestant, options.seconds)
            ours = found["pullback"]
            np.testing.assert_allclose(each.answer, ours.answer, atol=1e-3, equal_nan=False)
            print(
                f"| {name} | {contestant} | {each.best * 1e3:.1f} ms | {each.best / ours.best:.2f} "
                f"| {each.start:.1f} s | {each.peak_bytes / 1e6:.0f} MB |",
                flush=True,
            )


if __name__ == "__main__":
    # Under `python -m`, a spawned process finds functions only by their module's real name.
    from benchmarks.imported.__main__ import main

    main()
