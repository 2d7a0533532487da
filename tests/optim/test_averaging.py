import pytest
from numpy.testing import assert_allclose

import pullback as pb
from tests.nn.peer import torch, twins


@pytest.mark.parametrize("decay", [None, 0.8])
@pytest.mark.parametrize("use_buffers", [False, True])
def test_agrees_with_pytorch(decay, use_buffers, rng):
    model, peer = twins("BatchNorm", 3, theirs="BatchNorm1d")
    ours = pb.optim.AveragedModel(model, decay=decay, use_buffers=use_buffers)
    tools = torch.optim.swa_utils
    theirs = tools.AveragedModel(
        peer, avg_fn=decay and tools.get_ema_avg_fn(decay), use_buffers=use_buffers
    )
    update = pb.compile(lambda: ours.update_parameters(model))
    for _ in range(4):
        x, weight = rng.normal(size=(5, 3)), rng.normal(size=3)
        model(x), peer(torch.tensor(x))
        model.weight.set(weight), peer.weight.data.copy_(torch.tensor(weight))
        update(), theirs.update_parameters(peer)
    found, expected = ours.state_dict(), theirs.state_dict()
    assert set(found) == set(expected)
    for name in set(found) - {"module.num_batches_tracked"}:  # PyTorch averages that integer.
        assert_allclose(found[name], expected[name], rtol=1e-6, err_msg=name)


def test_small_changes_to_half_precision_add_up():
    model = pb.nn.PReLU(init=1, dtype=pb.bfloat16)
    averaged = pb.optim.AveragedModel(model, decay=0.999)
    averaged.update_parameters(model)
    model.weight.set([2])
    for _ in range(100):
        averaged.update_parameters(model)
    assert_allclose(averaged.module.weight.item(), 2 - 0.999**100, rtol=1e-5)
