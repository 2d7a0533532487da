"""Dataclasses are looked into, like named tuples, by `compile` and by the transforms."""

import dataclasses
import enum
import functools
from typing import Any, NamedTuple

import numpy as np
import pytest

import pullback as pb
from tests.capture.scenarios import X, assert_agrees, scenario, thrice

GAIN = [1.0]
KINDS = [
    dataclasses.make_dataclass("Batch", ["x", ("weight", Any, 1.0)], **options)
    for options in [{}, {"frozen": True}, {"slots": True}, {"frozen": True, "slots": True}]
]


@dataclasses.dataclass
class Doubled:
    x: Any

    def __post_init__(self):
        self.x, self.first = self.x * 2, self.x[0]

    def scaled(self):
        return self.x * GAIN[0]


class Named(NamedTuple):
    x: Any

    def scaled(self):
        return self.x * GAIN[0]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("convert", [pb.tensor, np.float32])
def test_a_new_batch_needs_no_new_recording(kind, convert):
    def results(wrap):
        f = wrap(lambda batch: dataclasses.replace(batch, x=X * batch.x * batch.weight))
        for step in range(8):
            result = f(kind(convert([1.0, step]), 1.0 + (step > 4)))
            assert type(result) is kind
            yield result.x, result.weight

    assert_agrees(results, recordings=2)


@scenario(recordings=1)
def test_post_init_runs_once_and_its_attributes_count(wrap):
    f = wrap(lambda batch: Doubled(batch.x + batch.first))
    for step in range(4):
        result = f(Doubled(X + step))
        yield result.x, result.first


@pytest.mark.parametrize("kind", [Doubled, Named])
def test_what_a_method_of_a_batch_reads_is_watched(kind):
    def results(wrap):
        f = wrap(lambda batch: batch.scaled())
        for GAIN[0] in [1.0, 3.0]:
            yield thrice(f, kind(X))

    assert_agrees(results, recordings=2)


@pytest.mark.parametrize("kind", KINDS[::2])
def test_assigning_a_field_is_refused_and_undone(kind):
    def scale(batch):
        batch.x = batch.x * 2

    batch = kind(X)
    with pytest.raises(pb.CompileError, match="changes a Batch in argument 1"):
        pb.compile(scale)(batch)
    assert batch.x is X and batch.weight == 1


@scenario(recordings=1)
def test_a_trainer_is_one_object_whose_counters_may_change(wrap):
    @dataclasses.dataclass(eq=False)
    class Trainer:
        model: pb.nn.Module
        steps: int = 0

        @wrap
        def predict(self, x):
            return self.model(x)

    pb.seed(0)
    trainer = Trainer(pb.nn.Linear(2, 2))
    for trainer.steps in range(4):
        yield trainer.predict(X)


@pytest.mark.parametrize("kind", KINDS)
def test_transforms(kind):
    def loss(batch):
        return (batch.x**2).sum() * batch.weight

    assert pb.grad(loss)(kind(X, 3.0)).x.tolist() == [6, 12]
    assert pb.jvp(loss, (kind(X, 3.0),), (kind(X, 1.0),))[1].item() == 35
    assert pb.vmap(loss, (kind(0, None),))(kind(X, 3.0)).tolist() == [3, 12]
    with pytest.raises(TypeError, match="must have a Batch with"):
        pb.jvp(loss, (kind(X, 3.0),), ((X, 1.0),))


@pytest.mark.parametrize("convert", [pb.tensor, np.float32])
@pytest.mark.parametrize("order", [(0, 0, 0, 1, 2, 0), (2, 2, 2, 1, 0, 2)])
def test_a_key_is_told_apart_from_its_equals(convert, order):
    kind = dataclasses.make_dataclass("Task", ["classes"], eq=False)
    tasks = [kind(2), kind(2), kind(2)]
    gains = {tasks[0]: 3.0, tasks[1]: 5.0}

    def results(wrap):
        f = wrap(lambda x, held: x * gains.get(held[0].x, 7.0))
        for at in order:
            yield f(convert([1.0, 2.0]), [KINDS[0](tasks[at])])

    assert_agrees(results, recordings=3)


@scenario(recordings=2)
def test_a_member_of_an_enum_stays_itself(wrap):
    class Size(dataclasses.make_dataclass("Width", ["width"]), enum.Enum):
        SMALL, LARGE = 1, 2

    f = wrap(lambda x, size: x * (3 if size is Size.SMALL else 5))
    for size in Size:
        yield thrice(f, X.numpy(), size)


@scenario(recordings=2)
def test_a_list_is_more_than_its_fields(wrap):
    gains = dataclasses.make_dataclass("Gains", ["name"], bases=(list,))("first")
    f = wrap(lambda x, gains: x * gains[-1])
    for gain in (3.0, 5.0):
        gains.append(gain)
        yield thrice(f, X, gains)


@scenario(recordings=1)
def test_a_cached_property_is_no_change(wrap):
    @dataclasses.dataclass(frozen=True)
    class Batch:
        x: Any

        @functools.cached_property
        def doubled(self):
            return self.x * 2

    f = wrap(lambda batch: batch.doubled + 1)
    for step in range(4):
        batch = Batch(X + step)
        yield f(batch), batch.doubled
