import pytest

import pullback as pb


def test_dtypes_are_promoted_and_come_back():
    flat, unravel = pb.ravel_tree({"a": pb.arange(2), "b": (pb.tensor(0.5, pb.float64), None)})
    assert (flat.tolist(), flat.dtype) == ([0, 1, 0.5], pb.float64)
    nested = unravel(2 * flat)
    assert (nested["a"].tolist(), nested["a"].dtype) == ([0, 2], pb.int64)
    assert (nested["b"][0].item(), nested["b"][1]) == (1, None)
    with pytest.raises(ValueError, match="vector of 3"):
        unravel(flat[:2])


def test_gradients_pass_both_ways():
    flat, unravel = pb.ravel_tree([pb.ones((2, 1)), 3.0])
    assert pb.grad(lambda v: (unravel(v)[0] * unravel(v)[1]).sum())(flat).tolist() == [3, 3, 2]
    assert pb.grad(lambda xs: pb.ravel_tree(xs)[0].prod())([2.0, 5.0])[0].item() == 5


def test_an_empty_tree():
    flat, unravel = pb.ravel_tree({})
    assert (flat.shape, unravel(flat)) == ((0,), {})
