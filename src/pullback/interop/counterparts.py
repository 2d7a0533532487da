"""What stands for each of NumPy's and SciPy's functions when it is given a tensor."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import pullback as pb
from pullback import numpy as namespace
from pullback.numpy import ufuncs
from pullback.numpy.conventions import not_covered

Function = Callable[..., Any]

_MODULES = {"numpy": namespace, "numpy.fft": namespace.fft, "numpy.linalg": namespace.linalg}

UFUNCS = {name: each for name, each in vars(ufuncs).items() if isinstance(each, namespace.ufunc)}
"""By the ufunc's name."""


def counterpart_of(function: Function) -> Function | None:
    """The namesake in `pullback.numpy` of one of NumPy's functions, if there is one."""
    found = getattr(_MODULES.get(function.__module__), function.__name__, None)
    return None if found is function else found


def _on_reals(function: Function, *operands: Any) -> Any:
    if any(map(np.iscomplexobj, operands)):
        raise not_covered(function.__name__, "a complex operand")
    return function(*operands)


_SPECIAL = """
    betainc betaln entr erf erfc erfcx erfinv expit gamma gammainc gammaincc gammaln i0 i0e i1 i1e
    log_expit log_ndtr logit ndtr ndtri xlog1py xlogy
"""

SCIPY_UFUNCS: dict[str, Function] = {
    **{name: partial(_on_reals, getattr(pb.special, name)) for name in _SPECIAL.split()},
    "psi": partial(_on_reals, pb.special.digamma),
}
"""Those of `scipy.special`, by the ufunc's name."""


_NO_GRADIENT = """
    array2string array_repr array_str may_share_memory save savetxt savez savez_compressed
    shares_memory
"""

WITHOUT_GRADIENT = frozenset(_NO_GRADIENT.split())
"""NumPy's functions without a counterpart whose results have no gradient to lose."""
