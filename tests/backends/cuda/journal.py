"""The pytest plugin of `stages`. It writes each result down at once, since the process may die.

It leaves out the tests that have a result already, and skips those that need a missing package.
"""

import faulthandler
import json
import os
import re
import sys
from pathlib import Path

import pytest

import pullback as pb

VARIABLE = "PULLBACK_TEST_JOURNAL"
STARTED = "started"
FINISHED = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
_UNCOLLECTED = pytest.StashKey()
_MISSING = re.compile(
    r"ModuleNotFoundError: No module named '(?!pullback|tests|cupy|cuda)(\w+)'"
    r"|Unsupported: (llvmlite) "
)


def read(path):
    """The last outcome of each test."""
    return dict(map(json.loads, Path(path).read_text().splitlines()))


def write(path, test, outcome):
    with open(path, "a") as file:
        print(json.dumps([test, outcome]), file=file)


def pytest_addoption(parser):
    parser.addoption(
        "--most-seconds",
        type=float,
        help="for one test, whose process then ends: a kernel that hangs cannot be interrupted",
    )


def _skip_without_package(report):
    """Returns the outcome to note."""
    if report.failed and (found := _MISSING.search(report.longreprtext)):
        package = found[1] or found[2]
        report.outcome, report.longrepr = "skipped", (report.nodeid, 0, f"needs {package}")
        return f"skipped without {package}"
    return report.outcome


def _note(report, outcome):
    write(os.environ[VARIABLE], report.nodeid, outcome)
    if report.failed:
        print(f"\nFAILED {report.nodeid}\n{report.longreprtext}", flush=True)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.failed:
        outcome = _skip_without_package(report)
        # The module would stay half made for the next one that imports it.
        sys.modules.pop(report.nodeid.removesuffix(".py").replace("/", "."), None)
        collector.config.stash.setdefault(_UNCOLLECTED, []).append((report, outcome))
    return report


def pytest_collection_modifyitems(config, items):
    done = read(os.environ[VARIABLE])
    items[:] = [item for item in items if item.nodeid not in done]
    for report, outcome in config.stash.get(_UNCOLLECTED, []):
        if report.nodeid not in done:
            _note(report, outcome)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    outcome = _skip_without_package(report)
    if not report.passed and not hasattr(item, "outcome"):
        item.outcome = outcome
    if report.failed:
        item.outcome = outcome
        _note(report, outcome)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    write(os.environ[VARIABLE], item.nodeid, STARTED)
    most_seconds = item.config.getoption("--most-seconds")
    faulthandler.dump_traceback_later(most_seconds, exit=True, file=sys.__stderr__)
    result = yield
    outcome, is_lost = getattr(item, "outcome", "passed"), False
    try:
        pb.synchronize()
    except Exception as error:
        outcome, is_lost = "failed", True
        print(f"\nFAILED {item.nodeid}: the device is lost: {error}", flush=True)
    faulthandler.cancel_dump_traceback_later()
    write(os.environ[VARIABLE], item.nodeid, outcome)
    if is_lost:
        pytest.exit("going on in a new process")
    return result
