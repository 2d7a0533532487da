"""The C functions of llvmlite's shared library that `direct` needs."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint, c_uint8, c_uint64, c_void_p
from typing import Any

import llvmlite
from llvmlite.utils import get_library_name

_PATH = os.path.join(llvmlite.__path__[0], "binding", get_library_name())
_HOLDING_THE_GIL, _RELEASING_THE_GIL = ctypes.PyDLL(_PATH), ctypes.CDLL(_PATH)

OBJECT_CODE = 2
"""The kind of an `Element`."""


class Element(ctypes.Structure):
    """One of the things that are linked into a library."""

    _fields_ = (("kind", c_uint8), ("contents", c_char_p), ("size", c_size_t))


class Symbol(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("address", c_uint64))


def _declare(name: str, result: Any, *parameters: Any, is_long: bool = False) -> Any:
    # A thread that lets the GIL go may wait 5 ms to get it back, so short calls keep it.
    function = (_RELEASING_THE_GIL if is_long else _HOLDING_THE_GIL)[f"LLVMPY_{name}"]
    function.restype, function.argtypes = result, parameters
    return function


# Any of LLVM's objects, a string that is given, and a place for a string that is returned.
_REF, _TEXT, _OUT = c_void_p, c_char_p, POINTER(c_char_p)

version_info = _declare("GetVersionInfo", c_uint)
process_triple = _declare("GetProcessTriple", None, _OUT)
host_cpu_name = _declare("GetHostCPUName", None, _OUT)
host_cpu_features = _declare("GetHostCPUFeatures", c_int, _OUT)
initialize_native_target = _declare("InitializeNativeTarget", None)
initialize_native_printer = _declare("InitializeNativeAsmPrinter", None)
_dispose_string = _declare("DisposeString", None, _TEXT)

target_from_triple = _declare("GetTargetFromTriple", _REF, _TEXT, _OUT)
create_machine = _declare(
    "CreateTargetMachine", _REF, _REF, _TEXT, _TEXT, _TEXT, c_int, _TEXT, _TEXT, c_int, c_int, _TEXT
)
dispose_machine = _declare("DisposeTargetMachine", None, _REF)
create_layout = _declare("CreateTargetMachineData", _REF, _REF)
layout_text = _declare("CopyStringRepOfTargetData", None, _REF, _OUT)
dispose_layout = _declare("DisposeTargetData", None, _REF)

create_context = _declare("ContextCreate", _REF)
dispose_context = _declare("ContextDispose", None, _REF)
parse = _declare("ParseAssembly", _REF, _REF, _TEXT, _OUT, is_long=True)
set_triple = _declare("SetTarget", None, _REF, _TEXT)
set_layout = _declare("SetDataLayout", None, _REF, _TEXT)
verify = _declare("VerifyModule", c_int, _REF, _OUT)

create_passes = _declare("CreateNewModulePassManager", _REF)
add_sroa = _declare("module_AddSROAPass", None, _REF)
add_simplify_cfg = _declare("module_AddSimplifyCFGPass", None, _REF)
add_loop_rotate = _declare("module_AddLoopRotatePass", None, _REF)
run_passes = _declare("RunNewModulePassManager", None, _REF, _REF, _REF, is_long=True)
dispose_passes = _declare("DisposeNewModulePassManger", None, _REF)  # Spelled as in llvmlite.
create_tuning = _declare("CreatePipelineTuningOptions", _REF)
dispose_tuning = _declare("DisposePipelineTuningOptions", None, _REF)
create_pass_builder = _declare("CreatePassBuilder", _REF, _REF, _REF)
dispose_pass_builder = _declare("DisposePassBuilder", None, _REF)

emit = _declare("TargetMachineEmitToMemory", _REF, _REF, _REF, c_int, _OUT, is_long=True)
buffer_start = _declare("GetBufferStart", c_void_p, _REF)
buffer_size = _declare("GetBufferSize", c_size_t, _REF)
dispose_buffer = _declare("DisposeMemoryBuffer", None, _REF)

_ELEMENTS, _SYMBOLS = (POINTER(Element), c_size_t), (POINTER(Symbol), c_size_t)
create_engine = _declare("CreateLLJITCompiler", _REF, _REF, c_bool, c_bool, _OUT)
dispose_engine = _declare("LLJITDispose", None, _REF)
link = _declare("LLJIT_Link", _REF, _REF, _TEXT, *_ELEMENTS, *_SYMBOLS, *_SYMBOLS, _OUT)
unlink = _declare("LLJIT_Dylib_Tracker_Dispose", c_bool, _REF, _OUT)


def _call(function: Any, *arguments: Any) -> tuple[Any, str]:
    written = c_char_p()
    try:
        return function(*arguments, written), (written.value or b"").decode(errors="replace")
    finally:
        _dispose_string(written)


def text(function: Any, *arguments: Any) -> str:
    """The string that `function` writes to its last parameter, if any."""
    return _call(function, *arguments)[1]


def checked(function: Any, *arguments: Any) -> Any:
    """The result of a function that writes to its last parameter what went wrong, if anything."""
    result, error = _call(function, *arguments)
    if error:
        raise RuntimeError(error)
    return result


@contextmanager
def owned(thing: int, dispose: Any) -> Iterator[int]:
    """One of LLVM's objects, which lasts as long as the block."""
    try:
        yield thing
    finally:
        dispose(thing)
