"""Loops and branches that the host steers, and undoing writes."""

import numpy as np
import pytest

from pullback.ir.dtypes import float32, int64
from tests.compiler import loops


@pytest.mark.parametrize("seed", [0, 3, 4])
@pytest.mark.usefixtures("backend")
def test_random_loops(seed):
    loops.check(seed, "cuda")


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
