"""The benchmarks' own logic: what earns a time, and what the report says."""

import math

import numpy as np
import pytest

from benchmarks import contest, inputs, report, sweep, worker
from benchmarks.contest import Timing
from benchmarks.recipes import with_numpy, with_pullback


def test_a_wrong_result_is_not_close():
    right = np.linspace(1, 2, 6, dtype=np.float32)
    assert contest.close(right, right + 1e-5)
    for wrong in (right + 1e-3, right[:5], right.astype(float), right * np.nan):
        assert not contest.close(right, wrong)


def test_the_lead_compares_the_fastest_of_each_side():
    seconds = {"torch": 6, "jax": 3, "pullback": 4, "pullback.compile": 2}
    timings = {name: Timing(steady, steady, 0, None) for name, steady in seconds.items()}
    assert contest.lead(timings) == 1.5
    assert contest.lead({"torch": timings["torch"]}) == 0
    assert math.isnan(contest.lead({"pullback": timings["pullback"]}))


def test_the_best_turn_counts_unless_one_of_ours_was_wrong():
    slow, fast = Timing(5, 6, 1, 100), Timing(3, 9, 2, 200)
    found = contest.best_turns({"torch": [None, slow, fast], "pullback": [fast, None]})
    assert found == {"torch": Timing(3, 6, 1, 100)}


def test_filling_a_block_leaves_the_rest_of_the_page():
    page = "a\n<!-- one -->\nold\n<!-- end -->\nb\n<!-- two -->\nkept\n<!-- end -->\n"
    assert report.fill(page, {"one": "new"}) == page.replace("old", "\nnew\n")
    with pytest.raises(ValueError, match="three"):
        report.fill(page, {"three": "new"})


def test_durations_keep_three_digits_in_the_nearest_unit():
    texts = map(report.duration, [0.01234, 0.9999e-3, 4.2e-6, 61.0])
    assert list(texts) == ["12.3 ms", "1 ms", "4.2 µs", "61 s"]


@pytest.mark.parametrize("family", sweep.FAMILIES)
def test_the_sweep_depends_on_its_seed_alone(family):
    assert sweep.cases(family, 5, 0) == sweep.cases(family, 9, 0)[:5] != sweep.cases(family, 5, 1)


def test_the_synthetic_graph_has_the_sizes_of_cora(monkeypatch):
    monkeypatch.delenv("PULLBACK_CORA", raising=False)
    indptr, neighbours, _, _, words, *_ = inputs.gcn(np.random.default_rng(0), hidden=4)
    assert (len(indptr) - 1, len(neighbours), len(words)) == (2708, 10_556 + 2708, 49_216)


def test_two_libraries_are_timed_on_the_same_inputs(tmp_path):
    sizes = {"m": 3, "k": 4, "n": 5, "batch": [2], "turned": [True, False]}
    paths = tmp_path / "right.npz", tmp_path / "ours.npz"
    for module, path in zip((with_numpy, with_pullback), paths, strict=True):
        worker.measure(module.Recipes(False, "cpu"), "product", sizes, 0, path, False)
    assert contest.agree(*paths)
