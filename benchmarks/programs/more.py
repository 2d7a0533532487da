"""Programs that were written after the compiler, to see whether it serves other kinds of work."""

import numpy as np

from benchmarks.programs.draws import normal, rng


def mixture(lib, points=20_000, components=24, width=6):
    """The likelihood of a mixture of Gaussians with diagonal spreads, and its gradients."""
    xp = lib.xp

    def cost(means, log_spreads, logits, x):
        gaps = (x[:, None] - means) * xp.exp(-log_spreads)
        densities = -xp.sum(gaps * gaps / 2 + log_spreads, axis=-1)
        return -xp.mean(lib.logsumexp(densities + logits - lib.logsumexp(logits, axis=0), axis=1))

    shape = components, width
    parameters = normal(*shape), normal(*shape, scale=0.1), normal(components)
    return lib.value_and_grad(cost, (0, 1, 2)), *parameters, normal(points, width)


def registration(lib, side=384):
    """Warping an image along a flow by bilinear samples, with the gradients by both."""
    xp = lib.xp

    def misfit(flow, image, grid, target):
        places = xp.clip(grid + flow, 0, side - 1.001)
        corners = xp.floor(places)
        down, right = places[0] - corners[0], places[1] - corners[1]
        row, column = xp.astype(corners[0], xp.int64), xp.astype(corners[1], xp.int64)
        upper = image[row, column] * (1 - right) + image[row, column + 1] * right
        lower = image[row + 1, column] * (1 - right) + image[row + 1, column + 1] * right
        return xp.mean((upper * (1 - down) + lower * down - target) ** 2)

    grid = np.indices((side, side), np.float32)
    images = normal(side, side), grid, normal(side, side)
    return lib.value_and_grad(misfit, (0, 1)), normal(2, side, side, scale=2), *images


def options(lib, paths=20_000, steps=100):
    """The Monte Carlo price of an Asian option, and its sensitivity to each step's volatility."""
    xp = lib.xp

    def price(volatility, shocks):
        moves = (0.03 - volatility * volatility / 2) / steps + volatility * shocks / steps**0.5
        average = xp.mean(xp.exp(xp.cumulative_sum(moves, axis=1)), axis=1)
        return xp.mean(xp.where(average > 1, average - 1, 0))

    return lib.value_and_grad(price), np.full(steps, 0.2, np.float32), normal(paths, steps)


def denoising(lib, height=480, width=640):
    """The total variation of a colour image, and its gradient."""
    xp = lib.xp

    def energy(image, noisy):
        down, right = image[1:, :-1] - image[:-1, :-1], image[:-1, 1:] - image[:-1, :-1]
        variation = xp.sqrt(xp.sum(down * down + right * right, axis=-1) + 1e-3)
        return xp.sum((image - noisy) ** 2) / 2 + 0.1 * xp.sum(variation)

    return lib.value_and_grad(energy), normal(height, width, 3), normal(height, width, 3)


def bundle(lib, cameras=50, points=8000, sightings=60_000):
    """Bundle adjustment: points turned by quaternions and projected, with both gradients."""
    xp = lib.xp

    def cross(a, b):
        pairs = [(1, 2), (2, 0), (0, 1)]
        return xp.stack([a[:, i] * b[:, j] - a[:, j] * b[:, i] for i, j in pairs], axis=-1)

    def error(poses, places, camera, point, pixels):
        pose, place = poses[camera], places[point]
        turn = pose[:, :4] / xp.sqrt(xp.sum(pose[:, :4] ** 2, axis=-1, keepdims=True))
        twist = 2 * cross(turn[:, 1:], place)
        seen = place + turn[:, :1] * twist + cross(turn[:, 1:], twist) + pose[:, 4:]
        return xp.sum(xp.log1p(xp.sum((seen[:, :2] / (seen[:, 2:] + 20) - pixels) ** 2, axis=-1)))

    wide = {"dtype": "float64"}
    unknowns = normal(cameras, 7, **wide), normal(points, 3, **wide)
    links = rng.integers(cameras, size=sightings), np.sort(rng.integers(points, size=sightings))
    return lib.value_and_grad(error, (0, 1)), *unknowns, *links, normal(sightings, 2, **wide)
