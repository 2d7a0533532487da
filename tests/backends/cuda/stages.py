"""`make test-cuda`: the tests that use a GPU, the basic ones first.

It needs no package but pytest beside those that the library needs. A fault in a kernel leaves a
process's device unusable, so the tests then go on in a new process. `journal` keeps their results.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import pullback as pb
from tests.backends.cuda import journal

ROOT = Path(__file__).parents[3]


class Stage(NamedTuple):
    arguments: list[str]
    most_seconds: float
    """For one test, with its fixtures and the building of its kernels."""


STAGES = {
    "basic": Stage(
        [
            "tests/backends/cuda/test_tensors.py",
            "tests/backends/cuda/test_fourier.py",
            "tests/backends/cuda/kernels/test_gemm.py",
        ],
        most_seconds=30,
    ),
    "rest": Stage(["tests", "-k", "cuda"], most_seconds=600),
}


def run_stage(stage, path, plugins=()):
    """Runs the tests that the journal at `path` does not hold yet. False if some cannot run."""
    command = [sys.executable, "-m", "pytest", "--quiet", "--no-summary", "-p", journal.__name__]
    command += ["-o", "addopts=--import-mode=importlib", "--continue-on-collection-errors"]
    command += [f"--most-seconds={stage.most_seconds}", *plugins, *stage.arguments]
    while True:
        known = len(journal.read(path))
        environment = os.environ | {journal.VARIABLE: str(path)}
        status = subprocess.run(command, cwd=ROOT, env=environment).returncode
        outcomes = journal.read(path)
        for test in [test for test, outcome in outcomes.items() if outcome == journal.STARTED]:
            print(f"\nFAILED {test}: its process ended with status {status}", flush=True)
            journal.write(path, test, "failed")
        if status in journal.FINISHED and journal.STARTED not in outcomes.values():
            return True
        if len(outcomes) == known:
            return False


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    parser.add_argument("--emulated", action="store_true", help="use the emulation, not a GPU")
    options = parser.parse_args()
    try:
        pb.device("cpu" if options.emulated else "cuda")
    except RuntimeError as error:
        sys.exit(str(error))
    plugins = ["-p", "tests.backends.cuda.emulation"] * options.emulated
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "journal")
        path.touch()
        for name in options.stages:
            if not run_stage(STAGES[name], path, plugins):
                journal.write(path, f"the stage '{name}', which pytest could not run", "failed")
            outcomes = journal.read(path)
            counts = ", ".join(f"{n} {word}" for word, n in Counter(outcomes.values()).items())
            print(f"After the stage '{name}': {counts}", flush=True)
    failures = [test for test, outcome in outcomes.items() if outcome == "failed"]
    print(*(f"FAILED {test}" for test in failures), sep="\n")
    sys.exit(bool(failures) or "passed" not in outcomes.values())


if __name__ == "__main__":
    main()
