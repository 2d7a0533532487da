"""Measures the error of the elementary functions, in units of the last place (ULP).

python -m benchmarks.accuracy exp log           every float32 there is
python -m benchmarks.accuracy --stride 101      every 101st, for all functions
python -m benchmarks.accuracy --float64         five million samples
"""

import argparse

import numpy as np

from pullback.backends.cpu import CpuBackend
from pullback.backends.portable import single
from tests.backends.cpu.kernels.harness import build, evaluated
from tests.codegen.formulas.references import UNARY, corners, errors_in_ulp, samples

BATCH = 1 << 15


def float32_batches(stride):
    yield np.resize(corners(np.float32), BATCH)
    steps = np.arange(BATCH, dtype=np.uint32) * np.uint32(stride)
    for first in range(0, 1 << 32, BATCH * stride):
        yield (steps + np.uint32(first)).view(np.float32)


def measure_float32(name, stride):
    """The worst error and its argument, for normal results and for all; the share misrounded."""
    got = np.empty(BATCH, np.float32)
    kernel = CpuBackend().finish(build(single, [got], got, name=name))
    worst_normal = worst = (0.5, 0.0)
    misrounded = total = 0
    for x in float32_batches(stride):
        kernel([x, got])
        exact = UNARY[name][0](x.astype(np.float64))
        differs = got.view(np.uint32) != exact.astype(np.float32).view(np.uint32)
        total += BATCH
        if not differs.any():
            continue
        x, exact = x[differs], exact[differs]
        errors = errors_in_ulp(got[differs], exact)
        misrounded += np.count_nonzero(errors)
        worst = max(worst, (errors.max(), x[errors.argmax()]))
        errors[abs(exact) < np.finfo(np.float32).smallest_normal] = 0
        worst_normal = max(worst_normal, (errors.max(), x[errors.argmax()]))
    return worst_normal, worst, misrounded / total


def report_float32(name, stride):
    (normal, at), (anywhere, _), share = measure_float32(name, stride)
    print(
        f"{name:6} {normal:.3f} at {at!s:15} with subnormals {anywhere:.3f}, misrounded {share:.3%}"
    )
    return anywhere <= UNARY[name][1]


def report_float64(name):
    reference, _, bound = UNARY[name]
    if bound is None:
        return True
    x = samples(np.float64, 1_000_000)
    errors = errors_in_ulp(evaluated([name], x)[name], reference(x.astype(np.longdouble)))
    print(f"{name:6} {errors.max():.3f} at {x[errors.argmax()]}")
    return errors.max() <= bound


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="function", help=", ".join(UNARY))
    parser.add_argument("--stride", type=int, default=1)
    parser.add_argument("--float64", action="store_true")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(UNARY)):
        parser.error(f"no such function: {', '.join(unknown)}")
    if not 1 <= options.stride <= 1 << 16:
        parser.error("the stride must be from 1 to 65536")
    if options.float64 and np.finfo(np.longdouble).nmant <= 52:
        parser.error("--float64 needs a long double that is wider than float64")
    with np.errstate(all="ignore"):
        beyond = [
            name
            for name in options.names or UNARY
            if not (
                report_float64(name) if options.float64 else report_float32(name, options.stride)
            )
        ]
    if beyond:
        raise SystemExit(f"beyond the error that the tests allow: {', '.join(beyond)}")


if __name__ == "__main__":
    main()
