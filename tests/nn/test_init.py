import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import pullback as pb
from pullback.nn import init


@pytest.mark.parametrize(
    ("shape", "fan_in", "fan_out"), [((50, 200), 200, 50), ((3, 3, 20, 60), 180, 540)]
)
def test_variances_follow_the_fans(shape, fan_in, fan_out):
    pb.seed(0)
    weight = pb.nn.Parameter(pb.zeros(shape))
    for fill, options, variance in [
        (init.xavier_uniform_, {"gain": 2}, 8 / (fan_in + fan_out)),
        (init.xavier_normal_, {}, 2 / (fan_in + fan_out)),
        (init.kaiming_uniform_, {"a": 1}, 1 / fan_in),
        (init.kaiming_normal_, {"mode": "fan_out", "nonlinearity": "relu"}, 2 / fan_out),
    ]:
        assert fill(weight, **options) is weight
        assert_allclose(weight.var().item(), variance, rtol=0.05)
    assert weight.requires_grad
    assert weight.is_leaf


def test_truncated_normal():
    pb.seed(0)
    values = init.trunc_normal_(pb.zeros(5000), mean=1, std=2, a=0, b=5).numpy()
    assert stats.kstest(values, stats.truncnorm(-0.5, 2, loc=1, scale=2).cdf).pvalue > 0.01


@pytest.mark.parametrize(("a", "b"), [(3.9, 9), (4.1, 4.3), (9, 10), (-np.inf, -50), (1e3, 1e4)])
def test_truncated_normal_far_out_in_a_tail(a, b):
    pb.seed(0)
    values = init.trunc_normal_(pb.zeros(5000, pb.float64), a=a, b=b).numpy()
    assert stats.kstest(values, stats.truncnorm(a, b).cdf).pvalue > 0.001


def test_truncated_normal_in_a_sliver():
    pb.seed(0)
    values = init.trunc_normal_(pb.zeros(5000), std=1e20).numpy()
    assert stats.kstest(values, stats.uniform(-2, 4).cdf).pvalue > 0.001


def test_an_orthogonal_kernel():
    columns = init.orthogonal_(pb.zeros((3, 2, 4)), gain=2).reshape(6, 4)
    assert_allclose(columns.T @ columns, 4 * np.eye(4), atol=1e-5)
