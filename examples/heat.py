"""Differentiates a heat equation by its conductivity, with the plate split among processes.

Run it as `mpiexec -n 2 python examples/heat.py`. Each rank holds a strip of rows, and the result is
the same for any number of ranks. The plate's opposite edges are joined.
"""

import argparse

import numpy as np

import pullback as pb
from pullback import distributed

TIME_STEP = 0.1


def with_halo(strip):
    """The strip, between the nearest rows of its two neighbours."""
    above, below = distributed.shift(strip[-1:], 1), distributed.shift(strip[:1], -1)
    return pb.concat([above, strip, below])


def simulate(conductivity, start, steps):
    padded = with_halo(conductivity)
    between_rows = (padded[1:] + padded[:-1]) / 2
    between_columns = (conductivity + pb.roll(conductivity, -1, axis=1)) / 2

    def advance(heat, _):
        down = between_rows * pb.diff(with_halo(heat), axis=0)
        across = between_columns * (pb.roll(heat, -1, axis=1) - heat)
        inflow = pb.diff(down, axis=0) + across - pb.roll(across, 1, axis=1)
        return heat + TIME_STEP * inflow, None

    return pb.scan(advance, start, length=steps)[0]


def misfit_and_gradient(cells, steps):
    """How far a uniform plate ends from one with a flaw in it, and this strip's gradient."""
    if cells % distributed.size():
        raise SystemExit(f"The number of ranks must divide the {cells} rows.")
    places = np.linspace(0, 2 * np.pi, cells, endpoint=False)
    own = np.split(places, distributed.size())[distributed.rank()]
    y, x = map(pb.tensor, np.meshgrid(own, places, indexing="ij"))
    start = pb.exp(pb.sin(x + 0.3) + pb.cos(2 * y - 1))
    measured = simulate(1 - 0.8 * pb.exp(-((x - 3) ** 2) - (y - 2) ** 2), start, steps)

    def own_misfit(conductivity):
        return ((simulate(conductivity, start, steps) - measured) ** 2).sum()

    # The gradient of a collective is that of the sum of all ranks' losses.
    misfit, gradient = pb.compile(pb.value_and_grad(own_misfit))(pb.ones_like(start))
    return distributed.all_reduce(misfit), gradient


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--short", action="store_true", help="a small plate")
    cells, steps = (8, 6) if parser.parse_args().short else (128, 500)
    misfit, gradient = misfit_and_gradient(cells, steps)
    whole = distributed.all_gather(gradient)
    if distributed.rank() == 0:
        print(f"misfit {misfit:.10g}, gradient norm {pb.linalg.norm(whole):.10g}")


if __name__ == "__main__":
    main()
