"""Which code was generated from which, so that it is guarded as the original would be."""

from types import CodeType
from typing import Generic, TypeVar
from weakref import finalize, ref

T = TypeVar("T")


class CodeTable(Generic[T]):
    """A value for each code object, for as long as that lives. Equal code is not the same code."""

    def __init__(self) -> None:
        self._values: dict[int, T] = {}

    def get(self, code: CodeType) -> T | None:
        return self._values.get(id(code))

    def put(self, code: CodeType, value: T) -> None:
        self._values[id(code)] = value
        finalize(code, self._values.pop, id(code), None).atexit = False


_origins: CodeTable[ref[CodeType]] = CodeTable()


def note_origin(code: CodeType, original: CodeType) -> None:
    """`code` runs in place of `original`, with the same globals, closure and defaults."""
    _origins.put(code, ref(original))


def origin_of(code: CodeType) -> CodeType:
    """The code that `code` was generated from, or else itself."""
    original = _origins.get(code)
    return (original and original()) or code
