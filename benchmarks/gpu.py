"""Times pullback on a GPU, beside PyTorch and JAX if they are there: `python -m benchmarks.gpu`.

Each lead stands next to the project's goal for an H100. Float32 products use no TF32 on any side.
Results are checked against a peer's, or without one against our own on the CPU.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from time import perf_counter

import numpy as np

import pullback as pb
from benchmarks import contest, devices
from benchmarks.contest import OURS, Worker, fastest, lead
from benchmarks.programs import GOALS as PROGRAMS
from benchmarks.programs import timing
from benchmarks.report import duration, ratio, table
from benchmarks.workloads import WORKLOADS, Case

ROWS = 32_768
WIDTHS = (512, 1024, 2048, 4096, 8192)
_HALF = {"dtype": "float16"}
_LEVEL = {"torch": 0.95}
GOALS = {
    "matmul 4096 half": (Case("matmul", dict.fromkeys("mkn", 4096) | _HALF), _LEVEL),
    "attention 2048 half grad": (
        Case("attention", {"batch": 4, "heads": 16, "length": 2048, "width": 64} | _HALF),
        _LEVEL,
    ),
    "convolution 3x3 grad": (
        Case("convolution_grad", {"batch": 64, "side": 58, "channels": 128}),
        _LEVEL,
    ),
    "sparse grad, 1M rows": (
        Case("sparse_grad", {"size": 10**6, "per_row": 20, "width": 64}),
        {"torch": 1.5},
    ),
    "sparse batch grad": (WORKLOADS["sparse batch grad"].case, {"torch": 1.5}),
    "mlp small": (WORKLOADS["mlp small"].case, {"torch": 3, "jax": 1}),
    "gcn": (WORKLOADS["gcn"].case, {"torch": 3, "jax": 1}),
    "gpt": (WORKLOADS["gpt"].case, {"torch.compile": 1}),
}

REHEARSAL = {
    **dict.fromkeys(("batch", "heads"), 2),
    **dict.fromkeys(("layers", "hidden"), 1),
    **dict.fromkeys(("steps", "rounds", "per_row"), 3),
    **dict.fromkeys(("m", "k", "n", "side", "channels", "time", "samples"), 8),
    **dict.fromkeys(("size", "length", "width", "count", "points", "nodes", "rows"), 32),
    **dict.fromkeys(("cells", "edges"), 64),
}
"""The most that each size may be on the emulation, which is thousands of times slower."""

_SEES_A_GPU = {"torch": "assert torch.cuda.is_available()", "jax": "jax.devices('cuda')"}
_JAX_SETTINGS = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "JAX_DEFAULT_MATMUL_PRECISION": "highest",
}


def usable_peers(device):
    """The libraries that can run on `device`. Each is asked in a process of its own."""

    def works(library):
        code = f"import {library}; {_SEES_A_GPU[library] if device == 'cuda' else ''}"
        return subprocess.run([sys.executable, "-c", code], capture_output=True).returncode == 0

    return set(filter(works, _SEES_A_GPU))


def _sized(sizes, device):
    if device != "emulated":
        return sizes
    return {name: min(x, REHEARSAL[name]) if name in REHEARSAL else x for name, x in sizes.items()}


def _among(contestants, libraries):
    return [name for name in contestants if name.partition(".")[0] in libraries]


def _time(timings, contestants, otherwise=""):
    seconds = fastest(timings, contestants)[1]
    return duration(seconds) if seconds < math.inf else otherwise


def _lead(timings, peers, ours=OURS):
    found = lead(timings, peers, ours)
    return "" if math.isnan(found) else ratio(found)


def seconds_each(work, calls=10):
    """The median of seven rounds of calls, each from an idle device to an idle device."""
    samples = []
    for _ in range(7):
        pb.synchronize()
        start = perf_counter()
        for _ in range(calls):
            work()
        pb.synchronize()
        samples.append((perf_counter() - start) / calls)
    return statistics.median(samples)


def _passes(layer_norm, x, weight, bias, upstream):
    """The forward pass, and both passes, in either library."""
    leaves = [each.detach().requires_grad_() for each in (x, weight, bias)]

    def both_ways():
        for leaf in leaves:
            leaf.grad = None
        result = layer_norm(leaves[0], weight.shape, *leaves[1:])
        result.backward(upstream)
        return [result.detach(), *(leaf.grad for leaf in leaves)]

    return lambda: [layer_norm(x, weight.shape, weight, bias)], both_ways


def _layer_norm_in_steps(x, shape, weight, bias):
    centred = x - x.mean(-1, keepdims=True)
    return centred / pb.sqrt(pb.square(centred).mean(-1, keepdims=True) + 1e-5) * weight + bias


def _is_right(results, operands):
    exact = _passes(_layer_norm_in_steps, *(each.astype(pb.float32) for each in operands))[1]()
    tolerance = 5e-3 if operands[0].dtype == pb.float16 else 2e-4
    pairs = zip(results, exact, strict=True)
    return all(abs(got - right).max() <= tolerance * abs(right).max() for got, right in pairs)


def layer_norm_row(rows, width, dtype, has_torch):
    """Both libraries read the same memory, since arrays this large are slow to make on the host."""
    shapes = (rows, width), (width,), (width,), (rows, width)
    operands = [pb.random.normal(shape, dtype=dtype, device="cuda") for shape in shapes]
    ours, theirs = _passes(pb.nn.layer_norm, *operands), (None, None)
    cells = [f"{width} {np.dtype(dtype)}"]
    if not _is_right(ours[1](), operands):
        return [*cells, "failed", *[""] * 5]
    if has_torch:
        import torch

        theirs = _passes(torch.nn.functional.layer_norm, *map(torch.from_dlpack, operands))
    backend = pb.device("cuda").backend
    source, target = (backend.empty(shapes[0], np.dtype(dtype)) for _ in range(2))
    per_array = seconds_each(lambda: backend.xp.copyto(target, source)) / 2
    # The forward pass reads one array and writes one. The backward one reads two and writes one.
    for own, peer, arrays in zip(ours, theirs, (2, 5), strict=True):
        seconds = seconds_each(own)
        ahead = ratio(seconds_each(peer) / seconds) if peer else ""
        cells += [duration(seconds), f"{arrays * per_array / seconds:.0%}", ahead]
    return cells


def layer_norms(device, libraries):
    rows, widths = (ROWS, WIDTHS) if device == "cuda" else (REHEARSAL["rows"], WIDTHS[:1])
    has_torch = device == "cuda" and "torch" in libraries
    devices.opened("pullback", device)
    against = ["Of copy (goal 80%)", "Lead (goal 1.2)"]
    cases = [(width, dtype) for dtype in (pb.float16, pb.float32) for width in widths]
    found = [layer_norm_row(rows, *case, has_torch) for case in cases]
    return [f"Layer norm, {rows:,} rows", "Forward", *against, "Both", *against], found


def _contest(case, peers, device, has_torch):
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        contestants = dict.fromkeys([*[contest.REFERENCE] * has_torch, *peers, *OURS])
        if not has_torch:
            with Worker("pullback", folder, is_reference=True) as reference:
                reference.time(case, seconds=0)
        workers = [stack.enter_context(Worker(name, folder, device)) for name in contestants]
        return contest.best_turns({x.contestant: [x.time(case, seconds=0.6)] for x in workers})


def workloads(device, libraries):
    rows = []
    for name, (case, goals) in GOALS.items():
        case = case._replace(sizes=_sized(case.sizes, device))
        timings = _contest(case, _among(goals, libraries), device, "torch" in libraries)
        ours = [_time(timings, [each], "failed") for each in OURS]
        for peer, goal in goals.items():
            rows.append(
                [name, peer, _time(timings, [peer]), *ours, _lead(timings, [peer]), f"{goal:g}"]
            )
    return ["Workload", "Peer", "Its time", *OURS, "Lead", "Goal"], rows


def programs(device, libraries):
    peers, ours = _among(["jax", "torch", "torch.compile"], libraries), ["pullback.compile"]
    reference = "jax" if "jax" in libraries else "pullback"
    rows = []
    for program in PROGRAMS:
        names = program.__code__.co_varnames[1 : program.__code__.co_argcount]
        sizes = _sized(dict(zip(names, program.__defaults__, strict=True)), device)
        timings = timing.compare(program.__name__, peers + ours, sizes, 1, device, reference)
        cells = [_time(timings, [peer]) for peer in peers]
        rows.append(
            [program.__name__, *cells, _time(timings, ours, "failed"), _lead(timings, peers, ours)]
        )
    return ["Program", *peers, *ours, "Lead"], rows


SECTIONS = {section.__name__: section for section in (workloads, programs, layer_norms)}
"""The last runs in this process, where it would hold on to memory that the others need."""


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--emulated", action="store_true", help="rehearse with small sizes")
    options = parser.parse_args()
    device = "emulated" if options.emulated else "cuda"
    try:
        pb.device("cpu" if options.emulated else "cuda")
    except RuntimeError as error:
        sys.exit(str(error))
    os.environ.update(_JAX_SETTINGS)
    libraries, has_failed = usable_peers(device), False
    if options.emulated:
        print("On the emulation, with small sizes. These times say nothing about a GPU.")
    print(f"Peers: {', '.join(sorted(libraries)) or 'none'}")
    for name in filter(options.only.__contains__, SECTIONS):
        header, rows = SECTIONS[name](device, libraries)
        print(f"\n{table(header, rows)}", flush=True)
        has_failed |= any("failed" in row for row in rows)
    sys.exit(has_failed)


if __name__ == "__main__":
    main()
