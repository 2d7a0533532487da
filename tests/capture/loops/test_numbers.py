"""Staged Python numbers follow Python's arithmetic."""

import math
import operator
from collections import Counter
from itertools import product

import numpy as np
import pytest

import pullback as pb
from tests.capture.loops.sources import run_cell
from tests.capture.loops.ways import agrees, floats, integer

EDGES = [0, 1, -1, 2, -7, 62, 64, 3037000500, -(2**63), 2**63 - 1]
REALS = [0.0, -0.0, 1.5, -2.0, -0.5, 1e308, math.inf, math.nan]
INTEGER_OPERATORS = ["+", "-", "*", "//", "%", "**", "<<", ">>", "&", "|", "^", "<=", "/"]


def staged(expression, kind):
    source = (
        f"import math\ndef f(x, y):\n    a, b = {kind}(x), {kind}(y)\n    return {expression}\n"
    )
    function = run_cell(source)["f"]
    return function, pb.compile(pb.loops(function))


def compare(expression, kind, pairs):
    """Python's result, or its error. What int64 or float64 cannot hold raises too."""
    function, compiled = staged(expression, kind)
    for pair in pairs:
        given = [pb.tensor(np.array(each)) for each in pair]
        try:
            expected = function(*pair)
            if "**" in expression and type(expected).__name__ != kind:
                raise ValueError
            if isinstance(expected, int) and not -(2**63) <= expected < 2**63:
                raise OverflowError
        except (ArithmeticError, ValueError) as error:
            is_power = "**" in expression
            with pytest.raises(
                (ArithmeticError, ValueError) if is_power else type(error), match="<cell"
            ):
                compiled(*given)
        else:
            got = compiled(*given).item()
            assert type(got) is type(expected), pair
            assert got == (
                pytest.approx(expected, 1e-14, 0, True) if type(got) is float else expected
            ), pair


@pytest.mark.parametrize("symbol", INTEGER_OPERATORS)
def test_integers_are_exact_or_raise(symbol):
    small = [each for each in EDGES if abs(each) < 100]
    compare(f"a {symbol} b", "int", product(EDGES, small if symbol in ("**", "<<") else EDGES))


@pytest.mark.parametrize("expression", ["-a", "abs(a)", "~a", "max(a, b) - 1", "divmod(a, 3)[1]"])
def test_functions_of_integers(expression):
    compare(expression, "int", product(EDGES, [-(2**63)]))


@pytest.mark.parametrize(
    "expression",
    [
        *("a / b", "a // b", "a % b", "a ** b", "min(a, b)", "max(a, b)", "a and b", "int(a)"),
        *(
            "round(a)",
            "math.floor(a)",
            "math.sqrt(a)",
            "math.log(a)",
            "math.exp(a)",
            "math.isnan(a)",
        ),
    ],
)
def test_floats_raise_where_pythons_do(expression):
    compare(expression, "float", product(REALS, REALS if "b" in expression else [0.0]))


def test_a_number_takes_the_dtype_that_it_meets():
    def run(x, small):
        total, step = 0.0, 1
        for i in range(len(x)):
            total += x[i] * step + np.maximum(x[i], i)
            step = step / 2
            small[i] += i
        return total, x * step, small * len(x[: small[0]])

    x, small = floats(4).astype(np.float32), np.arange(4, dtype=np.uint8)
    results = agrees(run, (x, small))(pb.tensor(x), pb.tensor(small))
    assert [each.dtype for each in results] == [pb.float32, pb.float32, pb.uint8]


def test_a_quotient_of_integers_has_double_precision():
    agrees(lambda k, x: x + (k / 3 + k * 0.1), (np.arange(3), floats(3)))


def test_an_integer_that_a_dtype_cannot_hold_raises():
    @pb.loops
    def fill(x):
        for i in range(len(x)):
            x[i] = 100 * i

    for way in (fill, pb.compile(fill)):
        with pytest.raises(OverflowError):
            way(pb.zeros(4, pb.uint8))


def test_numbers_and_elements_are_immutable_and_arrays_are_not():
    def run(x, count):
        first = kept = x[0]
        total = before = x.sum()
        array = alias = np.zeros(())
        for i in range(3):
            first += 1
            total *= 2
            array += x[i]
            count += 1
        return first, kept, total, before, alias

    agrees(run, (floats(3), integer(4)))


def test_a_number_that_grad_has_made_a_tensor_is_still_immutable():
    @pb.loops
    def cube(x):
        y = x
        for _ in range(2):
            y *= x
        return y

    assert pb.grad(cube)(2.0).item() == pb.compile(pb.grad(cube))(pb.tensor(2.0)).item() == 12


def test_float_and_math_keep_the_gradient():
    gradient = pb.grad(pb.loops(lambda x: math.sin(x[0]) * float(x[1])))
    for way in (gradient, pb.compile(gradient)):
        np.testing.assert_allclose(
            way(pb.tensor([0.5, 3.0])), [3 * math.cos(0.5), math.sin(0.5)], 1e-6
        )


def test_questions_about_a_staged_number():
    def run(x):
        total = 0
        for i in range(len(x)):
            flag = i in (1, 4)
            total += isinstance(i, int) + (type(i) is int) + (flag is True) + operator.mul(i, 2)
            total += all(x[j] < x[i] for j in range(2)) + any(x[:i] > 0) + (x[i] in x[:3])
        return total, max(x), min(x[: total % 5 + 1]), sum(x)

    agrees(run, (floats(6),), (floats(6, seed=1),))


def test_numbers_are_rounded_and_cut_off_as_in_python_and_numpy():
    def run(x, k):
        total = 0.0
        for i in range(len(x)):
            total += 2**-i + 10 ** (i - 3) + math.fmod(x[i], 0.3) + round(x[i], 1)
            total += np.isscalar(x[i]) + 2 * np.isscalar(x[:i]) + math.floor(x[i])
            k[i] = x[i] * 5
            k[i] += 0.5
            k[:i] = k[:i] * 1.5
        x[1:][x[1:] < 0] = 0.5
        return total

    agrees(run, (floats(6), np.arange(6)))


def test_rounding_down_cuts_no_gradient_that_there_is():
    assert pb.grad(pb.loops(lambda x: x * math.floor(x)))(2.5).item() == 2


def test_elements_are_keys_by_their_values():
    def run(x):
        k = np.arange(6) % 2
        sizes = (
            len(set(k)),
            len({v for v in k if v}),
            len({v: 1 for v in k if v}),
            len(dict.fromkeys(k)),
        )
        return x * Counter(k)[1], sizes

    agrees(run, (floats(2),))
