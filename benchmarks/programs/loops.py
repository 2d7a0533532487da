"""Programs that spend their time in a loop."""

import numpy as np

from benchmarks.programs.draws import normal, rng


def heat(lib, side=256, steps=100):
    """The gradient of a misfit by a conductivity field, through explicit diffusion."""
    xp = lib.xp

    def misfit(conductivity, start):
        def step(u, _):
            around = (
                xp.roll(u, 1, axis=0)
                + xp.roll(u, -1, axis=0)
                + xp.roll(u, 1, axis=1)
                + xp.roll(u, -1, axis=1)
            )
            return u + 0.1 * lib.sigmoid(conductivity) * (around - 4 * u), None

        return xp.sum(lib.scan(step, start, length=steps)[0] ** 2)

    return lib.value_and_grad(misfit), normal(side, side), normal(side, side)


def oscillator(lib, steps=2000):
    """Fitting a predator-prey model, through Runge-Kutta steps on two numbers."""
    xp = lib.xp

    def misfit(rates, start, observed):
        def slope(y):
            return xp.stack(
                [y[0] * (rates[0] - rates[1] * y[1]), y[1] * (rates[2] * y[0] - rates[3])]
            )

        def step(y, seen, h=0.005):
            a = slope(y)
            b = slope(y + h / 2 * a)
            c = slope(y + h / 2 * b)
            d = slope(y + h * c)
            y = y + h / 6 * (a + 2 * b + 2 * c + d)
            return y, xp.sum((y - seen) ** 2)

        return xp.mean(lib.scan(step, start, observed)[1])

    return (
        lib.value_and_grad(misfit),
        np.array([1.5, 1, 1, 3.0]),
        np.ones(2),
        normal(steps, 2, dtype="float64"),
    )


def leapfrog(lib, rows=1000, width=25, steps=200):
    """One trajectory of Hamiltonian Monte Carlo for logistic regression."""
    xp = lib.xp

    def trajectory(position, momentum, x, y):
        def potential(w):
            logits = x @ w
            return xp.sum(xp.log1p(xp.exp(logits)) - y * logits) + xp.sum(w * w) / 2

        def step(state, _):
            q, p = state
            p = p - 0.002 * lib.grad(potential)(q)
            return (q + 0.002 * p, p), None

        return lib.scan(step, (position, momentum), length=steps)[0]

    wide = {"dtype": "float64"}
    return (
        trajectory,
        normal(width, scale=0.1, **wide),
        normal(width, **wide),
        normal(rows, width, **wide),
        rng.random(rows).round(),
    )


def kalman(lib, steps=500):
    """The likelihood of a linear state-space model, and its gradient by the dynamics."""
    xp = lib.xp

    def likelihood(dynamics, sensor, noise, observations):
        def step(state, seen):
            mean, spread = state
            mean, spread = dynamics @ mean, dynamics @ spread @ dynamics.T + noise
            surprise, doubt = seen - sensor @ mean, sensor @ spread @ sensor.T + noise[:3, :3]
            gain = xp.linalg.solve(doubt, sensor @ spread).T
            cost = surprise @ xp.linalg.solve(doubt, surprise) + xp.linalg.slogdet(doubt)[1]
            return (mean + gain @ surprise, spread - gain @ doubt @ gain.T), cost

        return xp.sum(lib.scan(step, (noise[0], noise), observations)[1])

    wide = {"dtype": "float64"}
    return (
        lib.value_and_grad(likelihood),
        normal(6, 6, scale=0.3, **wide),
        normal(3, 6, **wide),
        np.eye(6),
        normal(steps, 3, **wide),
    )


def recurrent(lib, batch=16, time=200, width=128):
    """A long short-term memory, with its gradients."""
    xp = lib.xp

    def loss(weight, inputs):
        def step(state, x):
            hidden, cell = state
            gates = xp.concat([x, hidden], axis=-1) @ weight
            keep, write, show, news = (gates[:, at * width : (at + 1) * width] for at in range(4))
            cell = lib.sigmoid(keep) * cell + lib.sigmoid(write) * xp.tanh(news)
            hidden = lib.sigmoid(show) * xp.tanh(cell)
            return (hidden, cell), xp.mean(hidden * x)

        return xp.sum(lib.scan(step, (inputs[0], inputs[0]), inputs)[1])

    return (
        lib.value_and_grad(loss),
        normal(2 * width, 4 * width, scale=0.06),
        normal(time, batch, width),
    )


def transport(lib, count=512, rounds=30):
    """The gradient of a Sinkhorn distance."""
    xp = lib.xp

    def distance(x, y):
        cost = xp.sum((x[:, None] - y[None]) ** 2, axis=-1)

        def step(g, _):
            f = -lib.logsumexp(g[None] - cost, axis=1)
            return -lib.logsumexp(f[:, None] - cost, axis=0), xp.mean(f)

        g, means = lib.scan(step, y[:, 0] * 0, length=rounds)
        return xp.mean(g) + means[-1]

    return lib.value_and_grad(distance), normal(count, 3), normal(count, 3)


def vortices(lib, side=128, steps=20):
    """The gradient through a pseudo-spectral solver for two-dimensional flow."""
    xp = lib.xp

    def enstrophy(start, kx, ky):
        squared = kx * kx + ky * ky + 1

        def step(w, _):
            u, v, wx, wy = (
                xp.fft.irfftn(1j * f * w, s=(side, side), axes=(0, 1))
                for f in [ky / squared, -kx / squared, kx, ky]
            )
            return (w - 0.001 * xp.fft.rfftn(u * wx + v * wy, axes=(0, 1))) / (
                1 + 1e-5 * squared
            ), None

        end = lib.scan(step, xp.fft.rfftn(start, axes=(0, 1)), length=steps)[0]
        return xp.mean(xp.fft.irfftn(end, s=(side, side), axes=(0, 1)) ** 2)

    kx, ky = np.fft.fftfreq(side, 1 / side)[:, None], np.fft.rfftfreq(side, 1 / side)[None]
    return (
        lib.value_and_grad(enstrophy),
        normal(side, side),
        kx.astype("float32"),
        ky.astype("float32"),
    )


def relaxation(lib, side=96):
    """Conjugate gradients on a stencil, until a tolerance is met."""
    xp = lib.xp

    def solve(b):
        def step(state):
            x, r, p, size = state
            q = (
                4.01 * p
                - xp.roll(p, 1, axis=0)
                - xp.roll(p, -1, axis=0)
                - xp.roll(p, 1, axis=1)
                - xp.roll(p, -1, axis=1)
            )
            length = size / xp.sum(p * q)
            r = r - length * q
            new_size = xp.sum(r * r)
            return x + length * p, r, r + new_size / size * p, new_size

        return lib.while_loop(lambda state: state[3] > 1e-16, step, (b * 0, b, b, xp.sum(b * b)))[0]

    return solve, normal(side, side, dtype="float64")
