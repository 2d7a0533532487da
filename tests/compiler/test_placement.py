"""Joins that are laid out for their readers, and pieces that are written where they belong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.core.calls import use_kernels
from tests.backends.cpu.kernels.test_attention import by_formula


@pytest.fixture(autouse=True)
def _native_kernels():
    with use_kernels("native"):
        yield


def projection_gradient(mixed, upstream):
    def attend(mixed):
        heads = mixed.reshape(*mixed.shape[:2], 3, -1, 32).transpose(2, 0, 3, 1, 4)
        return pb.nn.attention(*pb.unstack(heads), causal=True)

    return pb.vjp(attend, mixed)[1](upstream)[0]


@pytest.mark.parametrize(
    ("dtype", "time", "tolerance"),
    [("float32", 40, 1e-5), ("float32", 520, 1e-5), ("float16", 40, 1e-2)],
)
def test_the_gradients_of_attention_land_in_their_projection(rng, dtype, time, tolerance):
    mixed = rng.standard_normal((2, time, 3, 2, 32)).astype(dtype)
    upstream = rng.standard_normal((2, 2, time, 32)).astype(dtype)
    compiled = pb.compile(projection_gradient)
    for _ in range(3):
        found = compiled(pb.tensor(mixed.reshape(2, time, -1)), pb.tensor(upstream))
    gradients = by_formula(*mixed.transpose(2, 0, 3, 1, 4), upstream, causal=True)[1:]
    expected = np.stack(gradients).transpose(1, 3, 0, 2, 4).reshape(found.shape)
    assert_allclose(found.numpy(), expected, atol=tolerance)
    assert "concat" not in compiled.explain()
    assert "reshape" not in compiled.explain()


def test_a_piece_that_is_joined_twice_and_also_returned(rng):
    def joins(q, k, v):
        of_q, of_k, _ = pb.vjp(pb.nn.attention, q, k, v)[1](v)
        return of_q, of_k, pb.concat([of_q, of_k, of_q], axis=2), pb.concat([of_k, q], axis=3)

    q, k, v = map(pb.tensor, rng.standard_normal((3, 2, 2, 9, 32), np.float32))
    compiled = pb.compile(joins)
    for _ in range(3):
        for found, expected in zip(compiled(q, k, v), joins(q, k, v), strict=True):
            assert_array_equal(found.numpy(), expected.numpy())


@pytest.mark.parametrize("order", [(1, 0, 2), (2, 1, 0)])
def test_a_transposed_join_that_overwrites_its_own_source(order):
    expected = np.arange(27, dtype=np.float32).reshape(3, 3, 3)
    state = pb.tensor(expected)
    step = pb.compile(
        lambda: state.set(pb.concat([state[1:], state[:0], state[:1]]).transpose(order))
    )
    for _ in range(4):
        step()
        expected = np.roll(expected, -1, 0).transpose(order)
        assert_array_equal(state.numpy(), expected)
