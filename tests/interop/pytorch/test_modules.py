import copy
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn

import pullback as pb
from tests.interop.pytorch import architectures
from tests.interop.pytorch.peer import check, error


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *args, **kwargs):
        return self.function(*args, **kwargs)


def convnet():
    torch.manual_seed(0)
    layers = nn.Conv2d(2, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
    return nn.Sequential(*layers, nn.Conv2d(4, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten())


def perceptron():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 2))


@pytest.mark.parametrize("name", ["bert", "llama"])
def test_transformers_give_pytorchs_results_and_gradients(name):
    in_results, in_gradients, exports = architectures.compare(name)
    assert in_results < 1e-4
    assert in_gradients < 1e-4
    assert exports == 1


def test_a_compiled_step_follows_the_mode_and_updates_the_statistics():
    theirs = convnet()
    ours = pb.from_torch(theirs, (torch.ones(2, 2, 6, 6),))
    forward = pb.compile(pb.no_grad()(lambda x: ours(x)))
    for is_training in (True, False, True):
        ours.train(is_training), theirs.train(is_training)
        check(ours, theirs, (torch.randn(3, 2, 7, 5),))
        for x in torch.randn(3, 3, 2, 7, 5):
            assert error(forward(x), theirs(x)) < 1e-5
    assert ours[1].num_batches_tracked.item() == 8
    assert (forward.recordings, len(ours._programs)) == (2, 2)


def test_images_stay_channels_last_between_convolutions():
    ours = pb.from_torch(convnet()[:3].eval(), (torch.ones(2, 2, 6, 6),))
    assert pb.moveaxis(ours(pb.ones((2, 2, 6, 6))).detach(), 1, -1).numpy().flags.c_contiguous


def test_dropout_follows_each_modules_mode():
    theirs = nn.Sequential(nn.Dropout(0.5), nn.Dropout(0.75)).eval()
    ours, x = pb.from_torch(theirs, (torch.ones(200),)), pb.ones(200)
    assert set(ours(x).tolist()) == {1}
    ours[1].train()
    assert set(ours(x).tolist()) == {0, 4}
    assert not theirs[1].training


def test_a_size_that_the_models_python_treats_apart_is_exported_apart():
    theirs = Function(lambda x: x * (2 if x.shape[0] % 2 else 3) + (5 if x.shape[0] > 1 else 0))
    ours = pb.from_torch(theirs, (torch.ones(3),))
    assert [ours(pb.ones(n))[0].item() for n in (3, 9, 4, 1, 6, 5)] == [7, 7, 8, 2, 8, 7]
    assert len(ours._programs) == 3


def test_sizes_that_were_equal_in_the_example_may_differ():
    ours = pb.from_torch(Function(torch.add), (torch.ones(3, 3), torch.ones(3, 3)))
    assert ours(pb.ones((2, 5)), pb.ones((1, 5))).shape == (2, 5)
    with pytest.raises(RuntimeError):
        ours(pb.ones((2, 5)), pb.ones((3, 5)))


def test_plain_arguments_and_nested_results():
    theirs = Function(lambda pair, *, by: {"sum": [pair[0] + by * pair[1], None], "n": by})
    ours = pb.from_torch(theirs, ([torch.ones(2), torch.ones(2)],), {"by": 2})
    for by in (2, 3):
        result = ours([np.ones(4, np.float32), torch.ones(4)], by=by)
        assert (result["sum"][0].tolist(), result["sum"][1], result["n"]) == (
            [1 + by] * 4,
            None,
            by,
        )


def test_a_cache_that_the_model_returns_can_be_passed_back():
    theirs, _ = architectures.build("llama")
    ids = torch.randint(3, 60, (1, 7))
    ours = pb.from_torch(theirs, (ids[:, :4],))
    cache, expected = ours(ids[:, :4]).cache, theirs(ids).logits
    for at in (4, 5, 6):
        result = ours(ids[:, at : at + 1], cache=cache)
        cache = result.cache
        assert error(result.logits[:, 0], expected[:, at]) < 1e-5


