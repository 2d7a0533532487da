"""Real jobs, of ranks on this machine."""

import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tests.distributed import programs

MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")

pytestmark = pytest.mark.skipif(not (MPIEXEC and find_spec("mpi4py")), reason="needs MPI")


def job(ranks, name, folder):
    command = [MPIEXEC, "-n", str(ranks), sys.executable, programs.__file__, name, folder]
    environment = os.environ | {"PULLBACK_NUM_THREADS": ""}
    return subprocess.run(command, capture_output=True, text=True, timeout=200, env=environment)


@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_reach_the_weights_of_one_process_on_the_joined_batch(ranks, tmp_path):
    finished = job(ranks, "training", tmp_path)
    assert finished.returncode == 0, finished.stderr
    first, *others = (np.load(tmp_path / f"{rank}.npy") for rank in range(ranks))
    assert_allclose(first, [programs.train(lambda step: step)] * 2, atol=1e-13)
    for other in others:
        assert_array_equal(other, first)


def test_a_rank_that_raises_before_it_has_used_distributed_ends_the_job():
    program = (
        "import os, pullback as pb\n"
        "assert '1' not in map(os.getenv, ['PMI_RANK', 'PMIX_RANK']), 'the data is missing'\n"
        "pb.distributed.all_reduce(1.0)"
    )
    command = [MPIEXEC, "-n", "2", sys.executable, "-c", program]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=200)
    assert finished.returncode != 0
    assert "the data is missing" in finished.stderr


@pytest.mark.parametrize("ranks", [2, 4])
def test_a_split_heat_equation_has_the_gradient_of_one_process(ranks, tmp_path, monkeypatch):
    finished = job(ranks, "partitions", tmp_path)
    assert finished.returncode == 0, finished.stderr
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples")
    from heat import misfit_and_gradient

    _, alone = misfit_and_gradient(cells=8, steps=6)
    assert (alone != 0).all()
    for rank in range(ranks):
        assert_allclose(np.load(tmp_path / f"{rank}.npy"), alone, rtol=1e-12)


def test_collectives(tmp_path):
    finished = job(2, "collectives", tmp_path)
    assert finished.returncode == 0, finished.stderr


@pytest.mark.parametrize(
    ("name", "messages"),
    [
        ("raises", ["the data is missing", "Rank 1 failed"]),
        ("raises_before_joining", ["the data is missing", "Rank 1 failed"]),
        ("exits_early", ["rank 0 is in all_reduce (sum) of float32[3], but rank 1 has ended"]),
        ("differs", ["averaging 1 gradients", "fill_unused=True"]),
    ],
)
def test_a_fault_ends_the_job_with_its_message(name, messages, tmp_path):
    finished = job(2, name, tmp_path)
    assert finished.returncode != 0
    for message in messages:
        assert message in finished.stderr


@pytest.mark.parametrize(
    "launched",
    [
        {"OMPI_COMM_WORLD_RANK": "0", "OMPI_COMM_WORLD_SIZE": "2"},
        {"OMPI_COMM_WORLD_RANK": "1"},
    ],
)
def test_a_launcher_of_another_mpi_is_refused(launched):
    command = [sys.executable, "-c", "import pullback as pb; pb.distributed.size()"]
    finished = subprocess.run(command, capture_output=True, text=True, env=os.environ | launched)
    assert finished.returncode != 0
    assert "each would train by itself" in finished.stderr
