"""A search through the language and the standard library for state that goes stale unnoticed."""

import contextlib
import re
import sys
import types
from importlib import import_module
from pathlib import Path

import pytest

import pullback as pb

MODULES = """abc argparse array bisect builtins collections configparser contextlib contextvars copy
ctypes dataclasses datetime decimal enum fractions functools gc glob hashlib heapq importlib inspect
io itertools json logging math mmap operator os pathlib pickle queue random re sqlite3 statistics
string struct sys textwrap threading time types typing unittest uuid weakref zlib"""

PRELUDE = compile(
    """
import numpy as np, pullback as pb, types, unittest.mock
class Base:
    shared = 1
class C(Base):
    def __init__(self): self.a = 1
    def get(self): return self.a
o, other, ns = C(), C(), types.SimpleNamespace(a=1)
d, items, a, t = {"a": 1}, [1, 2, 3], np.ones(3), pb.tensor(1.0)
net = pb.nn.Linear(1, 1)
""",
    "<prelude>",
    "exec",
)


def ways(outcome):
    heading = None
    for line in Path(__file__).with_name("ways.txt").read_text().splitlines():
        if line.startswith("["):
            heading = line[1:].partition("]")[0]
        elif line and not line.startswith("#") and heading == outcome:
            yield line


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Sets a row up, and gives its function, compiled and plain, and its change."""

    def start(row):
        set_up, expression, change = (part.strip().replace("\\n", "\n") for part in row.split("|"))
        module = types.ModuleType("settings_of_a_way")
        module.a = 1
        monkeypatch.setitem(sys.modules, module.__name__, module)
        given = {"module": module, "file": tmp_path / "file", "saved": tmp_path / "saved"}
        given |= {"patch": monkeypatch.setattr, "patch_item": monkeypatch.setitem}
        given |= {"undo": stack.callback} | {name: import_module(name) for name in MODULES.split()}
        words = set(re.findall(r"\w+", f"{set_up} {expression} {change}"))
        scope = {"__name__": "way"} | {name: given[name] for name in words & given.keys()}
        exec(PRELUDE, scope)
        given["file"].write_text("1")
        if "saved" in words:
            pytest.importorskip("safetensors")
            pb.save(given["saved"], {"t": scope["t"]})
        exec(set_up, scope)
        f = eval(f"lambda x: x * ({expression})", scope)
        return pb.compile(f), f, lambda: exec(change, scope)

    with contextlib.ExitStack() as stack:
        yield start


def value(f):
    return f(pb.ones(())).item()


def assert_follows(compiled, f, change):
    before = [value(compiled) for _ in range(3)]
    assert before == [pytest.approx(value(f))] * 3
    change()
    after = [value(compiled) for _ in range(3)]
    assert after == [pytest.approx(value(f))] * 3
    assert after != before


@pytest.mark.parametrize("row", list(ways("compiled")))
def test_an_ordinary_way_is_followed_and_stays_compiled(start, row):
    compiled, f, change = start(row)
    assert_follows(compiled, f, change)
    recordings = compiled.recordings
    value(compiled)
    assert "uncompiled" not in compiled.explain()
    assert compiled.recordings == recordings <= 2 and compiled.latest.is_approved


@pytest.mark.parametrize("row", list(ways("plain")))
def test_what_cannot_be_watched_runs_uncompiled_with_a_warning(start, row):
    with pytest.warns(UserWarning, match="is running uncompiled, because it (depends on|catches)"):
        assert_follows(*start(row))


@pytest.mark.parametrize("row", list(ways("refused")))
def test_state_that_the_function_advances_is_refused(start, row):
    compiled, _, _ = start(row)
    value(compiled)
    with pytest.raises(pb.CompileError, match="on every call"):
        value(compiled)