def test_tied_weights_stay_tied_and_frozen_ones_frozen():
    theirs = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    theirs[1].weight = theirs[0].weight
    theirs[1].bias.requires_grad_(False)
    ours = pb.from_torch(theirs, (torch.tensor([1, 2]),))
    assert ours[0].weight is ours[1].weight
    assert not ours[1].bias.requires_grad
    check(ours, theirs, (torch.tensor([4, 0, 4]),))
    with pytest.raises(IndexError):
        ours(pb.tensor([0, -1]))


def test_a_weight_that_is_reached_through_a_closure_is_trained():
    weight = nn.Parameter(torch.ones(3))
    theirs = Function(lambda x: x * weight)
    theirs.weight = weight
    check(pb.from_torch(theirs, (torch.ones(3),)), theirs, (torch.randn(3),))


def test_training_matches_pytorch_and_leaves_its_module_alone():
    theirs, x = perceptron(), torch.randn(5, 3)
    ours, before = pb.from_torch(theirs, (x,), copy=False), copy.deepcopy(theirs)
    optimizer, peer = (
        pb.optim.SGD(ours.parameters(), 0.1),
        torch.optim.SGD(before.parameters(), 0.1),
    )

    def step(model, optimizer, x):
        optimizer.zero_grad()
        model(x).square().sum().backward()
        optimizer.step()

    compiled = pb.compile(lambda x: step(ours, optimizer, x))
    for _ in range(4):
        compiled(x), step(before, peer, x)
    assert error(ours[0].weight, before[0].weight) < 1e-5
    assert torch.equal(theirs[0].weight, perceptron()[0].weight)


def test_large_weights_and_arguments_are_exported_once_and_not_copied():
    theirs = nn.Linear(200, 100)
    ours = pb.from_torch(theirs, (torch.ones(90, 200),), copy=False)
    check(ours, theirs, (torch.randn(3, 200),))
    assert len(ours._programs) == 1
    assert np.shares_memory(ours.weight.detach().numpy(), theirs.weight.detach().numpy())


def test_compile_sees_a_replaced_weight_and_refuses_a_replaced_layer():
    ours, x = pb.from_torch(perceptron(), (torch.ones(2, 3),)), pb.ones((2, 3))
    compiled = pb.compile(ours)
    for _ in range(3):
        compiled(x)
    ours[2].weight = pb.nn.Parameter(pb.zeros((2, 4)))
    assert compiled(x)[0].tolist() == ours[2].bias.tolist()
    setattr(ours, "1", pb.nn.ReLU())
    with pytest.raises(TypeError, match="1 was added, removed or replaced"):
        compiled(x)


def test_inner_modules_copies_and_other_dtypes():
    theirs, x = perceptron(), torch.randn(2, 3)
    ours = pb.from_torch(theirs, (x,))
    check(ours[0], theirs[0], (x,))
    check(pickle.loads(pickle.dumps(ours)), theirs, (x,))
    wide = copy.deepcopy(ours).to(pb.float64)
    check(wide, copy.deepcopy(theirs).double(), (x.double(),), tolerance=1e-12)
    with pb.autocast(pb.bfloat16):
        narrow = ours(x)
    assert narrow.dtype is pb.bfloat16
    assert error(narrow, theirs(x)) < 2e-2


def test_transforms_work_on_an_imported_module():
    theirs, x = perceptron(), torch.randn(4, 3)
    got = pb.vmap(pb.jacobian(pb.from_torch(theirs, (x[0],))))(pb.asarray(x))
    assert error(got, torch.func.vmap(torch.func.jacrev(theirs))(x)) < 1e-5


