"""Each function measures one section of the report, and returns its Markdown by block name."""

import statistics
import subprocess
import sys
from contextlib import contextmanager, nullcontext
from functools import partial

from benchmarks import chart, contest, inputs, sweep
from benchmarks.contest import OURS, PEERS, fastest, lead
from benchmarks.programs import GOALS, PROGRAMS, timing
from benchmarks.report import CHART, duration, ratio, table
from benchmarks.workloads import TRAINING_STEPS, WORKLOADS

_IMPORT_ROUNDS = _START_ROUNDS = 7
_TURNS = 3
"""A shared machine changes speed from moment to moment, so one turn may catch only one side."""
_SLOWEST_SHOWN = 5
_BUSY = "One core busy"
_CONDITIONS = {
    "AVX2 only": {
        "PULLBACK_CPU": "avx2",
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    },
    "One thread": {"PULLBACK_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"},
    _BUSY: {},
}


def _progress(name, timings, peers=PEERS):
    times = ", ".join(f"{who} {duration(each.steady)}" for who, each in timings.items())
    print(f"{ratio(lead(timings, peers))} {name}: {times}", file=sys.stderr, flush=True)


def _label(name):
    return f"{name} (synthetic graph)" if name == "gcn" and not inputs.cora_path() else name


def _chosen(options):
    for name in options.only or WORKLOADS:
        case = WORKLOADS[name].case
        yield name, case._replace(sizes=case.sizes | options.sizes)


def _contestants(options):
    return [name for name in options.contestants if name in PEERS + OURS]


def _cell(timings, contestant, field="steady", show=duration):
    value = getattr(timings.get(contestant), field, None)
    return "" if value is None else show(value)


def workloads(options):
    """The named workloads against every peer, and the memory that training takes."""
    found = {}
    for name, case in _chosen(options):
        found[name] = contest.in_fresh_processes(
            case, _contestants(options), options.device, options.rounds
        )
        _progress(name, found[name])
    if options.write:
        leads = [(_label(name), lead(found[name]), WORKLOADS[name].goal) for name in found]
        chart.draw(leads, CHART)
    training = {name: found[name] for name in TRAINING_STEPS if name in found}
    return {"workloads": _speed(found), "memory": _memory(training)}


def _speed(found):
    rows = [
        [
            _label(name),
            *(_cell(timings, contestant) for contestant in PEERS + OURS),
            f"**{ratio(lead(timings))}**",
            f"{WORKLOADS[name].goal:g}",
            ratio(lead(timings, ["torch"], ["pullback"])),
        ]
        for name, timings in found.items()
    ]
    return table(["Workload", *PEERS, *OURS, "Lead", "Goal", "Eager lead"], rows)


def _memory(found):
    def megabytes(count):
        return f"{count / 1e6:.0f} MB"

    contestants = ["torch", "torch.compile", "jax", *OURS]
    rows = [
        [_label(name), *(_cell(timings, who, "memory", megabytes) for who in contestants)]
        for name, timings in found.items()
    ]
    return table(["Workload", *contestants], rows)


def programs(options):
    """Whole programs against every peer, and their first three calls with an empty cache."""
    ours, rows, leads = "pullback.compile", [], []
    peers = [name for name in timing.PEERS if name in options.contestants]
    for name in options.programs or PROGRAMS:
        timings = timing.compare(name, [*peers, ours], options.sizes, options.rounds)
        _progress(name, timings, peers)
        goal, ahead = GOALS.get(PROGRAMS[name]), lead(timings, peers)
        leads += [ahead] if goal else []
        cells = [_cell(timings, contestant) for contestant in (*timing.PEERS, ours)]
        starts = (
            _cell(timings, ours, "start"),
            duration(fastest(timings, timing.PEERS[:2], "start")[1]),
        )
        rows.append([name, *cells, f"**{ratio(ahead)}**", f"{goal:g}" if goal else "", *starts])
    header = ["Program", *timing.PEERS, ours, "Lead", "Goal", "Start", "JAX's start"]
    mean = statistics.geometric_mean(leads) if leads and all(leads) else 0
    summary = f"The geometric mean over the {len(leads)} with a goal is {ratio(mean)}."
    return {"programs": f"{table(header, rows)}\n\n{summary}"}


