"""Errors that a function catches, Ctrl-C, `fork`, other threads, and tools that hook Python."""

import contextlib
import cProfile
import io
import os
import pdb
import pstats
import random
import signal
import sys
import threading
from types import SimpleNamespace

import numpy as np
import pytest

import pullback as pb
from pullback import nn
from tests.capture.scenarios import X, thrice


def test_a_caught_compile_error_does_not_drop_the_training_step():
    w = X.copy().requires_grad_()
    optimizer = pb.optim.SGD([w], lr=0.5)

    @pb.compile
    def step(x):
        optimizer.zero_grad()
        loss = (w * x).sum()
        with contextlib.suppress(RuntimeError):  # As in "skip a batch that runs out of memory".
            if pb.isfinite(loss):
                loss.backward()
                optimizer.step()
        return loss

    with pytest.warns(UserWarning, match="catches this error"):
        thrice(step, X)
    assert w.tolist() == [-0.5, -1]


def test_cholesky_retried_with_jitter():
    @pb.compile
    def factor(k):
        try:
            return pb.linalg.cholesky(k)
        except np.linalg.LinAlgError:
            return pb.linalg.cholesky(k + pb.eye(2))

    corners = [factor(k)[0, 0].item() for k in [pb.ones((2, 2)), pb.eye(2)] * 3]
    assert corners == pytest.approx([2**0.5, 1] * 3)


def test_an_operation_that_is_only_there_to_fail():
    @pb.compile
    def is_definite(k):
        try:
            pb.linalg.cholesky(k)
        except np.linalg.LinAlgError:
            return False
        return True

    assert [is_definite(k) for k in [pb.eye(2), -pb.eye(2)] * 3] == [True, False] * 3


def test_an_error_that_is_not_the_one_caught_changes_nothing():
    calls = pb.zeros(())

    @pb.compile
    def look_up(index):
        calls.set(calls + 1)
        with contextlib.suppress(KeyError):
            return X[index]

    thrice(look_up, pb.tensor([1]))
    with pytest.raises(IndexError):
        look_up(pb.tensor([2]))
    assert calls.item() == 3


def test_ctrl_c_in_the_first_call_leaves_a_lazy_layer_usable():
    class Lazy(nn.Module):
        def __init__(self):
            self.layer = None

        def forward(self, x):
            if self.layer is None:
                self.layer = nn.Linear(x.shape[-1], 2)
                signal.raise_signal(signal.SIGINT)
            return self.layer(x)

    model = Lazy()
    old = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            pb.compile(model)(X)
    finally:
        signal.signal(signal.SIGINT, old)
    assert len(model(X).tolist()) == 2


def test_a_loader_thread_may_use_random():
    asked, answered = threading.Semaphore(0), threading.Semaphore(0)

    def loader():
        while asked.acquire(timeout=5):
            random.random()
            answered.release()

    def let_the_loader_run(frame, event, arg):  # Stands in for a switch of threads.
        if event == "call" and frame.f_code is f.__code__:
            asked.release()
            answered.acquire()

    def f(x):
        return 2 * x

    threading.Thread(target=loader, daemon=True).start()
    compiled = pb.compile(f)
    sys.setprofile(let_the_loader_run)
    try:
        results = [compiled(X).tolist() for _ in range(3)]
    finally:
        sys.setprofile(None)
    assert results == [[2, 4]] * 3


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fork_while_another_thread_records():
    inside, forked = threading.Event(), threading.Event()

    def f(x):
        return 2 * x

    def pause(frame, event, arg):
        if event == "call" and frame.f_code is f.__code__:
            inside.set()
            forked.wait(5)

    compiled = pb.compile(f)
    thread = threading.Thread(target=lambda: (sys.setprofile(pause), compiled(X)))
    thread.start()
    inside.wait()
    if (pid := os.fork()) == 0:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(8)
        os._exit(int(compiled(X).tolist() != [2, 4]))
    forked.set()
    thread.join()
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 0


def test_a_profiler_keeps_running():
    config = SimpleNamespace(gain=2.0)
    f = pb.compile(lambda x: x * config.gain)

    def afterwards():
        config.gain = 3.0

    with cProfile.Profile() as profile:
        thrice(f, X)
        afterwards()
        assert f(X).tolist() == [3, 6]
    assert "afterwards" in pstats.Stats(profile).get_stats_profile().func_profiles


@pytest.mark.parametrize("steps", ["", "next\nnext\n", "return\n", "next\ndisplay y\n"])
def test_a_debugger_stops_inside(steps):
    config, shown = SimpleNamespace(gain=2.0), io.StringIO()
    commands = io.StringIO(f"p x.shape\n{steps}continue\n" * 3)
    debugger = pdb.Pdb(stdin=commands, stdout=shown, nosigint=True, readrc=False)
    tracer = sys.gettrace()

    @pb.compile
    def f(x):
        debugger.set_trace()
        y = x * config.gain
        return y * 1

    try:
        assert [f(X).tolist() for _ in range(5)] == [[2, 4]] * 5
    finally:
        sys.settrace(tracer)
    # The debugger gains attributes when it first stops, so that call only counts as setting up.
    assert shown.getvalue().count("(2,)") == 3
    assert "uncompiled" not in f.explain()


def test_a_call_at_a_debuggers_prompt_is_not_trusted():
    config = SimpleNamespace(gain=2.0)
    f, tracer = pb.compile(lambda x: x * config.gain), sys.gettrace()
    with pytest.warns(UserWarning, match="debugger"):
        sys.settrace(lambda *event: thrice(f, X) and sys.settrace(None))
        try:
            (lambda: None)()
        finally:
            sys.settrace(tracer)
    config.gain = 3.0
    assert f(X).tolist() == [3, 6]
