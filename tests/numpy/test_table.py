"""Each call of the table, against NumPy and against finite differences."""

import inspect
import operator
import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
import pullback.numpy as pnp
from pullback.core import tree
from pullback.core.handles import is_view
from tests.numpy.table import ARRAYS, CONSTANTS, NEW, VIEWS, WRITES

CALLS = [*NEW, *VIEWS, *WRITES]
FIRST_CALLS = {call[3:].partition("(")[0]: call for call in reversed(CALLS)}
"""By the function's name."""

NEED_VALUES = """
    allclose argwhere array_equal array_equiv bincount compress extract flatnonzero intersect1d ix_
    nonzero piecewise polydiv roots setdiff1d setxor1d trim_zeros union1d unique unique_all
    unique_counts unique_inverse unique_values
"""
"""Their shapes, or the Python values that they return, depend on the elements."""


def arrays_in(call):
    return [name for name in ARRAYS if re.search(rf'(?<![\w."]){name}(?![\w="])', call)]


def run(call, module, *arrays):
    """The results of `call`, and for a write what the arrays hold after it, as a flat list."""
    given = {name: x.copy() for name, x in zip(arrays_in(call), arrays, strict=True)}
    result = eval(call, {"np": module, **CONSTANTS, **given})
    if call in WRITES:
        result = result, list(given.values())
    return [leaf for leaf in tree.flatten(result)[0] if leaf is not None]


def expected_of(call):
    with warnings.catch_warnings(action="ignore"):
        return run(call, np, *(ARRAYS[name] for name in arrays_in(call)))


def tensors_for(call):
    return [pb.tensor(ARRAYS[name]) for name in arrays_in(call)]


def assert_same(results, expected):
    assert len(results) == len(expected)
    for got, wanted in zip(results, expected, strict=True):
        if isinstance(got, pb.Tensor):
            rtol = 1e-6 if got.dtype == pb.float32 else 1e-11
            assert_allclose(got.numpy(), wanted, rtol, 1e-14, strict=True)
        else:
            assert not isinstance(got, np.ndarray) and got == wanted


@pytest.mark.parametrize("call", CALLS)
def test_a_call_gives_numpys_values_and_true_gradients(call):
    assert_same(run(call, pnp, *tensors_for(call)), expected_of(call))
    arrays = [ARRAYS[name] for name in arrays_in(call)]

    def differentiable(*tensors):
        results = run(call, pnp, *tensors)
        return [x for x in results if isinstance(x, pb.Tensor) and x.dtype.kind in "fc"]

    if any(x.dtype.kind in "fc" for x in arrays) and differentiable(*tensors_for(call)):
        pb.testing.check_grads(differentiable, arrays)


def is_offered(call):
    """Whether NumPy lets a tensor take this call over."""
    return arrays_in(call) and not re.match(r"np.(as\w*array|array|from\w+|full|kaiser)\(", call)


@pytest.mark.parametrize("call", list(filter(is_offered, FIRST_CALLS.values())))
def test_numpys_own_function_reaches_the_same_code(call):
    tensors = [x.requires_grad_(x.dtype.kind in "fc") for x in tensors_for(call)]
    ours, theirs = run(call, pnp, *tensors), run(call, np, *tensors)
    assert_same(theirs, expected_of(call))
    for pair in zip(ours, theirs, strict=True):
        assert len({getattr(x, "requires_grad", None) for x in pair}) == 1


@pytest.mark.parametrize("name", sorted(set(FIRST_CALLS) - set(NEED_VALUES.split())))
def test_a_function_can_be_recorded_and_mapped(name):
    call = FIRST_CALLS[name]
    kept = [isinstance(x, pb.Tensor) for x in run(call, pnp, *tensors_for(call))]

    def tensor_results(*tensors):
        return [x for x in run(call, pnp, *tensors) if isinstance(x, pb.Tensor)]

    batches = [pb.stack([x, x]) for x in tensors_for(call)]
    results = [x[1] for x in pb.vmap(tensor_results, axis_size=2)(*batches)]
    expected = [x for x, is_kept in zip(expected_of(call), kept, strict=True) if is_kept]
    if name in ("linalg.eig", "linalg.eigvals"):  # A recording cannot tell that they are real.
        expected = [x.astype(complex) for x in expected]
    assert_same(results, expected)


def test_a_result_is_a_view_where_numpys_is_and_otherwise_may_be_written():
    for call in [*NEW, *VIEWS]:
        given = dict(zip(arrays_in(call), tensors_for(call), strict=True))
        for x in tree.flatten(eval(call, {"np": pnp, **CONSTANTS, **given}))[0]:
            if isinstance(x, pb.Tensor):
                is_shared = is_view(x) or any(x is each for each in given.values())
                assert is_shared == (call in VIEWS), call


def is_written_in_python(name):
    return inspect.isfunction(inspect.unwrap(operator.attrgetter(name)(np)))


@pytest.mark.parametrize("name", list(filter(is_written_in_python, FIRST_CALLS)))
def test_a_function_has_numpys_parameters(name):
    ours, theirs = (operator.attrgetter(name)(module) for module in (pnp, np))
    own = inspect.signature(ours).parameters
    for at, (key, parameter) in enumerate(inspect.signature(theirs).parameters.items()):
        if key in ("newshape", "interpolation") or (name == "corrcoef" and key in ("bias", "ddof")):
            continue  # NumPy 2.2 has deprecated these, and 2.4 no longer has them.
        if parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
            assert list(own).index(key) == at
        elif parameter.kind is parameter.KEYWORD_ONLY:
            assert key in own
