"""Times loops that read and write rows, at growing sizes. The time for a row should stay level.

python -m benchmarks.writes [ROWS...]
"""

import sys
import timeit
from functools import partial

import numpy as np

import pullback as pb

WIDTH = 2000


def read_rows(x):
    return sum(pb.tanh(x[i]).sum() for i in range(len(x)))


def write_rows(x):
    x = x.copy()
    for i in range(1, len(x)):
        x[i] += pb.tanh(x[i - 1] * x[i])
    return x.sum()


def update_table(x):
    x = x.copy()
    for i in range(len(x)):
        x[pb.tensor([i, len(x) - 1 - i])] += 1
    return x.sum()


def main(sizes):
    print(f"microseconds for each row of {WIDTH} float32, eagerly")
    print(f"{'rows':<28}" + "".join(f"{rows:>8}" for rows in sizes))
    rng = np.random.default_rng(0)
    inputs = [pb.tensor(rng.random((rows, WIDTH), np.float32)) for rows in sizes]
    for loop in (read_rows, write_rows, update_table):
        for name, function in ((loop.__name__, loop), (f"grad({loop.__name__})", pb.grad(loop))):
            times = [min(timeit.repeat(partial(function, x), number=1, repeat=3)) for x in inputs]
            each = [1e6 * time / rows for time, rows in zip(times, sizes, strict=True)]
            print(f"{name:<28}" + "".join(f"{time:8.0f}" for time in each))


if __name__ == "__main__":
    main([int(rows) for rows in sys.argv[1:]] or [500, 2000, 8000])
