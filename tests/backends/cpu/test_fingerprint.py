"""Two kernels must never share a fingerprint."""

from dataclasses import replace

import pytest

from pullback.backends import settings
from pullback.backends.cpu.kernels import transpose
from pullback.backends.cpu.kernels.strided import Access
from pullback.backends.cpu.runtime import fingerprint
from pullback.codegen.targets import AVX2
from pullback.ir import dtypes
from pullback.ir.formula import single


@pytest.fixture(autouse=True)
def sources_are_read_anew(monkeypatch):
    monkeypatch.setattr(settings, "imported_at", float("inf"))
    monkeypatch.setattr(
        fingerprint, "_digest_of_sources", fingerprint._digest_of_sources.__wrapped__
    )


def test_values_that_look_alike_differ():
    values = [0, 0.0, -0.0, False, None, "0", (0,), ((0,),), (0, 0), "0,0", int, "int", (), ""]
    values += [*dtypes.ALL, "float32", *Access, AVX2, replace(AVX2, registers=32)]
    values += [transpose.copy, transpose.suits]
    values += [single("exp", (dtype,), dtype) for dtype in dtypes.FLOAT]
    assert len({fingerprint.of(value) for value in values} - {None}) == len(values)


@pytest.mark.parametrize("value", [lambda: 0, object(), [1], test_values_that_look_alike_differ])
def test_foreign_code_and_unknown_values_have_none(value):
    assert fingerprint.of((1, value)) is None


def test_it_follows_the_sources_and_distrusts_those_edited_since_the_import(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprint, "_FOLDERS", [tmp_path])
    seen = {fingerprint.of(1)}
    for text in ("x = 1", "x = 2"):
        (tmp_path / "kernel.py").write_text(text)
        seen.add(fingerprint.of(1))
    monkeypatch.setattr(settings, "imported_at", 0)
    assert len(seen) == 3
    assert fingerprint.of(1) is None


def test_pythons_with_other_object_headers_share_none(monkeypatch):
    assert f" {object.__basicsize__} bytes" in fingerprint._INTERPRETER
    ours = fingerprint.of(1)
    monkeypatch.setattr(fingerprint, "_INTERPRETER", "a free-threaded build")
    assert fingerprint.of(1) != ours
