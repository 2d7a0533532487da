"""Running programs: directly, as graphs, through failures, and from several threads."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from pullback.backends import indexing, settings
from pullback.backends.cuda import backend as module
from pullback.backends.cuda.kernels import gemm
from pullback.ir.dtypes import float32, int64
from pullback.ir.program import HostCall
from tests.backends.cuda.harness import upload

SIZE = 64


def training_step(backend, *, through_host=False):
    """`result = (4 * table[rows]) @ state`, and then `state += result`."""
    program = backend.program()
    table, state, result = (program.argument((SIZE, SIZE), float32) for _ in range(3))
    rows, x = program.argument((SIZE,), int64), program.scratch((SIZE, SIZE), float32)
    indexing.gather(program, [x], table, rows)
    for _ in range(2):
        program.single([x], x, x, name="add")
    if through_host:
        turned = x.slice(((SIZE - 1, SIZE, -1), (0, SIZE, 1)))
        x = program.scratch(x.shape, float32)
        program.steps.append(HostCall("flip", lambda arrays: [arrays[0][::-1]], [x], [turned]))
    gemm.matmul(program, [result], x, state)
    program.single([state], state, result, name="add")
    return backend.finish(program)


class Trainer:
    """Runs the step beside NumPy. Every call has new rows and a new result."""

    def __init__(self, backend, step):
        self.backend, self.step, self.rng = backend, step, np.random.default_rng(0)
        self.table, self.state = self.rng.standard_normal((2, SIZE, SIZE), np.float32) / 256
        self.arrays = [backend.from_host(self.table), backend.from_host(self.state)]
        self.kept = []

    def __call__(self, bad=None):
        rows = self.rng.integers(0, SIZE, SIZE)
        rows[5] = rows[5] if bad is None else bad
        fresh = [self.backend.empty((SIZE, SIZE), float32), self.backend.from_host(rows)]
        self.kept += fresh
        self.step([*self.arrays, *fresh])
        wanted = 4 * self.table[rows] @ self.state
        self.state = self.state + wanted
        for got, right in [(fresh[0], wanted), (self.arrays[1], self.state)]:
            np.testing.assert_allclose(self.backend.to_host(got), right, atol=1e-6)


@pytest.mark.parametrize("through_host", [False, True])
def test_replays_follow_arguments_that_move(backend, through_host):
    train = Trainer(backend, training_step(backend, through_host=through_host))
    for call in range(10):
        if call in (5, 8):
            train.arrays[1] = backend.from_host(train.state)
        train()


def test_a_settled_program_takes_few_launches_and_one_wait(backend, driver):
    train = Trainer(backend, training_step(backend))
    for _ in range(3):
        train()
    assert driver["capture"] == 2
    driver.clear()
    train()
    # Copy in, up to the check of the indices, the rest, and copy out. The test itself waits twice.
    assert driver == {"launch": 4, "graph": 2, "wait": 3}


def test_graphs_keep_only_a_share_of_the_memory(backend, driver, monkeypatch):
    gc.collect()
    # Each step has two graphs, which keep a little over two matrices. So two steps fit.
    room = sum(each.nbytes for each in backend.captured) + 5 * SIZE * SIZE * 4
    monkeypatch.setattr(backend, "memory_bytes", 8 * room)
    monkeypatch.setattr(backend, "_check_fits", lambda nbytes: None)
    trainers = [Trainer(backend, training_step(backend)) for _ in range(3)]
    for train in trainers * 4:
        train()
    assert driver["capture"] == 2 * 2


def test_a_failed_call_changes_nothing(backend):
    train = Trainer(backend, training_step(backend))
    for _ in range(4):
        with pytest.raises(IndexError, match="out of range"):
            train(bad=SIZE)
        train()


def test_misaligned_state_is_updated_in_place(backend):
    train = Trainer(backend, training_step(backend))
    shifted = np.zeros(SIZE * SIZE + 1, float32)[1:].reshape(SIZE, SIZE)
    shifted[...] = train.state
    train.arrays[1] = upload(backend, shifted)
    assert train.arrays[1].data.ptr % 16
    for _ in range(4):
        train()


def test_a_users_stream(backend):
    train = Trainer(backend, training_step(backend))
    for _ in range(2):
        with module.cupy.cuda.Stream():
            for _ in range(4):
                train()
        train()


def test_threads_share_one_program(backend):
    step = training_step(backend)

    def work(_):
        train = Trainer(backend, step)
        for _ in range(5):
            train()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))


def test_observers_see_every_step(backend, monkeypatch):
    seen = []
    monkeypatch.setattr(settings, "observers", [lambda step, *_: seen.append(step.name)])
    Trainer(backend, training_step(backend, through_host=True))()
    assert seen == ["nest", "nest", *["elementwise"] * 2, "flip", "cublas_gemm", "elementwise"]


def test_running_out_of_memory(backend):
    with pytest.raises(MemoryError, match=r"cannot allocate .* GiB on cuda:0"):
        backend.empty((1 << 40, 1 << 40), float32)
    Trainer(backend, training_step(backend))()
