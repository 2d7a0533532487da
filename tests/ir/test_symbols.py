"""Symbols against Python's own integers."""

import operator

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pullback.ir.evaluation import evaluator
from pullback.ir.failures import Unsupported
from pullback.ir.scopes import Scope
from pullback.ir.sizes import larger, smaller
from pullback.ir.substitution import Substitution
from pullback.ir.symbols import is_symbol, on_values
from pullback.ir.variants import Variants

OPERATIONS = [
    operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.lt,
    operator.le, operator.eq, operator.ne, operator.gt, operator.ge, operator.and_, min, max,
    smaller, larger, lambda x, y: on_values(divmod)(x, y)[1], lambda x, y: -abs(x) + (y or 3),
]  # fmt: skip
sizes = st.lists(st.integers(2, 12), min_size=3, max_size=3)
steps = st.lists(st.tuples(st.sampled_from(OPERATIONS), st.integers(0), st.integers(0)), max_size=9)


def run(program, given):
    values = [*given, -3, 0, 1, 4]
    for operation, left, right in program:
        values.append(operation(values[left % len(values)], values[right % len(values)]) + 0)
    return values


@given(steps, sizes, st.lists(sizes, min_size=8, max_size=8))
def test_sizes_that_pass_the_guards_give_what_integers_do(program, first, others):
    scope = Scope()
    try:
        results = run(program, list(map(scope.size, first)))
    except ZeroDivisionError:
        with pytest.raises(ZeroDivisionError):
            run(program, first)
        return
    evaluate = evaluator(scope, results)
    assert evaluate(first) == run(program, first)
    for other in (each for each in others if evaluate(each) is not None):
        substitute = Substitution(other)
        assert evaluate(other) == substitute(results) == run(program, other)
        assert all(substitute(size) == other[at] for at, size in scope.solved.items())


def test_equal_polynomials_are_one_symbol_and_need_no_guard():
    scope = Scope()
    n, m = scope.size(5), scope.size(7)
    guards = len(scope.guards)
    assert (n - 1) * m * 8 // (n - 1) is 8 * m
    assert not is_symbol((n * m + 3 * n) % n)
    assert n * m > 1
    assert len(scope.guards) == guards


def test_a_refusal_is_remembered_for_the_sizes_that_share_its_cause():
    tried = []

    def build(scope, sizes):
        tried.append(sizes[0] > 100)
        raise Unsupported("too large" if tried[-1] else "too small")

    variants = Variants(build)
    for size in [5, 200, 7, 300]:
        with pytest.raises(Unsupported, match="large" if size > 100 else "small"):
            variants.at([size])
    assert tried == [False, True]
