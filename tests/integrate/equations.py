"""The standard problems of Hairer, Nørsett and Wanner, with SciPy's solutions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.integrate


class Case(NamedTuple):
    """`nudge` is a relative change of the inputs over which the solution is nearly linear."""

    fun: Callable
    rates: np.ndarray
    start: np.ndarray
    times: np.ndarray
    nudge: float = 1e-5

    def reference(self, rates, start):
        settings = {"args": (rates,), "tfirst": True, "rtol": 3e-14, "atol": 1e-16, "mxstep": 10**5}
        return scipy.integrate.odeint(self.fun, start, [0, *self.times], **settings)[1:].T


def van_der_pol(t, y, rates):
    return [y[1], rates[0] * (1 - y[0] ** 2) * y[1] - y[0]]


def robertson(t, y, rates):
    made, lost, returned = rates[0] * y[0], rates[1] * y[1] ** 2, rates[2] * y[1] * y[2]
    return [returned - made, made - returned - lost, lost]


def arenstorf(t, y, rates):
    moon, earth = rates[0], 1 - rates[0]
    near = earth / ((y[0] + moon) ** 2 + y[1] ** 2) ** 1.5
    far = moon / ((y[0] - earth) ** 2 + y[1] ** 2) ** 1.5
    across = y[0] + 2 * y[3] - near * (y[0] + moon) - far * (y[0] - earth)
    return [y[2], y[3], across, y[1] - 2 * y[2] - (near + far) * y[1]]


VAN_DER_POL = Case(van_der_pol, np.array([2.0]), np.array([2.0, 0]), np.linspace(1, 10, 7))
STIFF_VAN_DER_POL = VAN_DER_POL._replace(rates=np.array([1e3]), times=np.linspace(200, 2000, 7))
ROBERTSON = Case(
    robertson, np.array([0.04, 3e7, 1e4]), np.array([1.0, 0, 0]), np.geomspace(1e-4, 1e8, 7)
)
ARENSTORF = Case(
    arenstorf,
    np.array([0.012277471]),
    np.array([0.994, 0, 0, -2.00158510637908252240537862224]),
    np.linspace(2, 16, 7),
    nudge=1e-8,
)
