"""The errors that both a twin and its kernel raise, and that of a missing kernel."""

from numpy.linalg import LinAlgError

from pullback.ir.symbols import deferred


class Unsupported(Exception):
    """There is no native kernel for these operands, or for this processor."""


ERRORS: dict[str, type[Exception]] = {
    kind.__name__: kind
    for kind in (
        *(ValueError, IndexError, RuntimeError, ZeroDivisionError, OverflowError, LinAlgError),
        *(
            ArithmeticError,
            AssertionError,
            Exception,
            FloatingPointError,
            NotImplementedError,
            TypeError,
        ),
    )
}
"""What a check may raise. Graphs hold the names, so that they can be saved."""

NOT_DEFINITE = "cholesky: the matrix is not positive definite. Add a small multiple of the identity"


def out_of_range(extents: tuple[int, ...]) -> tuple[type[Exception], str]:
    """The error for a bad index into axes of these sizes."""
    return IndexError, deferred(_out_of_range, extents)


def _out_of_range(extents: tuple[int, ...]) -> str:
    axes = f"an axis of size {extents[0]}" if len(extents) == 1 else f"axes of sizes {extents}"
    return f"index: an index is out of range for {axes}"


BAD_PIVOT = "lu_solve: a pivot is out of range. They count rows from 0, as in SciPy"
