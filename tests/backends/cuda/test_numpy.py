"""`pullback.numpy` on a GPU: the table of calls, against NumPy."""

import re
from collections import defaultdict

import pytest

import pullback as pb
import pullback.numpy as pnp
from pullback.core.calls import use_kernels
from tests.numpy.table import ARRAYS, WRITES
from tests.numpy.test_table import CALLS, arrays_in, assert_same, expected_of, run

pytestmark = pytest.mark.usefixtures("backend")

NOT_COMBINING = re.compile(r"atleast_|full_like|reduce|mean=")
"""These calls treat each array by itself, or compute where their first one is."""


def calls_by_function():
    """`fromfunction` is given no array, so it makes its indices on the CPU."""
    found = defaultdict(list)
    for call in filter(arrays_in, CALLS):
        found[call[3:].partition("(")[0]].append(call)
    return {name: calls for name, calls in found.items() if name != "fromfunction"}


CALLS_OF = calls_by_function()


def check(call, names_on_gpu):
    """The other arrays of the call stay NumPy's."""
    arrays = [
        pb.tensor(ARRAYS[name], device="cuda") if name in names_on_gpu else ARRAYS[name]
        for name in arrays_in(call)
    ]
    with use_kernels("twin"):
        results = run(call, pnp, *arrays)
        assert {x.device.kind for x in results if isinstance(x, pb.Tensor)} <= {"cuda"}, call
        assert_same(results, expected_of(call))


@pytest.mark.parametrize("name", CALLS_OF)
def test_results_are_numpys_and_stay_on_the_device(name):
    for call in CALLS_OF[name]:
        check(call, ARRAYS)
        names = arrays_in(call)
        if len(names) > 1 and call not in WRITES and not NOT_COMBINING.search(call):
            for each in names:
                check(call, [each])


@pytest.mark.parametrize(
    "call",
    [
        "np.average(v, weights=[1, 2, 3, 4, 5])",
        "np.nanmean(m, 1, where=mask)",
        "np.nanvar(m, 1, where=mask)",
        "np.var(m, 0, mean=np.pi)",
        "np.add.reduce(v, where=[True, False, True, True, False], initial=2)",
        "np.linalg.matrix_rank(m, [1.0])",
        "np.r_[1:3, v, 0, [4, 5]]",
        "np.linspace(0, 1, 3, retstep=True, device=v.device)",
    ],
)
def test_lists_and_numbers_follow_the_tensor(call):
    check(call, ARRAYS)


def test_lists_are_written_into_a_tensor():
    x = pnp.zeros((2, 3), device="cuda")
    with use_kernels("twin"):
        pnp.put(x, [0, -1], [1, 2])
        pnp.place(x, [[0, 1, 0], [0, 0, 0]], [3])
        pnp.putmask(x, [[0, 0, 1], [0, 0, 0]], [4])
        pnp.put_along_axis(x, [[1, 0, 0]], [[5, 3, 4]], 0)
        pnp.multiply.at(x, (1, [2, 2]), [2, 3])
        pnp.fill_diagonal(x, [6, 7])
    assert x.tolist() == [[6, 3, 4], [5, 7, 12]]


def test_a_tensor_on_the_cpu_is_not_moved():
    with pytest.raises(ValueError, match="one device"):
        pnp.kron(pnp.ones(2, device="cuda"), pnp.ones(2))
