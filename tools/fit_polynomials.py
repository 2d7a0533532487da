"""Prints `codegen/formulas/coefficients.py`: the polynomials inside the elementary functions.

Each minimises the greatest weighted error over its interval. Coefficients are rounded to their
dtype from the lowest on, and those that remain are fitted again to make up for the rounding.
"""

import sys

import mpmath
import numpy as np
from mpmath import cos, erf, erfc, exp, log, sin, sqrt

mpmath.mp.dps = 60
HALF_LN2 = 0.3467
SQUARED_ANGLE = 0.792**2


def exp_tail(r):
    return (exp(r) - 1 - r) / r**2


def sin_tail(s):
    return (sin(sqrt(s)) / sqrt(s) - 1) / s


def cos_tail(s):
    return (cos(sqrt(s)) - 1) / s


def scaled_erfc(t):
    x = 2 * (1 + t) / (1 - t)
    return exp(x * x) * erfc(x)


def flattened_erfc(t):
    x = 4 * (1 + t) / (1 - t)
    return (1 + 2 * x) * exp(x * x) * erfc(x) - 1


# The name, what it is, the function, the weight of its error, the interval, and the number of
# coefficients for each dtype.
POLYNOMIALS = [
    ("EXP", "(exp(r) - 1 - r) / r², for |r| up to log(2) / 2.", exp_tail, abs,
     (-HALF_LN2, HALF_LN2), {"float32": 5, "float64": 11}),
    ("EXP_NARROW", "The same, for |r| up to log(2) / 16.", exp_tail, lambda r: r * r,
     (-0.0434, 0.0434), {"float32": 3}),
    ("EXP2", "(2^r - 1) / r, for |r| up to 1/2.", lambda r: (2**r - 1) / r,
     lambda r: abs(r) / 2**r, (-0.5, 0.5), {"float32": 5}),
    ("LOG_NARROW", "(log(1 + r) - r) / r², for |r| up to 0.07.",
     lambda r: (log(1 + r) - r) / r**2, abs, (-0.0704, 0.0665), {"float32": 5}),
    ("ATANH", "(2 atanh(t) / t - 2) / t² as a function of t², for |t| up to 0.172.",
     lambda s: (2 * mpmath.atanh(sqrt(s)) / sqrt(s) - 2) / s, abs, (0, 0.172**2), {"float64": 7}),
    ("SIN", "(sin(r) - r) / r³ as a function of r², for |r| a little past π / 4.", sin_tail, abs,
     (0, SQUARED_ANGLE), {"float32": 3, "float64": 6}),
    ("COS", "(cos(r) - 1) / r², likewise.", cos_tail, abs,
     (0, SQUARED_ANGLE), {"float32": 4, "float64": 7}),
    ("ERF", "erf(x) / x - 1 as a function of x², for |x| up to 1.",
     lambda s: erf(sqrt(s)) / sqrt(s) - 1, lambda s: 1, (0, 1), {"float32": 7, "float64": 12}),
    ("ERFC", "log2(erfc(1 + t)), for t from 0 to 3.", lambda t: log(erfc(1 + t), 2),
     lambda t: erfc(1 + t), (0, 3), {"float32": 7}),
    ("ERFC_SCALED", "exp(x²) erfc(x) as a function of (x - 2) / (x + 2), for x up to 10.5.",
     scaled_erfc, lambda t: 1 / scaled_erfc(t), (-1, 0.68), {"float64": 12}),
    ("ERFC_FLAT", "(1 + 2x) exp(x²) erfc(x) - 1 against (x - 4) / (x + 4), for x up to 27.3.",
     flattened_erfc, lambda t: 1, (-1, 0.745), {"float64": 23}),
    ("LGAMMA", "lgamma(2 + r) / r, for |r| up to 1/2.", lambda r: mpmath.loggamma(2 + r) / r,
     lambda r: 1, (-0.5, 0.5), {"float64": 19}),
    ("ATAN", "(atan(t) - t) / t³ as a function of t², for |t| up to tan(π / 8).",
     lambda s: (mpmath.atan(sqrt(s)) / sqrt(s) - 1) / s, abs, (0, 0.1716), {"float64": 11}),
]  # fmt: skip


def minimax(matrix, goal):
    """Lawson's iteration: least squares, with ever more weight where the error is largest."""
    weights = np.ones(len(goal))
    for _ in range(200):
        roots = np.sqrt(weights)
        solution = np.linalg.lstsq(matrix * roots[:, None], goal * roots)[0]
        weights *= abs(matrix @ solution - goal) + 1e-300
        weights = weights / weights.max() + 1e-12
    return solution


def fit(function, weight, interval, count, dtype):
    """The coefficients from the lowest on, and the greatest weighted error."""
    low, high = interval
    nodes = (low + high) / 2 + (high - low) / 2 * np.cos(np.pi * (np.arange(400) + 0.5) / 400)
    points = [mpmath.mpf(node) for node in nodes]
    goals, weights = [function(x) for x in points], np.array([float(weight(x)) for x in points])
    scales = max(-low, high) ** -np.arange(count, dtype=float)
    matrix = weights[:, None] * np.vander(nodes, count, increasing=True) * scales
    coefficients = [mpmath.mpf(0)] * count

    def errors():
        values = [mpmath.polyval(coefficients[::-1], x) for x in points]
        return weights * [float(goal - value) for goal, value in zip(goals, values, strict=True)]

    for first in range(count):
        for _ in range(2):  # The second round fits what float64 lost in the first.
            for at, change in enumerate(minimax(matrix[:, first:], errors()), first):
                coefficients[at] += change * scales[at]
        coefficients[first] = mpmath.mpf(float(dtype(coefficients[first])))
    return [dtype(each) for each in coefficients], abs(errors()).max()


def main():
    print('"""Polynomials, lowest coefficient first. `tools/fit_polynomials.py` writes them."""')
    print("\nfrom pullback.ir.dtypes import float32, float64")
    for name, meaning, function, weight, interval, counts in POLYNOMIALS:
        print(f"\n{name} = {{")
        for dtype, count in counts.items():
            coefficients, error = fit(function, weight, interval, count, getattr(np, dtype))
            print(f"    {dtype}: ({', '.join(map(str, coefficients))}),")
            print(f"{name} {dtype}: error {error:.2g}", file=sys.stderr)
        print(f'}}\n"""{meaning}"""')


if __name__ == "__main__":
    main()
