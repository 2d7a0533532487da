"""Programs with no loop, whose speed depends on fusion."""

import numpy as np

from benchmarks.programs.draws import normal, rng


def particles(lib, count=1500):
    """Forces, as the gradient of a soft pair potential."""
    xp = lib.xp

    def energy(positions):
        gaps = positions[:, None, :] - positions[None, :, :]
        inverse = 1 / (xp.sum(gaps * gaps, axis=-1) + 1)
        cubed = inverse * inverse * inverse
        return xp.sum(cubed * cubed - cubed)

    return lib.value_and_grad(energy), normal(count, 3, scale=4)


def elasticity(lib, points=12_000, cells=50_000):
    """Forces in a neo-Hookean tetrahedral mesh: a gather, 3 x 3 algebra, and a scatter."""
    xp = lib.xp

    def density(corners, rest):
        deformation = (corners[1:] - corners[0]).T @ rest + xp.eye(3, dtype=rest.dtype)
        log_volume = xp.log(xp.linalg.det(deformation))
        return xp.sum(deformation * deformation) / 2 - log_volume + log_volume**2

    def energy(shifts, mesh, rests):
        return xp.sum(lib.vmap(density)(shifts[mesh], rests))

    mesh = (np.arange(cells)[:, None] * points // cells + rng.integers(0, 200, (cells, 4))) % points
    return (
        lib.value_and_grad(energy),
        normal(points, 3, scale=0.01, dtype="float64"),
        mesh,
        normal(cells, 3, 3, dtype="float64"),
    )


def messages(lib, nodes=10_000, edges=120_000, width=32):
    """Graph attention from gathers and segment sums, with its gradients."""
    xp = lib.xp

    def loss(weights, x, senders, receivers):
        for weight in weights:
            h = x @ weight
            scores = xp.exp(xp.tanh(xp.sum(h[senders] * h[receivers], axis=-1)))
            shares = scores / lib.segment_sum(scores, receivers, nodes)[receivers]
            x = xp.tanh(lib.segment_sum(shares[:, None] * h[senders], receivers, nodes))
        return xp.mean(x * x)

    weights = normal(2, width, width, scale=width**-0.5)
    return (
        lib.value_and_grad(loss),
        weights,
        normal(nodes, width),
        rng.integers(0, nodes, edges),
        np.sort(rng.integers(0, nodes, edges)),
    )


def decoder(lib, batch=4, time=256, width=256, heads=4):
    """A rotary transformer block, its norm and attention spelled out, and its gradients."""
    xp = lib.xp
    half = width // heads // 2

    def loss(mix, up, down, x, angles, mask):
        def norm(x):
            return x / xp.sqrt(xp.mean(x * x, axis=-1, keepdims=True) + 1e-5)

        def turn(x):
            first, second, cos, sin = x[..., :half], x[..., half:], xp.cos(angles), xp.sin(angles)
            return xp.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)

        q, k, v = (
            xp.permute_dims(xp.reshape(norm(x) @ mix[at], (batch, time, heads, -1)), (0, 2, 1, 3))
            for at in range(3)
        )
        scores = turn(q) @ turn(k).mT * (2 * half) ** -0.5 + mask
        weights = xp.exp(scores - xp.max(scores, axis=-1, keepdims=True))
        mixed = (weights / xp.sum(weights, axis=-1, keepdims=True)) @ v
        x = x + xp.reshape(xp.permute_dims(mixed, (0, 2, 1, 3)), x.shape) @ mix[3]
        gate, value = norm(x) @ up[0], norm(x) @ up[1]
        return xp.mean((x + (gate * lib.sigmoid(gate) * value) @ down) ** 2)

    scale = {"scale": width**-0.5}
    weights = (
        normal(4, width, width, **scale),
        normal(2, width, 2 * width, **scale),
        normal(2 * width, width, **scale),
    )
    mask = np.triu(np.full((time, time), -1e9, np.float32), 1)
    return (
        lib.value_and_grad(loss, (0, 1, 2)),
        *weights,
        normal(batch, time, width),
        normal(time, half),
        mask,
    )


def process(lib, count=1000):
    """The marginal likelihood of a Gaussian process, and its gradient by the length scales."""
    xp = lib.xp

    def cost(scales, x, y):
        gaps = (x[:, None] - x[None]) / scales
        lower = xp.linalg.cholesky(
            xp.exp(-xp.sum(gaps * gaps, axis=-1)) + 0.1 * xp.eye(count, dtype=x.dtype)
        )
        return xp.sum(lib.solve_lower(lower, y) ** 2) / 2 + xp.sum(
            xp.log(xp.linalg.diagonal(lower))
        )

    return (
        lib.value_and_grad(cost),
        np.ones(4),
        normal(count, 4, dtype="float64"),
        normal(count, 1, dtype="float64"),
    )


def rays(lib, count=4096, samples=128):
    """Volume rendering along sorted samples, and its gradient."""
    xp = lib.xp

    def error(density, colours, depths, target):
        depths = xp.sort(depths, axis=-1)
        absorbed = xp.exp(density) * (depths[:, 1:] - depths[:, :-1])
        weights = xp.exp(absorbed - xp.cumulative_sum(absorbed, axis=-1)) * (1 - xp.exp(-absorbed))
        return xp.mean((xp.sum(weights[..., None] * colours, axis=1) - target) ** 2)

    depths = rng.random((count, samples + 1), np.float32)
    return (
        lib.value_and_grad(error, (0, 1)),
        normal(count, samples),
        normal(count, samples, 3),
        depths,
        normal(count, 3),
    )


def physics_net(lib, points=1024, width=64):
    """A network trained on its own Laplacian: third derivatives."""
    xp = lib.xp

    def loss(first, middle, last, x):
        def field(point):
            hidden = xp.tanh(point @ first)
            return xp.tanh(xp.tanh(hidden @ middle[0]) @ middle[1]) @ last

        def residual(point):
            curvature = lib.jacobian(lib.grad(field))(point)
            return curvature[0, 0] + curvature[1, 1] - xp.sin(point[0])

        return xp.mean(lib.vmap(residual)(x) ** 2)

    return (
        lib.value_and_grad(loss, (0, 1, 2)),
        normal(2, width),
        normal(2, width, width, scale=0.12),
        normal(width),
        normal(points, 2),
    )
