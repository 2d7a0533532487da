"""Running a row, and comparing what comes out."""

import ml_dtypes
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.core import tree
from pullback.ir.dtypes import COMPLEX, INEXACT, complex_of, real_part

BY_COVERAGE = [
    *(pb.float32, pb.complex64, pb.bfloat16, pb.int32, pb.float64, pb.float16, pb.uint8, pb.bool),
    *(pb.complex128, pb.int64, pb.int8, pb.int16, pb.uint16, pb.uint32, pb.uint64),
]


def dtypes_of(row, among=BY_COVERAGE):
    return [dtype for dtype in among if dtype in row.dtypes]


def leaves(results):
    return tree.flatten(results)[0]


def widened(array):
    if array.dtype not in INEXACT:
        return array
    return array.astype(pb.complex128 if array.dtype in COMPLEX else pb.float64)


def tensors(arrays, device="cpu"):
    return [pb.asarray(array, device=device) for array in arrays]


def scattered(array):
    """The same values with the axes in reverse order in memory, gaps, and a negative stride."""
    if not array.ndim:
        return array
    view = np.zeros([2 * size for size in array.shape[::-1]], array.dtype).T
    view = view[(slice(None, None, -2), *[slice(None, None, 2)] * (array.ndim - 1))]
    view[...] = array
    return view


def expected_of(row, arrays):
    """The reference's results, computed in double precision."""
    with np.errstate(all="ignore"):
        return [np.asarray(each) for each in leaves(row.reference(*map(widened, arrays)))]


def narrowed(wide, dtype):
    """The dtype that stands for the reference's `wide` when the operands have `dtype`."""
    dtype = dtype if dtype in INEXACT else pb.get_default_dtype()
    return {pb.float64: real_part(dtype), pb.complex128: complex_of(dtype)}.get(wide, wide)


def assert_close(results, expected, dtype, slack=1):
    """Equal but for the rounding of `dtype`, relative to each result's largest entry."""
    for result, wanted in zip(leaves(results), leaves(expected), strict=True):
        got, wanted = widened(np.asarray(result.detach())), widened(np.asarray(wanted))
        assert got.shape == wanted.shape
        if got.dtype not in INEXACT:
            assert_array_equal(got, wanted)
            continue
        precision = real_part(dtype) if dtype in INEXACT else pb.float32
        tolerance = (
            slack * float(ml_dtypes.finfo(precision).eps) * (4 if precision.itemsize == 2 else 32)
        )
        scale = np.max(abs(wanted), initial=0, where=np.isfinite(wanted))
        assert_allclose(got, wanted, rtol=tolerance, atol=tolerance * scale)


def assert_matches_reference(row, results, arrays, dtype):
    expected = expected_of(row, arrays)
    assert_close(results, expected, dtype, row.slack)
    assert [y.dtype for y in leaves(results)] == [narrowed(y.dtype, dtype) for y in expected]


def of_inexact(row, operands):
    """The row's float and complex results as a function of such operands, and those operands."""

    def function(*varying):
        given = iter(varying)
        results = row.function(*(next(given) if x.dtype in INEXACT else x for x in operands))
        return [y for y in leaves(results) if y.dtype in INEXACT]

    return function, [x for x in operands if x.dtype in INEXACT]


def uneven(like):
    """Seeds or tangents that half precision holds exactly."""
    weights = (np.arange(like.size).reshape(like.shape) * 3 % 7 - 2.5) / 4
    weights = weights * (1 - 0.5j) if like.dtype in COMPLEX else weights
    return pb.tensor(np.asarray(weights), like.dtype, like.device)


def uneven_for_any_size(like):
    """`uneven`, made of operations, so that a recording of it holds for other sizes too."""
    return (
        ((pb.arange(like.size, device=like.device) * 3 % 7 - 2.5) / 4)
        .reshape(like.shape)
        .astype(like.dtype)
    )


def values_and_gradients(row, *operands, seed=uneven):
    """The results, and the gradients of a weighted sum of them."""
    function, varying = of_inexact(row, operands)
    if not (row.order and varying):
        return row.function(*operands), ()
    results, pull = pb.vjp(function, *varying)
    return row.function(*operands), pull([seed(y) for y in results])
