"""Times one program in a process for each contestant. A result unlike JAX's earns no time.

`jax.old` is JAX 0.4.31, the last release that compiled a whole program into one function on the
CPU, and often the fastest. `OLD_JAX` names the Python of an environment that has it.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import devices
from benchmarks.contest import ROOT, Timing, best_turns
from benchmarks.programs import PROGRAMS, libraries
from benchmarks.worker import timed

REFERENCE = "jax"
PEERS = [REFERENCE, "jax.old", "torch", "torch.compile"]
_MOST_SECONDS = 180


def leaves(tree):
    is_branch = isinstance(tree, tuple | list)
    return [leaf for each in tree for leaf in leaves(each)] if is_branch else [tree]


def measure(name, contestant, sizes, results_path, device):
    library, _, mode = contestant.partition(".")
    lib = getattr(libraries, f"with_{library}")(bool(mode), devices.opened(library, device))
    function, *arrays = PROGRAMS[name](lib, **sizes)
    function, arguments = lib.compile(function), list(map(lib.array, arrays))
    timing, opening = timed(lambda: lib.wait(function(*arguments)), None, 0.6)
    np.savez(results_path, *map(lib.to_numpy, leaves(opening[-1])))
    return timing


def agree(right_path, path):
    def close(right, got):
        tolerance = 1e-7 if right.dtype == np.float64 else 1e-3
        is_near = np.abs(right - got).max() <= tolerance * np.abs(right).max()
        return right.dtype == got.dtype and is_near

    with np.load(right_path) as right, np.load(path) as got:
        return right.files == got.files and all(close(right[key], got[key]) for key in right.files)


def _turn(name, contestant, sizes, folder, device, reference):
    python = os.environ.get("OLD_JAX") if contestant == "jax.old" else sys.executable
    if python is None:
        print(f"{name}: OLD_JAX is not set, so the lead may be overstated", file=sys.stderr)
        return None
    cache, path = str(folder / contestant), folder / f"{contestant}.npz"
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
    environment |= {"PULLBACK_CACHE_DIR": cache, "TORCHINDUCTOR_CACHE_DIR": cache}
    command = [python, "-m", __name__, json.dumps([name, contestant, sizes, str(path), device])]
    try:
        child = subprocess.run(
            command,
            cwd=ROOT,
            env=environment,
            capture_output=True,
            text=True,
            timeout=_MOST_SECONDS,
        )
    except subprocess.TimeoutExpired:
        problem = f"took over {_MOST_SECONDS} s"
    else:
        if not child.returncode and agree(folder / f"{reference}.npz", path):
            return Timing(**json.loads(child.stdout.splitlines()[-1]))
        problem = (
            child.stderr.strip().rpartition("\n")[2]
            if child.returncode
            else f"differs from {reference}"
        )
    print(f"{name}: {contestant}: {problem[:120]}", file=sys.stderr)
    return None


def compare(name, contestants, sizes, rounds, device="cpu", reference=REFERENCE):
    """Each contestant's best turn. Its start is that of the first, whose cache was empty.

    A `reference` that is no contestant runs on the CPU.
    """
    found = {contestant: [] for contestant in [reference, *contestants]}
    with tempfile.TemporaryDirectory() as folder:
        for contestant in list(found) * rounds:
            if None not in found[contestant]:
                place = device if contestant in contestants else "cpu"
                turn = _turn(name, contestant, sizes, Path(folder), place, reference)
                found[contestant].append(turn)
    return best_turns(found)


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
