"""Fits the three rate constants of Robertson's stiff reaction to noisy data, with error bars.

The rates span nine orders of magnitude, so the fit is of their logarithms. `least_squares`
differentiates through `solve_ivp`, and its last Jacobian gives the covariance. To check those error
bars, the same compiled fit then runs on many more simulated experiments.
"""

import argparse
from pathlib import Path

import numpy as np

import pullback as pb

TRUE_RATES = np.array([0.04, 3e7, 1e4])
FIRST_GUESS = np.array([0.2, 1e6, 1e3])
TIMES = np.geomspace(1e-3, 1e5, 25)
NOISE = 0.05
"""The standard deviation of a measurement's logarithm."""


def reaction(t, amounts, rates):
    """A → B, 2B → B + C, and B + C → A + C."""
    a, b, c = amounts
    first, second, third = rates[0] * a, rates[1] * b * b, rates[2] * b * c
    return [third - first, first - second - third, second]


def log_amounts(log_rates, times=TIMES):
    """A solve that fails gives NaN, which makes the fit try a shorter step."""
    solution = pb.integrate.solve_ivp(
        reaction,
        (0, times[-1]),
        np.array([1.0, 0, 0]),
        method="Radau",
        t_eval=times,
        args=(pb.exp(log_rates),),
        rtol=1e-6,
        atol=1e-12,
        throw=False,
    )
    return pb.log(solution.y)


@pb.compile
def fit(measured):
    """The logarithms of the rates, and their standard errors."""
    found = pb.optimize.least_squares(
        lambda log_rates: (log_amounts(log_rates) - measured) / NOISE, np.log(FIRST_GUESS)
    )
    covariance = pb.linalg.inv(found.jac.T @ found.jac)
    return found.x, pb.sqrt(pb.diag(covariance))


def plot(path, measured, log_rates):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 4), layout="constrained")
    panel = figure.subplots()
    times = np.geomspace(TIMES[0], TIMES[-1], 200)
    curves = log_amounts(log_rates, times).exp().numpy()
    for name, curve, points in zip("ABC", curves, np.exp(measured), strict=True):
        (line,) = panel.loglog(times, curve, label=name)
        panel.errorbar(TIMES, points, NOISE * points, fmt=".", color=line.get_color())
    panel.set(xlabel="time", ylabel="amount")
    panel.legend()
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--plot", type=Path, help="by default kinetics.png; none with --short")
    parser.add_argument("--short", action="store_true", help="few experiments")
    options = parser.parse_args()
    count = 40 if options.short else 500
    exact = log_amounts(np.log(TRUE_RATES)).numpy()
    experiments = np.random.default_rng(0).normal(exact, NOISE, (count, *exact.shape))
    fits = [fit(measured) for measured in experiments]
    log_rates, errors = fits[0]
    scatter = np.std([found.numpy() for found, _ in fits], axis=0, ddof=1)
    print(f"     true     fitted   error bar   scatter of {count} fits")
    for row in zip(TRUE_RATES, log_rates.exp().tolist(), errors.tolist(), scatter, strict=True):
        print("{:9.3g}  {:9.3g}  {:10.1%}  {:8.1%}".format(*row))
    if path := options.plot or (None if options.short else "kinetics.png"):
        plot(path, experiments[0], log_rates)
        print(f"wrote {path}")


if __name__ == "__main__":
    main()
