"""The programs' seeded inputs."""

import numpy as np

rng = np.random.default_rng(0)


def normal(*shape, scale=1.0, dtype="float32"):
    return (rng.standard_normal(shape) * scale).astype(dtype)
