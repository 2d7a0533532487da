"""Native dispatch does what Python's does, and holds on to nothing."""

import gc
import subprocess
import sys
import tracemalloc

import pytest

import pullback as pb
from pullback.core import dispatch
from pullback.core.handles import array_of, history_of, node_of
from pullback.core.node import Node
from pullback.core.tape import Link
from pullback.ops.elementwise.arithmetic import ADD, MULTIPLY
from pullback.ops.elementwise.transcendental import EXP
from pullback.ops.indexing.gather import GATHER
from pullback.ops.shapes.movement import TRANSPOSE
from pullback.ops.shapes.slicing import CONCAT, SPLIT
from pullback.ops.values.creation import IOTA

pytestmark = pytest.mark.skipif("dispatch._native is None", reason="dispatch stays in Python here")


def uses():
    x, y = pb.nn.Parameter([[1.0, 2.0], [3.0, 4.0]]), pb.ones((2, 2))
    return [
        (ADD, (y, y), {}),
        (MULTIPLY, (x, y), {}),
        (MULTIPLY, [x * 2, x], {}),
        (EXP, (x,), {}),
        (TRANSPOSE, (x,), {"order": (1, 0)}),
        (CONCAT, [y, x, x], {"axis": 1}),
        (SPLIT, (x,), {"sizes": (1, 1), "axis": 0}),
        (IOTA, (), {"size": 3, "device": "cpu"}),
    ]


def insides(x):
    """All that a result holds, but for what differs between any two."""
    node, link = node_of(x), history_of(x)
    found = [
        getattr(x, name) for name in x.__slots__ if name not in ("__weakref__", "_node", "_link")
    ]
    found += [getattr(node, name) for name in Node.__slots__ if name != "data"]
    if isinstance(link, Link):
        saved = {at: "own" if each is node else each for at, each in link.saved.items()}
        found += [link.call, tuple(link.parents), link.needs, saved]
    return [*found, type(link), array_of(x).tolist()]


@pytest.mark.parametrize("grad_mode", [pb.enable_grad, pb.no_grad])
def test_its_results_are_pythons_slot_for_slot(grad_mode, monkeypatch):
    native = dispatch._native
    monkeypatch.setattr(dispatch, "_native", lambda *arguments: None)
    for use in uses():
        with grad_mode():
            expected = dispatch.dispatch(*use)
            assert list(map(insides, native(*use))) == list(map(insides, expected))


def test_it_declines_all_but_the_usual():
    x = pb.ones(2)
    _ = x + x
    for operands in [(x, pb.ones(977)), (x, pb.variable([1.0, 2.0], "v")), (x, 1.0), (x,)]:
        assert dispatch._native(ADD, operands, {}) is None
    assert dispatch._native(ADD, (x, object.__new__(pb.Tensor)), {}) is None
    with pb.debug_nans():
        assert dispatch._native(ADD, (x, x), {}) is None


def test_it_leaks_nothing_whether_it_returns_declines_or_raises():
    x, calls = pb.ones(2, requires_grad=True), uses()
    beyond, watched = pb.tensor([5]), [x, node_of(x), array_of(x), history_of(x), ADD, pb.Tensor]

    def work():
        for _ in range(300):
            for use in calls:
                dispatch.dispatch(*use)
            _ = (x * x + x).exp(), dispatch._native(ADD, (x, 1), {})
            for use in [(GATHER, (x, beyond), {}), (ADD, (x, x), {"unhashable": []})]:
                with pytest.raises((IndexError, TypeError)):
                    dispatch.dispatch(*use)
        gc.collect()
        return [sys.getrefcount(each) for each in watched], sys.getrefcount(None)

    work()
    before, nones = work()
    tracemalloc.start()
    try:
        after, nones_after = work()
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert after == before and abs(nones_after - nones) < 100 and held < 10_000


def test_it_begins_by_itself_and_only_after_many_operations():
    code = """
import sys, pullback as pb
from pullback.core import dispatch
x = pb.zeros(())
for half in range(2):
    for _ in range(dispatch.NATIVE_AFTER * 2 // 3):
        x = x + 1
    print(dispatch._native is not None, "pullback.core.hot" in sys.modules)
print(x.item() == dispatch.NATIVE_AFTER * 2 // 3 * 2, pb.kernel_stats()["compiled"])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "False", "True", "True", "True", "0"], done.stderr
