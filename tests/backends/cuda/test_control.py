"""Loops and branches that the host steers, and undoing writes."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pullback.codegen.philox import block
from pullback.ir.dtypes import float32, int64, uint32, uint64
from pullback.ir.sizes import ceil_div
from tests.compiler import loops


@pytest.mark.parametrize("seed", [0, 3, 4])
@pytest.mark.usefixtures("backend")
def test_random_loops(seed):
    loops.check(seed, "cuda")


@pytest.mark.usefixtures("quiet_numpy")
def test_one_program_takes_any_size(backend):
    program = backend.program()
    count, state = program.read(program.argument((), int64)), program.argument((2,), uint64)
    words = program.argument((600, 4), uint32)
    backend.launcher("random.philox")(program, [words], state)
    launch = program.steps[-1]
    launch.blocks, launch.words[-1] = ceil_div(count, launch.kernel.threads), count
    run, seed = backend.finish(program), np.array([5, 6], uint64)
    expected = np.stack(block(*seed, np.arange(600, dtype=uint64)), -1)
    for size in (0, 3, 600):
        arrays = list(map(backend.from_host, [np.array(size), seed, np.zeros((600, 4), uint32)]))
        run(arrays)
        assert_array_equal(backend.to_host(arrays[2]), expected * (np.arange(600) < size)[:, None])


def test_a_failure_undoes_the_writes_before_it(backend):
    program = backend.program()
    state, index = program.argument((3,), float32), program.argument((1,), int64)
    program.copy(old := program.scratch((3,), float32), state)
    with program.undoing():
        program.copy(state, old)
    program.single([state], state, state, name="add")
    backend.launcher("indexing.gather")(program, [program.scratch((1,), float32)], state, index)
    run, array = backend.finish(program), backend.from_host(np.array([1, 2, 3], float32))
    for _ in range(2):
        with pytest.raises(IndexError):
            run([array, backend.from_host(np.array([3]))])
    assert backend.to_host(array).tolist() == [1, 2, 3]
    run([array, backend.from_host(np.array([2]))])
    assert backend.to_host(array).tolist() == [2, 4, 6]
