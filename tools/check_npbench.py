"""Differentiates NPBench's NumPy kernels as they stand, and checks the gradients and their cost.

    python -m tools.check_npbench CHECKOUT [NAME ...] [--preset S]

CHECKOUT holds spcl/npbench. Each gradient is taken by all float and complex arrays that a kernel
reads, of a random sum of all that it returns or writes. It is compared in double precision with
central differences of NumPy's own run. Where those are all zero or do not settle, as for a
saturated softmax, random inputs replace the suite's. The cost is the time for the results and the
gradient together, over that of the compiled kernel.
"""

import argparse
import importlib
import json
import statistics
import sys
import time
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from types import ModuleType

import numpy as np

import pullback as pb
import pullback.numpy

MOST_ERROR, MOST_COST = 1e-5, 4.0
STEPS = (1e-6, 1e-8, 1e-4, 1e-7, 1e-5, 1e-10, 1e-12)
"""A kernel with kinks needs a short step, and one that loses digits a long one."""


class InDoublePrecision:
    """NumPy's names or ours, for a kernel that makes arrays of float32."""

    def __init__(self, names):
        self._names, self.float32 = names, np.float64

    def __getattr__(self, name):
        return getattr(self._names, name)


def is_inexact(value):
    return isinstance(value, np.ndarray | np.generic | pb.Tensor) and value.dtype.kind in "fc"


class Kernel:
    def __init__(self, checkout, name, preset):
        info = json.loads((checkout / "bench_info" / f"{name}.json").read_text())["benchmark"]
        path = f"npbench.benchmarks.{info['relative_path'].replace('/', '.')}.{info['module_name']}"
        values = dict(info["parameters"][preset])
        if init := info.get("init"):
            make = getattr(importlib.import_module(path), init["func_name"])
            made, names = make(*map(values.get, init["input_args"])), init["output_args"]
            values |= zip(names, made if len(names) > 1 else [made], strict=True)
        self.module = importlib.import_module(f"{path}_numpy")
        self.function = getattr(self.module, info["func_name"])
        self.arrays = {key: values[key] for key in info["array_args"]}
        # A compiled function would compare the arrays in its reach with their old contents.
        self.values = {
            key: None if key in self.arrays else values[key] for key in info["input_args"]
        }
        self.inputs = {key: x for key, x in self.arrays.items() if is_inexact(x)}
        after = {key: x.copy() for key, x in self.arrays.items()}
        self.function(*(self.values | after).values())
        changed = [key for key, x in self.arrays.items() if not np.array_equal(x, after[key])]
        self.written = sorted({*info["output_args"], *changed})  # The suite's own list has gaps.

    def outputs(self, function, arrays):
        """What it returns and writes that could have a gradient."""
        results = function(*(self.values | arrays).values())
        results = results if isinstance(results, tuple) else [results]
        return [x for x in (*results, *map(arrays.get, self.written)) if is_inexact(x)]

    def in_numpy(self, inputs):
        self.module.np = InDoublePrecision(np)
        return self.outputs(self.function, {k: x.copy() for k, x in (self.arrays | inputs).items()})

    def with_gradient(self):
        converted = pb.loops(self.function)

        def run(inputs, others, weights):
            def outputs(inputs):
                return self.outputs(converted, {k: x.copy() for k, x in (inputs | others).items()})

            results, pull = pb.vjp(outputs, inputs)
            return results, pull(
                [w.astype(x.dtype) for w, x in zip(weights, results, strict=True)]
            )[0]

        return pb.compile(run)

    def arguments(self, inputs, weights):
        others = {key: x for key, x in self.arrays.items() if key not in inputs}
        return tensors(inputs), tensors(others), [pb.tensor(x) for x in weights]


def tensors(arrays):
    return {key: pb.tensor(x) for key, x in arrays.items()}


def random_like(rng, x):
    values = rng.standard_normal(np.shape(x))
    return values + 1j * rng.standard_normal(np.shape(x)) if x.dtype.kind == "c" else values


def inner(first, second):
    return sum(np.vdot(x, y).real for x, y in zip(first, second, strict=True))


def differences(kernel, inputs, weights, key, direction):
    """Estimates of the slope along a direction in one input, with one step after another."""
    for step in STEPS:
        with suppress(np.linalg.LinAlgError):  # A long step may leave the kernel's domain.
            ahead, behind = (
                kernel.in_numpy(inputs | {key: inputs[key] + sign * step * direction})
                for sign in (1, -1)
            )
            yield inner(weights, map(np.subtract, ahead, behind)) / (2 * step)


