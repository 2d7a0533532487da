"""Samples a hierarchical model with the No-U-Turn Sampler, compiled, with its chains under `vmap`.

The model is Rubin's eight schools (1981). The sampler is Hoffman and Gelman's (2014), with the
multinomial choice of Betancourt (2017), and with loops in place of its recursion.
"""

import argparse
from functools import partial
from typing import NamedTuple

import numpy as np

import pullback as pb
from pullback.distributions import HalfCauchy, Normal

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

MOST_DOUBLINGS, WANTED_ACCEPTANCE, DIVERGENT_ERROR = 10, 0.8, 1000


def log_posterior(position):
    """`position` holds the mean effect, the log of its spread, and each school's standard score."""
    mean, log_spread, scores = position[0], position[1], position[2:]
    spread = pb.exp(log_spread)
    # A trajectory that diverges may reach NaN. It is rejected, and must not raise.
    unchecked = {"validate_args": False}
    prior = Normal(0.0, 5.0, **unchecked).log_prob(mean)
    prior += HalfCauchy(5.0, **unchecked).log_prob(spread) + log_spread
    schools = Normal(0.0, 1.0, **unchecked).log_prob(scores)
    schools += Normal(mean + spread * scores, ERRORS, **unchecked).log_prob(EFFECTS)
    return prior + schools.sum()


class Point(NamedTuple):
    position: pb.Tensor
    momentum: pb.Tensor
    density: pb.Tensor
    gradient: pb.Tensor

    @property
    def energy(self):
        return (self.momentum**2).sum() / 2 - self.density


class Tree(NamedTuple):
    """A stretch of a trajectory, and the point that has been chosen from it so far."""

    end: Point
    choice: Point
    weight: pb.Tensor
    momentum_sum: pb.Tensor
    acceptance_sum: pb.Tensor
    steps: pb.Tensor
    must_stop: pb.Tensor


def tree_of_no_steps(point, weight, momentum_sum):
    zero = pb.zeros((), dtype=momentum_sum.dtype)
    return Tree(point, point, zero + weight, momentum_sum, zero, pb.tensor(0), pb.tensor(False))


def pick(condition, first, second):
    return Point(*(pb.where(condition, x, y) for x, y in zip(first, second, strict=True)))


def turns_back(first_momentum, last_momentum, momentum_sum):
    between = momentum_sum - (first_momentum + last_momentum) / 2
    return ((first_momentum * between).sum() <= 0) | ((last_momentum * between).sum() <= 0)


def grow(log_density, start, length, stride, start_energy):
    """Takes `length` leapfrog steps, unless they diverge or some half of a half turns back.

    A stack holds the first momentum of each unfinished half, and the sum of those before it.
    """

    def step(state):
        tree, firsts, sums, depth = state
        momentum = tree.end.momentum + stride / 2 * tree.end.gradient
        position = tree.end.position + stride * momentum
        density, gradient = pb.value_and_grad(log_density)(position)
        momentum = momentum + stride / 2 * gradient
        point = Point(position, momentum, density, gradient)
        error = point.energy - start_energy
        is_sound = error < DIVERGENT_ERROR
        weight = pb.where(is_sound, pb.exp(-error), 0)
        is_chosen = pb.random.uniform(()) * (tree.weight + weight) < weight

        firsts[depth], sums[depth] = momentum, tree.momentum_sum
        momentum_sum = tree.momentum_sum + momentum

        def check_half(inner):
            bits, level, has_turned = inner
            turned = turns_back(firsts[level - 1], momentum, momentum_sum - sums[level - 1])
            return bits >> 1, level - 1, has_turned | turned

        # One half ends here for each 1 at the end of this step's number.
        inner = tree.steps, depth, ~is_sound
        _, level, must_stop = pb.while_loop(lambda inner: inner[0] & 1 == 1, check_half, inner)
        tree = Tree(
            point,
            pick(is_chosen, point, tree.choice),
            tree.weight + weight,
            momentum_sum,
            tree.acceptance_sum + pb.minimum(weight, 1),
            tree.steps + 1,
            must_stop,
        )
        return tree, firsts, sums, level + 1

    def goes_on(state):
        return (state[0].steps < length) & ~state[0].must_stop

    empty = tree_of_no_steps(start, 0.0, pb.zeros_like(stride))
    firsts, sums = pb.zeros((2, MOST_DOUBLINGS, len(stride)))
    return pb.while_loop(goes_on, step, (empty, firsts, sums, 0))[0]


