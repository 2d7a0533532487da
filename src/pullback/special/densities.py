"""The logarithms of the gamma and beta densities, for float64.

Written plainly, they have terms as large as `a log(a)`, which cancel. Here Stirling's series takes
those out by hand. The Poisson and binomial masses are the same functions.
"""

import math
from collections.abc import Callable

from pullback.core.tensor import Tensor
from pullback.ops.elementwise.arithmetic import minimum
from pullback.ops.elementwise.base import fuse
from pullback.ops.elementwise.logic import where
from pullback.ops.elementwise.transcendental import exp, log, log1p
from pullback.special.elementary import xlog1py, xlogy
from pullback.special.gamma_functions import SERIES_FROM, betaln, gammaln, stirling_remainder

_LEAST_LOG = -700
"""The exponential of a smaller number may underflow."""


def log_gamma_factor(a: Tensor, x: Tensor) -> Tensor:
    """The logarithm of `x**a * exp(-x) / gamma(a)`."""
    gap = x - a
    series = a * log1p(gap / a) - gap + 0.5 * log(a / (2 * math.pi)) - stirling_remainder(a)
    is_near = (a >= SERIES_FROM) & (abs(gap) < 0.75 * a)
    return where(is_near, series, a * log(x) - x - gammaln(a))


def log_beta_factor(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The logarithm of `x**a * y**b / beta(a, b)`, where `x + y` is 1."""
    total = a + b
    parts = log_gamma_factor(a, total * x) + log_gamma_factor(b, total * y)
    return parts - log_gamma_factor(total, total)


def _log_gamma_density(a: Tensor, x: Tensor) -> Tensor:
    plain = where(x == math.inf, -math.inf, xlogy(a - 1, x) - x - gammaln(a))
    is_large = (a >= SERIES_FROM) & (x > 0) & (x < math.inf)
    return where(is_large, log_gamma_factor(a, x) - log(x), plain)


def _log_beta_density(a: Tensor, b: Tensor, x: Tensor) -> Tensor:
    plain = xlogy(a - 1, x) + xlog1py(b - 1, -x) - betaln(a, b)
    is_large = (a >= SERIES_FROM) & (b >= SERIES_FROM) & (x > 0) & (x < 1)
    return where(is_large, log_beta_factor(a, b, x, 1 - x) - log(x) - log1p(-x), plain)


log_gamma_density: Callable[[Tensor, Tensor], Tensor] = fuse(_log_gamma_density)
log_beta_density = fuse(_log_beta_density)


def log_poisson_mass(rate: Tensor, k: Tensor) -> Tensor:
    return log_gamma_density(k + 1, rate)


@fuse
def log_binomial_mass(count: Tensor, log_p: Tensor, log_q: Tensor, k: Tensor) -> Tensor:
    """The chance of `k` successes. `log_p` and `log_q` are those of a success and a failure."""
    others = count - k
    chances = where(k == 0, 0, k * log_p) + where(others == 0, 0, others * log_q)
    is_large = (k >= SERIES_FROM) & (others >= SERIES_FROM) & (minimum(log_p, log_q) > _LEAST_LOG)
    series = log_beta_factor(k, others, exp(log_p), exp(log_q)) + log(count / k / others)
    return where(is_large, series, chances - betaln(k + 1, others + 1) - log1p(count))
