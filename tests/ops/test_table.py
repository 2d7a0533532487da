"""Every check that follows from a row of the table.

A kernel takes milliseconds to compile, so kernels and plans get each row's first sample in two
dtypes. With PULLBACK_TABLE=full they get every sample in every dtype.
"""

import importlib
import os
import pkgutil
import zlib
from functools import partial

import numpy as np
import pytest

import pullback as pb
from pullback.core.calls import Call, use_kernels
from pullback.core.primitive import PRIMITIVES
from pullback.ir.dtypes import INEXACT
from tests.ops import checks
from tests.ops.checks import assert_close, assert_matches_reference, dtypes_of, tensors
from tests.ops.rows import grown_samples
from tests.ops.table import all_rows

ROWS = all_rows()
DOUBLE = [pb.float64, pb.complex128]
IS_FULL = os.environ.get("PULLBACK_TABLE") == "full"


def for_rows(condition=lambda row: True):
    return pytest.mark.parametrize("row", list(filter(condition, ROWS)), ids=lambda row: row.name)


def is_differentiable(row):
    return row.order and dtypes_of(row, DOUBLE)


@pytest.fixture(autouse=True)
def _on_twins():
    with use_kernels("twin"):
        yield


@for_rows()
def test_values_and_dtypes(row, device):
    for dtype in dtypes_of(row):
        for sample in row.samples:
            arrays = row.arrays(sample, dtype)
            assert_matches_reference(row, row.function(*tensors(arrays, device)), arrays, dtype)
        arrays = [checks.scattered(array) for array in row.arrays(row.samples[0], dtype)]
        assert_matches_reference(row, row.function(*tensors(arrays, device)), arrays, dtype)


@for_rows(is_differentiable)
def test_gradients_against_differences(row):
    for dtype in dtypes_of(row, DOUBLE):
        for at, sample in enumerate(row.samples):
            function, varying = checks.of_inexact(row, tensors(row.arrays(sample, dtype)))
            pb.testing.check_grads(function, varying, order=row.order if IS_FULL or not at else 1)


@for_rows(is_differentiable)
def test_narrow_gradients_against_double_ones(row, device):
    for dtype in dtypes_of(row, [pb.float32, pb.complex64, pb.float16, pb.bfloat16]):
        arrays = row.arrays(row.samples[0], dtype)
        _, narrow = checks.values_and_gradients(row, *tensors(arrays, device))
        _, wide = checks.values_and_gradients(row, *tensors(map(checks.widened, arrays)))
        assert [g.dtype for g in narrow] == [x.dtype for x in arrays if x.dtype in INEXACT]
        assert_close(narrow, wide, dtype, 4 * row.slack)


@for_rows(is_differentiable)
def test_forward_mode_against_differences(row):
    for dtype in dtypes_of(row, DOUBLE):
        for sample in row.samples:
            function, varying = checks.of_inexact(row, tensors(row.arrays(sample, dtype)))
            tangents = [checks.uneven(x) for x in varying]
            after, before = (
                function(*(x + step * v for x, v in zip(varying, tangents, strict=True)))
                for step in (1e-6, -1e-6)
            )
            _, pushed = pb.jvp(function, tuple(varying), tuple(tangents))
            for got, high, low in zip(pushed, after, before, strict=True):
                slope = pb.where(high == low, 0, high - low).numpy() / 2e-6
                np.testing.assert_allclose(got.numpy(), slope, rtol=1e-5, atol=1e-6, strict=True)


@for_rows(lambda row: row.traces and row.batches and row.samples[0])
def test_vmap_against_a_loop(row):
    function = partial(checks.values_and_gradients, row)
    for dtype in dtypes_of(row, DOUBLE) or dtypes_of(row)[:1]:
        for sample in row.samples if IS_FULL else row.samples[:2]:
            draws = [tensors(row.arrays(sample, dtype, seed)) for seed in range(3)]
            count = len(sample)
            for mapped in {tuple(range(count)), *((at,) for at in range(count))}:
                calls = [
                    [draw[at] if at in mapped else draws[0][at] for at in range(count)]
                    for draw in draws
                ]
                looped = zip(*(checks.leaves(function(*call)) for call in calls), strict=True)
                operands = [
                    pb.stack(column) if at in mapped else column[0]
                    for at, column in enumerate(zip(*calls, strict=True))
                ]
                in_axes = tuple(0 if at in mapped else None for at in range(count))
                expected = [np.stack([y.numpy() for y in column]) for column in looped]
                assert_close(pb.vmap(function, in_axes)(*operands), expected, dtype, row.slack)


