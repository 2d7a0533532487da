"""Programs and files from version 0.1.0 keep working. `subjects` says what the files hold."""

import json
import pickle
import subprocess
import sys

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from tests.compatibility import subjects, surface
from tests.compatibility.subjects import FOLDER

RESULTS = json.loads((FOLDER / "results.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def assert_same_tensors(found):
    for name, expected in subjects.tensors().items():
        got = found[name]
        assert type(got) is type(expected)
        if name == "sparse":
            got, expected = got.to_dense(), expected.to_dense()
        assert_array_equal(got.numpy(), expected.numpy(), strict=True)


def test_pickled_tensors():
    found = unpickled("tensors")
    assert_same_tensors(found)
    assert found["leaf"].requires_grad
    assert found["leaf"].grad.tolist() == [2, -4]


def test_pickled_modules():
    for name, pair in unpickled("modules").items():
        assert_allclose(subjects.run_module(*pair), RESULTS[f"module {name}"], 1e-4, 1e-6)


def test_pickled_optimizers_go_on_training():
    for name, parts in unpickled("trainings").items():
        assert_allclose(subjects.train(*parts), RESULTS[f"training {name}"], 1e-5)


def test_a_pickled_generator_goes_on_drawing():
    assert unpickled("generator").uniform((3,)).tolist() == RESULTS["generator"]


def test_pickled_records():
    for got, expected in zip(unpickled("records"), subjects.records(), strict=True):
        assert type(got) is type(expected)


def test_pickled_functions_and_classes_are_the_public_ones():
    public = surface.public_objects()
    assert [name for name, got in unpickled("functions").items() if got != public[name]] == []


def test_pickles_open_in_a_process_that_has_imported_nothing():
    program = "import pickle, sys; [pickle.load(open(path, 'rb')) for path in sys.argv[1:]]"
    subprocess.run([sys.executable, "-c", program, *FOLDER.glob("*.pickle")], check=True)


def test_checkpoint():
    saved = pb.load(FOLDER / "checkpoint.safetensors")
    assert_same_tensors(saved["tensors"])
    for name, parts in subjects.trainings().items():
        for part, state in zip(parts, saved[name], strict=True):
            part.load_state_dict(state)
        assert_allclose(subjects.train(*parts), RESULTS[f"training {name}"], 1e-5)


@pytest.mark.parametrize("name", subjects.FORMULAS)
def test_graph_file(name):
    loaded = pb.load_graph(FOLDER / "expressions.graph")
    y, gradient = loaded[name], RESULTS[f"expression {name} gradient"]
    assert_allclose(y.evaluate(), RESULTS[f"expression {name}"], 1e-9, 1e-12)
    assert_allclose(loaded[f"{name} gradient"].evaluate(), gradient, 1e-9, 1e-12)
    assert_allclose(pb.derive((y * y).sum(), loaded["x"]).evaluate(), gradient, 1e-9, 1e-12)


def broken_calls(old, new):
    """The ways in which a call that fitted the parameters `old` may not fit `new`."""
    kinds = {kind for _, kind, _ in new}
    by_name, served = {each[0]: each for each in new}, set()
    for at, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            if kind not in kinds:
                yield f"*{name} is gone"
            continue
        if kind in POSITIONAL:
            now = new[at] if at < len(new) and new[at][1] in POSITIONAL else None
        else:
            now = by_name.get(name)
        is_named = kind != "POSITIONAL_ONLY"
        if now is None or (is_named and (now[0] != name or now[1] == "POSITIONAL_ONLY")):
            yield f"{name} has gone or moved"
            continue
        served.add(now[0])
        if default is not None and now[2] != default:
            yield f"{name} defaults to {now[2]} instead of {default}"
    for name, kind, default in new:
        if name not in served and default is None and not kind.startswith("VAR_"):
            yield f"{name} is now required"


def test_public_names_and_arguments():
    released, now = json.loads((FOLDER / "names.json").read_text()), surface.describe()
    assert sorted(released.keys() - now.keys()) == []
    both = [name for name, old in released.items() if old is not None]
    broken = {name: list(broken_calls(released[name], now[name] or [])) for name in both}
    assert {name: why for name, why in broken.items() if why} == {}


@pytest.mark.parametrize(
    ("changed", "is_broken"),
    [
        (lambda y, /, axis=0, keep=False, *, extra=1: None, False),
        (lambda x, /, dim=0, *, keep=False: None, True),
        (lambda x, /, *, axis=0, keep=False: None, True),
        (lambda x, /, axis=1, *, keep=False: None, True),
        (lambda x, /, axis=0: None, True),
        (lambda x, /, axis=0, *, keep=False, extra: None, True),
    ],
)
def test_which_changes_break_a_call(changed, is_broken, monkeypatch):
    monkeypatch.setattr(surface, "_is_ours", lambda value: True)
    old = surface.parameters(lambda x, /, axis=0, *, keep=False: None)
    assert any(broken_calls(old, surface.parameters(changed))) == is_broken
