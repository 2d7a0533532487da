"""Both ways to LLVM do the same, and the quick one declares what llvmlite itself does."""

import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import llvmlite
import numpy as np
import pytest
from llvmlite.binding import ffi, orcjit

from pullback.backends.cpu.kernels import norm
from pullback.backends.cpu.runtime import jit, llvm, native
from pullback.backends.cpu.runtime.llvm import wrapped
from tests.backends.cpu.kernels.harness import build
from tests.backends.processes import output_of, start

needs_direct = pytest.mark.skipif(llvm.binding() is wrapped, reason="this llvmlite is not checked")
either_way = pytest.mark.parametrize("binding", dict.fromkeys([llvm.binding(), wrapped]))

SCALING = """
    declare i64 @outside(i64)
    define i64 @entry(i64 %x) {
        %given = call i64 @outside(i64 %x)
        %scaled = mul i64 %given, FACTOR
        ret i64 %scaled
    }"""
UNARY = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)
SUCCESSOR = UNARY(lambda x: x + 1)
OUTSIDE = {"outside": ctypes.cast(SUCCESSOR, ctypes.c_void_p).value}


def scaling(binding, factor):
    return binding.generator(*jit.host()[1]).object_code(SCALING.replace("FACTOR", str(factor)))


@either_way
def test_code_from_many_threads_runs_after_its_engine_is_dropped(binding):
    with ThreadPoolExecutor(4) as threads:
        codes = list(threads.map(scaling, [binding] * 12, range(12)))
    engine = binding.engine()
    linked = [engine.link(code, f"scaling{at}", OUTSIDE) for at, code in enumerate(codes)]
    del engine
    gc.collect()
    for factor, (address, unload) in enumerate(linked):
        assert UNARY(address)(9) == 10 * factor
        unload()


@either_way
def test_errors_say_what_is_wrong(binding):
    generator = binding.generator(*jit.host()[1])
    with pytest.raises(RuntimeError, match="expected top-level entity"):
        generator.object_code("nonsense")
    with pytest.raises(RuntimeError, match="Only PHI nodes"):
        generator.object_code("define i64 @entry() { %x = add i64 %x, 1\n ret i64 %x }")
    with pytest.raises(RuntimeError, match="entry"):
        binding.engine().link(scaling(binding, 2), "lacking", {})
    with pytest.raises(RuntimeError, match="nowhere"):
        binding.generator("nowhere", "", "")


@needs_direct
def test_both_see_one_processor_and_make_the_same_code():
    direct, (target, machine) = llvm.binding(), jit.host()
    assert direct.version() == wrapped.version()
    assert direct.host()[:2] == wrapped.host()[:2]
    assert sorted(direct.host()[2]) == sorted(wrapped.host()[2])
    x = np.empty((9, 70), np.float32)
    step = build(norm.forward, [x.copy()], x, eps=0.1, centered=True).steps[0]
    for source in (step.code.generate(target), native.runner_source(target)):
        codes = {each.generator(*machine).object_code(source) for each in (direct, wrapped)}
        assert len(codes) == 1


@needs_direct
def test_declarations_have_the_sizes_of_llvmlites_own():
    from pullback.backends.cpu.runtime.llvm import library

    def sizes(kinds):
        return [ctypes.sizeof(kind) for kind in kinds or ()]

    functions = [each for each in vars(library).values() if isinstance(each, ctypes._CFuncPtr)]
    assert len(functions) > 30
    for function in functions:
        theirs = getattr(ffi.lib, function.__name__)
        if function.__name__ != "LLVMPY_DisposeString":  # llvmlite does not declare it.
            assert sizes(function.argtypes) == sizes(theirs.argtypes), function.__name__
    pairs = (library.Element, orcjit._LinkElement), (library.Symbol, orcjit._SymbolAddress)
    for ours, theirs in pairs:
        assert [kind for _, kind in ours._fields_] == [kind for _, kind in theirs._fields_]


@pytest.mark.parametrize("version", ["0.51.0", "0.500.0", "0.50.0rc1", "0.50.0.dev0+5", "unknown"])
def test_other_releases_go_through_the_public_interface(monkeypatch, version):
    monkeypatch.setattr(llvmlite, "__version__", version)
    assert llvm.binding.__wrapped__() is wrapped


@pytest.mark.parametrize(
    "change", ["sys.modules['llvmlite'] = None", "llvmlite.__version__ = '0.43.0'"]
)
def test_without_a_usable_llvmlite_the_twins_do_the_work(change):
    code = f"""
        import sys, llvmlite, pullback as pb
        {change}
        print(pb.compile(lambda x: (x * 2).sum())(pb.ones(1 << 16)).item())
    """
    assert output_of(start(code)) == "131072.0"


@needs_direct
@pytest.mark.parametrize("is_checked", [True, False])
def test_a_process_compiles_and_runs_either_way(tmp_path, is_checked):
    code = f"""
        import sys, llvmlite, numpy as np, pullback as pb
        llvmlite.__version__ += {"" if is_checked else "+local"!r}
        total = pb.compile(lambda x: (x * x).sum())(pb.tensor(np.full(1 << 17, 2.0)))
        print(total.item(), "llvmlite.binding" in sys.modules)
    """
    process = start(code, PULLBACK_CACHE_DIR=tmp_path, PULLBACK_KERNELS="auto")
    assert output_of(process) == f"{4.0 * 2**17} {not is_checked}"