def compiled_cases(row, count):
    """The dtypes and operands to compile for. The second dtype differs from row to row."""
    first, *others = dtypes_of(row)
    if IS_FULL:
        return [(dtype, row.arrays(s, dtype)) for dtype in dtypes_of(row) for s in row.samples]
    chosen = [first, others[zlib.crc32(row.name.encode()) % len(others)]] if others else [first]
    return [(dtype, row.arrays(row.samples[0], dtype)) for dtype in chosen[:count]]


def assert_agrees_with_twins(row, run, arrays, dtype, device):
    _, expected = checks.values_and_gradients(row, *tensors(arrays))
    with use_kernels("native"):
        results, gradients = run(*tensors(arrays, device))
    assert_matches_reference(row, results, arrays, dtype)
    assert_close(gradients, expected, dtype, 4 * row.slack)


@for_rows()
@pytest.mark.usefixtures("guard_pages")
def test_kernels(row, device):
    run = partial(checks.values_and_gradients, row)
    for at, (dtype, arrays) in enumerate(compiled_cases(row, 2)):
        laid = [checks.scattered(array) for array in arrays] if at % 2 else arrays
        assert_agrees_with_twins(row, run, laid, dtype, device)


@for_rows(lambda row: row.traces)
@pytest.mark.usefixtures("guard_pages")
def test_plans(row, device):
    for dtype, arrays in compiled_cases(row, 1):
        run = pb.compile(partial(checks.values_and_gradients, row))
        assert_agrees_with_twins(row, run, arrays, dtype, device)


@for_rows(lambda row: row.traces)
def test_recordings_with_symbols(row):
    """One recording meets the first sample, and then that with each of its sizes made larger."""
    function = partial(checks.values_and_gradients, row, seed=checks.uneven_for_any_size)
    compiled, dtype, sample = pb.compile(function, dynamic=True), dtypes_of(row)[0], row.samples[0]
    with use_kernels("native" if IS_FULL else "twin"):
        compiled(*tensors(row.arrays(sample, dtype)))
        assert "with a symbol for a size" not in compiled.explain()
        for grown in list(grown_samples(sample))[: None if IS_FULL else 2]:
            try:
                operands = tensors(row.arrays(grown, dtype))
                expected = function(*operands)
            except (ValueError, IndexError):
                continue
            assert_close(compiled(*operands), expected, dtype, 4 * row.slack)


@for_rows(lambda row: not row.traces)
def test_what_reads_values_is_refused_by_compile(row):
    with pytest.raises(pb.CompileError):
        pb.compile(row.function)(*tensors(row.arrays(row.samples[0], dtypes_of(row)[0])))


def test_names_are_distinct():
    names = [row.name for row in ROWS]
    assert [name for name in names if names.count(name) > 1] == []


def test_every_primitive_has_a_row(monkeypatch):
    pytest.importorskip("torch", reason="it imports every module")
    for module in pkgutil.walk_packages(pb.__path__, "pullback."):
        if module.name.split(".")[1] not in ("backends", "kernels", "__main__"):
            importlib.import_module(module.name)
    seen = set()
    bind = Call.__init__

    def noting(call, primitive, *arguments):
        seen.add(primitive.name)
        bind(call, primitive, *arguments)

    monkeypatch.setattr(Call, "__init__", noting)
    for row in ROWS:
        for dtype in dtypes_of(row)[:2]:
            checks.values_and_gradients(row, *tensors(row.arrays(row.samples[0], dtype)))
    # These exist only where a size is a symbol.
    sized = lambda x: pb.linspace(0, 1, x.size) * x.size + pb.tensor(x.shape)  # noqa: E731
    pb.compile(sized, dynamic=True)(pb.ones(3))
    assert not (missing := PRIMITIVES.keys() - seen), f"add rows for {sorted(missing)}"
