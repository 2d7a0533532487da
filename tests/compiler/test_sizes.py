"""Plans and eager programs that take their sizes when they run."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback.core import launching
from pullback.core.calls import use_kernels
from tests.compiler import sized_programs


@pytest.mark.parametrize("seed", range(3))
def test_random_programs_give_the_bits_of_fixed_plans(seed):
    sized_programs.check(seed, compares_bits=True)


@pytest.mark.parametrize("seed", range(3, 6))
@pytest.mark.usefixtures("guard_pages")
def test_random_programs_stay_in_their_buffers(seed):
    sized_programs.check(seed)


def test_one_plan_meets_new_sizes_and_layouts(rng, device):
    compiled = pb.compile(lambda x, table, index: (pb.tanh(x @ table[index]) / x.shape[0]).sum(0))
    table = rng.standard_normal((9, 20))
    for at, count in enumerate([70, 71, 90, 75, 83, 84]):
        x, index = rng.standard_normal((count, count + 2)), rng.integers(9, size=count + 2)
        given = pb.tensor(x.T.copy(), device=device).T if at % 2 else pb.tensor(x, device=device)
        found = compiled(given, pb.tensor(table, device=device), pb.tensor(index, device=device))
        assert_allclose(found.numpy(), np.tanh(x @ table[index]).mean(0), rtol=1e-9, atol=1e-12)
    assert compiled.recordings == 2


def test_eager_operations_share_their_lowering_between_sizes(rng, device):
    weights = rng.standard_normal((12, 20))
    with use_kernels("native"):
        for count in range(40, 60):
            x, index = rng.standard_normal((count, 12)), rng.integers(count, size=count + 70)
            given = [pb.tensor(each, device=device) for each in (x, weights, index)]
            found = (given[0] @ given[1])[given[2]].T.sum(1)
            assert_allclose(found.numpy(), (x @ weights)[index].sum(0), rtol=1e-9)
        with pytest.raises(IndexError, match="an axis of size 59"):
            (given[0] @ given[1])[given[2] + 59]
        shared = [each for each in launching.families.values() if not isinstance(each, int)]
    assert len(shared) >= 3
    assert all(each.built <= 3 for each in shared)
