"""Guards see a Python value by whatever road a function gets to it, and ignore the others."""

import argparse
import array
import collections
import configparser
import contextvars
import csv
import functools
import logging
import optparse
import os
import sys
import textwrap
import threading
import types
import weakref
from os import getenv

import numpy as np
import pytest

import pullback as pb
from tests.capture.scenarios import X, assert_agrees, scenario, thrice

GAIN = 1.0


class Settings:
    gain = 1.0


def in_mapping(kind):
    def road():
        items = {"gain": 1.0}
        mapping = kind(items)
        written = items if kind is types.MappingProxyType else mapping
        return lambda: mapping["gain"], lambda gain: written.update(gain=gain)

    return road


def in_context():
    variable = contextvars.ContextVar("gain", default=1.0)
    return lambda: variable.get(), variable.set


def in_thread():
    own = threading.local()
    own.gain = 1.0
    return lambda: own.gain, functools.partial(setattr, own, "gain")


def behind_a_weak_reference():
    settings = Settings()
    weak = weakref.ref(settings)
    return lambda: weak().gain, functools.partial(setattr, settings, "gain")


def inherited():
    child = type("Child", (Settings,), {})
    settings = child()
    return lambda: settings.gain, functools.partial(setattr, child, "gain")


def in_a_template():
    settings = types.SimpleNamespace(gain=1.0)
    return (
        lambda: float("{0.gain}".format(settings)),  # noqa: UP030, UP032
        functools.partial(setattr, settings, "gain"),
    )


def in_a_decorator():
    class Scaled:
        def __init__(self, function):
            functools.update_wrapper(self, function)
            self.gain = 1.0

        def __call__(self):
            return self.__wrapped__() * self.gain

    scaled = Scaled(lambda: 1.0)
    return scaled, functools.partial(setattr, scaled, "gain")


def set_global(gain):
    sys.modules[__name__].GAIN = gain


def by_name():
    namespace = {"GAIN": 1.0}  # From this module's globals, all of the tests can be reached.
    return eval("lambda: globals()['GAIN']", namespace), functools.partial(
        namespace.__setitem__, "GAIN"
    )


def imported_inside():
    def read():
        from tests.capture.test_reach import GAIN

        return GAIN

    return read, set_global


def in_an_object_of(make, name="gain"):
    def road():
        settings = make()
        setattr(settings, name, 1.0)
        return lambda: settings.gain, functools.partial(setattr, settings, name)

    return road


def added_later():
    settings, name = optparse.Values(), "gain"
    return lambda: getattr(settings, name, 1.0), functools.partial(setattr, settings, name)


def by_a_computed_name():
    settings, name = optparse.Values({"gain": 1.0}), "gain"
    return lambda: getattr(settings, name), functools.partial(setattr, settings, name)


def behind_a_method():
    parser = configparser.ConfigParser()
    parser["model"] = {"gain": "1"}
    return (
        lambda: parser.getfloat("model", "gain"),
        lambda gain: parser.set("model", "gain", str(gain)),
    )


def behind_an_inherited_method():
    wrapper = type("Wrapper", (textwrap.TextWrapper,), {})(width=3)
    return lambda: len(wrapper.wrap("a b")), lambda _: setattr(wrapper, "width", 1)


def in_a_buffer():
    gains = array.array("d", [1.0])
    return lambda: gains[0], functools.partial(gains.__setitem__, 0)


@pytest.mark.parametrize(
    "road",
    [
        *map(in_mapping, [collections.UserDict, collections.ChainMap, types.MappingProxyType]),
        in_context,
        in_thread,
        behind_a_weak_reference,
        inherited,
        in_a_template,
        in_a_decorator,
        by_name,
        imported_inside,
        *map(in_an_object_of, [argparse.Namespace, optparse.Values]),
        added_later,
        by_a_computed_name,
        behind_a_method,
        behind_an_inherited_method,
        in_a_buffer,
    ],
)
def test_a_changed_value_is_seen(road):
    def results(wrap):
        set_global(1.0)
        read, write = road()
        f = wrap(lambda x: x * read())
        yield thrice(f, X)
        write(3.0)
        yield thrice(f, X)

    assert_agrees(results, recordings=2)


