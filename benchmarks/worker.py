"""One contestant's process: reads jobs from its input, a line of JSON each, and times them."""

import importlib
import json
import os
import re
import statistics
import sys
import traceback
from pathlib import Path
from time import perf_counter

import numpy as np

from benchmarks import devices, inputs

_FEWEST_SAMPLES = 3
_SAMPLES_WANTED = 30


def peak_memory():
    """The most bytes that this process has had resident, or None where that is not known."""
    # `getrusage` will not do: its peak starts from the parent's.
    status = Path("/proc/self/status")
    found = status.exists() and re.search(r"VmHWM:\s*(\d+) kB", status.read_text())
    return int(found[1]) * 1024 if found else None


def timed(work, wait, seconds):
    """The fields of a `Timing` over about `seconds`, and the results of the first three calls."""

    def seconds_each(calls):
        start = perf_counter()
        for _ in range(calls):
            results = work()
        if wait:
            wait(results)
        return (perf_counter() - start) / calls, results

    opening = [seconds_each(1) for _ in range(3)]
    calls = 1
    if opening[-1][0] < seconds / _FEWEST_SAMPLES:
        calls = max(1, int(seconds / _SAMPLES_WANTED / min(seconds_each(1)[0] for _ in range(3))))
    samples, stop = [], perf_counter() + seconds
    while len(samples) < _FEWEST_SAMPLES or perf_counter() < stop:
        samples.append(seconds_each(calls)[0])
    timing = {
        "steady": statistics.median(samples),
        "mean": statistics.fmean(samples),
        "start": sum(elapsed for elapsed, _ in opening),
        "memory": peak_memory(),
    }
    return timing, [results for _, results in opening]


def measure(recipes, recipe, sizes, seconds, results_path, is_reference):
    """Times a recipe for about `seconds`, and saves the results of its first three calls."""
    if not hasattr(recipes, recipe):
        raise NotImplementedError(recipe)
    arrays = getattr(inputs, recipe)(np.random.default_rng(0), **sizes)
    work = getattr(recipes, recipe)(*arrays)

    timing, opening = timed(work, recipes.wait, seconds)
    saved = [recipes.to_numpy(result) for results in opening for result in results]
    if is_reference and arrays[0].dtype == np.float16:
        # PyTorch's long half-precision sums drift too far to judge others by.
        wide = getattr(recipes, recipe)(*(array.astype(np.float32) for array in arrays))()
        saved = [recipes.to_numpy(result).astype(np.float16) for result in wide] * 3
    np.savez(results_path, *saved)
    return timing


def main(contestant, device):
    # Answers get a stream of their own, since libraries print too.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    library, _, mode = contestant.partition(".")
    device = devices.opened(library, device)
    for line in sys.stdin:
        try:
            module = importlib.import_module(f"benchmarks.recipes.with_{library}")
            answer = measure(module.Recipes(mode == "compile", device), **json.loads(line))
        except NotImplementedError:
            answer = None
        except Exception as error:
            answer = {"error": traceback.format_exception_only(error)[-1].strip()}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
