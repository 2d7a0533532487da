"""A gradient or a write that is lost by accident warns, and one that is not stays quiet."""

import cmath
import gc
import math
import warnings
from contextlib import contextmanager

import numpy as np
import pytest

import pullback as pb
from pullback.core.errors import Site

RECORDED_OR_NOT = pytest.mark.parametrize("wrap", [lambda f: f, pb.compile, pb.checkpoint])


@contextmanager
def lines_warned_of():
    """The source lines, since an error filter cannot see a warning from a destructor."""
    lines = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        yield lines
    lines += [Site(each.filename, each.lineno).source for each in caught]


def through_a_buffer(x):
    buffer = np.zeros(1)
    buffer[0] = x[0] ** 2
    return buffer.sum() + x.sum()


@pytest.mark.parametrize(
    "transform", [pb.grad, pb.jacobian, pb.hessian, lambda f: lambda x: pb.jvp(f, (x,), (x,))]
)
def test_a_numpy_buffer_that_cuts_a_gradient_warns_once_at_its_line(transform):
    with lines_warned_of() as lines:
        transform(through_a_buffer)(pb.ones(3))
    assert lines == ["buffer[0] = x[0] ** 2"]


@pytest.mark.parametrize("cut", [float, math.sin, lambda x: cmath.exp(x).real])
def test_every_implicit_conversion_warns(cut):
    with pytest.warns(UserWarning, match=r"cuts the gradient.*item\(\)"):
        pb.grad(lambda x: x * cut(x))(1.0)


def test_a_cut_of_an_outer_gradient_inside_an_inner_one_warns():
    with pytest.warns(UserWarning, match="cuts the gradient"):
        pb.grad(lambda x: x * pb.grad(lambda y: y * float(x))(1.0))(1.0)


def test_reading_on_purpose_or_what_is_not_differentiated_is_quiet():
    weight = pb.tensor(2.0, requires_grad=True)
    exp = pb.custom_vjp(lambda x: pb.tensor(math.exp(x)))
    exp.defvjp(lambda x: (exp(x),) * 2, lambda y, g: (g * y,))

    def f(x):
        with pb.no_grad():
            unwatched = float(x)
        zero = x.item() + float(x.detach()) + int(x) + float(f"{x:.1f}") + unwatched
        return exp(x) * float(weight * 1) + zero

    with lines_warned_of() as lines:
        assert pb.grad(f)(0.0).item() == 2
    assert lines == []


def double_rows(a):
    for row in a:
        row *= 2
    return a


def change_twice(a):
    column = a.T[0]
    column *= 2
    column += column.shape[0]
    return a


@RECORDED_OR_NOT
@pytest.mark.parametrize(
    ("function", "line"), [(double_rows, "row *= 2"), (change_twice, "column += column.shape[0]")]
)
def test_a_write_into_a_view_that_nothing_reads_warns_once(wrap, function, line):
    with lines_warned_of() as lines:
        assert wrap(function)(pb.ones((3, 2))).tolist() == [[1, 1]] * 3
    assert lines == [line]


@RECORDED_OR_NOT
def test_a_write_into_a_view_that_is_read_is_quiet(wrap):
    def f(a):
        a = a.copy()
        a[0] += 1
        total, of_a_temporary = a[0], (a * 1)[0]
        of_a_temporary += 1
        for row in a[1:]:
            row *= 2
            total += row
        return total

    with lines_warned_of() as lines:
        assert wrap(f)(pb.ones((3, 2))).tolist() == [6, 6]
        assert pb.grad(lambda a: wrap(f)(a).sum())(pb.ones((3, 2)))[:, 0].tolist() == [1, 2, 2]
        gc.collect(1)
    assert lines == []
