import pytest
import torch

import pullback as pb


@pytest.mark.parametrize("name", ["bfloat16", "float64", "int32", "bool"])
def test_pytorchs_tensors_keep_their_dtypes_as_arrays_do(name):
    given = torch.tensor([[1, 0, 1]], dtype=getattr(torch, name)).T
    for x in (
        pb.tensor(given),
        pb.asarray(given),
        pb.flip(given),
        pb.ones(1, pb.bool) & (given != 0),
    ):
        assert x.tolist() == [[1], [0], [1]]
    assert {pb.tensor(given).dtype, pb.flip(given).dtype} == {getattr(pb, name)}


def test_an_index_may_be_pytorchs():
    x = pb.arange(5) * 10
    assert x[torch.tensor([3])].tolist() == [30]
    assert x[torch.arange(5) > 2].tolist() == [30, 40]


def test_a_gradient_is_not_dropped_in_silence():
    with pytest.raises(BufferError, match="detach"):
        pb.sin(torch.ones(2, requires_grad=True))


def test_a_state_dict_is_copied():
    theirs, ours = torch.nn.Linear(3, 2).bfloat16(), pb.nn.Linear(3, 2)
    expected = theirs.weight.tolist()
    ours.load_state_dict(theirs.state_dict())
    torch.nn.init.zeros_(theirs.weight)
    assert ours.weight.tolist() == expected


def test_a_convolutions_weight_gets_a_hint_that_works():
    theirs, ours = torch.nn.Conv2d(3, 5, (2, 4)), pb.nn.Conv2d(3, 5, (2, 4))
    with pytest.raises(ValueError, match=r"from PyTorch, use \.permute\(2, 3, 1, 0\)"):
        ours.load_state_dict(theirs.state_dict())
    ours.load_state_dict(theirs.state_dict() | {"weight": theirs.weight.data.permute(2, 3, 1, 0)})
    x = torch.randn(1, 3, 2, 4)
    assert pb.allclose(ours(x.permute(0, 2, 3, 1)).flatten(), theirs(x).data.flatten(), atol=1e-6)


def test_a_weight_that_fits_both_layouts_is_not_taken_in_the_wrong_one():
    with pytest.raises(ValueError, match="permute"):
        pb.nn.Conv1d(4, 3, 3).load_state_dict(torch.nn.Conv1d(4, 3, 3).state_dict())
