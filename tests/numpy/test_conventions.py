"""What the table of calls cannot show: defaults, writes, scalar types, methods and mistakes."""

import pickle
import subprocess
import sys

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
import pullback.numpy as np
from pullback.numpy.quantiles import _METHODS

A = numpy.array([[4.0, 0.3, -1.0], [0.7, 6.0, 0.5], [1.2, -0.4, 9.0]])


def test_importing_pullback_leaves_the_namespace_alone():
    code = "import sys, pullback; print('pullback.numpy' in sys.modules, pullback.__all__)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert printed.startswith("False") and "'numpy'" not in printed


def test_float64_is_the_default_only_inside_a_function():
    with pytest.raises(ValueError, match="negative"):
        np.zeros(-1)
    assert (np.sqrt(2).dtype, pb.sqrt(2).dtype) == (pb.float64, pb.float32)
    assert np.sqrt(pb.ones(2)).dtype == pb.float32


def test_other_names_are_numpys():
    assert (np.pi, np.newaxis, np.random) == (numpy.pi, None, numpy.random)
    with pytest.raises(AttributeError, match="sinus"):
        _ = np.sinus


def test_scalar_types_are_dtypes_and_convert_tensors():
    x = pb.tensor([1.5], requires_grad=True)
    assert np.float64(x).dtype == np.float64 == numpy.float64 and np.float64(x).requires_grad
    assert isinstance(np.int32(3), np.int32) and numpy.issubdtype(np.int32, np.integer)
    assert issubclass(x.dtype.type, np.float32) and not issubclass(x.dtype.type, np.float64)
    assert isinstance(x, np.ndarray) and np.ndarray((2, 3), np.int8).shape == (2, 3)
    assert pickle.loads(pickle.dumps(np.add)) is np.add


@pytest.mark.parametrize(
    "text",
    [
        "np.mgrid[0:2, 1:2:0.5]",
        "np.mgrid[-1:1:5j]",
        "np.ogrid[0:2, 0:1:3j][0]",
        "np.r_[1:4, 0.5, a[0]]",
        "np.c_[a, a[0]]",
        "a.cumsum(1) + a.cumprod(0) + a.dot(a) + a.conjugate() + a.round(0) + (a / 7).round(2)",
        "a.std(0, ddof=1) + a.var(ddof=1) + a.max(0, initial=5) + a.sum(1, where=a > 1)",
        "a.ravel('F') + a.reshape(9, order='F') + a.flat[:] + a.repeat(1) + a.argsort(None)",
        "a.diagonal() + a.trace(1) + a.take([0, 4, 10], mode='wrap') + a.compress([1, 0, 1, 1])",
        "a[1, :2].searchsorted(a) + (a > 1).choose([a, -a]) + a.nonzero()[0][:3] + a.nbytes",
        "a.flatten('F') + 2 * a.flatten(order='F') + a.flatten('C') + np.sum(a[0, 0], 0)",
        "np.add(a[0], 1, out=np.zeros((2, 3))) + np.add(a[0], 1, dtype=int, casting='unsafe')",
        "np.vstack([a], dtype=int, casting='unsafe') + np.hstack([a], dtype=int, casting='unsafe')",
        "divmod(a, 0.7)[0] + divmod(2, a)[1] + round(a[0, 1]) + round(a[1, 0] / 3, 2)",
    ],
)
def test_grids_and_methods_agree_with_numpy(text):
    got = eval(text, {"np": np, "a": pb.tensor(A)})
    assert_allclose(got.numpy(), eval(text, {"np": numpy, "a": A}), strict=True)


def test_methods_that_work_in_place():
    def program(a):
        a = a.copy()
        a.sort(0)
        a.put([1, -1], [7, 8])
        other = a.copy()
        other.fill(a[1, 0])
        return a * other

    assert_array_equal(program(pb.tensor(A)).numpy(), program(A))
    pb.testing.check_grads(program, (A,))


@pytest.mark.parametrize(
    "call",
    [
        "a[0].clip(0, 1",
        "a[0].round(",
        "a[0].cumsum(",
        "a[0].cumprod(",
        "a.dot(a[1]",
        "a.take([0, 4, 8]",
        "a.compress([1, 1, 0, 1]",
        "(a[0] > 0).choose(a[1:]",
        "np.stack([a, a, 2 * a], 2).trace(",
    ],
)
def test_methods_take_out(call):
    text = call + ("out=out)" if call.endswith("(") else ", out=out)")
    out, expected = np.zeros(3), numpy.zeros(3)
    assert eval(text, {"np": np, "a": pb.tensor(A), "out": out}) is out
    eval(text, {"np": numpy, "a": A, "out": expected})
    assert_allclose(out.numpy(), expected)


def test_setting_the_shape_keeps_the_gradient_and_a_view_stays_one():
    x = pb.tensor(A, requires_grad=True)
    y = x * 2
    row = y[0]
    y.shape, row.shape = 9, (3, 1)
    assert y[4].backward()[x].tolist() == [[0, 0, 0], [0, 2, 0], [0, 0, 0]]
    with pytest.raises(ValueError, match="view"):
        row[0] = 1


