"""Distributions on `device="cuda"`, beside the same ones on the CPU."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.distributions import Gamma, Normal, Poisson

pytestmark = pytest.mark.usefixtures("backend")


def test_draws_and_densities_are_those_of_the_cpu():
    def on(device):
        rates, generator = (
            pb.tensor(np.array([0.5, 30]), device=device),
            pb.random.Generator(7, device),
        )
        counts = Poisson(rates).sample(generator=generator)
        waits = Gamma(rates, 2.0).sample(generator=generator)
        return pb.stack([counts, waits, Normal(0.0, 3.0).log_prob(rates)]).numpy()

    assert_allclose(on("cuda"), on("cpu"), rtol=1e-10)
