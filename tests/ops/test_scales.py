"""A quick share of `tools/sweep_scales.py`."""

from dataclasses import replace

import pytest

import pullback as pb
from tools.sweep_scales import rows, sweep

ROWS = {row.name: row for row in rows()}
DELICATE = ["divide", "negative powers", "asin", "atan", "atanh", "atan2", "log1p", "betaln"]
DELICATE += [
    "layer_norm",
    "linalg.vector_norm 2",
    "linalg.vector_norm 3",
    "linalg.pinv",
    "linalg.svd",
    "linalg.lstsq",
    "linalg.lu_factor",
    "linalg.solve_tridiagonal",
]


@pytest.mark.parametrize("name", DELICATE)
def test_far_from_one(name):
    assert sweep(ROWS[name], [-30, -15, 15, 30], ["twin"]) == []


def test_the_sweep_finds_an_overflow():
    plain = replace(ROWS["hypot"], function=lambda x, y: pb.sqrt(x * x + y * y))
    assert sweep(plain, [0], ["twin"]) == []
    assert "hypot: value 0, float32, twin: inf at 1e25" in sweep(plain, [25], ["twin"])
