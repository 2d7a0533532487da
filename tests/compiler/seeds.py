"""The command line of the fuzzers here: the seed to stop before, and optionally the first."""

import sys


def check_seeds(check):
    """Calls `check` with each seed and prints those that raise. Returns the exit status."""
    first, failures = int(sys.argv[2]) if len(sys.argv) > 2 else 0, 0
    for seed in range(first, int(sys.argv[1])):
        try:
            check(seed)
        except Exception as error:
            failures += 1
            print(seed, repr(error)[:300], flush=True)
    print(f"{failures} programs differ")
    return int(failures > 0)
