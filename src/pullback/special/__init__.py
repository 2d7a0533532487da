"""Special functions of real numbers, under SciPy's names, differentiable to any order."""

from pullback.ops.elementwise.transcendental import erf, erfc
from pullback.ops.elementwise.transcendental import sigmoid as expit
from pullback.ops.reductions.statistics import logsumexp
from pullback.special.bessel import i0, i0e, i1, i1e
from pullback.special.elementary import entr, log_expit, logit, sinc, xlog1py, xlogy
from pullback.special.gamma_functions import betaln, digamma, gamma, gammaln, polygamma
from pullback.special.incomplete import betainc, gammainc, gammaincc
from pullback.special.normal import erfcx, erfinv, log_ndtr, ndtr, ndtri

__all__ = [
    "betainc",
    "betaln",
    "digamma",
    "entr",
    "erf",
    "erfc",
    "erfcx",
    "erfinv",
    "expit",
    "gamma",
    "gammainc",
    "gammaincc",
    "gammaln",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "log_expit",
    "log_ndtr",
    "logit",
    "logsumexp",
    "ndtr",
    "ndtri",
    "polygamma",
    "sinc",
    "xlog1py",
    "xlogy",
]
