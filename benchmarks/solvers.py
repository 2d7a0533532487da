"""The solvers with their gradients, against Diffrax and SciPy.

python -m benchmarks.solvers [fit] [stiff] [solve] [cg] [--side 317] [--alone]

A peer is timed at each of several settings, and its best counts. Every result is checked against a
reference before it earns a time. The lead is the peer's time over ours.
"""

import argparse
import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.integrate
import scipy.sparse
import scipy.sparse.linalg

import pullback as pb


class Fit(NamedTuple):
    """An equation whose rates are `exp(logs)`. The loss is the weighted square of its misfit."""

    slopes: Callable
    start: list
    logs: np.ndarray
    times: np.ndarray
    weights: np.ndarray
    tolerances: dict
    method: str
    peer_methods: tuple


def predators(y, rates):
    meetings = y[0] * y[1]
    return [rates[0] * y[0] - rates[1] * meetings, rates[3] * meetings - rates[2] * y[1]]


def robertson(y, rates):
    made, returned, lost = rates[0] * y[0], rates[2] * y[1] * y[2], rates[1] * y[1] * y[1]
    return [returned - made, made - returned - lost, lost]


FITS = {
    "fit": Fit(
        slopes=predators,
        start=[1.0, 1.0],
        logs=np.log([1.5, 1.0, 3.0, 1.0]),
        times=np.linspace(0.2, 10, 50),
        weights=np.ones(2),
        tolerances={"rtol": 1e-7, "atol": 1e-9},
        method="RK45",
        peer_methods=("Dopri5", "Tsit5"),
    ),
    "stiff": Fit(
        slopes=robertson,
        start=[1.0, 0.0, 0.0],
        logs=np.log([0.04, 3e7, 1e4]),
        times=np.geomspace(1e-2, 1e5, 30),
        weights=np.array([1, 1e4, 1]),
        tolerances={"rtol": 1e-6, "atol": 1e-10},
        method="Radau",
        peer_methods=("Kvaerno4", "Kvaerno5"),
    ),
}


def scipy_states(fit, logs):
    def slopes(t, y):
        return fit.slopes(y, np.exp(logs))

    span, settings = (0, fit.times[-1]), {"method": "LSODA", "rtol": 1e-11, "atol": 1e-15}
    return scipy.integrate.solve_ivp(slopes, span, fit.start, t_eval=fit.times, **settings).y.T


def misfit(fit, states, measured):
    return (((states - measured) * fit.weights) ** 2).sum()


def our_fit(fit, measured):
    def loss(logs):
        solution = pb.integrate.solve_ivp(
            lambda t, y, rates: fit.slopes(y, rates),
            (0, fit.times[-1]),
            np.array(fit.start),
            t_eval=fit.times,
            args=(pb.exp(logs),),
            method=fit.method,
            **fit.tolerances,
        )
        return misfit(fit, solution.y.T, measured)

    step, logs = pb.compile(pb.value_and_grad(loss)), pb.tensor(fit.logs)
    return lambda: step(logs)[1].numpy()


def diffrax_fit(fit, measured, method, is_forward):
    import diffrax
    import jax

    jax.config.update("jax_enable_x64", True)

    def solve(logs, most_steps):
        # A checkpoint for every step, so that none is computed twice.
        backward = diffrax.RecursiveCheckpointAdjoint(checkpoints=most_steps)
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, rates: jax.numpy.stack(fit.slopes(y, rates))),
            getattr(diffrax, method)(),
            t0=0.0,
            t1=fit.times[-1],
            dt0=None,
            y0=jax.numpy.array(fit.start),
            args=jax.numpy.exp(logs),
            saveat=diffrax.SaveAt(ts=fit.times),
            stepsize_controller=diffrax.PIDController(**fit.tolerances),
            adjoint=diffrax.ForwardMode() if is_forward else backward,
            max_steps=most_steps,
        )

    logs = jax.numpy.array(fit.logs)
    steps = int(solve(logs, 4096).stats["num_steps"])
    derivative = jax.jacfwd if is_forward else jax.grad
    step = jax.jit(derivative(lambda logs: misfit(fit, solve(logs, steps + 8).ys, measured)))
    return lambda: np.asarray(step(logs))


