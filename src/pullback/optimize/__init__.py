"""Roots, fixed points and minima, whose gradients come from the conditions that they satisfy.

`pb.optim` has the optimizers that train networks.
"""

from pullback.optimize.lbfgs import minimize
from pullback.optimize.levenberg_marquardt import least_squares
from pullback.optimize.roots import fixed_point, root

__all__ = ["fixed_point", "least_squares", "minimize", "root"]
