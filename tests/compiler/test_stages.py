"""Every stage prints, and generated Python can be read in a traceback."""

import gc
import linecache
import traceback

import pytest

import pullback as pb
from pullback.core.calls import use_kernels


@pytest.fixture(autouse=True)
def plans():
    with use_kernels("auto"):
        yield


def explained(function, stage, *arguments):
    compiled = pb.compile(function)
    compiled(*arguments)
    return compiled.explain(stage).splitlines()


def test_the_graph_is_shown_as_recorded_and_as_simplified():
    def function(x):
        return (pb.exp(x) + pb.exp(x) * 2).sum(0)

    assert explained(function, "graph", pb.ones((3, 500))) == [
        "graph(v0: float32[3, 500]):",
        "  v1: float32[3, 500] = exp(v0)",
        "  v2: float32[3, 500] = exp(v0)",
        "  v3: float32[3, 500] = multiply(v2, 2.0)",
        "  v4: float32[3, 500] = add(v1, v3)",
        "  v5: float32[500] = sum(v4, axes=(0,), keepdims=False, dtype=float32)",
        "  return v5",
    ]
    assert "".join(explained(function, "simplified", pb.ones((3, 500)))).count("exp(") == 1


def test_groups_and_the_program_show_one_launch_for_a_formula():
    _, group, *nest = explained(lambda x: pb.exp(x) + x, "groups", pb.ones(5000))
    _, launch = explained(lambda x: pb.exp(x) + x, "program", pb.ones(5000))
    assert "exp, add" in group
    lines = ["for i0 < 5000:", "r0 = arg0[i0]", "r1 = exp(r0)", "r2 = add(r1, r0)", "arg1[i0] = r2"]
    assert list(map(str.strip, nest)) == lines
    assert launch.endswith("(arg0: float32[5000], arg1: float32[5000])")


@pytest.mark.parametrize("stage", ["graph", "program"])
def test_the_body_of_a_loop_is_indented(stage):
    def function(x):
        return pb.scan(lambda total, row: (total * row + 1, None), x[0], x)[0]

    assert any(line.startswith("    ") for line in explained(function, stage, pb.ones((99, 5000))))


def test_an_unknown_stage_is_refused():
    with pytest.raises(ValueError, match="one of"):
        pb.compile(pb.exp).explain("llvm")


def test_a_traceback_shows_generated_lines_until_their_function_is_gone():
    def lookup(x, at):
        return x[at]

    compiled = pb.compile(lookup)
    with pytest.raises(IndexError) as caught:
        compiled(pb.ones(3), pb.tensor([7]))
    (frame,) = [each for each in traceback.extract_tb(caught.tb) if each.filename[0] == "<"]
    assert "lookup" in frame.filename
    assert frame.line
    del compiled, caught
    gc.collect()
    assert frame.filename not in linecache.cache