def transition(log_density, point, stride):
    """Doubles a trajectory, in either direction, until it turns back.

    `stride` is the step size times each coordinate's scale, which stands in for a mass matrix.
    """
    start = point._replace(momentum=pb.random.normal(point.position.shape))
    energy = start.energy

    def double(state):
        tree, beginning = state
        is_forward = pb.random.uniform(()) < 0.5
        edge = pick(is_forward, tree.end, beginning)
        new = grow(log_density, edge, tree.steps + 1, pb.where(is_forward, stride, -stride), energy)
        is_chosen = ~new.must_stop & (pb.random.uniform(()) * tree.weight < new.weight)
        end, beginning = pick(is_forward, new.end, tree.end), pick(is_forward, beginning, new.end)
        momentum_sum = tree.momentum_sum + new.momentum_sum
        tree = Tree(
            end,
            pick(is_chosen, new.choice, tree.choice),
            tree.weight + new.weight,
            momentum_sum,
            tree.acceptance_sum + new.acceptance_sum,
            tree.steps + new.steps,
            new.must_stop | turns_back(beginning.momentum, end.momentum, momentum_sum),
        )
        return tree, beginning

    def goes_on(state):
        return (state[0].steps + 1 < 2**MOST_DOUBLINGS) & ~state[0].must_stop

    first = tree_of_no_steps(start, 1.0, start.momentum)
    return pb.while_loop(goes_on, double, (first, start))[0]


def chain(log_density, position, scales, log_step, gains):
    """One draw for each of `gains`, which say how fast the step size adapts."""

    def advance(state, gain):
        point, log_step = state
        tree = transition(log_density, point, pb.exp(log_step) * scales)
        log_step = log_step + gain * (tree.acceptance_sum / tree.steps - WANTED_ACCEPTANCE)
        return (tree.choice, log_step), (tree.choice.position, tree.steps)

    start = Point(position, pb.zeros_like(position), *pb.value_and_grad(log_density)(position))
    (_, log_step), (draws, steps) = pb.scan(advance, (start, log_step), gains)
    return draws, log_step, steps.sum()


def sampler(log_density):
    """`chain`, for a batch of positions and step sizes."""
    return pb.compile(pb.vmap(partial(chain, log_density), in_axes=(0, None, 0, None)))


def warm_up(run_chains, chains, unknowns, count):
    """Positions, scales and step sizes to go on from. Each round but the last learns the scales."""
    positions = pb.random.uniform((chains, unknowns), low=-2, high=2)
    scales, log_steps = pb.ones(unknowns), pb.full(chains, -1.0)
    gains = 2 * (pb.arange(count) + 2.0) ** -0.7
    for learns_scales in (True, True, False):
        draws, log_steps, _ = run_chains(positions, scales, log_steps, gains)
        positions = draws[:, -1]
        if learns_scales:
            scales = draws[:, count // 4 :].std((0, 1))
    return positions, scales, log_steps


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--short", action="store_true", help="few draws")
    chains, count = 4, 500 if parser.parse_args().short else 5000
    pb.set_default_dtype(pb.float64)
    pb.seed(0)
    run_chains = sampler(log_posterior)
    start = warm_up(run_chains, chains, 2 + len(EFFECTS), count)
    draws, _, steps = run_chains(*start, pb.zeros(count))
    print(f"{chains} chains of {count} draws took {steps.sum().item()} leapfrog steps")
    for name, values in [("mean effect", draws[..., 0]), ("spread", pb.exp(draws[..., 1]))]:
        halves = values.reshape(2 * chains, -1)
        r_hat = pb.sqrt(values.var() / halves.var(1).mean())
        print(f"{name}: {values.mean():.2f} ± {values.std():.2f}, split R-hat {r_hat:.3f}")


if __name__ == "__main__":
    main()