def start(options):
    """The first three calls of each training step, compilation included."""
    rows = []
    for name, case in _chosen(options):
        if name in TRAINING_STEPS:
            found = contest.starts(case, ["jax", "pullback.compile"], _START_ROUNDS)
            found |= contest.starts(case, ["torch.compile"], 1)
            theirs, ours = found["jax"][0], found["pullback.compile"]
            cells = map(duration, (*found["torch.compile"], theirs, *ours))
            rows.append([_label(name), *cells, *(f"{time / theirs:.3f}" for time in ours)])
    columns = ["torch.compile", "torch.compile, warm", "jax", "Cold", "Warm"]
    return {"start": table(["Workload", *columns, "Cold / jax", "Warm / jax"], rows)}


def imports(options):
    """The time to import each library, NumPy included, in a fresh interpreter."""
    samples = {name: [] for name in ("numpy", "pullback", "jax", "torch")}
    for name in list(samples) * _IMPORT_ROUNDS:
        code = f"from time import perf_counter as now; t = now(); import {name}; print(now() - t)"
        samples[name].append(float(subprocess.check_output([sys.executable, "-c", code])))
    times = {name: statistics.median(seconds) for name, seconds in samples.items()}
    rows = [[name, duration(time), ratio(time / times["numpy"])] for name, time in times.items()]
    return {"imports": table(["Import", "Time", "Over NumPy's"], rows)}


def shapes(options):
    """The sweep of random shapes, without `torch.compile`, which takes seconds for each."""
    contestants = [name for name in _contestants(options) if name != "torch.compile"]
    found = {family: [] for family in options.families or sweep.FAMILIES}
    with contest.standing_workers(contestants, options.device) as time:
        for family, results in found.items():
            for case in sweep.cases(family, options.cases, options.seed):
                timings = time(case, 0.05, _TURNS)
                _progress(_describe(case), timings)
                if contest.REFERENCE in timings:  # Without it no result can be checked.
                    results.append((case, timings))
    found["all"] = [result for results in found.values() for result in results]
    rows = [[family, *_summary(results)] for family, results in found.items()]
    slowest = sorted(found["all"], key=lambda result: lead(result[1]))[:_SLOWEST_SHOWN]
    losses = [
        [f"`{_describe(case)}`", fastest(timings, PEERS)[0], ratio(lead(timings))]
        for case, timings in slowest
    ]
    return {
        "shapes": table(["Family", "Cases", "Geometric mean", "Least", "Most", "Under 1"], rows),
        "slowest": table(["Case", "Fastest peer", "Lead"], losses),
    }


def _describe(case):
    return f"{case.recipe}({', '.join(f'{key}={value}' for key, value in case.sizes.items())})"


def _summary(results):
    leads = [lead(timings) for _, timings in results]
    mean = statistics.geometric_mean(leads) if all(leads) else 0
    losses = sum(value < 1 for value in leads)
    return [str(len(leads)), ratio(mean), ratio(min(leads)), ratio(max(leads)), str(losses)]


@contextmanager
def _busy_core():
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def conditions(options):
    """The lead over eager PyTorch when both have less of the machine."""
    rows = {name: [_label(name)] for name, _ in _chosen(options)}
    for condition, settings in _CONDITIONS.items():
        rival = _busy_core() if condition == _BUSY else nullcontext()
        with rival, contest.standing_workers(OURS, settings=settings) as time:
            for name, case in _chosen(options):
                timings = time(case, 0.4, _TURNS)
                _progress(f"{name}, {condition}", timings)
                # A median would leave out the calls that waited for a core.
                field = "mean" if condition == _BUSY else "steady"
                rows[name].append(ratio(lead(timings, field=field)))
    return {"conditions": table(["Workload", *_CONDITIONS], rows.values())}


SCRIPTS = ["sizes", "eager", "solvers", "sampling", "imported", "embedding"]
"""Modules of this package that print a report of their own, which the page quotes."""


def _script(name, options):
    command = [sys.executable, "-m", f"benchmarks.{name}"]
    printed = subprocess.check_output(command, cwd=contest.ROOT, text=True).strip("\n")
    return {name: printed if printed.startswith("|") else f"```text\n{printed}\n```"}


SECTIONS = {
    section.__name__: section
    for section in (programs, workloads, start, imports, shapes, conditions)
} | {name: partial(_script, name) for name in SCRIPTS}
