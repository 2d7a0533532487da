"""Guard mode catches a kernel that strays by one element, and changes nothing for the others."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pullback.backends.cpu.program import CpuProgram
from pullback.backends.cpu.runtime import jit
from pullback.backends.cpu.runtime.guard import GuardedExecutable
from pullback.ir.dtypes import float32
from tests.backends.processes import finish, start

STRAY = """
    import faulthandler, os
    import numpy as np
    from tests.backends.cpu.kernels.harness import run

    os.chdir({folder!r})  # Where any core dump goes.
    faulthandler.enable()

    def kernel(k, result, x, scratch, at):
        {access}

    for at in (0, 4, {beyond}):
        def launcher(program, results, x):
            program.launch(kernel, 1, results[0], x, program.scratch((5,), x.dtype), at)
        run(launcher, [(5, "int8")], np.ones(9, "int8")[2:7])
        print("survived", at, flush=True)
"""


@pytest.mark.parametrize(
    ("side", "beyond", "access"),
    [
        ("after", 5, "result[0] = x[at]"),
        ("after", 5, "scratch[at] = x[0]"),
        ("before", -1, "result[at] = x[0]"),
    ],
)
def test_a_stray_access_ends_the_process(side, beyond, access, tmp_path):
    code = STRAY.format(access=access, beyond=beyond, folder=str(tmp_path))
    status, output = finish(start(code, PULLBACK_GUARD=side))
    assert status != 0
    assert output.startswith("survived 0\nsurvived 4\n"), output
    assert "fatal" in output.lower()


@pytest.mark.parametrize("side", ["before", "after"])
def test_constants_scratch_and_writes_in_place_work_as_usual(side):
    program = CpuProgram(jit.host()[0])
    x, same = (program.argument((7,), float32, (-2,)) for _ in range(2))
    fresh, unwritten = program.argument((7,), float32), program.scratch((7,), float32)
    program.single([x], x, program.constant(np.array(10, float32)), name="add")
    program.single([same], same, x, name="add")
    program.copy(fresh, unwritten)
    memory, result = np.arange(14, dtype=float32), np.zeros(7, float32)
    GuardedExecutable(program, side)([memory[::-2], memory[::-2], result])
    assert_array_equal(memory, [2 * (n + 10) if n % 2 else n for n in range(14)])
    assert np.isnan(result).all()
