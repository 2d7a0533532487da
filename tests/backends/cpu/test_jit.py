"""Loading and unloading kernels."""

import gc
import signal
import sys

import numpy as np
import pytest

from pullback.backends.cpu import CpuBackend
from pullback.backends.cpu.runtime import jit
from pullback.ir.dtypes import int64
from tests.backends.cpu.kernels.harness import build, run
from tests.backends.processes import output_of, start


def _constant(k, result, *, number):
    result[0] = k.index(1000 // number)


def constants(program, results, *, numbers):
    for at, number in enumerate(numbers):
        program.launch(_constant, 1, results[0].narrow(0, at, 1), number=number)


def test_a_program_keeps_its_kernels_and_unused_ones_are_unloaded(monkeypatch):
    result = np.zeros(2, int64)
    run(constants, [(1, int64)], numbers=[9])
    monkeypatch.setattr(jit, "_loaded", {})
    monkeypatch.setattr(jit, "MOST_LOADED", 2)
    monkeypatch.setattr(jit, "_engine", jit._engine.__wrapped__)  # Each is gone once it has linked.
    unloaded, keep = [], jit.Loaded
    monkeypatch.setattr(
        jit, "Loaded", lambda at, unload: keep(at, lambda: (unload(), unloaded.append(at)))
    )
    program = CpuBackend().finish(build(constants, [result], numbers=[1, 2]))
    addresses = {loaded.address for loaded in jit._loaded.values()}
    assert run(constants, [(3, int64)], numbers=[4, 5, 8])[0].tolist() == [250, 200, 125]
    program([result])
    assert result.tolist() == [1000, 500]
    assert addresses.isdisjoint(unloaded)
    del program
    gc.collect()
    assert len(addresses & set(unloaded)) == 2


def test_an_error_on_any_compiling_thread_reaches_the_caller():
    for numbers in ([0, 11, 12], [13, 0, 14]):
        with pytest.raises(ZeroDivisionError):
            run(constants, [(3, int64)], numbers=numbers)
    assert run(constants, [(2, int64)], numbers=[10, 20])[0].tolist() == [100, 50]


def _interrupted(k, result, *, number):
    signal.raise_signal(signal.SIGINT)
    _constant(k, result, number=number)


def test_an_interrupt_while_compiling_is_raised_afterwards():
    def launcher(program, results):
        program.launch(_interrupted, 1, *results, number=40)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(launcher, [(1, int64)])
    finally:
        signal.signal(signal.SIGINT, before)
    assert run(constants, [(2, int64)], numbers=[50, 25])[0].tolist() == [20, 40]


@pytest.mark.skipif(sys.platform != "linux", reason="it relies on where Linux puts a mapping")
def test_kernels_load_beside_large_arrays():
    # Freeing a small mapping leaves a hole, so code and constants could land gigabytes apart.
    code = """
        import mmap, numpy as np, pullback as pb
        held = []
        for function, twin in [(pb.sin, np.sin), (pb.exp, np.exp), (pb.tanh, np.tanh)]:
            for dtype in [pb.float32, pb.float64]:
                pages = [mmap.mmap(-1, mmap.PAGESIZE) for _ in range(3000)]
                held += [pages, mmap.mmap(-1, 3 << 30)]
                pages.pop().close()
                assert np.allclose(function(pb.ones(100, dtype=dtype)).numpy(), twin(1.0))
        print(pb.kernel_stats()["launched"] >= 6)
    """
    assert output_of(start(code, PULLBACK_KERNELS="native")) == "True"
