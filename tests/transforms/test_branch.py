import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb


def test_one_recording_serves_both_branches_and_only_one_runs():
    table, calls = pb.tensor([10.0, 20.0]), pb.tensor(0)

    def look_up(at):
        calls.set(calls + 1)
        return {"value": table[at], "found": True}

    @pb.compile
    def f(at):
        return pb.cond(at < 2, look_up, lambda at: {"found": False, "value": -1.0}, at)

    results = [f(pb.tensor(at)) for at in (1, 7, 0, 9)]
    assert [result["value"].item() for result in results] == [20, -1, 10, -1]
    assert [result["found"].item() for result in results] == [True, False] * 2
    assert (calls.item(), f.recordings) == (2, 1)


def test_each_branch_gives_gradients_to_what_it_closes_over():
    def f(x, a, b):
        return pb.cond(x > 0, lambda: a * x, lambda: b * x**2)

    gradient = pb.compile(pb.grad(f, (0, 1, 2)))
    for x, expected in [(2.0, [3, 2, 0]), (-2.0, [-20, 0, 4])]:
        assert [g.item() for g in gradient(*map(pb.tensor, (x, 3.0, 5.0)))] == expected


def test_in_a_batch_the_skipped_branch_leaks_no_nan():
    def f(x):
        return pb.cond(x[0] > 0, lambda: x @ pb.sqrt(x), lambda: 2 * x[0])

    x = np.array([[4.0], [-4.0]])
    assert pb.grad(lambda x: pb.vmap(f)(x).sum())(x).tolist() == [[3], [2]]
    assert pb.vmap(pb.grad(f))(x).tolist() == [[3], [2]]


def test_a_shared_predicate_still_runs_one_branch():
    def f(flag, x):
        return pb.cond(flag, lambda: x[pb.tensor(5)], lambda: pb.tensor(1.0))

    assert pb.vmap(f, (None, 0))(pb.tensor(False), pb.ones((3, 2))).tolist() == [1] * 3


def test_sparse_and_complex_values():
    matrix = pb.sparse.from_dense([[0, 1j], [2, 0]])
    f = pb.compile(lambda flag, a: pb.cond(flag, lambda: a.conj(), lambda: 2 * a))
    assert_allclose(f(pb.tensor(True), matrix).to_dense().numpy(), [[0, -1j], [2, 0]])
    assert_allclose(f(pb.tensor(False), pb.sparse.stack([matrix])[0]).values.numpy(), [2j, 4])
    assert_allclose(f(pb.tensor(False), 1j * pb.sparse.from_dense([[0, 1.0], [0, 0]])).values, [2j])


@pytest.mark.parametrize(
    ("f", "error", "message"),
    [
        (lambda x: pb.cond(x[0], pb.sin, pb.cos, x), TypeError, "must be bool"),
        (lambda x: pb.cond(x > 0, pb.sin, pb.cos, x), ValueError, "needs one bool"),
        (lambda x: pb.cond(x[0] > 0, pb.sin, pb.sum, x), TypeError, "same shapes and dtypes"),
        (lambda x: pb.cond(x[0] > 0, lambda: x, lambda: (x, x)), TypeError, "second branch"),
        (lambda x: pb.cond(x[0] > 0, lambda: x, lambda: None), TypeError, "got a NoneType"),
        (lambda x: pb.cond(x[0] > 0, lambda: None, lambda: x), TypeError, "must have None"),
    ],
)
def test_mistakes(f, error, message):
    with pytest.raises(error, match=message):
        pb.compile(f)(pb.ones(2))


@pytest.mark.parametrize("divisors", [[0.0, 1.0, 4.0], [0.0, 0.0], [2.0], []])
def test_a_branch_that_an_element_skips_leaves_shared_gradients_alone(divisors):
    def total(weights):
        def one(u):
            return pb.cond(u > 0, lambda: (weights @ (pb.ones(2) / u)).sum(), lambda: u)

        return pb.vmap(one)(pb.tensor(divisors)).sum()

    expected = [[sum(1 / u for u in divisors if u)] * 2] * 2
    for gradient in (pb.grad(total), pb.compile(pb.grad(total))):
        assert gradient(pb.eye(2)).tolist() == expected


def test_switch_clamps_its_index_and_gives_numbers_a_dtype(device):
    def f(at, x):
        return pb.switch(at, [lambda x: 0, pb.square, lambda x: x**3], x)

    indices, x = pb.tensor([-4, 1, 2, 9], device=device), pb.tensor(2.0, pb.float64, device)
    both = pb.value_and_grad(f, 1)
    values, slopes = pb.vmap(both, (0, None))(indices, x)
    assert (values.tolist(), slopes.tolist()) == ([0, 4, 8, 8], [0, 4, 12, 12])
    assert [pb.compile(f)(at, x).item() for at in indices] == [0, 4, 8, 8]
    assert [f(at, x).item() for at in (-4, 1, indices[3])] == [0, 4, 8]


def test_in_a_batch_a_skipped_branch_raises_nothing():
    def f(at):
        return pb.cond(at < 2, lambda: pb.tensor([10, 20])[at], lambda: -at)

    assert pb.vmap(f)(pb.tensor([7, 1])).tolist() == [-7, 20]
    assert pb.vmap(f)(pb.tensor([7, 8])).tolist() == [-7, -8]
