"""The memory and time of a gradient through a long simulation, with and without checkpoints.

python -m benchmarks.checkpoints --steps 100000 --side 256 --checkpoints 1000

Storing every step of that would take 26 GB, so the time to compare with comes from a shorter run.
It fails if the peak passes 1 GB, or if a step takes more than twice as long as a stored one.
"""

import argparse
import resource
import sys
import time

import numpy as np

import pullback as pb

MOST_MEGABYTES, MOST_SLOWDOWN = 1000, 2


def gradient(steps, checkpoints, by_while):
    """The derivative of a diffusing field's energy by its conductivity."""

    def energy(conductivity, start):
        def step(u, _):
            around = pb.roll(u, 1, 0) + pb.roll(u, -1, 0) + pb.roll(u, 1, 1) + pb.roll(u, -1, 1)
            return u + 0.1 * pb.sigmoid(conductivity) * (around - 4 * u), None

        if by_while:
            _, end = pb.while_loop(
                lambda state: state[0] < steps,
                lambda state: (state[0] + 1, step(state[1], None)[0]),
                (0, start),
                checkpoints=checkpoints,
            )
            return end.square().sum()
        return pb.scan(step, start, length=steps, checkpoints=checkpoints)[0].square().sum()

    return pb.compile(pb.value_and_grad(energy))


def timed(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def peak_megabytes():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 1e6 if sys.platform == "darwin" else peak * 1024 / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--side", type=int, default=256)
    parser.add_argument("--checkpoints", type=int, default=1000)
    parser.add_argument("--stored-steps", type=int, default=4000)
    parser.add_argument("--while-loop", action="store_true", help="in place of scan")
    options = parser.parse_args()
    rng = np.random.default_rng(0)
    fields = [pb.tensor(rng.standard_normal((options.side,) * 2), pb.float32) for _ in range(2)]

    # This comes first, because the peak is that of the whole process. Its time includes compiling.
    bounded = (
        timed(gradient(options.steps, options.checkpoints, options.while_loop), *fields)
        / options.steps
    )
    peak = peak_megabytes()
    print(
        f"{options.steps:,} steps with {options.checkpoints:,} checkpoints: "
        f"{bounded * 1e6:.1f} µs a step, and a peak of {peak:,.0f} MB"
    )
    storing = gradient(options.stored_steps, None, options.while_loop)
    stored = min(timed(storing, *fields) for _ in range(4)) / options.stored_steps
    print(f"{options.stored_steps:,} steps, all stored: {stored * 1e6:.1f} µs a step")
    print(f"Checkpoints take {bounded / stored:.2f} times as long")
    return peak > MOST_MEGABYTES or bounded > MOST_SLOWDOWN * stored


if __name__ == "__main__":
    sys.exit(main())
