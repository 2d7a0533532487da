"""Two ways to the LLVM that llvmlite ships. They offer the same, and make the same object code.

| File | Calls | Used for |
|---|---|---|
| `direct` | llvmlite's C functions, as `library` declares them | The releases checked against it |
| `wrapped` | `llvmlite.binding` | Any other release, and assembly for any processor |

Importing `llvmlite.binding` takes five times as long as loading LLVM itself, and is nearly half
of a small model's warm start. But only that module, not the C behind it, is promised to last.
"""

import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Protocol

from pullback.ir.failures import Unsupported

_OLDEST_RELEASE = (0, 50)
_CHECKED_RELEASES = ("0.50",)
"""Add one only after comparing `library` with the C functions in llvmlite's `ffi` folder."""


USES_JITLINK = sys.platform != "win32"
"""JITLink puts a kernel's code and constants in one allocation, so short offsets always reach.

LLVM's older linker allocates them apart, and aborts if they land gigabytes from each other. On
Windows llvmlite has only that one, so code for Windows holds whole addresses: see `addressing`.
"""


def addressing(triple: str) -> tuple[str, str, str]:
    """The triple, the relocation model and the code model to compile for `triple` with."""
    if "windows" in triple:  # Windows' own object format has 32-bit offsets in any code model.
        return f"{triple}-elf", "static", "large"
    return triple, "pic", "small"


class Generator(Protocol):
    """Compiles for one processor, on one thread at a time, while other threads run."""

    def object_code(self, source: str) -> bytes:
        """An IR module as an object file. Raises `RuntimeError` if the IR is not valid."""


class Engine(Protocol):
    """Puts object code in memory. What it linked stays usable when the engine is gone."""

    def link(
        self, code: bytes, name: str, outside: Mapping[str, int]
    ) -> tuple[int, Callable[[], None]]:
        """The address of `entry`, and a function that unloads it. `name` must be a new one."""


class Binding(Protocol):
    def version(self) -> tuple[int, ...]:
        """LLVM's own."""

    def host(self) -> tuple[str, str, list[str]]:
        """This process's triple, the processor's name, and its features, such as "+avx2"."""

    def generator(self, triple: str, cpu: str, features: str) -> Generator: ...

    def engine(self) -> Engine: ...


@cache
def binding() -> Binding:
    """The quicker of the two that the installed llvmlite allows.

    Raises `Unsupported` if there is none that will do, as beside a GPU that needs no LLVM.
    """
    try:
        import llvmlite
    except ModuleNotFoundError:
        raise Unsupported("llvmlite is not installed") from None
    release = tuple(map(int, re.findall(r"\d+", llvmlite.__version__)[:2]))
    if release and release < _OLDEST_RELEASE:
        raise Unsupported(f"llvmlite {llvmlite.__version__} is too old")
    if _is_checked(llvmlite.__version__):
        with suppress(OSError):  # The library may be packed in an archive.
            from pullback.backends.cpu.runtime.llvm import direct

            return direct
    from pullback.backends.cpu.runtime.llvm import wrapped

    return wrapped


def _is_checked(version: str) -> bool:
    release, _, patch = version.rpartition(".")
    return release in _CHECKED_RELEASES and patch.isdecimal()