@pytest.mark.parametrize(
    "read",
    [
        lambda: os.environ["GAIN"],
        lambda: os.environ.get("gain".upper()),
        lambda: os.getenv("GAIN"),
        lambda: getenv("GAIN"),
        lambda: sys.argv[0],
        lambda: csv.excel.delimiter,
    ],
)
def test_a_setting_of_another_module(read, monkeypatch):
    def results(wrap):
        f = wrap(lambda x: x * float(read()))
        for gain in "13":
            monkeypatch.setenv("GAIN", gain)
            monkeypatch.setattr(sys, "argv", [gain])
            monkeypatch.setattr(csv.excel, "delimiter", gain)
            yield thrice(f, X)

    assert_agrees(results, recordings=2)


@scenario(recordings=1)
def test_logs_and_unread_attributes_of_another_package(wrap):
    log, settings = logging.getLogger(__name__), optparse.Values({"gain": 2.0})

    @wrap
    def f(x):
        log.warning("recording %s", log.name)
        print("recording", file=sys.stderr)
        return x * settings.gain

    settings.epoch = 0
    for settings.epoch in range(5):
        yield f(X)


@pytest.mark.parametrize("key", [lambda x: x, id])
def test_an_argument_that_is_a_key(key):
    def results(wrap):
        first, second = X * 1, X * 2
        rates = {key(first): 1.0, key(second): 5.0}
        f = wrap(lambda x: x * rates[key(x)])
        yield thrice(f, first), thrice(f, second)

    assert_agrees(results, recordings=2)


@scenario(recordings=1)
def test_a_trainer_whose_counters_share_names_with_the_optimizer(wrap):
    class Trainer:
        def __init__(self):
            self.weight = pb.tensor([1.0, 3.0], requires_grad=True)
            self.optimizer = pb.optim.SGD([self.weight], lr=0.1)
            self.step, self.lr = 0, 0.1

        def train(self, x):
            self.optimizer.zero_grad()
            (self.weight * x).sum().backward()
            self.optimizer.step()

    trainer = Trainer()
    train = wrap(trainer.train)
    for trainer.step in range(5):
        trainer.optimizer.lr = trainer.lr = trainer.lr / 2
        train(X)
        yield trainer.weight.detach()


@pytest.mark.parametrize(
    ("read", "recordings"),
    [
        (lambda trainer, end: getattr(trainer, "gain", None), 2),
        (lambda trainer, end: getattr(trainer.inner, "gain", trainer.gain), 2),
        (lambda trainer, end: getattr(trainer, "ga" + end), 4),
        (lambda trainer, end: getattr(trainer, f"ga{end}", 1.0), 4),
        (lambda trainer, end: getattr(trainer, end.join(["ga", ""]), "other"), 4),
    ],
)
def test_getattr_watches_counters_only_if_its_name_is_computed(read, recordings):
    def results(wrap):
        trainer = types.SimpleNamespace(gain=1.0, inner=types.SimpleNamespace(), epoch=0)
        f = wrap(lambda x: x * read(trainer, "in"))
        for trainer.epoch, trainer.gain in enumerate([1.0, 1.0, 3.0, 3.0]):
            yield thrice(f, X)

    assert_agrees(results, recordings)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: [types.SimpleNamespace(size=1) for _ in range(30_000)], "50,000 Python values"),
        (
            lambda: [np.broadcast_to(0.0, (1 << 40,))],
            r"1 GiB of NumPy arrays, such as samples\[0\]",
        ),
    ],
)
def test_a_data_set_within_reach_is_refused(make, message):
    samples = make()
    with pytest.raises(pb.CompileError, match=message):
        pb.compile(lambda x: x * samples[0].size)(X)


def test_a_function_may_reach_a_cython_function():
    class CythonFunction:
        """As `default_rng` is in NumPy 2.2, whose class has no string for a module."""

        __module__ = property(lambda self: "numpy.random")

        def __call__(self):
            return 2.0

    two, default_rng = CythonFunction(), np.random.default_rng
    scaled = pb.compile(lambda x: x * two() * default_rng(0).integers(3, 4))
    assert scaled(pb.ones(2)).tolist() == [6, 6]
