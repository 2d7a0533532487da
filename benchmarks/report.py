"""Markdown for the measurements, and their places in `docs/performance.md`."""

import math
import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

from benchmarks.contest import ROOT

PAGE = ROOT / "docs" / "performance.md"
CHART = ROOT / "docs" / "performance.svg"


def duration(seconds):
    """Three significant digits, or nothing for NaN."""
    if math.isnan(seconds):
        return ""
    seconds = float(f"{seconds:.3g}")
    unit, name = (1, "s") if seconds >= 1 else (1e-3, "ms") if seconds >= 1e-3 else (1e-6, "µs")
    return f"{seconds / unit:.3g} {name}"


def ratio(value):
    return "" if math.isnan(value) else f"{value:.2f}"


def table(header, rows):
    """A table whose first column is on the left and whose others are on the right."""
    rows = [header, *rows]
    first, *others = (max(3, *map(len, column)) for column in zip(*rows, strict=True))
    rows.insert(1, ["-" * first, *("-" * (width - 1) + ":" for width in others)])
    lines = ([row[0].ljust(first), *map(str.rjust, row[1:], others)] for row in rows)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def machine():
    """The hardware and the versions, in a sentence."""
    listing = Path("/proc/cpuinfo")
    text = listing.read_text() if listing.exists() else ""
    named = re.search(r"model name\s*: (.+)", text)
    processor = named[1] if named else platform.processor() or platform.machine()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    vectors = " with AVX-512" if "avx512f" in text else ""
    packages = ", ".join(f"{name} {version(name)}" for name in ("torch", "jax", "numpy", "scipy"))
    return (
        f"Measured on {cores} cores of {processor}{vectors}, under {platform.system()} and\n"
        f"Python {platform.python_version()}, against {packages}."
    )


def fill(page, blocks):
    """The text `page`, with each block between its marks `<!-- name -->` and `<!-- end -->`."""
    for name, block in blocks.items():
        before, opening, rest = page.partition(f"<!-- {name} -->")
        _, closing, after = rest.partition("<!-- end -->")
        if not closing:
            raise ValueError(f"the page has no place for the block {name!r}")
        page = f"{before}{opening}\n\n{block}\n\n{closing}{after}"
    return page
