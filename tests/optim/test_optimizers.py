import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.core import calls
from pullback.core.calls import use_kernels
from tests.nn.peer import torch

CASES = [
    ("SGD", {}),
    ("SGD", {"momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {}),
    ("Adam", {"betas": (0.0, 0.5), "eps": 0.1, "weight_decay": 0.2, "maximize": True}),
    ("AdamW", {}),
    ("Adagrad", {}),
    ("Adagrad", {"lr_decay": 0.2, "weight_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("RMSprop", {}),
    ("RMSprop", {"alpha": 0.8, "momentum": 0.7, "centered": True, "weight_decay": 0.1}),
]


def trained(library, name, options, dtype):
    """Two groups, with a parameter that gets its first gradient late."""
    rng = np.random.default_rng(0)

    def draw(shape):
        values = rng.normal(size=shape) + 1j * rng.normal(size=shape)
        return np.asarray(values if np.dtype(dtype).kind == "c" else values.real, dtype)

    leaves = [library.tensor(draw(shape), requires_grad=True) for shape in [(3, 5), (4,), ()]]
    groups = [{"params": leaves[:2]}, {"params": leaves[2:], "lr": 0.3}]
    optimizer = getattr(library.optim, name)(groups, lr=0.1, **options)
    for step in range(6):
        optimizer.zero_grad()
        for leaf in leaves if step > 2 else leaves[::2]:
            leaf.grad = library.tensor(draw(tuple(leaf.shape)))
        optimizer.step()
        optimizer.param_groups[0]["lr"] *= 0.9
    return [leaf.detach().numpy() for leaf in leaves]


@pytest.mark.parametrize(("name", "options"), CASES)
@pytest.mark.parametrize(("dtype", "rtol"), [("float32", 2e-5), ("complex128", 1e-11)])
def test_agrees_with_pytorch(name, options, dtype, rtol):
    ours, theirs = (trained(library, name, options, dtype) for library in (pb, torch))
    for got, expected in zip(ours, theirs, strict=True):
        assert_allclose(got, expected, rtol=rtol, strict=True)


@pytest.mark.parametrize("kind", [pb.optim.SGD, pb.optim.Adam])
@pytest.mark.parametrize("dtype", [pb.float16, pb.bfloat16])
def test_updates_below_the_last_bit_add_up(kind, dtype):
    x = pb.nn.Parameter(pb.ones(2, dtype))
    optimizer = kind([x], lr=1e-4)
    for _ in range(500):
        x.grad = [1, 0]
        optimizer.step()
    assert x.dtype == dtype
    assert_allclose(x.tolist(), [0.95, 1], atol=2e-3)


def descend(x, optimizer, steps):
    for _ in range(steps):
        optimizer.zero_grad()
        x.sin().backward()
        optimizer.step()


@pytest.mark.parametrize("dtype", [pb.float32, pb.bfloat16])
def test_a_saved_optimizer_goes_on_with_the_same_bits(dtype, tmp_path):
    x = pb.nn.Parameter(pb.arange(4).astype(dtype))
    optimizer = pb.optim.AdamW([x], lr=0.1, betas=(0.5, 0.7))
    descend(x, optimizer, 3)
    pb.save(tmp_path / "state", optimizer)
    y = pb.nn.Parameter(x)
    resumed = pb.optim.AdamW([y])
    resumed.load_state_dict(pb.load(tmp_path / "state"))
    descend(x, optimizer, 3)
    descend(y, resumed, 3)
    assert_array_equal(x.numpy(), y.numpy())


def test_a_state_that_does_not_fit_changes_nothing():
    optimizer = pb.optim.Adam([pb.nn.Parameter(pb.ones(2))], lr=0.25)
    for other, message in [
        (pb.optim.Adam([pb.nn.Parameter(pb.ones(3))], eps=1), r"0.0.exp_avg \(needs shape"),
        (pb.optim.SGD([pb.nn.Parameter(pb.ones(2))]), "groups with the options"),
        (pb.nn.Linear(1, 1), "state_dict of an optimizer"),
    ]:
        with pytest.raises(ValueError, match=message):
            optimizer.load_state_dict(other.state_dict())
    assert (optimizer.lr, optimizer.param_groups[0]["eps"]) == (0.25, 1e-8)


@pytest.mark.parametrize("dtype", [pb.float64, pb.float16])
def test_state_follows_a_model_that_moves(device, dtype):
    model = pb.nn.Linear(1, 1, bias=False)
    pb.nn.init.zeros_(model.weight)
    optimizer = pb.optim.SGD(model.parameters(), lr=1, momentum=0.5)
    for _ in range(2):
        model.weight.grad = [[1.0]]
        optimizer.step()
        model.to(device, dtype)
    assert (model.weight.item(), model.weight.dtype) == (-2.5, dtype)


def test_mistakes_are_explained():
    x = pb.nn.Parameter([1.0])
    for error, message, params, options in [
        (TypeError, "model.parameters", x, {}),
        (TypeError, "model.parameters", pb.nn.Linear(1, 1), {}),
        (TypeError, "got int64", [pb.arange(2)], {}),
        (ValueError, "no parameters", iter([]), {}),
        (ValueError, "needs leaves", [x * 2], {}),
        (ValueError, "listed twice", [{"params": x}, {"params": x}], {}),
        (ValueError, "learning_rate", [{"params": x, "learning_rate": 1}], {}),
        (ValueError, "0 or more", [x], {"lr": -1}),
        (ValueError, "0 or more", [x], {"eps": pb.nan}),
        (ValueError, "betas below 1", [x], {"betas": (0.9, 1)}),
    ]:
        with pytest.raises(error, match=message):
            pb.optim.Adam(params, **options)


@pytest.mark.parametrize("norm_type", [1, 2, 3.5, pb.inf])
@pytest.mark.parametrize("max_norm", [0.5, 100])
def test_clipping_agrees_with_pytorch(norm_type, max_norm, rng):
    grads, found = [rng.normal(size=(3, 2)), rng.normal(size=4) * (1 + 2j)], []
    for library, utilities in ((pb, pb.optim), (torch, torch.nn.utils)):
        leaves = [library.tensor(grad, requires_grad=True) for grad in (*grads, grads[0])]
        for leaf, grad in zip(leaves, grads, strict=False):
            leaf.grad = library.tensor(grad)
        norm = utilities.clip_grad_norm_(iter(leaves), max_norm, norm_type)
        found.append([norm, leaves[0].grad, leaves[1].grad])
    for got, expected in zip(*found, strict=True):
        assert_allclose(got.numpy(), expected.numpy())


def test_a_group_may_be_empty_but_not_all_of_them():
    x = pb.nn.Parameter(1.0)
    optimizer = pb.optim.Adam([{"params": []}, {"params": [x]}], lr=0.5)
    x.grad = 1.0
    optimizer.step()
    optimizer.load_state_dict(optimizer.state_dict())
    assert x.item() == pytest.approx(0.5)
    for groups in ([{"params": []}], [{"params": [x]}, {"params": iter([])}]):
        with pytest.raises(ValueError, match="no parameters"):
            pb.optim.Adam(groups)


def test_a_group_reads_like_a_dict():
    [group] = pb.optim.SGD([pb.nn.Parameter(1.0)], lr=0.5).param_groups
    assert "momentum" in group and "betas" not in group and "lr=0.5" in repr(group)
    assert (group.get("lr"), group.get("betas", 7)) == (0.5, 7)


def test_gradients_can_be_cleared_to_zeros():
    model = pb.nn.Linear(1, 1)
    for owner in (model, pb.optim.SGD(model.parameters())):
        model.weight.grad = [[1.0]]
        owner.zero_grad(set_to_none=False)
        assert model.weight.grad.item() == 0 and model.bias.grad is None
        owner.zero_grad(set_to_none=True)
        assert model.weight.grad is None


@pytest.mark.parametrize("threads", [1, 2])
def test_many_unlike_parameters_each_take_their_own_steps(threads, monkeypatch, device):
    """Dtypes, missing gradients, snapshots and sizes all cut the runs that step together."""
    monkeypatch.setattr(threading, "active_count", lambda: threads)
    rng = np.random.default_rng(0)
    shapes = [(3,)] * 40 + [(), (0, 2), (700, 1000), (5, 2), (600, 1000), ()] + [(2, 2)] * 6
    values = [rng.standard_normal(shape) for shape in shapes]
    dtypes = [pb.float64 if at in (46, 47, 50) else pb.float32 for at in range(len(shapes))]
    leaves = [pb.tensor(*pair, device, True) for pair in zip(values, dtypes, strict=True)]
    optimizer = pb.optim.Adam(leaves, lr=0.1)
    means, squares, counts = ([0] * len(shapes) for _ in range(3))
    for chance in (0, 0.3, 0, 0.1):
        optimizer.zero_grad()
        for at in np.flatnonzero(rng.random(len(shapes)) >= chance):
            leaves[at].grad = grad = rng.standard_normal(shapes[at])
            counts[at] += 1
            means[at] = 0.9 * means[at] + 0.1 * grad
            squares[at] = 0.999 * squares[at] + 0.001 * grad**2
            spread = np.sqrt(squares[at] / (1 - 0.999 ** counts[at]))
            values[at] = values[at] - 0.1 * means[at] / (1 - 0.9 ** counts[at]) / (spread + 1e-8)
        snapshot, before = leaves[35].detach(), leaves[35].tolist()
        optimizer.step()
        assert snapshot.tolist() == before
    for leaf, value in zip(leaves, values, strict=True):
        assert_allclose(leaf.numpy(), value, atol=1e-5)


def test_gradients_that_come_and_go_need_no_new_programs():
    rng = np.random.default_rng(0)
    leaves = [pb.ones((at + 1, 4), requires_grad=True) for at in range(12)]
    optimizer = pb.optim.Adam(leaves)

    def calls_after(steps):
        for _ in range(steps):
            for leaf in leaves:
                leaf.grad = pb.ones_like(leaf) if rng.random() < 0.7 else None
            optimizer.step()
        return sum(getattr(key[0], "name", "") == "update" for key in calls.known)

    with use_kernels("auto"):  # It forgets all calls.
        assert len(leaves) <= calls_after(100) <= 2 * (len(leaves) + 1)


def test_debug_nans_sees_a_new_nan_beside_an_old_one():
    leaves = [pb.ones(2, requires_grad=True) for _ in range(2)]
    leaves[0].grad, leaves[1].grad = pb.full((2,), np.nan), pb.full((2,), np.inf)
    with pb.debug_nans(), pytest.raises(FloatingPointError, match="update made a NaN"):
        pb.optim.Adam(leaves).step()


def stepped_twice(kind, device):
    """A parameter and its optimizer, whose state by now has memory of its own."""
    x = pb.tensor(np.arange(9000, dtype=np.float32), device=device, requires_grad=True)
    optimizer = kind([x], lr=0.5)
    x.grad = pb.ones_like(x)
    optimizer.step()
    optimizer.step()
    return x, optimizer


@pytest.mark.parametrize("kind", [pb.optim.SGD, pb.optim.Adam])
@pytest.mark.parametrize("threads", [1, 2])
def test_a_step_writes_over_memory_that_nothing_else_sees(kind, threads, monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: threads)
    with use_kernels("native"):
        x, optimizer = stepped_twice(kind, "cpu")
        address = x.numpy().ctypes.data
        optimizer.step()
    assert x.numpy().ctypes.data == address
    assert_allclose(x.numpy(), np.arange(9000) - 1.5, atol=1e-5)


@pytest.mark.parametrize(
    "look",
    [
        lambda x, optimizer: x.detach(),
        lambda x, optimizer: x[1:],
        lambda x, optimizer: x.numpy(),
        lambda x, optimizer: optimizer.state_dict()["state"]["0.0.exp_avg"],
    ],
)
def test_a_step_changes_nothing_that_was_taken_before(look, device):
    x, optimizer = stepped_twice(pb.optim.Adam, device)
    taken = look(x, optimizer)
    before = taken.tolist()
    optimizer.step()
    assert taken.tolist() == before
    assert_allclose(x.numpy(), np.arange(9000) - 1.5, atol=1e-5)


def test_a_step_leaves_a_pending_gradient_at_the_old_value():
    x, optimizer = stepped_twice(pb.optim.SGD, "cpu")
    loss = (x * x).sum()
    optimizer.step()
    assert_array_equal(loss.backward()[x].numpy(), 2 * (np.arange(9000) - 1))


def test_a_step_changes_nothing_that_another_thread_takes_meanwhile():
    x, optimizer = stepped_twice(pb.optim.SGD, "cpu")
    is_due, taken = threading.Event(), []

    def take():
        is_due.wait()
        taken.extend([x.detach(), x.tolist()])

    def switch_threads(frame, event, argument):
        if frame.f_code.co_qualname == "Update.__call__":
            is_due.set()
            reader.join(0.1)  # It may have to wait for the step.

    reader, tracer = threading.Thread(target=take, daemon=True), sys.gettrace()
    reader.start()
    sys.settrace(switch_threads)
    try:
        optimizer.step()
    finally:
        sys.settrace(tracer)
    reader.join()
    assert taken[0].tolist() == taken[1]
    assert taken[1] in [(np.arange(9000) - steps / 2).tolist() for steps in (2, 3)]


def test_an_interrupt_at_any_call_of_a_step_leaves_gradients_on():
    x, optimizer = stepped_twice(pb.optim.Adam, "cpu")

    def is_interrupted_after(calls):
        def interrupt(frame, event, argument):
            nonlocal calls
            if (calls := calls - 1) < 0 and frame.f_code.co_name != "<genexpr>":
                raise KeyboardInterrupt

        tracer = sys.gettrace()
        sys.settrace(interrupt)
        try:
            pb.optim.clip_grad_norm_([x], pb.tensor(1.0).item())
            optimizer.step()
        except KeyboardInterrupt:
            return True
        finally:
            sys.settrace(tracer)
        return False

    assert not is_interrupted_after(10**9)
    calls = 0
    while is_interrupted_after(calls):
        assert (x * 2).requires_grad
        calls += 1
    assert calls
