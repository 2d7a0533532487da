"""Strassen's method: seven products of quarters in place of eight.

One pass over each operand makes all of its sums, and one pass over the products makes the result.
An odd last row, column or step of the depth is left out, and multiplied the usual way.
"""

from collections.abc import Sequence

from pullback.backends.cpu.kernels.gemm.product import matmul
from pullback.backends.cpu.program import CpuProgram
from pullback.ir.dtypes import DType
from pullback.ir.epilogue import Epilogue
from pullback.ir.formula import Formula, Instruction, single
from pullback.ir.views import View

# Sums of quarters, which count from 1 along the rows, and of products. A minus sign subtracts.
_LEFT = ((1, 4), (3, 4), (1,), (4,), (1, 2), (3, -1), (2, -4))
_RIGHT = ((1, 4), (1,), (2, -4), (3, -1), (4,), (1, 2), (3, 4))
_RESULT = ((1, 4, -5, 7), (3, 5), (2, 4), (1, -2, 3, 6))


def fast_matmul(
    program: CpuProgram, results: Sequence[View], a: View, b: View, *, steps: int
) -> None:
    """Launches `a @ b` with this many levels of the method, for sizes of at least `2**steps`."""
    if steps == 0:
        matmul(program, results, a, b)
        return
    (result,), down, across = results, a.ndim - 2, a.ndim - 1
    rows, depth, columns = (size // 2 * 2 for size in (*a.shape[-2:], b.shape[-1]))
    corner = _quarters(result)
    products = [program.scratch(corner[0].shape, result.dtype) for _ in _LEFT]
    factors = zip(_factors(program, a, _LEFT), _factors(program, b, _RIGHT), strict=True)
    for product, (left, right) in zip(products, factors, strict=True):
        fast_matmul(program, [product], left, right, steps=steps - 1)
    program.fused(corner, *products, formula=_sums(_RESULT, len(products), a.dtype))

    top, even = a.narrow(down, 0, rows), result.narrow(down, 0, rows)
    if depth < a.shape[-1]:
        total = even.narrow(across, 0, columns)
        added = Epilogue(single("add", (a.dtype, a.dtype), a.dtype), (total,))
        last = b.narrow(down, depth, 1).narrow(across, 0, columns)
        matmul(program, [total], top.narrow(across, depth, 1), last, epilogue=added)
    if columns < b.shape[-1]:
        matmul(program, [even.narrow(across, columns, 1)], top, b.narrow(across, columns, 1))
    if rows < a.shape[-2]:
        matmul(program, [result.narrow(down, rows, 1)], a.narrow(down, rows, 1), b)


def _quarters(view: View) -> list[View]:
    rows, columns = (size // 2 for size in view.shape[-2:])
    return [
        view.narrow(view.ndim - 2, top, rows).narrow(view.ndim - 1, left, columns)
        for top in (0, rows)
        for left in (0, columns)
    ]


def _factors(program: CpuProgram, view: View, table: Sequence[tuple[int, ...]]) -> list[View]:
    """The sums of `view`'s quarters, laid out the same way round as it is."""
    order = list(range(view.ndim))
    if view.strides[-2] == 1:
        order[-2:] = order[-1], order[-2]
    quarters = [quarter.transpose(order) for quarter in _quarters(view)]
    sums = {terms: program.scratch(quarters[0].shape, view.dtype) for terms in table if terms[1:]}
    formula = _sums(list(sums), len(quarters), view.dtype)
    program.fused(list(sums.values()), *quarters, formula=formula)
    return [sums.get(terms, quarters[terms[0] - 1]).transpose(order) for terms in table]


def _sums(table: Sequence[tuple[int, ...]], inputs: int, dtype: DType) -> Formula:
    instructions: list[Instruction] = []
    outputs = []
    for first, *rest in table:
        total = first - 1
        for term in rest:
            name = "add" if term > 0 else "subtract"
            instructions.append(Instruction(name, dtype, (total, abs(term) - 1)))
            total = inputs + len(instructions) - 1
        outputs.append(total)
    return Formula((dtype,) * inputs, tuple(instructions), tuple(outputs))
