"""Times a training step on 1,024 rows of a large embedding, beside PyTorch's `sparse=True`.

python -m benchmarks.embedding [--rows 1000000] [--width 64] [--batch 1024]
"""

import argparse
import itertools
import timeit
import warnings

import numpy as np
import torch

import pullback as pb


def microseconds(library, optimizer_name, batches, options, wrap=lambda step: step):
    table = library.nn.Embedding(options.rows, options.width, sparse=True)
    optimizer = getattr(library.optim, optimizer_name)(table.parameters(), lr=0.01)

    @wrap
    def step(ids):
        optimizer.zero_grad()
        loss = table(ids).square().sum()
        loss.backward()
        optimizer.step()
        return loss

    upcoming = itertools.cycle([library.tensor(ids) for ids in batches])
    timeit.timeit(lambda: step(next(upcoming)), number=len(batches))
    return 1e6 * min(timeit.repeat(lambda: step(next(upcoming)), number=5, repeat=40)) / 5


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name, default in (("rows", 1_000_000), ("width", 64), ("batch", 1024)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse invariant checks")
    batches = np.random.default_rng(0).integers(0, options.rows, (100, options.batch))
    print(f"{'microseconds':<14}{'eager':>9}{'compiled':>9}{'torch':>9}{'lead':>7}")
    for name in ("SGD", "Adagrad", "SparseAdam"):
        eager = microseconds(pb, name, batches, options)
        compiled = microseconds(pb, name, batches, options, pb.compile)
        peer = microseconds(torch, name, batches, options)
        print(f"{name:<14}{eager:9.0f}{compiled:9.0f}{peer:9.0f}{peer / compiled:7.2f}")


if __name__ == "__main__":
    main()
