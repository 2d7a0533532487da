"""Large draws are made in pieces."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb
from pullback.random import pieces
from tests.memory import bytes_taken


@pytest.mark.parametrize(
    "draw",
    [
        lambda shape: pb.random.uniform(shape, low=-2, dtype=pb.bfloat16),
        lambda shape: pb.random.uniform(shape, dtype=pb.float64),
        lambda shape: pb.random.normal(shape, mean=1, std=3),
        lambda shape: pb.random.normal(shape, dtype=pb.complex128),
        lambda shape: pb.nn.init.trunc_normal_(pb.zeros(shape), std=2),
    ],
)
def test_pieces_change_no_number(draw, monkeypatch):
    def twice():
        pb.seed(1)
        return np.stack([draw((301, 307)).numpy() for _ in range(2)])

    whole = twice()
    monkeypatch.setattr(pieces, "PIECE", 20_001)
    assert_array_equal(twice(), whole, strict=True)


def test_a_table_takes_little_more_memory_than_its_weights():
    pb.nn.Embedding(1000, 100)
    size = 400_000 * 64 * 4
    assert size <= bytes_taken(lambda: pb.nn.Embedding(400_000, 64, padding_idx=0)) < 1.3 * size
