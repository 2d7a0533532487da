import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pullback as pb
from pullback.core import ownership
from pullback.core.handles import array_of


def may_overwrite(*tensors):
    return ownership.overwriting(tensors, lambda is_allowed: is_allowed)


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize(
    "look",
    [
        lambda x: x.detach(),
        lambda x: x[1:],
        lambda x: x.numpy(),
        lambda x: x * pb.ones(3, requires_grad=True),
    ],
)
def test_memory_is_ours_only_while_nothing_else_sees_it(look, threads, monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: threads)
    x, other = pb.tensor(np.array([1.0, 2.0, 3.0])), pb.tensor(np.array([1.0]))
    assert may_overwrite(other, x)
    taken = look(x)
    assert not may_overwrite(other, x)
    del taken
    assert may_overwrite(other, x)


def test_another_thread_waits_for_a_write_and_never_sees_half_of_it():
    x = pb.tensor(np.array([0.0, 0.0]))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()

        def write(is_allowed):
            assert is_allowed
            array_of(x)[0] = 1
            snapshot = pool.submit(x.tolist)
            with pytest.raises(TimeoutError):
                snapshot.result(0.05)
            array_of(x)[1] = 1
            return snapshot

        assert ownership.overwriting([x], write).result() == [1, 1]


def test_a_failed_write_lets_other_threads_go_on():
    x = pb.tensor(np.zeros(5000))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with pytest.raises(IndexError):
            x[pb.tensor([5000])] = 1
        assert pool.submit(x.tolist).result() == [0] * 5000
        assert may_overwrite(x)


def test_counts_that_show_nothing_make_every_write_copy(monkeypatch):
    monkeypatch.setattr(ownership, "getrefcount", lambda value: 2)
    monkeypatch.setattr(ownership, "_ALONE", ownership._measure())
    x = pb.tensor(np.zeros(2, np.float32))
    assert not may_overwrite(x)

    @pb.compile
    def step():
        x.set(x + 1)

    for count in range(3):
        before = x.detach()
        step()
        x[0] = 7
        assert before.tolist() == [7 * bool(count), count]
