"""Contestants take turns, each in its own process. A result unlike PyTorch's earns no time."""

import json
import math
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

REFERENCE = "torch"
PEERS = [REFERENCE, "torch.compile", "jax", "numpy"]
OURS = ["pullback", "pullback.compile"]
ROOT = Path(__file__).parents[1]


class Timing(NamedTuple):
    """Seconds for the median call, the `mean` one and the first three, and the peak in bytes."""

    steady: float
    mean: float
    start: float
    memory: int | None


class Worker:
    """A contestant's process. It is stopped between jobs, so that its threads cannot spin."""

    def __init__(self, contestant, folder, device="cpu", settings=None, is_reference=False):
        self.contestant, self._folder = contestant, Path(folder)
        self._saves_as = REFERENCE if is_reference else contestant
        cache = str(self._folder / contestant)
        environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
        environment |= {"PULLBACK_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
        self._start = partial(
            subprocess.Popen,
            [sys.executable, "-m", "benchmarks.worker", contestant, device],
            cwd=ROOT,
            env=environment | (settings or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self._process = self._start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._signal("SIGCONT")
        self._process.communicate()

    def _signal(self, name):
        if hasattr(signal, name):
            self._process.send_signal(getattr(signal, name))

    def _ask(self, job):
        self._signal("SIGCONT")
        if self._process.poll() is not None:  # An earlier job crashed it.
            self._process.communicate()
            self._process = self._start()
        print(json.dumps(job), file=self._process.stdin, flush=True)
        line = self._process.stdout.readline()
        self._signal("SIGSTOP")
        return json.loads(line) if line else {"error": f"exit status {self._process.wait()}"}

    def unchecked(self, case, seconds):
        """The timing, with no look at the result."""
        path = str(self._folder / f"{self.contestant}.npz")
        job = {"seconds": seconds, "results_path": path, "is_reference": False}
        answer = self._ask(case._asdict() | job)
        if "error" in answer:
            raise RuntimeError(f"{case.recipe}: {self.contestant}: {answer['error']}")
        return Timing(**answer)

    def time(self, case, seconds):
        """The timing, or None if there is no right result. The reference must have run first."""
        path, right = (self._folder / f"{name}.npz" for name in (self._saves_as, REFERENCE))
        path.unlink(missing_ok=True)
        job = {"seconds": seconds, "results_path": str(path), "is_reference": path == right}
        answer = self._ask(case._asdict() | job)
        if answer is None:
            return None
        if "error" in answer or not agree(right, path):
            problem = answer.get("error", "differs from the reference")
            print(f"{case.recipe} {case.sizes}: {self.contestant}: {problem}", file=sys.stderr)
            return None
        return Timing(**answer)


def agree(right_path, path):
    if not right_path.exists():
        return False
    with np.load(right_path) as right, np.load(path) as got:
        return right.files == got.files and all(close(right[key], got[key]) for key in right.files)


def close(right, got):
    tolerance = 5e-3 if right.dtype == np.float16 else 2e-4
    if right.dtype != got.dtype or right.size != got.size:
        return False
    return np.abs(right.ravel() - got.ravel()).max() <= tolerance * np.abs(right).max()


def _reference_first(contestants):
    return [REFERENCE, *(name for name in contestants if name != REFERENCE)]


def in_fresh_processes(case, contestants, device="cpu", rounds=2):
    """Each contestant's best turn, from a process for each."""
    found = {contestant: [] for contestant in _reference_first(contestants)}
    with tempfile.TemporaryDirectory() as folder:
        for contestant in list(found) * rounds:
            with Worker(contestant, folder, device) as worker:
                found[contestant].append(worker.time(case, seconds=0.6))
    return best_turns(found)


def best_turns(found):
    """Each contestant's first right turn, with its best times. Ours must be right in every turn."""
    best = {}
    for contestant, turns in found.items():
        right = list(filter(None, turns))
        if right and (contestant not in OURS or right == turns):
            steady, mean = min(turn.steady for turn in right), min(turn.mean for turn in right)
            best[contestant] = right[0]._replace(steady=steady, mean=mean)
    return best


def starts(case, contestants, rounds):
    """Each contestant's median seconds for the first three calls: cold, and with a warm cache."""
    samples = {contestant: ([], []) for contestant in contestants}
    with tempfile.TemporaryDirectory() as folder:
        with Worker(REFERENCE, folder) as worker:
            worker.time(case, seconds=0)
        for contestant in contestants * rounds:
            shutil.rmtree(Path(folder, contestant), ignore_errors=True)
            for seconds in samples[contestant]:
                with Worker(contestant, folder) as worker:
                    timing = worker.time(case, seconds=0)
                seconds.append(timing.start if timing else math.nan)
    return {name: tuple(map(np.median, pair)) for name, pair in samples.items()}


@contextmanager
def standing_workers(contestants, device="cpu", settings=None):
    """Yields `time(case, seconds, turns=1)`: each contestant's best turn, in a process it keeps."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        workers = [
            stack.enter_context(Worker(contestant, folder, device, settings))
            for contestant in _reference_first(contestants)
        ]

        def time(case, seconds, turns=1):
            found = {worker.contestant: [] for worker in workers}
            for worker in workers * turns:
                found[worker.contestant].append(worker.time(case, seconds))
            return best_turns(found)

        yield time


def fastest(timings, contestants, field="steady"):
    """The name and the seconds of the fastest of those that gave a right result."""
    times = [(name, getattr(timings[name], field)) for name in contestants if name in timings]
    return min(times, key=lambda pair: pair[1], default=("none", math.inf))


def lead(timings, peers=PEERS, ours=OURS, field="steady"):
    """The fastest of `peers` over the fastest of `ours`; 0 if ours gave no right result."""
    theirs = fastest(timings, peers, field)[1]
    return theirs / fastest(timings, ours, field)[1] if theirs < math.inf else math.nan
