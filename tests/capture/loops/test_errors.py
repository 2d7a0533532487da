"""What cannot be converted raises at the user's line, and what the user's code reads is guarded."""

import importlib.util
import itertools
import time
import traceback
import types

import numpy as np
import pytest

import pullback as pb
from tests.capture.loops.sources import run_cell

TABLE = np.arange(5.0)


def compiled(*lines):
    body = "".join(f"    {line}\n" for line in lines)
    names = {"np": np, "itertools": itertools, "TABLE": TABLE, "__name__": "__main__"}
    return pb.compile(pb.loops(run_cell(f"def f(x, n):\n{body}", names)["f"]))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (
            ["if x[0] > 0:", "    y = 1", "return y"],
            r"'y' is set on only some.*:2: if.*:4: return y",
        ),
        (["for i in range(n):", "    y = x", "return y"], r"'y' is set on only some.*Give it a"),
        (["ys = []", "for i in range(n):", "    ys.append(i)"], r"append.*:4: ys.append.*unrolled"),
        (["for i in range(n):", "    x += [1, 2][i]"], r"needs the value.*:3: x \+="),
        (["if x[0] > 0:", "    print('yes')"], r"calls print.*:3:"),
        (["while x[0] > 0:", "    x = np.concatenate([x, x])", "return x"], r"'x' is an array of"),
        (["if x[0] > 0:", "    return x"], r"the result is None on one path.*every path"),
        (["for v in x:", "    if v > 0:", "        y = v", "return y"], "'y' is set on only some"),
        (["y = 'a' if n else 'b'"], r"is set to a str"),
        (["global g", "if n:", "    g = 1"], r"sets a global.*:4:"),
        (["if n:", "    try:", "        x += 1", "    except ValueError:", "        pass"], "try"),
        (["for i in itertools.count():", "    if x[i] > 0:", "        break"], "over a count"),
        (["x[::n] += 1"], "step of a slice"),
        (["TABLE[0] = x[0]"], "into a NumPy array"),
        (["row = TABLE[n:]", "row += 1"], "into a NumPy array"),
        (["return 1 if n < 1 else n * f(x, n - 1)"], "nest over 40 deep.*while loop"),
        (["if n:", "    raise KeyError(1)", "return x"], "raises KeyError at.*:3:"),
        (["for i in range(n):", "    x += np.random.rand()"], "rand.*:3:"),
        (["p = [1]", "q = p if n else [2]", "p[0] = 3", "return q"], "another name.*:4:"),
        (["y = TABLE if n else np.ones(5)", "TABLE[0] = 1", "return y"], "share memory.*:3:"),
        (["y = TABLE if n else np.ones(5)", "y[0] = 1"], "share memory.*:3:"),
        (["assert n > 0"], "changes no tensor"),
    ],
)
def test_what_cannot_be_staged_names_its_line(lines, message):
    with pytest.raises(pb.CompileError, match=f"(?s){message}"):
        compiled(*lines)(pb.ones(3), pb.tensor(2))
    assert TABLE.tolist() == [0, 1, 2, 3, 4]


def test_a_staged_raise_happens_when_it_is_reached_and_changes_nothing():
    def positive(value):
        if value < 0:
            raise ValueError(f"{value:.2f} is negative")
        return value

    @pb.compile
    @pb.loops
    def double(x):
        assert x[0] != 5, "five"
        for i in range(len(x)):
            x[i] = 2 * positive(x[i])

    double(x := pb.tensor([1.0, 2.0]))
    assert x.tolist() == [2, 4]
    with pytest.raises(ValueError, match=r"is negative., at .*test_errors.py:\d+: raise"):
        double(x := pb.tensor([1.0, -2.0]))
    assert x.tolist() == [1, -2]
    with pytest.raises(AssertionError, match="five"):
        double(pb.tensor([5.0, 2.0]))


def test_a_branch_that_must_fail_does_so_only_if_it_is_taken():
    function = compiled("zero = 0", "return x[7] + 1 / zero if n > 2 else x[0]")
    assert function(pb.ones(3), pb.tensor(2)).item() == 1
    with pytest.raises(IndexError):
        function(pb.ones(3), pb.tensor(3))


def test_an_error_from_native_code_can_be_caught():
    function = compiled(
        *("try:", "    for i in range(n):", "        x[i] = 2", "except IndexError:"),
        *("    return -x", "return x"),
    )
    assert function(pb.ones(3), pb.tensor(2)).tolist() == [2, 2, 1]
    assert function(pb.ones(3), pb.tensor(4)).tolist() == [-2, -2, -2]