def distance(x, y):
    return 0.0 if x == y else abs(x - y) / max(abs(x), abs(y))


def error_of(kernel, inputs, weights, rng):
    """The largest relative error of a slope, or None if finite differences cannot tell."""
    kernel.module.np = InDoublePrecision(pullback.numpy)
    gradient = kernel.with_gradient()(*kernel.arguments(inputs, weights))[1]
    if not all(np.isfinite(x.numpy()).all() for x in gradient.values()):
        return np.inf
    errors, slopes = [], []
    for key, x in inputs.items():
        direction = random_like(rng, x) * (np.abs(x).mean() or 1)
        slope, estimates = inner([gradient[key].numpy()], [direction]), []
        for estimate in differences(kernel, inputs, weights, key, direction):
            estimates.append(estimate)
            if distance(slope, estimate) < MOST_ERROR:
                break
        else:
            if not any(x and distance(x, y) < MOST_ERROR for x, y in combinations(estimates, 2)):
                return None
        errors.append(min(distance(slope, estimate) for estimate in estimates))
        slopes.append(estimates[-1])
    return max(errors) if any(slopes) else None


def seconds(function, arguments):
    """The best time of a compiled function. Its first two calls record it."""
    times, clock = [], time.process_time if pb.get_num_threads() == 1 else time.perf_counter
    while len(times) < 5 or (len(times) < 50 and sum(times[2:]) < 0.1):
        given, start = arguments(), clock()
        function(*given)
        times.append(clock() - start)
    return min(times[2:])


def times_of(kernel, weights):
    kernel.module.np = pullback.numpy
    plain = pb.compile(pb.loops(kernel.function))
    alone = seconds(plain, lambda: (kernel.values | tensors(kernel.arrays)).values())
    given = kernel.arguments(kernel.inputs, weights)
    return alone, seconds(kernel.with_gradient(), lambda: given)


def check(kernel):
    """The error, the two times and whether the inputs were random, if there is a gradient."""
    rng = np.random.default_rng(0)
    inputs = {
        key: x.astype(np.promote_types(x.dtype, np.float64)) for key, x in kernel.inputs.items()
    }
    if not inputs or not (outputs := kernel.in_numpy(inputs)):
        return None
    weights = [random_like(rng, x) for x in outputs]
    error = error_of(kernel, inputs, weights, rng)
    if is_random := error is None:
        inputs = {key: random_like(rng, x) / np.sqrt(len(x)) for key, x in inputs.items()}
        error = error_of(kernel, inputs, weights, rng)
    if all(x.dtype == np.float32 for x in kernel.inputs.values()):
        weights = [x.astype(np.float32) for x in weights]
    return np.inf if error is None else error, *times_of(kernel, weights), is_random


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--preset", default="S")
    options = parser.parse_args()
    suite = sys.modules["npbench"] = ModuleType("npbench")  # Its own imports every framework.
    suite.__path__ = [str(options.checkout / "npbench")]
    names = options.names or sorted(x.stem for x in options.checkout.glob("bench_info/*.json"))
    if not names:
        parser.error(f"{options.checkout} has no bench_info folder")
    costs, wrong = [], []
    print(f"{'kernel':26}{'error':>8}{'kernel ms':>11}{'gradient ms':>13}{'cost':>7}")
    for name in names:
        try:
            found = check(Kernel(options.checkout, name, options.preset))
        except Exception as error:
            wrong.append(name)
            print(f"{name:26}{error!r:.200}", flush=True)
            continue
        if found is None:
            print(f"{name:26}has no float arrays to differentiate by, or none as results")
            continue
        error, alone, together, is_random = found
        costs.append(together / alone)
        wrong += [] if error < MOST_ERROR else [name]
        line = f"{name:26}{error:8.0e}{alone * 1e3:11.3f}{together * 1e3:13.3f}{costs[-1]:7.1f}"
        print(line + "  (random inputs)" * is_random, flush=True)
    cost = statistics.geometric_mean(costs) if costs else np.inf
    print(f"{len(costs)} gradients cost {cost:.2f} times their kernels. Wrong: {wrong or 'none'}")
    return bool(wrong) or cost > MOST_COST


if __name__ == "__main__":
    sys.exit(main())
