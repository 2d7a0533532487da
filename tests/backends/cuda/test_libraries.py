"""The docstring examples of the libraries give the same output when their tensors are on a GPU."""

import doctest
import pkgutil
import re
from functools import partial
from importlib import import_module

import numpy as np
import pytest

import pullback as pb
from pullback.core.calls import use_kernels

PACKAGES = (
    "integrate",
    "optimize",
    "distributions",
    "special",
    "capture.loops",
    "transforms.control",
)
CREATING = ("tensor", "asarray", "zeros", "ones", "full", "eye", "arange", "linspace")


class OnGpu:
    """Stands for `pb`."""

    def __getattr__(self, name):
        return partial(getattr(pb, name), device="cuda") if name in CREATING else getattr(pb, name)


class IgnoringDevices(doctest.OutputChecker):
    def check_output(self, want, got, optionflags):
        return super().check_output(want, re.sub(r",\s+device='cuda'", "", got), optionflags)


def examples():
    for name in PACKAGES:
        package = import_module(f"pullback.{name}")
        inner = pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
        for module in (package, *(import_module(each.name) for each in inner)):
            yield from (test for test in doctest.DocTestFinder().find(module) if test.examples)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize("example", list(examples()), ids=lambda example: example.name)
def test_example(example):
    example.globs.update(pb=OnGpu(), np=np)
    with use_kernels("twin"):
        assert not doctest.DocTestRunner(IgnoringDevices(), verbose=False).run(example).failed
