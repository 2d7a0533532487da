"""Every differentiable row of the operation table, in single precision at scales far from 1.

    python -m tools.sweep_scales                     # twins, kernels and plans
    python -m tools.sweep_scales --ways twin --step 1 linalg

Values are compared with the row's reference, and gradients with those of double precision, where
these scales are harmless. It prints what `docs/accuracy.md` does not state, and then fails.
"""

import argparse
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product

import numpy as np

import pullback as pb
from pullback.core.calls import use_kernels
from tests.ops import checks
from tests.ops.rows import Row
from tests.ops.table import all_rows
from tools.stated_limits import allowance

EPS = float(np.finfo(np.float32).eps)
LEAST, GREATEST = 1e-36, 1e36
"""Results between these are ordinary. Smaller ones may be 0, and greater ones are not judged."""

MOST_POWER = 30
ROUNDINGS = 32
WAYS = ("twin", "native", "compiled")
SIGNS = {"mixed": lambda x: x, "positive": abs, "negative": lambda x: -abs(x)}


@dataclass(frozen=True)
class Case:
    """A row's operands, some times 10**power, and the size of each result's cotangent."""

    row: Row
    arrays: list
    power: int
    seeds: np.ndarray


def is_inexact(array):
    return array.dtype.kind in "fc"


def size_of(arrays):
    return max((np.max(abs(x), initial=0, where=x == x) for x in arrays), default=0)


def rows():
    return [row for row in all_rows() if row.order and single_dtypes(row)]


def single_dtypes(row):
    return checks.dtypes_of(row, [pb.float32, pb.complex64])


def scaled_operands(row, dtype, power):
    """The first sample with all its floats scaled, and with each alone, in each pattern of signs.

    Errors are measured against a result's largest entry, so one sign at a time uncovers the tails.
    """
    drawn = row.arrays(row.samples[0], dtype)
    floats = [at for at, x in enumerate(drawn) if is_inexact(x)]
    choices = {tuple(floats), *((at,) for at in floats)}
    signs = SIGNS.values() if dtype is pb.float32 else [SIGNS["mixed"]]
    for chosen, sign in product(sorted(choices), signs):
        yield [
            np.asarray(sign(x) * 10.0**power, x.dtype) if at in chosen else x
            for at, x in enumerate(drawn)
        ]


def values_of(row, arrays):
    return list(filter(is_inexact, checks.expected_of(row, arrays)))


def exact(case, rng=None):
    """The values and the gradients. With `rng`, every input is first moved by a few roundings."""

    def moved(x):
        if rng is None or not is_inexact(x):
            return x
        return np.asarray(x * (1 + 4 * EPS * rng.choice([-1, -0.5, 0.5, 1], x.shape)))

    arrays = [moved(checks.widened(x)) for x in case.arrays]
    values = values_of(case.row, arrays)
    function, varying = checks.of_inexact(case.row, checks.tensors(arrays))
    pairs = zip(checks.tensors(values), case.seeds, strict=True)
    cotangents = checks.tensors([moved(checks.uneven(y).numpy() * seed) for y, seed in pairs])
    return values, [g.numpy() for g in pb.vjp(function, *varying)[1](list(cotangents))]


def with_each_seed(row, arrays, power):
    """Each result is seeded alone: with 1, and with the cotangents that its scale would bring.

    Those are the one that gives a gradient of 1, and those of the result's square and logarithm.
    """
    for seeds in np.eye(len(values_of(row, arrays))):
        case = Case(row, arrays, power, seeds)
        values, gradients = exact(case)
        yield case, values, gradients
        steepness, size = size_of(gradients), size_of([values[seeds.argmax()]])
        if not (LEAST < size < GREATEST and 0 < steepness < np.inf):
            continue
        powers = np.clip(np.log10([1 / steepness, size, 1 / size]), -MOST_POWER, MOST_POWER)
        for far in {5 * round(each / 5) for each in powers if abs(each) > 9}:
            case = replace(case, seeds=seeds * 10.0**far)
            yield case, *exact(case)


