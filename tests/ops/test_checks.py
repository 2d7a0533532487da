"""A check raises its own error wherever its result is needed, and nowhere else."""

import pytest
from numpy.linalg import LinAlgError

import pullback as pb
from pullback.ops.values.checks import checked


def root(x):
    return pb.sqrt(checked(x, x >= 0, "root: x is negative"))


def total(x):
    return root(x).sum()


def looped(x):
    return pb.scan(lambda carry, row: (carry + total(row), None), 0.0, x)[0]


WAYS = {
    "eager": total,
    "compiled": pb.compile(total),
    "vmap": lambda x: pb.vmap(total)(x).sum(),
    "compiled vmap": pb.compile(lambda x: pb.vmap(total)(x).sum()),
    "loop": looped,
    "loop under vmap": lambda x: pb.vmap(looped)(x).sum(),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("width", [3, 300])
def test_it_raises_and_then_works_again(way, width, device):
    good, bad = (pb.full((2, width), 4.0, device=device) for _ in range(2))
    bad[1, width - 1] = -1
    with pytest.raises(ValueError, match="root: x is negative"):
        WAYS[way](bad).item()
    assert WAYS[way](good).item() == 4 * width


def test_a_gradient_that_needs_no_value_still_checks():
    slope = pb.compile(pb.grad(lambda x: 3 * checked(x, x > 0, "not definite", LinAlgError)))
    assert slope(pb.tensor(1.0)).item() == 3
    with pytest.raises(LinAlgError, match="not definite"):
        slope(pb.tensor(-1.0))


def test_a_branch_that_is_not_taken_raises_nothing():
    def guarded(x):
        return pb.cond(x >= 0, root, lambda x: x, x)

    assert pb.compile(pb.vmap(guarded))(pb.tensor([-4.0, 4.0])).tolist() == [-4, 2]


def test_an_expression_is_checked_when_it_is_evaluated(tmp_path):
    pb.save_graph(tmp_path / "root", {"y": root(pb.variable(4.0, "x"))})
    loaded = pb.load_graph(tmp_path / "root")
    assert loaded["y"].evaluate() == 2
    loaded["x"].set(-1.0)
    with pytest.raises(ValueError, match="negative"):
        loaded["y"].evaluate()


def test_categorical_refuses_a_row_without_a_choice_when_compiled():
    with pytest.raises(ValueError, match="above -inf"):
        pb.compile(pb.random.categorical)(pb.full((2, 3), -pb.inf))
