"""Times the smallest eager steps beside eager PyTorch: single elements, and two tiny workloads.

    python -m benchmarks.eager [NAME...]

The two take many short turns in one process, and the best turn of each counts. A ratio above 1
means that pullback is ahead.
"""

import sys
import time
import timeit
from functools import partial

import numpy as np
import torch

import pullback as pb
from benchmarks import inputs
from benchmarks.recipes import with_pullback, with_torch
from benchmarks.report import duration, ratio, table
from benchmarks.workloads import WORKLOADS

SIDE, TURNS, TURN_SECONDS = 100, 25, 0.005
PLACES = [(i, j) for i in range(1, SIDE) for j in range(1, SIDE, 3)]


def read(a):
    for i, j in PLACES:
        a[i, j]


def read_number(a):
    for i, j in PLACES:
        a[i, j].item()


def write_number(a):
    for i, j in PLACES:
        a[i, j] = 0.5


def copy_element(a):
    for i, j in PLACES:
        a[i, j] = a[j, i]


def add_to_element(a):
    for i, j in PLACES:
        a[i, j] += 0.5


def recurrence(a):
    for i, j in PLACES:
        left, above = a[i, j - 1], a[i - 1, j]
        a[i, j] = (left + above) / 2 if left > above else left * above


def rows(a):
    for i, j in PLACES:
        a[i, :j] = a[i - 1, 1 : j + 1]


def gradient(a):
    leaf = a.detach().requires_grad_()
    a = leaf * 1
    for i, j in PLACES:
        a[i, j] = a[i - 1, j] + leaf[i, j]
    a.sum().backward()


LOOPS = [read, read_number, write_number, copy_element, add_to_element, recurrence, rows, gradient]


def pair_for(name):
    """Our work and PyTorch's, and how many steps one call of either takes."""
    rng = np.random.default_rng(0)
    if name in WORKLOADS:
        recipe, sizes = WORKLOADS[name].case
        arrays = getattr(inputs, recipe)(rng, **sizes)
        recipes = [module.Recipes(False, "cpu") for module in (with_pullback, with_torch)]
        return [getattr(each, recipe)(*arrays) for each in recipes], 1
    loop, array = next(each for each in LOOPS if each.__name__ == name), rng.random((SIDE, SIDE))
    return [partial(loop, make(array)) for make in (pb.tensor, torch.tensor)], len(PLACES)


def best_times(works, clock):
    timers = [timeit.Timer(work, "import gc; gc.enable()", clock) for work in works]
    quickest = min(min(timer.repeat(3, 1)) for timer in timers)
    calls = max(1, int(TURN_SECONDS / quickest))
    turns = [[timer.timeit(calls) / calls for timer in timers] for _ in range(TURNS)]
    return [min(column) for column in zip(*turns, strict=True)]


def main(names):
    lines = []
    for name in names or [*(loop.__name__ for loop in LOOPS), "tiny", "mlp small"]:
        works, steps = pair_for(name)
        clock = (
            time.perf_counter if name in WORKLOADS else time.thread_time
        )  # Loops use one thread.
        ours, theirs = (seconds / steps for seconds in best_times(works, clock))
        lines.append([name, duration(ours), duration(theirs), ratio(theirs / ours)])
    print(table(["A step of", "pullback", "PyTorch", "Ratio"], lines))


if __name__ == "__main__":
    main(sys.argv[1:])
