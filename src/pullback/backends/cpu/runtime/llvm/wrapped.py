"""Compiling for any processor, and linking, through `llvmlite.binding`."""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

import llvmlite.binding as llvm
from llvmlite.binding import ffi

from pullback.backends.cpu.runtime.llvm import USES_JITLINK, addressing

llvm.initialize_all_targets()
llvm.initialize_all_asmprinters()


def version() -> tuple[int, ...]:
    return tuple(llvm.llvm_version_info)


def host() -> tuple[str, str, list[str]]:
    features = filter(None, llvm.get_host_cpu_features().flatten().split(","))
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), list(features)


class Generator:
    def __init__(self, triple: str, cpu: str, features: str) -> None:
        self._triple, relocation, code_model = addressing(triple)
        self._machine = llvm.Target.from_triple(self._triple).create_target_machine(
            cpu, features, opt=2, reloc=relocation, codemodel=code_model, jit=True
        )

    def object_code(self, source: str) -> bytes:
        # llvmlite holds one lock around every call. Emitting takes most of the time and needs none,
        # since it has a context and a machine to itself, so it calls the function behind the lock.
        emit = getattr(ffi.lib.LLVMPY_TargetMachineEmitToMemory, "_cfn", None)
        with self._optimized(source) as module:
            if emit is None:
                return bytes(self._machine.emit_object(module))
            with ffi.OutputString() as error:
                if not (buffer := emit(self._machine, module, 1, error)):
                    raise RuntimeError(str(error))
        try:
            start = ffi.lib.LLVMPY_GetBufferStart(buffer)
            return ctypes.string_at(start, ffi.lib.LLVMPY_GetBufferSize(buffer))
        finally:
            ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)

    def assembly(self, source: str) -> str:
        with self._optimized(source) as module:
            return str(self._machine.emit_assembly(module))

    @contextmanager
    def _optimized(self, source: str) -> Iterator[Any]:
        with (
            llvm.create_context() as context,
            llvm.parse_assembly(source, context) as module,
            llvm.create_new_module_pass_manager() as passes,
            llvm.create_pipeline_tuning_options(2) as tuning,
            llvm.create_pass_builder(self._machine, tuning) as builder,
        ):
            module.triple, module.data_layout = self._triple, str(self._machine.target_data)
            module.verify()
            passes.add_sroa_pass()
            passes.add_simplify_cfg_pass()
            passes.add_loop_rotate_pass()
            passes.run(module, builder)
            yield module


class Engine:
    def __init__(self) -> None:
        self._engine = llvm.create_lljit_compiler(use_jit_link=USES_JITLINK, suppress_errors=True)

    def link(
        self, code: bytes, name: str, outside: Mapping[str, int]
    ) -> tuple[int, Callable[[], None]]:
        linker = llvm.JITLibraryBuilder().add_object_img(code).export_symbol("entry")
        for symbol, address in outside.items():
            linker.import_symbol(symbol, address)
        library = linker.link(self._engine, name)
        return library["entry"], partial(self._unload, library)

    def _unload(self, library: Any) -> None:
        """A method, so that the engine lasts for as long as any of its libraries."""
        library.close()


generator, engine = Generator, Engine
