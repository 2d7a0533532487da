"""Times this checkout beside another one, such as the last release, to find what got slower.

    git worktree add ../release <commit>
    python -m benchmarks.beside ../release

Each figure is our time over the other's, so below 1 is faster. The two take many short turns.
"""

import argparse
import compileall
import shutil
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from benchmarks.contest import OURS, ROOT, Worker
from benchmarks.report import duration, ratio, table
from benchmarks.workloads import TRAINING_STEPS, WORKLOADS


def worker(contestant, checkout, folder):
    return Worker(contestant, folder, settings={"PYTHONPATH": str(checkout / "src")})


def steady(case, contestant, checkouts, turns):
    """The best turn of each checkout."""
    with ExitStack() as stack:
        folders = [stack.enter_context(tempfile.TemporaryDirectory()) for _ in checkouts]
        workers = [
            stack.enter_context(worker(contestant, *pair))
            for pair in zip(checkouts, folders, strict=True)
        ]
        times = [[each.unchecked(case, 0.1).steady for each in workers] for _ in range(turns)]
    return [min(column) for column in zip(*times, strict=True)]


def starts(case, checkouts, turns):
    """The quickest first three calls of each checkout: with an empty cache, and with a full one."""
    cold, warm = [[] for _ in checkouts], [[] for _ in checkouts]
    for at, checkout in list(enumerate(checkouts)) * turns:
        folder = tempfile.mkdtemp()
        for times in (cold, warm):
            with worker("pullback.compile", checkout, folder) as fresh:
                times[at].append(fresh.unchecked(case, 0).start)
        shutil.rmtree(folder)
    return list(map(min, cold)), list(map(min, warm))


def cell(times):
    theirs, ours = times
    return f"{ratio(ours / theirs)} ({duration(ours)})"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("other", type=Path, help="the root of the other checkout")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--turns", type=int, default=7)
    options = parser.parse_args()
    checkouts = [options.other.resolve(), ROOT]
    for checkout in checkouts:
        compileall.compile_dir(checkout / "src", quiet=1)
    rows = []
    for name in options.only:
        case = WORKLOADS[name].case
        found = [steady(case, contestant, checkouts, options.turns) for contestant in OURS]
        found += starts(case, checkouts, options.turns) if name in TRAINING_STEPS else []
        rows.append([name, *map(cell, found), "", ""][:5])
        print(*rows[-1], file=sys.stderr, flush=True)
    print(table(["Workload", "Eager", "Compiled", "Cold start", "Warm start"], rows))


if __name__ == "__main__":
    main()
