"""The library's own error, and the user's line and operation to put in a message."""

import linecache
import os
import sys
import warnings
from collections import defaultdict
from types import FrameType
from typing import Any, NamedTuple

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_OPERATIONS = {"core", "ops", "fft", "linalg", "nn", "random", "sparse", "special"}
"""The packages whose functions are composed of each other's, and never call the user's."""

_shown: defaultdict[str, dict[Any, Any]] = defaultdict(dict)
"""For each file, where `warnings` notes what it has shown, so that a line warns once."""


class CompileError(RuntimeError):
    """A function cannot be recorded. The message gives the cause and the way out.

    >>> issubclass(pb.CompileError, RuntimeError)
    True
    """


class UncompiledWarning(CompileError, UserWarning):
    """A compiled function runs as plain Python. Where warnings are errors, it is refused."""


class Site(NamedTuple):
    """A line of the user's program."""

    file: str
    line: int

    @property
    def source(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def warn(self, message: str) -> None:
        """Issues a `UserWarning` about this line, which need not be running any more."""
        warnings.warn_explicit(
            message, UserWarning, self.file, self.line, registry=_shown[self.file]
        )

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" + (f": {self.source}" if self.source else "")


def is_our_file(path: str) -> bool:
    return path.startswith(_PACKAGE)


def user_site(ours: int = 0) -> Site:
    """The innermost line outside this library that is running now.

    `ours` is how many frames are known to be the library's. Looking at a frame is dear.
    """
    frame, length = sys._getframe(1 + ours), len(_PACKAGE)
    # A slice, since each call of `startswith` would cost two calls of a recording's profile hook.
    while frame.f_code.co_filename[:length] == _PACKAGE and frame.f_back is not None:
        frame = frame.f_back
    return tuple.__new__(Site, (frame.f_code.co_filename, frame.f_lineno))


def user_operation(name: str) -> str:
    """The operation that the user called, which may have come to `name` as one of its steps.

    It searches the stack, so call it only for an error's message.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and is_our_file(frame.f_code.co_filename):
        package = frame.f_globals["__name__"].partition(".")[2].partition(".")[0]
        if package not in _OPERATIONS:
            break
        exporter = sys.modules["pullback" if package == "ops" else f"pullback.{package}"]
        if frame.f_code.co_qualname in getattr(exporter, "__all__", ()):
            name = frame.f_code.co_name
        frame = frame.f_back
    return name
