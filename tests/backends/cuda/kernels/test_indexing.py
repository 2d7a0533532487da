import numpy as np
import pytest

from pullback.ir import dtypes
from tests.backends.cuda.harness import normal, run


def counting(shape, dtype=np.float32):
    return (np.arange(np.prod(shape)) % 61).reshape(shape).astype(dtype)


@pytest.mark.parametrize(
    ("x", "indices"),
    [
        (counting((9, 16)), [np.array([[0, -1], [8, -9]])]),
        (counting((3, 4, 5), np.complex128).T, [np.array([4, 0], "u1"), np.array([-4, 3], "i1")]),
        (counting((7,), np.int8)[::-1], [np.array(2)]),
    ],
)
def test_gather(backend, x, indices):
    wanted = x[tuple(indices)]
    (got,) = run(backend, "indexing.gather", [(wanted.shape, x.dtype)], x, *indices)
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("mode", "dtype", "width"),
    [
        ("set", dtypes.float32, 8),
        ("set", dtypes.int8, 3),
        ("add", dtypes.float32, 8),
        ("add", dtypes.bfloat16, 1),
        ("add", dtypes.complex128, 2),
        ("add", dtypes.int8, 3),
        ("add", dtypes.int64, 3),
    ],
    ids=str,
)
def test_scatter_with_repeats(backend, mode, dtype, width):
    rng = np.random.default_rng(0)
    x, indices = counting((12, width), dtype), rng.integers(-5, 5, 300)
    values = normal(rng, (300, width), np.float64).round().astype(dtype)
    wanted = x.copy()
    for index, row in zip(indices, values, strict=True):
        wanted[index] = row if mode == "set" else wanted[index] + row
    (got,) = run(backend, "indexing.scatter", [(x.shape, dtype)], x, values, indices, mode=mode)
    np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize("bad", [9, -10, 1 << 62, -(1 << 63)])
def test_a_bad_index_raises_and_leaves_the_device_usable(backend, bad):
    x, indices = counting((9, 16)), np.array([[0, bad], [1, 2]])
    with pytest.raises(IndexError, match="axis of size 9"):
        run(backend, "indexing.gather", [((2, 2, 16), x.dtype)], x, indices)
    for mode in ("set", "add"):
        with pytest.raises(IndexError, match="axis of size 9"):
            run(backend, "indexing.scatter", [(x.shape, x.dtype)], x, x[0], indices[0], mode=mode)
    (got,) = run(backend, "indexing.gather", [((2, 16), x.dtype)], x, indices[1])
    np.testing.assert_array_equal(got, x[1:3])


def test_slices_joins_and_counting(backend):
    x, specs = counting((4, 6)), [((4, 6), np.float32)]
    (got,) = run(backend, "portable.concat", specs, x[:, :2], x[:, 2:], axis=1)
    np.testing.assert_array_equal(got, x)
    (got,) = run(backend, "portable.write_slice", specs, x, x[0], bounds=((3, 2, -2), (0, 6, 1)))
    np.testing.assert_array_equal(got, x[[0, 0, 2, 0]])
    np.testing.assert_array_equal(run(backend, "indexing.iota", [((300,), "q")])[0], range(300))
