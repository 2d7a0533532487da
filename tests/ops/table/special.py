"""Special functions."""

from functools import partial

import numpy as np
import scipy.special

import pullback as pb
from pullback.core.dispatch import apply
from pullback.distributions.gamma_draws import LOG_GAMMA_DRAW
from pullback.ir.dtypes import ALL, FLOAT, INEXACT
from pullback.ops.values.checks import REQUIRE, checked
from tests.ops.rows import Draw, Row, like_numpy


def special(name, *domains, reference=None):
    samples = [[Draw(shape, *domain) for domain in domains] for shape in [(7,), (), (0, 2)]]
    return Row(name, getattr(pb.special, name), reference or getattr(scipy.special, name), samples)


def iterated(name, *domains):
    """Loops are compiled for each shape, so these have one. `tests/special` has their gradients."""
    sample = [Draw((3,), *domain) for domain in domains]
    return Row(name, getattr(pb.special, name), getattr(scipy.special, name), [sample], order=0)


ANY, POSITIVE, PROBABILITY = (-3, 3), (0.2, 9), (0.02, 0.98)

ROWS = [
    *(special(name, POSITIVE) for name in ["gammaln", "gamma", "digamma", "entr"]),
    *(special(name, ANY) for name in ["ndtr", "log_expit"]),
    *(special(name, PROBABILITY) for name in ["logit", "ndtri"]),
    *(special(name, POSITIVE, POSITIVE) for name in ["betaln", "xlogy", "xlog1py"]),
    *(special(name, (-9, 9)) for name in ["i0", "i1"]),
    *(special(name, (-40, 40)) for name in ["i0e", "i1e"]),
    special("erfcx", (-1, 20)),
    iterated("gammainc", POSITIVE, POSITIVE),
    iterated("gammaincc", POSITIVE, POSITIVE),
    iterated("betainc", POSITIVE, POSITIVE, PROBABILITY),
    Row(
        "log_gamma_draw",
        partial(apply, LOG_GAMMA_DRAW),
        lambda a, y: y,
        [[Draw((3,), *POSITIVE), (3,)]],
        [pb.float64],
        order=0,
    ),
    special("log_ndtr", (-30, 6)),
    special("erfinv", (-0.95, 0.95)),
    special("sinc", (-1, 1), reference=np.sinc),
    Row(
        "polygamma",
        partial(pb.special.polygamma, 1),
        partial(scipy.special.polygamma, 1),
        [[Draw((5,), -1.9, -1.1)], [Draw((5,), 0.5, 20)]],
        FLOAT,
    ),
    Row("checked", lambda x: checked(x, x == x, "NaN"), np.copy, [[(2, 3)], [(0,)]], ALL),
    Row(
        "require",
        lambda x: apply(REQUIRE, x == x, error="ValueError", message="NaN"),
        lambda x: x == x,
        [[(2, 3)]],
        FLOAT,
        order=0,
    ),
    like_numpy("angle", [[(2, 3)]], INEXACT),
    like_numpy("nan_to_num", [[(2, 3)]], ALL),
    like_numpy("isclose", [[(4, 3), (3,)]], INEXACT, 0.3, 0.5, order=0),
]