def test_writes_reach_buffers_and_arguments():
    class Average(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(2))
            self.register_buffer("mean", torch.zeros(2))

        def forward(self, x):
            y = x * self.weight
            with torch.no_grad():
                self.mean.mul_(0.5).add_(y.mean(0))
            return y * self.mean

    theirs = Average()
    ours = pb.from_torch(theirs, (torch.ones(3, 2),))
    for _ in range(2):
        check(ours, theirs, (torch.randn(4, 2),))
    x = pb.ones(3)
    pb.from_torch(Function(lambda x: x.add_(1).mul_(3).sum()), (torch.ones(2),))(x)
    assert x.tolist() == [6, 6, 6]


def test_all_unsupported_operators_are_listed_with_their_modules():
    theirs = nn.Sequential(
        nn.Linear(2, 2), Function(torch.special.i0e), Function(torch.linalg.matrix_exp)
    )
    with pytest.raises(NotImplementedError) as caught:
        pb.from_torch(theirs, (torch.ones(2, 2),))
    assert str(caught.value).splitlines()[1:] == [
        "  aten.linalg_matrix_exp.default, in 2 (Function)",
        "  aten.special_i0e.default, in 1 (Function)",
    ]


@pytest.mark.parametrize(
    ("function", "name"),
    [(lambda x: x.as_strided((2,), (2,)), "as_strided"), (lambda x: x.view(torch.int32), "view")],
)
def test_operators_that_read_memory_as_it_lies_are_refused(function, name):
    with pytest.raises(NotImplementedError, match=f"not supported:\n  aten.{name}"):
        pb.from_torch(Function(function), (torch.ones(4),))


def test_an_embedding_bag_takes_other_bags_and_refuses_wrong_ones():
    theirs = nn.EmbeddingBag(6, 3, include_last_offset=True)
    ours = pb.from_torch(theirs, (torch.tensor([1, 2, 3, 4]), torch.tensor([0, 1, 4])))
    ids = torch.tensor([5, 0, 5, 2, 1])
    check(ours, theirs, (ids, torch.tensor([0, 0, 3, 5, 5])), compiled=True)
    for offsets in ([1, 2, 5], [0, 3, 2], [0, 2, 6]):
        with pytest.raises(ValueError, match="offsets must rise"):
            ours(ids, torch.tensor(offsets))
    with pytest.raises(IndexError):
        ours(-ids, torch.tensor([0, 2, 5]))


def test_a_custom_backward_is_not_lost_in_silence():
    class Reversed(torch.autograd.Function):
        forward = staticmethod(lambda context, x: x * 1)
        backward = staticmethod(lambda context, g: -g)

    ours = pb.from_torch(nn.Sequential(nn.Linear(2, 2), Function(Reversed.apply)), (torch.ones(2),))
    with pytest.raises(NotImplementedError, match="no gradient through Reversed"):
        ours(pb.ones(2))
    with pb.no_grad():
        assert ours(pb.ones(2)).shape == (2,)


def test_python_state_is_not_frozen_in_silence():
    class Counter(nn.Module):
        calls = 0

        def forward(self, x):
            self.calls += 1
            return x * self.calls

    counter = Counter()
    counter.calls = 0
    with pytest.warns(RuntimeWarning, match="forward changes calls"):
        pb.from_torch(counter, (torch.ones(2),))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.relu, ()), "needs a torch.nn.Module"),
        ((nn.ReLU(), torch.ones(2)), "needs a tuple of arguments"),
        ((nn.Linear(2, 2, device="meta"), ()), "dense tensors with values"),
        ((nn.ReLU(), ({1, 2},)), "cannot pass a set"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(TypeError, match=message):
        pb.from_torch(*arguments)


def test_the_rest_of_the_package_does_not_import_torch():
    code = "from pullback import *; import sys; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_layer_that_is_never_skipped_is_no_branch():
    def layer(x, rate):
        return x if torch.rand([]) < rate else x + 1

    ours = pb.from_torch(Function(layer), (torch.ones(2), 0.0))
    assert ours(pb.ones(2), 0.0).tolist() == [2, 2]
    with pytest.raises(RuntimeError, match="data-dependent"):
        ours(pb.ones(2), 0.1)
