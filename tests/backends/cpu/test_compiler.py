"""Kernels for every processor and system: they compile, need no runtime, and AVX2's run here."""

import re

import numpy as np
import pytest

from pullback.backends import portable
from pullback.backends.cpu.runtime import compiler, jit
from pullback.codegen.targets import TARGETS
from pullback.ir import dtypes
from pullback.ir.dtypes import bfloat16, float16, float32, float64, int64
from pullback.ir.formula import Formula, Instruction
from tests.backends.cpu.kernels.harness import build
from tests.backends.processes import output_of, start

SYSTEMS = [
    ("avx2", "x86_64-unknown-linux-gnu"),
    ("avx2", "x86_64-pc-windows-msvc"),
    ("avx512", "x86_64-unknown-linux-gnu"),
    ("neon", "aarch64-unknown-linux-gnu"),
    ("neon", "arm64-apple-darwin"),
]


def tempting_formula():
    """The operations that LLVM is most apt to hand to a compiler runtime or the C library."""
    inputs = (float16, bfloat16, float32, float64, int64, dtypes.uint64)
    steps = [Instruction("cast", to, (at,)) for at in range(len(inputs)) for to in inputs]
    steps += [Instruction(name, float32, (2,)) for name in ("round", "floor", "sqrt", "exp", "log")]
    steps += [Instruction("floor_divide", int64, (4, 4))]
    return Formula(inputs, tuple(steps), tuple(range(len(inputs), len(inputs) + len(steps))))


def called_by(source, machine):
    assembly = compiler.assembly(source, machine)
    # On Windows a call goes through a register, which takes the function's whole address.
    mentions = r"^\s+(?:callq\s+|bl\s+|movabsq\s+\$)_?([a-zA-Z_]\w*)"
    return set(re.findall(mentions, assembly, re.MULTILINE))


@pytest.mark.parametrize(("name", "triple"), SYSTEMS)
def test_no_kernel_calls_a_compiler_runtime(name, triple):
    target, formula = TARGETS[name], tempting_formula()
    arrays = [np.empty(99, dtype) for dtype in formula.dtypes]
    count = len(formula.inputs)
    program = build(portable.fused, arrays[count:], *arrays[:count], formula=formula, target=target)
    source = program.steps[0].code.generate(target)
    assert called_by(source, compiler.baseline(target, triple)) == set()


@pytest.mark.parametrize(("name", "triple"), SYSTEMS[1::3])
def test_the_check_sees_a_call(name, triple):
    source = """define double @entry(double %x) {
        %rest = frem double %x, 3.0
        %result = fneg double %rest
        ret double %result
    }"""
    assert called_by(source, compiler.baseline(TARGETS[name], triple)) == {"fmod"}


def test_bad_ir_is_an_error_and_the_next_kernel_compiles():
    machine = jit.host()[1]
    with pytest.raises(RuntimeError):
        compiler.object_code("define i64 @entry() { ret i32 0 }", machine)
    assert b"entry" in compiler.object_code("define i64 @entry() { ret i64 0 }", machine)


@pytest.mark.skipif(jit.host()[0].name != "avx512", reason="the suite itself runs the other sets")
def test_avx2_code_on_an_avx512_machine():
    code = """
        import sys, pytest
        from pullback.backends.cpu.runtime import jit
        assert jit.host()[1].cpu == "x86-64-v3"
        files = ["codegen", "backends/cpu/kernels/test_elementwise.py"]
        files += ["backends/cpu/kernels/test_indexing.py"]
        sys.exit(pytest.main(["-qx", "-pno:cacheprovider", *(f"tests/{f}" for f in files)]))
    """
    assert " passed" in output_of(start(code, PULLBACK_CPU="avx2", PULLBACK_GUARD="after"))


def test_code_for_windows_reaches_its_constants_at_any_distance():
    source = "define double @entry(double %x) { %y = fmul double %x, 3.0\n ret double %y }"
    linux, windows = (
        compiler.assembly(source, compiler.baseline(TARGETS[name], triple))
        for name, triple in SYSTEMS[:2]
    )
    assert "(%rip)" in linux
    assert "(%rip)" not in windows