def cases_of(row, dtype, powers):
    """Each case, with its exact values and gradients."""
    for power in powers:
        for arrays in scaled_operands(row, dtype, power):
            with suppress(np.linalg.LinAlgError):  # The signs or the scale may leave the domain.
                yield from with_each_seed(row, arrays, power)


def computed(row, operands, seeds):
    function, varying = checks.of_inexact(row, operands)
    results, pull = pb.vjp(function, *varying)
    return results, pull([checks.uneven(y) * seed for y, seed in zip(results, seeds, strict=True)])


def sensitivity(case, part, at, wanted):
    """How far a result moves when its inputs are rounded differently. No formula can do better."""
    rng = np.random.default_rng(0)
    try:
        return size_of([exact(case, rng)[part][at] - wanted for _ in range(4)])
    except np.linalg.LinAlgError:
        return np.inf


def faults_of(case, got, expected):
    """The names of the results that are wrong, and their errors relative to the largest entry."""
    if size_of(expected[0]) > GREATEST:
        return
    for part, name in enumerate(["value", "gradient"]):
        for at, (found, wanted) in enumerate(zip(got[part], expected[part], strict=True)):
            size, is_judged = size_of([wanted]), np.isfinite(wanted)
            if size > GREATEST:
                continue
            errors = np.nan_to_num(abs(found - wanted), nan=np.inf, posinf=np.inf)
            error = np.max(errors, initial=0, where=is_judged)
            allowed = ROUNDINGS * EPS * case.row.slack * size + LEAST + allowance(case, name)
            if error > allowed:
                with use_kernels("twin"):
                    allowed += 4 * sensitivity(case, part, at, wanted)
            if error > allowed:
                yield f"{name} {at}", error / (size or 1)
        if any(np.isnan(y).any() for y in expected[0]):
            return  # Outside the domain there is no gradient to judge.


def sweep(row, powers, ways=WAYS):
    """What is wrong with a row, as lines of text."""
    found = defaultdict(dict)
    for dtype in single_dtypes(row):
        with use_kernels("twin"), np.errstate(all="ignore"):
            cases = list(cases_of(row, dtype, powers))
        for way in ways:
            run = partial(computed, row)
            run = pb.compile(run) if way == "compiled" and row.traces else run
            with use_kernels("twin" if way == "twin" else "native"):
                results = [outcome(run, case) for case, *_ in cases]
            for (case, *expected), got in zip(cases, results, strict=True):
                with np.errstate(all="ignore"):
                    faults = list(faults_of(case, got or all_nan(expected), expected))
                for name, error in faults:
                    seeds = "" if case.seeds.max() == 1 else ", far cotangent"
                    found[f"{row.name}: {name}, {dtype}, {way}{seeds}"][case.power] = error
    return [
        f"{title}: " + ", ".join(f"{error:.0e} at 1e{power}" for power, error in errors.items())
        for title, errors in found.items()
    ]


def outcome(run, case):
    """The values and the gradients in single precision, or None if they are refused."""
    try:
        parts = run(checks.tensors(case.arrays), pb.tensor(case.seeds, pb.float32))
    except np.linalg.LinAlgError:
        return None
    return [[x.detach().numpy() for x in part] for part in parts]


def all_nan(expected):
    return [[x * np.nan for x in part] for part in expected]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", help="only the rows whose names contain one of these")
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=WAYS)
    parser.add_argument("--step", type=int, default=5, help="between powers of ten beyond 100")
    options = parser.parse_args()
    powers = sorted({*range(-MOST_POWER, MOST_POWER + 1, options.step), *range(-2, 3)})
    chosen = [row for row in rows() if any(name in row.name for name in options.names or [""])]
    count = 0
    for row in chosen:
        for line in sweep(row, powers, options.ways):
            print(line, flush=True)
            count += 1
    print(f"{len(chosen)} operations at {len(powers)} scales: {count} findings")
    sys.exit(bool(count))


if __name__ == "__main__":
    main()
