"""The kernel that fails unless a condition holds."""

from collections.abc import Sequence

from pullback.backends.cuda.kernels.elementwise import THREADS
from pullback.backends.cuda.program import CudaProgram
from pullback.backends.cuda.source import written
from pullback.ir.failures import ERRORS
from pullback.ir.sizes import ceil_div
from pullback.ir.views import View


def require(
    program: CudaProgram, results: Sequence[View], holds: View, *, error: str, message: str
) -> None:
    """Copies `holds`, and fails if any of it is false."""
    program.enqueue(
        "checks.require", ceil_div(holds.size, THREADS), THREADS, {},
        result=written(results[0]), flags=program.contiguous(holds), count=holds.size,
        failure=program.failure(ERRORS[error], message),
    )  # fmt: skip