def test_a_traceback_shows_the_users_source():
    function = compiled("for i in range(n):", "    if x[i] > 0:", "        x = x @ np.ones((2, 2))")
    with pytest.raises(ValueError) as caught:
        function(pb.ones(3), pb.tensor(2))
    frames = [x for x in traceback.extract_tb(caught.tb) if x.filename.startswith("<cell")]
    assert {each.name for each in frames} == {"f"}
    lines = ["def f(x, n):", "for i in range(n):", "if x[i] > 0:", "x = x @ np.ones((2, 2))"]
    assert list(dict.fromkeys(each.line for each in frames)) == lines


def test_without_source_it_says_so():
    names = {}
    exec("def f(x):\n    return 2 * x", names)
    with pytest.raises(pb.CompileError, match=r"source is not at hand.*notebook"):
        pb.loops(names["f"])

    @pb.compile
    @pb.loops
    def run(x, n):
        for _ in range(n):
            x = names["f"](x)
        return x

    assert run(pb.ones(()), 3).item() == 8
    with pytest.raises(pb.CompileError, match="calls f, which cannot be converted"):
        run(pb.ones(()), pb.tensor(3))


def test_a_file_that_was_edited_after_its_import_is_not_trusted(tmp_path):
    path = tmp_path / "edited.py"
    path.write_text("def f(x):\n    return x + 1\n")
    spec = importlib.util.spec_from_file_location("edited", path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    path.write_text("def f(x):\n    return x - 1\n")
    with pytest.raises(pb.CompileError, match="has changed since it was loaded"):
        pb.loops(module.f)


@pytest.mark.parametrize("given", [3, len, int, pb.grad(abs), pb.compile(abs), pb.nn.ReLU()])
def test_only_the_users_functions_are_taken(given):
    with pytest.raises(TypeError, match="loops: needs a function"):
        pb.loops(given)


GUARDED = """
import types
SCALE, STEPS, options, weights = 2.0, 3, types.SimpleNamespace(T=1.0), {"a": [1.0]}

class Offset:
    size = 0.0
    def __getitem__(self, key):
        return self.size

offset = Offset()

def make(factor):
    def inner(x, default=1.0):
        return x * factor * default if x > 0 else x
    return inner

helper = make(1.0)

def f(x):
    total = 0.0
    for i in range(STEPS):
        if x[i] > 0:
            total += helper(x[i]) * SCALE * options.T * weights["a"][0] + offset[0]
    return total
"""


@pytest.mark.parametrize(
    "change",
    [
        *(
            "SCALE = 3.0",
            "STEPS = 2",
            "options.T = 5.0",
            "weights['a'][0] = 2.0",
            "Offset.size = 1",
        ),
        *("helper = make(4.0)", "helper.__closure__[0].cell_contents = 7.0", "offset.size = 2"),
        *("helper.__defaults__ = (3.0,)", "def helper(x): return -x", "range = lambda n: [0]"),
    ],
)
def test_what_converted_code_reads_is_guarded(change):
    names, x = run_cell(GUARDED), np.array([1.0, 2.0, 3.0])
    function = pb.compile(pb.loops(names["f"]))
    assert [function(x).item() for _ in range(3)] == [12] * 3 and function.recordings == 1
    run_cell(change, names)
    assert function(x).item() == names["f"](x) != 12


def test_a_clock_is_not_taken_for_a_constant():
    function = pb.compile(pb.loops(lambda x: x + time.perf_counter()))
    with pytest.raises(pb.CompileError, match="perf_counter"):
        for _ in range(3):
            function(pb.zeros((), pb.float64))


def test_state_is_updated_in_place():
    state = types.SimpleNamespace(count=pb.tensor(0), total=pb.zeros(2))

    @pb.compile
    @pb.loops
    def gather(rows):
        for row in rows:
            if row[0] > 0:
                state.count += 1
                state.total += row

    for _ in range(3):
        gather(pb.tensor([[1.0, 2.0], [-1.0, 5.0]]))
    assert (state.count.item(), state.total.tolist(), gather.recordings) == (3, [3, 6], 1)


def test_an_index_that_is_off_by_one_names_its_line():
    function = compiled("for i in range(len(x)):", "    x[i] += x[i + 1]")
    with pytest.raises(IndexError, match=r":3: x\[i\] \+= x\[i \+ 1\]"):
        function(pb.ones(5), 0)
