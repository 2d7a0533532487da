"""Clipping at extreme scales, and state that must follow the parameters and their groups."""

import pytest
from numpy.testing import assert_allclose

import pullback as pb

pytestmark = pytest.mark.parametrize("run", [lambda f: f, pb.compile], ids=["eager", "compiled"])


@pytest.mark.parametrize(("order", "size"), [(16, 400), (2, 1e25), (2, 1e-25), (0.5, 1e30)])
def test_clipping_by_a_norm_whose_powers_leave_the_range(run, order, size):
    first, second = pb.nn.Parameter([0.0, 0.0]), pb.nn.Parameter(0.0)
    first.grad, second.grad = [0.0, size], -size
    norm = run(lambda: pb.optim.clip_grad_norm_([first, second], 1.0, order))()
    clipped = min(size, 2 ** (-1 / order))
    expected = [size * 2 ** (1 / order), 0, clipped, -clipped]
    assert_allclose([norm.item(), *first.grad.tolist(), second.grad.item()], expected, rtol=1e-5)


def test_a_replaced_half_precision_weight_does_not_inherit_a_residual(run):
    weight = pb.nn.Parameter(pb.full(2, 100.0, pb.bfloat16))
    optimizer = pb.optim.SGD([weight], lr=1.0)

    @run
    def step(gradient):
        weight.grad = gradient
        optimizer.step()

    step(pb.full(2, 0.1875, pb.bfloat16))
    weight.set([0.015625, 100])
    step(pb.tensor([0, 0.1875], pb.bfloat16))
    assert weight.tolist() == [0.015625, 99.5]


def test_a_schedule_takes_on_a_group_that_is_added_later(run):
    def begin():
        optimizer = pb.optim.SGD([pb.nn.Parameter(0.0)], lr=1.0)
        return optimizer, pb.optim.ExponentialLR(optimizer, 0.5)

    optimizer, schedule = begin()
    step = run(lambda: schedule.step())
    step()
    optimizer.add_param_group({"params": [pb.nn.Parameter(0.0)], "lr": 8.0})
    for expected in [0.25, 2], [0.125, 1]:
        step()
        assert schedule.get_last_lr() == expected

    other, resumed = begin()
    other.add_param_group({"params": [pb.nn.Parameter(0.0)]})
    resumed.load_state_dict(schedule.state_dict())
    assert resumed.get_last_lr() == [0.125, 1]
