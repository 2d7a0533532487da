"""Times pullback beside PyTorch, JAX, NumPy and SciPy. A lead above 1 means pullback is faster."""

import argparse
import compileall
import json
import os
from importlib.util import find_spec
from pathlib import Path

from benchmarks import report, sweep
from benchmarks.contest import OURS, PEERS
from benchmarks.programs import PROGRAMS
from benchmarks.sections import SECTIONS
from benchmarks.workloads import WORKLOADS


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("sections", nargs="*", help=f"any of {', '.join(SECTIONS)}; by default all")
    add("--write", action="store_true", help="put the results in docs/performance.md")
    add("--only", nargs="+", choices=WORKLOADS, metavar="NAME", help=", ".join(WORKLOADS))
    add("--sizes", type=json.loads, default={}, help='other sizes, such as {"rows": 777}')
    add("--programs", nargs="+", choices=PROGRAMS, metavar="NAME", help=", ".join(PROGRAMS))
    everyone = [*PEERS, "jax.old", *OURS]
    add("--contestants", nargs="+", choices=everyone, default=everyone)
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--rounds", type=int, default=3, help="processes for each workload and contestant")
    add("--data", type=Path, help="a folder with cora.npz; without it gcn has a synthetic graph")
    add("--families", nargs="+", choices=sweep.FAMILIES, help="of the random shapes")
    add("--cases", type=int, default=40, help="random shapes in each family")
    add("--seed", type=int, default=0, help="of the random shapes")
    options = parser.parse_args()
    if unknown := set(options.sections) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}: choose from {', '.join(SECTIONS)}")
    if min(options.rounds, options.cases) < 1:
        parser.error("--rounds and --cases must be at least 1")
    if options.data and not (options.data / "cora.npz").is_file():
        parser.error(f"--data: there is no cora.npz in {options.data}")
    narrowing = ("only", "programs", "sizes", "contestants", "device", "families", "cases", "seed")
    changed = [name for name in narrowing if getattr(options, name) != parser.get_default(name)]
    if options.write and changed:
        parser.error(
            f"--write records whole sections as the page describes them: drop --{changed[0]}"
        )
    return options


def main():
    options = parse_options()
    if options.data:
        os.environ["PULLBACK_CORA"] = str(options.data.resolve() / "cora.npz")
    # The peers were installed with their bytecode. A checkout may lack its own, and would then be
    # parsed during the import and the first calls.
    compileall.compile_dir(find_spec("pullback").submodule_search_locations[0], quiet=1)
    implied = ["workloads"] * bool(options.only) + ["programs"] * bool(options.programs)
    for name in options.sections or implied or SECTIONS:
        blocks = SECTIONS[name](options)
        print(*blocks.values(), sep="\n\n", end="\n\n", flush=True)
        if options.write:
            page = report.PAGE.read_text(encoding="utf-8")
            page = report.fill(page, blocks | {"machine": report.machine()})
            report.PAGE.write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
