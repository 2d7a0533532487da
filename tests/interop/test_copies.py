import copy
import pickle

import numpy as np
import pytest

import pullback as pb
from pullback.ir.dtypes import ALL


def pickled(value):
    return pickle.loads(pickle.dumps(value))


class Tagged(pb.nn.Parameter):
    __slots__ = ("__dict__", "group")

    def __init__(self, data, group):
        super().__init__(data)
        self.group = group


WAYS = pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, pickled])


@WAYS
def test_every_dtype_and_layout(clone, device):
    for dtype in ALL:
        x = pb.arange(6, device=device).astype(dtype).reshape(2, 3).T[::-1]
        y = clone(x)
        assert (y.dtype, y.device, y.tolist()) == (dtype, x.device, x.tolist())
        y[0] = False
        assert y.tolist() != x.tolist()


@WAYS
def test_a_leaf_becomes_a_leaf_of_its_own_with_its_type_attributes_and_grad(clone):
    x = Tagged([1.0, 2.0], "decayed")
    x.notes = ["first"]
    (x * x).backward()
    y = clone(x)
    assert (type(y), y.group, y.notes, y.grad.tolist()) == (Tagged, "decayed", ["first"], [2, 4])
    assert (y.notes is x.notes) == (clone is copy.copy)
    assert list((y * 3).backward()) == [y]
    assert (x.grad.tolist(), y.grad.tolist()) == ([2, 4], [5, 7])


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy])
def test_the_copy_of_a_result_keeps_its_history(clone):
    assert pb.grad(lambda x: clone(x * x))(3.0).item() == 6
    assert pb.compile(pb.grad(lambda x: clone(x * x)))(pb.tensor(3.0)).item() == 6


@pytest.mark.parametrize("clone", [copy.deepcopy, pickled])
def test_a_model_keeps_its_tied_weights_and_its_optimizer(clone):
    layer = pb.nn.Linear(2, 2)
    model = pb.nn.Sequential(layer, layer)
    before = layer.weight.tolist()
    other, optimizer = clone((model, pb.optim.Adam(model.parameters(), lr=0.1)))
    other(pb.ones((1, 2))).sum().backward()
    optimizer.step()
    weight, _ = other.parameters()
    assert layer.weight.tolist() == before != weight.tolist()


def test_a_deep_copy_does_not_borrow():
    array = np.zeros(2)
    x = copy.deepcopy(pb.asarray(array))
    array[0] = 1
    assert x.tolist() == [0, 0]


def test_an_expression_has_no_value_to_pickle():
    with pytest.raises(TypeError, match="evaluate"):
        pickle.dumps(pb.variable([1.0], "x") * 2)


def test_bfloat16_that_another_release_of_ml_dtypes_pickled():
    data, flags = pickle.dumps(pb.ones(2, dtype=pb.bfloat16), protocol=0), pb.bfloat16.flags
    foreign = data.replace(b"I%d\nt" % flags, b"I%d\nt" % (flags ^ 16))  # 0.5.0 has this bit.
    assert foreign != data
    assert pickle.loads(foreign).tolist() == [1, 1]
    assert pb.bfloat16.flags == flags
