"""Other libraries' arrays, mappings, layouts and aliases, as arguments."""

import collections
import queue
import types

import numpy as np
import pytest

import pullback as pb
from pullback import nn
from tests.capture.scenarios import X, thrice


def test_argument_that_is_a_captured_weight():
    w = X.copy()
    f = pb.compile(lambda a: a * (2 if a is w else 1))
    for _ in range(3):
        f(X)
    assert f(w).tolist() == [2, 4]


def test_second_call_has_another_layout():
    model = pb.compile(nn.Sequential(nn.Flatten(), nn.Linear(32 * 32 * 3, 10)))
    images = pb.ones((32, 32, 32, 3))
    model(images)
    assert model(images[:, :, ::-1]).shape == (32, 10)


def test_a_torch_tensor_is_an_array_not_a_constant():
    torch = pytest.importorskip("torch")

    f, buffer = pb.compile(lambda x: pb.nn.linear(x, pb.ones((1, 2)))), torch.ones(1, 2)
    for _ in range(3):
        f(buffer)
    buffer.fill_(5)
    assert f(buffer).item() == 10
    assert f(torch.zeros(1, 2)).item() == 0 and f.recordings == 1


class Exporter:
    def __init__(self, array):
        self.__dlpack_device__, self._array = array.__dlpack_device__, array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)


class Encoded(collections.UserDict):
    """Like a tokenizer's batch, which carries objects of an extension beside its tensors."""

    def __init__(self, data):
        super().__init__(data)
        self.encodings, self.gain = [queue.SimpleQueue()], 1.0

    def __getattr__(self, name):
        try:
            return self.data[name]
        except KeyError:
            raise AttributeError(name) from None


@pytest.mark.parametrize("convert", [pb.tensor, np.asarray, Exporter])
@pytest.mark.parametrize("kind", [Encoded, collections.ChainMap, types.MappingProxyType])
def test_a_mapping_of_arrays_is_looked_into(kind, convert):
    f = pb.compile(lambda batch: (lambda ids: ids * 2)(**batch))
    batches = [kind({"ids": convert(np.float32([n]))}) for n in range(5)]
    assert [f(batch).item() for batch in batches] == [0, 2, 4, 6, 8]
    assert f.recordings == 1


@pytest.mark.parametrize("kind", [Encoded, type("Batch", (dict,), {"gain": 1.0})])
def test_an_attribute_of_a_mapping_is_watched(kind):
    f, batch = pb.compile(lambda batch: batch["ids"] * batch.gain), kind({"ids": X})
    thrice(f, batch)
    batch.gain = 3.0
    assert f(batch).tolist() == [3, 6]


class Scaled(pb.Tensor):
    pass


class Pair(collections.namedtuple("Pair", "first")):
    pass


def with_gain(value, gain):
    value.gain = gain
    return value


DEFAULTS = {"gain": 1}


@pytest.mark.parametrize(
    ("read", "first", "second"),
    [
        (lambda x: x.gain, with_gain(Scaled(1.0), 1), with_gain(Scaled(1.0), 2)),
        (lambda x: x.gain, with_gain(Pair(1), 1), with_gain(Pair(1), 2)),
        (lambda x: 1 + isinstance(x, Scaled), pb.tensor(1.0), Scaled(1.0)),
        (lambda x: 1 + isinstance(next(iter(x)), float), {1: 0}, {1.0: 0}),
        (lambda x: 1 + (x is DEFAULTS), dict(DEFAULTS), DEFAULTS),
        (lambda x: 2 - (x is DEFAULTS), DEFAULTS, dict(DEFAULTS)),
    ],
)
def test_arguments_that_look_alike_are_told_apart(read, first, second):
    f = pb.compile(lambda value: pb.ones(()) * read(value))
    assert [f(value).item() for value in [first] * 3 + [second] * 3] == [1, 1, 1, 2, 2, 2]
    assert f.recordings == 2