def test_a_descending_sort_is_stable_and_has_nan_last():
    assert np.argsort([1, np.nan, 3, 1], descending=True).tolist() == [2, 0, 3, 1]
    assert np.sort(np.uint8([1, 0, 200]), descending=True).tolist() == [200, 1, 0]


@pytest.mark.parametrize("method", _METHODS)
@pytest.mark.parametrize("count", [1, 2, 5, 8])
def test_each_method_of_quantiles(method, count):
    values, levels = numpy.random.default_rng(count).normal(size=count), numpy.arange(17) / 16
    expected = numpy.quantile(values, levels, method=method)
    assert_allclose(np.quantile(values, levels, method=method).numpy(), expected)


def test_values_on_the_edges_of_bins_fall_where_numpy_puts_them():
    for bins in range(1, 40):
        values = numpy.linspace(-0.3, 1.9, bins + 1)
        values = numpy.concatenate([values, numpy.nextafter(values[1:], 0)])
        assert_array_equal(np.histogram(values, bins)[0], numpy.histogram(values, bins)[0])


def test_frexp_and_ldexp_are_exact_over_the_whole_range():
    powers = numpy.ldexp(1.0, numpy.arange(-1074, 1024))
    values = numpy.concatenate([powers, -numpy.nextafter(powers, 0), [numpy.inf, numpy.nan]])
    parts = np.frexp(values)
    assert_array_equal(parts[0], numpy.frexp(values)[0])
    assert_array_equal(np.ldexp(*parts), values)


def test_a_program_with_writes_compiles():
    def program(a):
        total = np.zeros(3)
        np.add.at(total, [0, 2, 0], a[0])
        np.maximum.at(total, [1, 1], a[1, :2])
        np.multiply(total, np.histogram(a, 3, weights=a)[0], out=total)
        return np.median(total) + np.interp(a[0, 1], [0, 1, 2], total)

    bins = numpy.histogram(A, 3, weights=A)[0] * [3.0, 6.0, 0.3]
    expected = numpy.median(bins) + numpy.interp(0.3, [0, 1, 2], bins)
    assert_allclose(pb.compile(program)(pb.tensor(A)).item(), expected)


def test_a_numpy_array_can_be_the_target_unless_a_gradient_would_be_lost():
    target = numpy.zeros(3)
    assert np.add(A[0], pb.tensor(A[1]), out=target) is target
    assert_array_equal(target, A[0] + A[1])
    with pytest.raises(TypeError, match="gradient"):
        np.sin(pb.ones(3, requires_grad=True), out=target)


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("np.add(a, 1, out=a[:])", ValueError, "view"),
        ("np.fill_diagonal(a.T, 0)", ValueError, "view"),
        ("np.add(a[None], 1, out=a)", ValueError, "out has shape"),
        ("np.sum(a, 0, out=a)", ValueError, "out has shape"),
        ("np.mean(a, 1, keepdims=True, out=a)", ValueError, "out has shape"),
        ("np.dot(a[0], a[1], out=a)", ValueError, "out has shape"),
        ("np.add(a, a, dtype=int)", TypeError, "unsafe"),
        ("np.hstack([a, a], dtype=int)", TypeError, "unsafe"),
        ("np.stack([a, a], dtype=int)", TypeError, "unsafe"),
        ("np.einsum('ij->i', a, dtype=int)", TypeError, "unsafe"),
        ("np.sum(a[0, 0], 1)", ValueError, "out of range"),
        ("a.flatten(1, order='F')", ValueError, "not both"),
        ("np.add.at(a, [0, 3], 1)", IndexError, "out of range"),
        ("np.put(a, [0, 9], 1)", IndexError, "out of range"),
        ("np.max(a[:0])", ValueError, "initial"),
        ("np.subtract.reduce(a, None)", ValueError, "one axis"),
        ("np.quantile(a, 1.5)", ValueError, "out of range"),
        ("np.histogram(a * np.nan)", ValueError, "finite"),
        ("np.average(a, 0, [1, -1, 0])", ZeroDivisionError, "zero"),
        ("np.nanargmax(a * np.nan)", ValueError, "NaN"),
        ("np.block([a, [a]])", ValueError, "equally deep"),
        ("np.ravel(a.T, 'K')", NotImplementedError, "layout"),
    ],
)
def test_a_mistake_raises_and_changes_nothing(text, error, words):
    a = pb.tensor(A)
    with pytest.raises(error, match=words):
        eval(text, {"np": np, "a": a})
    assert_array_equal(a.numpy(), A)


def test_equal_values_have_no_spread_beside_missing_ones():
    values = numpy.full((99, 4), 98765.43, numpy.float32)
    values[0] = numpy.nan
    for spread in (np.nanstd, pb.compile(np.nanstd)):
        assert spread(pb.tensor(values)) == 0
