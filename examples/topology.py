"""Finds the stiffest beam that a given amount of material can make, and draws it.

The beam rests on its two ends and is loaded in the middle, so one half of it is enough. That is a
grid of square finite elements, each with a density from 0 to 1. The work of the load is
differentiated through `sparse.solve`, and material moves to where it lowers that work the most.
"""

import argparse
from pathlib import Path

import numpy as np

import pullback as pb

SHARE_FILLED, POISSON = 0.4, 0.3
CORNERS = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])


def element_stiffness():
    """The matrix of a bilinear unit square in plane stress, by Gauss's rule with four points."""
    law = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]]) / (1 - POISSON**2)
    signs, matrix = 2 * CORNERS - 1, np.zeros((8, 8))
    for point in signs / 3**0.5:
        by_x, by_y = (signs * (1 + signs * point)[:, ::-1] / 2).T
        strain = np.zeros((3, 8))
        strain[0, 0::2] = strain[2, 1::2] = by_x
        strain[1, 1::2] = strain[2, 0::2] = by_y
        matrix += strain.T @ law @ strain / 4
    return matrix


def blur(size, radius):
    """The matrix of a weighted mean over neighbours along one axis."""
    weights = np.maximum(radius - abs(np.arange(size) - np.arange(size)[:, None]), 0)
    return pb.tensor(weights / weights.sum(axis=1, keepdims=True))


class HalfBeam:
    def __init__(self, height):
        self.shape = height, width = height, 3 * height
        nodes = np.arange((height + 1) * (width + 1)).reshape(height + 1, width + 1)
        corners = np.stack([nodes[y : y + height, x : x + width].ravel() for x, y in CORNERS], 1)
        unknowns = (2 * corners[..., None] + [0, 1]).reshape(-1, 8)
        pairs = np.stack(np.broadcast_arrays(unknowns[:, :, None], unknowns[:, None]), axis=-1)
        self.assemble = pb.sparse.assembler(pairs.reshape(-1, 2), (2 * nodes.size,) * 2)
        self.element = pb.tensor(element_stiffness().ravel())
        self.blurs = [blur(size, max(1.5, height / 16)) for size in self.shape]

        # The middle of the beam, on the left, cannot move sideways, and its far end cannot sink.
        is_free, load = np.ones((nodes.size, 2), bool), np.zeros((nodes.size, 2))
        is_free[nodes[:, 0], 0] = is_free[nodes[0, -1], 1] = False
        load[nodes[-1, 0], 1] = -1
        self.free = np.flatnonzero(is_free)
        self.load = pb.tensor(load[is_free])

    def density(self, design):
        """Blurring rules out checkerboards, which the elements would take to be stiff."""
        return self.blurs[0] @ design @ self.blurs[1].T

    def compliance(self, design):
        """The work of the load. The cube makes densities between 0 and 1 poor value."""
        moduli = 1e-6 + self.density(design).reshape(-1, 1) ** 3
        stiffness = self.assemble((moduli * self.element).flatten())
        return self.load @ pb.sparse.solve(stiffness[self.free][:, self.free], self.load)

    def improved(self, design):
        """One step of the optimality criteria method, and the compliance before it."""
        compliance, gradient = pb.value_and_grad(self.compliance)(design)
        worth = pb.maximum(-gradient, 0) / (compliance / design.size)

        def moved(log_price):
            wanted = design * pb.sqrt(worth) * pb.exp(-log_price)
            return pb.clip(pb.clip(wanted, design - 0.2, design + 0.2), 1e-3, 1)

        def excess(log_price):
            return self.density(moved(log_price)).mean() - SHARE_FILLED

        return moved(pb.optimize.root(excess, np.float64(0)).x), compliance


def plot(path, density):
    from matplotlib.image import imsave

    whole = np.hstack([density[:, ::-1], density]).repeat(4, axis=0).repeat(4, axis=1)
    imsave(path, whole, cmap="gray_r", vmin=0, vmax=1, origin="lower")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--plot", type=Path, help="by default topology.png; none with --short")
    parser.add_argument("--short", action="store_true", help="a coarse grid and few steps")
    options = parser.parse_args()
    height, steps = (10, 21) if options.short else (60, 121)
    beam = HalfBeam(height)
    design, improved = (
        pb.full(beam.shape, SHARE_FILLED, dtype=pb.float64),
        pb.compile(beam.improved),
    )
    for number in range(steps):
        design, compliance = improved(design)
        if number % 20 == 0:
            print(f"step {number:4}  compliance {compliance.item():7.1f}")
    if path := options.plot or (None if options.short else "topology.png"):
        plot(path, beam.density(design).numpy())
        print(f"wrote {path}")


if __name__ == "__main__":
    main()
