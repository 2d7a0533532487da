"""NUTS beside NumPyro's, in gradient evaluations a second, with both in float64.

python -m benchmarks.sampling --chains 4

Ours is the sampler of `examples/nuts.py`. Each side is warmed up and compiled before it is timed.
NumPyro runs its chains in turn, under `vmap` and on a device each, and its best way counts.
"""

import argparse
import time

import jax
import numpy as np
import numpyro
from numpyro import distributions as theirs

import pullback as pb
from benchmarks.report import duration, ratio, table
from examples import nuts
from pullback import distributions as ours

WARM_UP_DRAWS = 300


def schools():
    """Eight schools: ten unknowns, so the sampler's own work is most of the time."""

    def model():
        mean = numpyro.sample("mean", theirs.Normal(0.0, 5.0))
        spread = numpyro.sample("spread", theirs.HalfCauchy(5.0))
        scores = numpyro.sample("scores", theirs.Normal(0.0, 1.0).expand(nuts.EFFECTS.shape))
        effects = theirs.Normal(mean + spread * scores, nuts.ERRORS)
        numpyro.sample("effects", effects, obs=nuts.EFFECTS)

    return nuts.log_posterior, model, 2 + len(nuts.EFFECTS)


def regression(rows=1000, columns=25):
    """A logistic regression, in which the gradient is most of the time."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(rows, columns))
    scores = features @ rng.normal(0, 0.5, columns)
    labels = (rng.logistic(size=rows) < scores).astype(float)

    def log_density(weights):
        prior = ours.Normal(0.0, 1.0, validate_args=False).log_prob(weights)
        outcomes = ours.Bernoulli(logits=features @ weights, validate_args=False)
        return prior.sum() + outcomes.log_prob(labels).sum()

    def model():
        weights = numpyro.sample("weights", theirs.Normal(0.0, 1.0).expand((columns,)))
        numpyro.sample("labels", theirs.Bernoulli(logits=features @ weights), obs=labels)

    return log_density, model, columns


MODELS = {"schools": schools, "regression": regression}


def our_run(log_density, unknowns, chains, count):
    """A function that samples, and returns the first unknown's draws and the leapfrog steps."""
    run_chains = nuts.sampler(log_density)
    start, gains = nuts.warm_up(run_chains, chains, unknowns, WARM_UP_DRAWS), pb.zeros(count)

    def run():
        draws, _, steps = run_chains(*start, gains)
        return draws[..., 0].numpy(), steps.sum().item()

    return run


def their_runs(model, chains, count):
    """The same for each way to run NumPyro's chains. They call its kernel in one compiled scan."""
    kernel = numpyro.infer.NUTS(model)
    keys = jax.random.split(jax.random.PRNGKey(0), chains)
    states = [kernel.init(key, WARM_UP_DRAWS, None, (), {}) for key in keys]

    def chain(state):
        def advance(state, _):
            state = kernel.sample(state, (), {})
            return state, (jax.tree.leaves(state.z)[0].ravel()[0], state.num_steps)

        return jax.lax.scan(advance, state, length=count)

    one = jax.jit(chain)
    for _ in range(-(-WARM_UP_DRAWS // count)):
        states = [one(state)[0] for state in states]
    batch = jax.tree.map(lambda *leaves: np.stack(leaves), *states)

    def run_by(way):
        def run():
            draws, steps = way(batch)[1]
            return np.asarray(draws), int(np.sum(steps))

        return run

    def in_turn(_):
        return None, tuple(zip(*(one(state)[1] for state in states), strict=True))

    ways = {"in turn": in_turn, "vmap": jax.jit(jax.vmap(chain)), "devices": jax.pmap(chain)}
    return {name: run_by(way) for name, way in ways.items()}


def seconds_per_gradient(runs, turns):
    """The best of some turns for each run, once all have shown that they find one posterior."""
    draws = {name: run()[0] for name, run in runs.items()}
    mean, spread = draws["pullback"].mean(), draws["pullback"].std()
    for name, each in draws.items():
        if not max(abs(each.mean() - mean), abs(each.std() - spread)) < 0.2 * spread:
            raise SystemExit(f"Our posterior differs from that of NumPyro ({name}).")
    best = dict.fromkeys(runs, np.inf)
    for name, run in list(runs.items()) * turns:
        start = time.perf_counter()
        _, steps = run()
        best[name] = min(best[name], (time.perf_counter() - start) / steps)
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--draws", type=int, default=500, help="for each chain")
    parser.add_argument("--turns", type=int, default=5)
    options = parser.parse_args()
    numpyro.set_host_device_count(options.chains)
    numpyro.enable_x64()
    pb.set_default_dtype(pb.float64)
    pb.seed(0)
    rows = []
    for name in options.only:
        log_density, model, unknowns = MODELS[name]()
        runs = {"pullback": our_run(log_density, unknowns, options.chains, options.draws)}
        runs |= their_runs(model, options.chains, options.draws)
        times = seconds_per_gradient(runs, options.turns)
        own, *others = times.values()
        rows.append([name, *map(duration, times.values()), ratio(min(others) / own)])
    print("Time for each gradient evaluation")
    ways = [f"NumPyro, {way}" for way in list(times)[1:]]
    print(table(["Model", "pullback", *ways, "Lead"], rows))


if __name__ == "__main__":
    main()
