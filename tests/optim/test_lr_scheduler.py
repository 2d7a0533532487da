import pytest
from numpy.testing import assert_allclose

import pullback as pb
from tests.nn.peer import torch

SCHEDULES = [
    ("LambdaLR", [lambda count: min(1, (count + 1) / 4) * 0.9**count]),
    ("StepLR", [3, 0.5]),
    ("ExponentialLR", [0.8]),
    ("MultiStepLR", [[2, 5, 5]]),
    ("LinearLR", [0.25, 0.75, 4]),
    ("CosineAnnealingLR", [6, 0.01]),
]


def rates(library, name, arguments):
    groups = [{"params": [library.zeros(1, requires_grad=True)], "lr": lr} for lr in (0.1, 2.0)]
    optimizer = library.optim.SGD(groups)
    schedule = getattr(library.optim.lr_scheduler, name)(optimizer, *arguments)
    for _ in range(9):
        yield schedule.get_last_lr()
        optimizer.step()
        schedule.step()


@pytest.mark.parametrize(("name", "arguments"), SCHEDULES)
def test_agrees_with_pytorch(name, arguments):
    assert_allclose(list(rates(pb, name, arguments)), list(rates(torch, name, arguments)))


def test_warmup_then_cosine():
    found = [second for _, second in rates(pb, "WarmupCosineLR", [2, 5])]
    assert_allclose(found, [1, 2, 2, 1.5, 0.5, 0, 0, 0, 0], atol=1e-12)
    assert next(rates(pb, "WarmupCosineLR", [0, 5])) == [0.1, 2]


def test_a_schedule_resumes():
    first, second = (
        pb.optim.ExponentialLR(pb.optim.SGD([pb.nn.Parameter(0.0)], lr), 0.5) for lr in (8, 1)
    )
    first.step()
    second.load_state_dict(first.state_dict())
    second.step()
    assert second.get_last_lr() == [2]


def descent(library, name, options, schedule, wrap=lambda step: step):
    x = library.tensor([1.0, -2.0], dtype=library.float64, requires_grad=True)
    optimizer = getattr(library.optim, name)([x], **options)
    cycle = library.optim.lr_scheduler.OneCycleLR(optimizer, 0.5, 12, **schedule)

    @wrap
    def step():
        optimizer.zero_grad()
        x.sin().sum().backward()
        optimizer.step()
        cycle.step()

    found = []
    for _ in range(11):
        step()
        group = optimizer.param_groups[0]
        found.append([*x.tolist(), group["lr"], group.get("momentum") or group["betas"][0]])
    return found, step


@pytest.mark.parametrize(
    ("name", "options", "schedule"),
    [
        ("SGD", {"dampening": 0.1}, {}),
        ("AdamW", {}, {"three_phase": True}),
        ("Adam", {}, {"cycle_momentum": False, "pct_start": 0.5}),
        ("RMSprop", {}, {"anneal_strategy": "linear"}),
    ],
)
def test_one_cycle_moves_the_momentum_too_and_records_once(name, options, schedule):
    expected, _ = descent(torch, name, options, schedule)
    assert_allclose(descent(pb, name, options, schedule)[0], expected, rtol=1e-9)
    found, step = descent(pb, name, options, schedule, pb.compile)
    assert_allclose(found, expected, rtol=1e-9)
    assert step.recordings == 1


@pytest.mark.parametrize(
    "options",
    [
        {"patience": 1, "min_lr": 0.02},
        {"mode": "max", "patience": 0, "cooldown": 2, "threshold": 0.3},
        {"patience": 2, "threshold_mode": "abs", "threshold": 0.1, "eps": 0.05},
    ],
)
def test_reduce_on_plateau(options, rng):
    ours, theirs = (
        library.optim.lr_scheduler.ReduceLROnPlateau(
            library.optim.SGD([library.zeros(1, requires_grad=True)], 1.0), factor=0.5, **options
        )
        for library in (pb, torch)
    )
    step = pb.compile(ours.step)
    for at, metric in enumerate([*rng.random(20).tolist(), float("nan"), 0.0]):
        step(pb.tensor(metric, pb.float64)) if at % 2 else ours.step(metric)
        theirs.step(metric)
        assert ours.get_last_lr() == theirs.get_last_lr()
    assert ours.get_last_lr()[0] < 0.2


@pytest.mark.parametrize("wrap", [lambda step: step, pb.compile], ids=["eager", "compiled"])
def test_a_group_that_is_added_later_joins_the_cycle(wrap):
    def descend(library, is_late, wrap):
        x, y = (library.tensor(1.0, dtype=library.float64, requires_grad=True) for _ in range(2))
        groups = [{"params": [x]}, {"params": [y]}]
        optimizer = library.optim.SGD(groups[:1] if is_late else groups, lr=0.5)
        cycle = library.optim.lr_scheduler.OneCycleLR(optimizer, 0.5, 12)

        @wrap
        def step(is_thawed):
            optimizer.zero_grad()
            (x.sin() + y.sin() if is_thawed else x.sin()).backward()
            optimizer.step()
            cycle.step()

        step(False)
        if is_late:
            optimizer.add_param_group(groups[1])
        for at in range(8):
            step(at > 0)
            yield y.item(), optimizer.param_groups[1]["lr"], optimizer.param_groups[1]["momentum"]

    assert_allclose(list(descend(pb, True, wrap)), list(descend(torch, False, lambda step: step)))
