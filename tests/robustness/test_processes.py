"""Forking, spawning, interrupts, idling and exiting, each after work on the pool's threads."""

import os
import sys

import pytest

from tests.backends.processes import output_of, start

THREADED = {"PULLBACK_NUM_THREADS": 3, "PULLBACK_KERNELS": "auto"}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_children_work_even_if_forked_in_the_middle_of_a_kernel():
    code = """
        import multiprocessing, threading, warnings
        from tests.robustness.workloads import exit_with_sums, sums

        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)
        sums()
        stop, results = threading.Event(), set()

        def keep_busy():
            while not stop.is_set():
                results.add(sums())

        thread = threading.Thread(target=keep_busy, daemon=True)
        thread.start()
        for method in ["fork"] * 4 + ["spawn"]:
            child = multiprocessing.get_context(method).Process(target=exit_with_sums, daemon=True)
            child.start()
            child.join(100)
            assert child.exitcode == 0, method
        stop.set()
        thread.join()
        print(results, sums())
    """
    assert output_of(start(code, **THREADED)) == "{True} True"


def test_interrupts_leave_a_working_library_and_whole_compiled_steps():
    code = """
        import random, signal, threading
        from tests.robustness.workloads import Training, digest, sums

        def interrupt(work, delay):
            timer = threading.Timer(delay, signal.raise_signal, [signal.SIGINT])
            try:
                timer.start()
                while True:
                    work()
            except KeyboardInterrupt:
                timer.join()

        signal.signal(signal.SIGINT, signal.default_int_handler)
        random.seed(0)
        eager, compiled, calm = Training(), Training(compiled=True), Training(compiled=True)
        eager.step()
        compiled.digest_after(3)
        for _ in range(15):
            interrupt(eager.step, random.uniform(0.001, 0.01))
            interrupt(compiled.step, random.uniform(0.001, 0.01))
        # The weights must be those of some whole number of steps.
        reached = digest(compiled.weights)
        for _ in range(9999):
            calm.step()
            if digest(calm.weights) == reached:
                print(sums(), eager.step().item() < 4)
                break
    """
    assert output_of(start(code, **THREADED)) == "True True"


@pytest.mark.skipif(sys.platform != "linux", reason="reads the threads' states from /proc")
def test_idle_workers_sleep_and_wake_again():
    code = """
        import glob, time
        from tests.robustness.workloads import sums

        def activity():
            paths = set(glob.glob("/proc/self/task/*")) - others
            lines = [line for path in sorted(paths) for line in open(path + "/status")]
            return [line.split()[1] for line in lines if "State" in line or "switches" in line]

        def once_asleep():
            while activity()[::3] != ["S", "S"]:
                time.sleep(0.01)
            time.sleep(0.05)
            return activity()

        import pullback.backends.cpu.runtime.pool as pool
        others = set(glob.glob("/proc/self/task/*"))
        pool.staff()
        assert sums()
        asleep = once_asleep()
        time.sleep(0.2)
        print(activity() == asleep, sums())
        while once_asleep() == asleep:
            time.sleep(0.01)
    """
    assert output_of(start(code, **THREADED)) == "True True"


@pytest.mark.parametrize(
    ("subject", "work"),
    [
        pytest.param("Training()", "subject.step()", id="training"),
        pytest.param(
            "pb.random.normal((1500, 1500))", "(subject @ subject)[0, 0].item()", id="workspace"
        ),
    ],
)
def test_the_interpreter_exits_while_a_daemon_thread_is_in_a_kernel(subject, work):
    code = f"""
        import threading
        import pullback as pb
        from tests.robustness.workloads import Training

        subject, started = {subject}, threading.Event()

        def keep_busy():
            while True:
                {work}
                started.set()

        threading.Thread(target=keep_busy, daemon=True).start()
        print(started.wait(200))
    """
    assert output_of(start(code, **THREADED)) == "True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="this system has no fork")
def test_forked_children_draw_their_own_numbers_which_a_seed_repeats():
    code = """
        import os, warnings, pullback as pb

        warnings.filterwarnings("ignore", ".*multi-threaded", DeprecationWarning)

        def family(depth):
            for _ in range(2 if depth else 0):
                if os.fork() == 0:
                    family(depth - 1)
                    os._exit(0)
                os.wait()
            print(pb.random.integers(0, 1 << 62, ()).item(), flush=True)

        for depth in (2, 2, 0):
            pb.seed(0)
            family(depth)
    """
    *drawn, alone = output_of(start(code)).split()
    assert len(set(drawn[:7])) == 7
    assert drawn[:7] == drawn[7:]
    assert drawn[-1] == alone
