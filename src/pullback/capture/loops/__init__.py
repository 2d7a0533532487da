"""`loops`: Python's own `for`, `while` and `if`, kept as such in a recording.

`syntax` rewrites a function so that each statement and operator calls `runtime`. That runs it as
Python would where values are known, and records native loops and branches where they are not.
"""

from collections.abc import Callable
from functools import partial, wraps
from types import FunctionType, MethodType
from typing import Any, ParamSpec, TypeVar
from weakref import ref

from pullback.capture.loops import calls, runtime
from pullback.capture.loops.entries import evaluate
from pullback.capture.loops.syntax.conversion import converted
from pullback.capture.loops.syntax.sources import NoSource
from pullback.core.errors import CompileError, is_our_file

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def loops(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """`function`, with its `for`, `while` and `if` kept as native loops and branches.

    Inside it, and in the functions of yours that it calls, code means what it means in Python and
    NumPy, or raises. So a write into a view reaches the array that it came from. Wrap the result in
    `compile` for speed, and in `grad` or `vmap` as any other function.

    >>> @pb.compile
    ... @pb.loops
    ... def first_negative(x):
    ...     for i in range(len(x)):
    ...         if x[i] < 0:
    ...             return i
    ...     return -1
    >>> first_negative(pb.tensor([3.0, 1.0, -4.0, -1.0]))
    tensor(2)
    """
    inner: Any = function
    while isinstance(inner, partial | MethodType):
        inner = inner.func if isinstance(inner, partial) else inner.__func__
    if not callable(inner) or isinstance(inner, type):
        raise TypeError(f"loops: needs a function, got {type(function).__name__}")
    inner = inner if isinstance(inner, FunctionType) else type(inner).__call__
    if calls.original_of(inner) is None:
        if not isinstance(inner, FunctionType) or is_our_file(inner.__code__.co_filename):
            raise TypeError(
                "loops: needs a function that you wrote in Python. Apply it first, as in "
                "pb.compile(pb.grad(pb.loops(f))), or put it on a module's forward"
            )
        try:
            converted(inner, runtime)
        except NoSource as reason:
            raise CompileError(
                f"loops: cannot convert {inner.__name__}, because {reason}. Define it in a file or "
                "a notebook's cell, or write its loops with pb.fori_loop and pb.while_loop"
            ) from None

    @wraps(function, updated=())
    def with_loops(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        result: Result = evaluate(lambda: runtime.callee(function)(*args, **kwargs), (args, kwargs))
        return result

    vars(with_loops)[calls.WRAPPER] = ref(with_loops)
    return with_loops
