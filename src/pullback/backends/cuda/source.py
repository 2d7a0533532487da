"""The calling convention: how a launcher's keywords become a C++ struct and a row of words.

Every kernel is a template that takes one `Job`. Its constants and its fields are written here from
the very keywords that give their values, so Python and C++ cannot disagree about the layout.
"""

import hashlib
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from pullback.backends.cuda.arithmetic import TYPES
from pullback.ir.dtypes import word_of
from pullback.ir.sizes import Expression
from pullback.ir.symbols import as_size, deferred
from pullback.ir.views import Shape, View

_HEADERS = Path(__file__).with_name("kernels")
_INCLUDE = re.compile(r'^#include "(\w+)\.cuh"\n', re.MULTILINE)


class Array(NamedTuple):
    """A view as a kernel's field: a pointer, or a `Strided` if it comes with strides.

    A bare view is a pointer to const. So the compiler proves that only written arrays are written.
    """

    view: View
    strides: Shape | None = None
    is_written: bool = False


def written(view: View, strides: Shape | None = None) -> Array:
    return Array(view, strides, is_written=True)


class Failure(NamedTuple):
    """A field through which a kernel reports an error, by leaving `code` in `flag`."""

    flag: View
    code: int


Word: TypeAlias = Array | Expression | int


class Kernel(NamedTuple):
    """Everything that shapes one kernel's code, and nothing else."""

    header: str
    function: str
    threads: int
    members: str

    @property
    def symbol(self) -> str:
        return f"{self.function}_{hashlib.sha256(repr(self).encode()).hexdigest()[:12]}"

    @property
    def definition(self) -> str:
        job = f"Job_{self.symbol}"
        # Without the 1, the assembler spills registers in order to fit more blocks at once.
        return (
            f"struct {job} {{\nstatic constexpr int threads = {self.threads};\n{self.members}}};\n"
            f'extern "C" __global__ void __launch_bounds__({self.threads}, 1)\n'
            f"{self.symbol}(const __grid_constant__ {job} job) {{ {self.function}(job); }}\n"
        )


def declare(
    constants: Mapping[str, Any], fields: Mapping[str, Any], methods: str = ""
) -> tuple[str, list[Word]]:
    """The members of a job, and the 64-bit words that fill its fields."""
    lines = [_constant(name, value) for name, value in constants.items()]
    words: list[Word] = []
    for name, value in fields.items():
        if value is None:
            lines.append(f"static constexpr Absent {name} = nullptr;")
        else:
            kind, filling = _field(value)
            lines.append(f"{kind} {name};")
            words += filling
    return "\n".join([*lines, methods]), words


def _constant(name: str, value: Any) -> str:
    if isinstance(value, np.dtype):
        return f"using {name} = {TYPES[value]};"
    if isinstance(value, bool):
        return f"static constexpr bool {name} = {str(value).lower()};"
    return f"static constexpr int {name} = {value:d};"


def _field(value: Any) -> tuple[str, list[Word]]:
    if isinstance(value, View):
        value = Array(value)
    if isinstance(value, Array):
        element = ("" if value.is_written else "const ") + TYPES[value.view.dtype]
        if value.strides is None:
            return f"{element}*", [value]
        return f"Strided<{element}, {len(value.strides)}>", [value, *value.strides]
    if isinstance(value, Failure):
        return "Failure", [written(value.flag), value.code]
    if isinstance(value, tuple | list):
        return f"Numbers<{len(value)}>", list(value)
    if isinstance(value, float):
        return "double", [deferred(word_of, value)]
    return "int64", [value if isinstance(value, Expression) else as_size(value)]


@cache
def read_header(name: str) -> str:
    return (_HEADERS / f"{name}.cuh").read_text(encoding="utf-8")


def include(name: str, seen: set[str]) -> str:
    """A header with those that it includes written out, but for the ones already `seen`."""
    if name in seen:
        return ""
    seen.add(name)
    return _INCLUDE.sub(lambda match: include(match[1], seen), read_header(name))


def unit(kernels: Iterable[Kernel]) -> str:
    """A translation unit that defines `kernels`, and needs no other file."""
    seen: set[str] = set()
    return "".join(include(kernel.header, seen) + kernel.definition for kernel in kernels)
