import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import pullback as pb

COUNT = 20_000
UNLIKELY = 1e-3


@pytest.fixture(autouse=True)
def _seeded():
    pb.seed(0)


@pytest.mark.parametrize("dtype", [pb.float32, pb.float64])
def test_continuous_distributions(dtype):
    for values, law in [
        (pb.random.uniform(COUNT, low=-1, high=3, dtype=dtype), stats.uniform(-1, 4)),
        (pb.random.normal(COUNT, mean=2, std=3, dtype=dtype), stats.norm(2, 3)),
    ]:
        assert values.dtype == dtype
        assert stats.kstest(values.numpy(), law.cdf).pvalue > UNLIKELY


@pytest.mark.parametrize("dtype", [pb.float16, pb.bfloat16])
def test_half_precision_never_rounds_to_one(dtype):
    assert 0.99 < pb.random.uniform(COUNT, dtype=dtype).max().item() < 1


def test_complex_parts_are_independent_and_share_the_variance():
    z = pb.random.normal(COUNT, dtype=pb.complex64).numpy()
    assert_allclose(np.cov(z.real, z.imag), np.eye(2) / 2, atol=0.02)


def test_normal_is_differentiable_in_its_parameters():
    std = pb.tensor(2.0, requires_grad=True)
    values = pb.random.normal(5, std=std)
    assert_allclose(values.backward()[std], values.numpy().sum() / 2, rtol=1e-5)


@pytest.mark.parametrize(
    ("low", "high", "dtype"),
    [(-3, 4, pb.int64), (-128, 128, pb.int8), (-(2**63), 2**63, pb.int64), (5, 2**64, pb.uint64)],
)
def test_integers_are_even(low, high, dtype):
    values = pb.random.integers(low, high, COUNT, dtype=dtype).tolist()
    bins = min(high - low, 16)
    counts = np.bincount([(value - low) * bins // (high - low) for value in values])
    assert len(counts) == bins
    assert stats.chisquare(counts).pvalue > UNLIKELY


@pytest.mark.parametrize("p", [0, 0.3, 1])
@pytest.mark.parametrize("kind", [float, np.array])
def test_bernoulli(p, kind):
    successes = pb.random.bernoulli(kind(p), COUNT).sum().item()
    assert stats.binomtest(successes, COUNT, p).pvalue > UNLIKELY


def test_categorical_follows_the_softmax():
    chances = np.array([[0.1, 0.7], [0.3, 0.2], [0.6, 0.1]])
    drawn = pb.random.categorical(np.log(chances).astype(np.float32) + 100, (COUNT, 2), axis=0)
    for column, expected in zip(drawn.numpy().T, chances.T, strict=True):
        assert stats.chisquare(np.bincount(column), expected * COUNT).pvalue > UNLIKELY


def test_every_order_is_as_likely():
    orders = [pb.random.permutation([5, 6, 7]).tolist() for _ in range(300)]
    seen, counts = np.unique(orders, axis=0, return_counts=True)
    assert_array_equal(np.sort(seen), [[5, 6, 7]] * 6)
    assert stats.chisquare(counts).pvalue > UNLIKELY


def test_a_generator_is_apart_from_the_default():
    generator = pb.random.Generator(0)
    first = generator.uniform(3).tolist()
    assert pb.random.uniform(3).tolist() == first
    pb.seed(0)
    assert generator.uniform(3).tolist() != first


def test_mistakes_are_explained_and_draw_nothing():
    for error, call in [
        (TypeError, lambda: pb.seed(1.5)),
        (ValueError, lambda: pb.seed(2**64)),
        (ValueError, lambda: pb.random.normal(-1)),
        (TypeError, lambda: pb.random.uniform(2, dtype=pb.int32)),
        (ValueError, lambda: pb.random.integers(3, 3)),
        (ValueError, lambda: pb.random.integers(300, dtype=pb.uint8)),
        (ValueError, lambda: pb.random.bernoulli(pb.nan)),
        (ValueError, lambda: pb.random.set_state([1.0, 2.0])),
    ]:
        with pytest.raises(error, match=r"^\w+: "):
            call()
    assert pb.random.get_state().tolist() == [0, 0]


@pytest.mark.parametrize("row", [[0.0, np.nan], [-np.inf, -np.inf]])
def test_categorical_refuses_a_row_without_probabilities(row):
    with pytest.raises(ValueError, match="above -inf, and no NaN"):
        pb.random.categorical([[0.0, 1.0], row])


@pytest.mark.parametrize("dtype", [pb.float16, pb.bfloat16, pb.float32, pb.float64])
@pytest.mark.parametrize("run", [lambda f: f, pb.compile], ids=["eager", "compiled"])
def test_rounding_never_takes_a_uniform_number_to_its_upper_bound(dtype, run):
    draw = run(lambda low, high: pb.random.uniform(500, low=low, high=high, dtype=dtype))
    step = 2 * float(pb.finfo(dtype).eps)
    for last in 3 + 2 * step, 3 - 2 * step:
        values = draw(pb.tensor(3, dtype), pb.tensor(last, dtype))
        assert set(values.tolist()) == {3, (3 + last) / 2}
    assert set(draw(pb.tensor(3, dtype), pb.tensor(3, dtype)).tolist()) == {3}
