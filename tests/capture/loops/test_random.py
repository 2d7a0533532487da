"""Random functions do what CPython and NumPy do with them, and have their finite differences.

`python -m tests.capture.loops.test_random COUNT [FIRST]` tries more of them.
"""

import sys
import traceback

import numpy as np
import pytest

import pullback as pb
from tests.capture.loops.programs import SIZE, Program
from tests.capture.loops.sources import run_cell


def arguments(rng):
    floats = [rng.uniform(-1, 1, shape) for shape in ((SIZE, SIZE), SIZE, SIZE)]
    return [*floats, rng.integers(-6, 7, SIZE), rng.integers(0, 5)]


def outcome(function, given, convert):
    """The results, and the arrays afterwards."""
    given = [convert(x) for x in given]
    return [np.asarray(x) for x in (*function(*given), *given)]


def as_numpy(x):
    return x.copy() if x.ndim else x


def loss_of(function):
    def loss(m, a, b, k, n):
        m, a, b = m.copy(), a.copy(), b.copy()
        return function(m, a, b, k.copy(), n)[0] + (m * m).sum() + a @ b

    return loss


def check_values(function, rng):
    eager, compiled = pb.loops(function), pb.compile(pb.loops(function))
    for way in (eager, compiled, compiled, compiled, compiled):
        given = arguments(rng)
        got, expected = outcome(way, given, pb.tensor), outcome(function, given, as_numpy)
        for ours, right in zip(got, expected, strict=True):
            np.testing.assert_allclose(ours, right, rtol=1e-9, atol=1e-11)
    assert compiled.recordings == 1 and not compiled.latest.why_plain


def check_gradient(function, rng):
    gradient, loss = pb.grad(loss_of(pb.loops(function)), (0, 1, 2)), loss_of(function)
    compiled = pb.compile(gradient)
    for way in (gradient, compiled, compiled):
        given, direction = arguments(rng), arguments(rng)[:3]
        ahead, behind = (
            loss(*(x + step * d for x, d in zip(given, direction, strict=False)), *given[3:])
            for step in (1e-7, -1e-7)
        )
        slopes = way(*map(pb.tensor, given))
        slope = sum(np.sum(x.numpy() * d) for x, d in zip(slopes, direction, strict=True))
        np.testing.assert_allclose(slope, (ahead - behind) / 2e-7, rtol=1e-4, atol=1e-5)


def check(seed, *checks):
    function = run_cell(Program(seed).source)["f"]
    for each in checks:
        each(function, np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(14))
def test_a_random_function_agrees_with_python_and_numpy(seed):
    check(seed, check_values)


@pytest.mark.parametrize("seed", range(4))
def test_the_gradient_of_a_random_function_matches_finite_differences(seed):
    check(seed, check_gradient)


def main(count, first=0):
    failed = []
    for seed in range(first, first + count):
        try:
            check(seed, check_values, check_gradient)
        except Exception as error:
            failed.append(seed)
            print(f"seed {seed}:", "".join(traceback.format_exception(error, limit=-3)), flush=True)
    print(f"{count - len(failed)} of {count} agree. Those that do not: {failed}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