def fit_contest(fit):
    """The gradient from differences of SciPy's solutions, our run, and makers of the peer's."""
    measured = scipy_states(fit, fit.logs + 0.1)

    def loss(logs):
        return misfit(fit, scipy_states(fit, logs), measured)

    nudges = 1e-4 * np.eye(len(fit.logs))
    expected = np.array([(loss(fit.logs + x) - loss(fit.logs - x)) / 2e-4 for x in nudges])
    peers = {
        f"Diffrax {method}, {mode}": partial(diffrax_fit, fit, measured, method, mode == "forward")
        for method, mode in itertools.product(fit.peer_methods, ("reverse", "forward"))
    }
    return expected, our_fit(fit, measured), peers


def plate(side):
    """Diffusion on a grid whose links have random conductivities, over one long step of time."""
    rng, path = np.random.default_rng(0), scipy.sparse.eye_array(side, k=1)
    links = scipy.sparse.kronsum(path, path, format="csr")
    links.data = rng.uniform(0.5, 1.5, links.nnz)
    links = links + links.T
    matrix = (scipy.sparse.diags_array(links.sum(axis=1) + 0.01) - links).tocsr()
    matrix.sort_indices()
    return matrix, rng.standard_normal(side * side)


def our_system(solve, matrix, b):
    sparse, b = pb.sparse.from_scipy(matrix), pb.tensor(b)
    step = pb.compile(pb.grad(lambda values: solve(sparse.with_values(values), b).square().sum()))
    # Factors are remembered, so each run gets values that differ in their last digits. The
    # ordering of the pattern is found in the first run alone.
    scales = (1 + 1e-13 * count for count in itertools.count())
    return lambda: step(sparse.values * next(scales)).numpy()


def scipy_system(inverse_of, matrix, b):
    """The same gradient by the adjoint method, written by hand for a symmetric matrix."""
    rows, columns = matrix.tocoo().coords

    def run():
        inverse = inverse_of(matrix)
        x = inverse(b)
        return -inverse(2 * x)[rows] * x[columns]

    return run


def factored(matrix, **settings):
    return scipy.sparse.linalg.splu(matrix.T, **settings).solve


def iterated(matrix):
    return lambda b: scipy.sparse.linalg.cg(matrix, b, rtol=1e-10)[0]


def system_contest(name, side):
    matrix, b = plate(side)
    symmetric = partial(
        factored, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
    )
    ways = {
        "solve": {
            "SciPy splu": factored,
            "SciPy splu, symmetric": symmetric,
            "SciPy splu, narrow panels": partial(symmetric, panel_size=4, relax=4),
        },
        "cg": {"SciPy cg": iterated},
    }
    peers = {label: partial(scipy_system, way, matrix, b) for label, way in ways[name].items()}
    expected = scipy_system(symmetric, matrix, b)()
    return expected, our_system(getattr(pb.sparse, name), matrix, b), peers


def timed(label, run, expected):
    """The best time of at least three runs, and of more while they take under a second."""
    begun = time.perf_counter()
    error = np.abs(run() - expected).max() / np.abs(expected).max()
    first, times = time.perf_counter() - begun, []
    if not error < 1e-3:
        raise SystemExit(f"{label}: the gradient is off by {error:.1e}")
    while len(times) < 3 or sum(times) < 1:
        begun = time.perf_counter()
        run()
        times.append(time.perf_counter() - begun)
    print(f"  {label:28}{min(times) * 1e3:10.3f} ms   first {first:5.1f} s   error {error:.0e}")
    return min(times)


def main():
    names = [*FITS, "solve", "cg"]
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", help=f"some of {names}; by default all")
    parser.add_argument("--side", type=int, default=317, help="of the grid of unknowns")
    parser.add_argument("--alone", action="store_true", help="time no peer")
    options = parser.parse_args()
    if unknown := set(options.names) - set(names):
        parser.error(f"choose from {names}, not {sorted(unknown)}")
    for name in options.names or names:
        print(name)
        contest = fit_contest(FITS[name]) if name in FITS else system_contest(name, options.side)
        expected, ours, peers = contest
        own = timed("pullback", ours, expected)
        if not options.alone:
            best = min(timed(label, make(), expected) for label, make in peers.items())
            print(f"  lead {best / own:.2f}")


if __name__ == "__main__":
    main()
