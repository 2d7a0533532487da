"""Compiling and linking for this processor through llvmlite's C functions.

No lock is needed. What runs without the GIL touches only the calling thread's own objects.
"""

import ctypes
import weakref
from collections.abc import Callable, Mapping
from functools import partial

from pullback.backends.cpu.runtime.llvm import USES_JITLINK, addressing
from pullback.backends.cpu.runtime.llvm import library as llvm
from pullback.backends.cpu.runtime.llvm.library import Element, Symbol, checked, owned, text

llvm.initialize_native_target()
llvm.initialize_native_printer()


def version() -> tuple[int, ...]:
    return tuple(llvm.version_info().to_bytes(3))


def host() -> tuple[str, str, list[str]]:
    features = filter(None, text(llvm.host_cpu_features).split(","))
    return text(llvm.process_triple), text(llvm.host_cpu_name), list(features)


class Generator:
    def __init__(self, triple: str, cpu: str, features: str) -> None:
        self._triple, relocation, code_model = map(str.encode, addressing(triple))
        level, shows_instructions, is_jit, abi = 2, False, True, b""
        self._machine = llvm.create_machine(
            checked(llvm.target_from_triple, self._triple), self._triple, cpu.encode(),
            features.encode(), level, relocation, code_model, shows_instructions, is_jit, abi,
        )  # fmt: skip
        if not self._machine:
            raise RuntimeError(f"LLVM cannot generate code for {triple}")
        weakref.finalize(self, llvm.dispose_machine, self._machine).atexit = False
        with owned(llvm.create_layout(self._machine), llvm.dispose_layout) as layout:
            self._layout = text(llvm.layout_text, layout).encode()

    def object_code(self, source: str) -> bytes:
        # A context disposes of its modules.
        with owned(llvm.create_context(), llvm.dispose_context) as context:
            module = checked(llvm.parse, context, source.encode())
            llvm.set_triple(module, self._triple)
            llvm.set_layout(module, self._layout)
            checked(llvm.verify, module)
            self._optimize(module)
            buffer = checked(llvm.emit, self._machine, module, True)
        with owned(buffer, llvm.dispose_buffer):
            return ctypes.string_at(llvm.buffer_start(buffer), llvm.buffer_size(buffer))

    def _optimize(self, module: int) -> None:
        with (
            owned(llvm.create_passes(), llvm.dispose_passes) as passes,
            owned(llvm.create_tuning(), llvm.dispose_tuning) as tuning,
            owned(llvm.create_pass_builder(self._machine, tuning), llvm.dispose_pass_builder) as by,
        ):
            for add in (llvm.add_sroa, llvm.add_simplify_cfg, llvm.add_loop_rotate):
                add(passes)
            llvm.run_passes(passes, module, by)


class Engine:
    def __init__(self) -> None:
        machine, is_quiet = None, True
        self._engine = checked(llvm.create_engine, machine, is_quiet, USES_JITLINK)
        # Each library has its own share in the engine, which goes with the last of them.
        weakref.finalize(self, llvm.dispose_engine, self._engine).atexit = False

    def link(
        self, code: bytes, name: str, outside: Mapping[str, int]
    ) -> tuple[int, Callable[[], None]]:
        element, entry = Element(llvm.OBJECT_CODE, code, len(code)), Symbol(b"entry")
        symbols = [Symbol(symbol.encode(), address) for symbol, address in outside.items()]
        imports = (Symbol * len(symbols))(*symbols)
        library = checked(
            llvm.link, self._engine, name.encode(), element, 1, imports, len(imports), entry, 1
        )
        return entry.address, partial(checked, llvm.unlink, library)


generator, engine = Generator, Engine
