"""The errors for what cannot be converted. A loop with known bounds catches them, and unrolls."""

from collections.abc import Iterator
from contextlib import contextmanager
from traceback import walk_tb

from pullback.core.errors import CompileError, Site, is_our_file, user_site
from pullback.core.modes import modes
from pullback.core.tensor import Tensor
from pullback.ops.values.checks import checked


def refusal(what: str, way_out: str, *, may_pass: bool = False) -> CompileError:
    """An error at the user's line. If it `may_pass`, only a loop's first steps may be to blame."""
    if modes.recording is None:
        error = CompileError(f"loops: {what}, at {user_site()}\n{way_out}")
    else:
        error = modes.recording.refuse(what, way_out)
    vars(error)["may_pass"] = may_pass
    return error


@contextmanager
def refusals_forgotten() -> Iterator[None]:
    """A block that may catch a refusal and find another way, which `compile` then need not fear."""
    recording, before = modes.recording, {}
    while recording is not None:
        before[recording], recording = recording.refusal, recording.parent
    yield
    for each, error in before.items():
        each.refusal = error


def may_pass(error: Exception) -> bool:
    """Whether a loop that could not be staged might be, after a step in Python."""
    return not isinstance(error, CompileError) or bool(vars(error).get("may_pass"))


class TooDeep(CompileError):
    """Staged blocks nest without end. Unrolling cannot help, so no loop catches this."""


def required(x: Tensor, holds: Tensor, error: type[Exception], message: str) -> Tensor:
    """`x`, which raises at the user's line when it is computed, unless the condition `holds`."""
    return checked(x, holds, f"{message}, at {user_site()}", error)


def line_of(error: BaseException) -> Site:
    """The innermost line of the user's that an exception has passed through."""
    sites = [Site(frame.f_code.co_filename, line) for frame, line in walk_tb(error.__traceback__)]
    return next((site for site in reversed(sites) if not is_our_file(site.file)), user_site())
