"""Promotion, and the dtypes that data gets."""

from itertools import product

import numpy as np
import pytest

import pullback as pb
from pullback.ir.dtypes import ALL


def test_half_precision_sums_do_not_stall():
    assert pb.ones((4096, 2), dtype=pb.float16).sum(axis=0).tolist() == [4096, 4096]
    assert pb.full((100,), 1000, dtype=pb.float16).mean().item() == 1000


def test_python_scalars_take_the_tensor_precision():
    assert (pb.ones((), dtype=pb.float64) * 0.3).item() == 0.3
    assert (pb.ones(2, dtype=pb.float16) * 0.3).dtype == pb.float16


@pytest.mark.parametrize("kinds", ["iu", "fc"])
def test_promotion_within_a_kind_is_numpys(kinds):
    family = [dtype for dtype in ALL if dtype.kind in kinds]
    for first, second in product(family, repeat=2):
        expected = np.promote_types(first, second)
        if expected.kind in kinds:
            assert (pb.ones((), first) + pb.ones(1, second)).dtype == expected
            assert pb.result_type(first, second) == expected
            assert pb.can_cast(first, second) == (expected == second)
        else:
            with pytest.raises(TypeError, match="no integer dtype holds"):
                pb.ones(1, first) + pb.ones(1, second)


@pytest.mark.parametrize(
    ("dtype", "other", "expected"),
    [
        ("int8", 1, "int8"),
        ("int8", np.int64(1), "int8"),
        ("int64", 0.5, "float32"),
        ("bool", 1, "int64"),
        ("float16", np.float64(1), "float16"),
        ("float64", 1j, "complex128"),
        ("bfloat16", 1j, "complex64"),
        ("int64", np.ones(1, "float16"), "float16"),
        ("bfloat16", np.ones(1, "float16"), "float32"),
        ("float32", np.ones(1), "float64"),
    ],
)
def test_promotion_between_kinds(dtype, other, expected):
    x = pb.ones(1, dtype)
    assert (x * other).dtype == (other * x).dtype == pb.result_type(x, other) == expected


def test_a_list_takes_the_precision_of_the_tensor_that_it_meets():
    x = pb.ones(2, float)
    assert (x * [0.1, 0.3]).tolist() == pb.where(x < 0, x, [0.1, 0.3]).tolist() == [0.1, 0.3]
    x[:] = [0.1, 0.7]
    assert x.tolist() == pb.tensor([x[0], 0.7], float).tolist() == [0.1, 0.7]
    assert pb.tensor([pb.ones(()), 0.7], float).tolist() == [1, 0.7]


def test_the_default_dtype():
    def dtypes():
        made = [
            pb.tensor(0.5),
            pb.zeros(1),
            pb.arange(2) / 2,
            pb.linspace(0, 1),
            pb.tensor(1j).real,
        ]
        return {x.dtype for x in made}

    pb.set_default_dtype(pb.float64)
    try:
        assert dtypes() == {pb.float64}
    finally:
        pb.set_default_dtype(pb.float32)
    assert dtypes() == {pb.float32}


def test_a_write_keeps_the_dtype():
    x = pb.ones(2, pb.float16)
    x += pb.ones(2, float)
    assert x.dtype == pb.float16
    with pytest.raises(TypeError, match="cannot hold"):
        x *= 1j


def test_arrays_as_files_hold_them():
    swapped = np.arange(3, dtype=">f4")
    unaligned = np.frombuffer(b"\0" + np.arange(3.0).tobytes(), offset=1)
    field = np.array([(0, 0), (0, 1), (0, 2)], "u1, i4")["f1"]
    for array in (swapped, unaligned, field):
        assert (pb.asarray(array) * 2).tolist() == [0, 2, 4]


def test_the_limits_of_dtypes():
    assert pb.finfo(pb.bfloat16).eps == 2**-7
    assert pb.finfo(pb.ones(1, pb.complex128)).dtype == pb.float64
    assert pb.iinfo(pb.uint64).max == 2**64 - 1
    assert pb.isdtype(pb.uint8, ("bool", "integral")) and not pb.isdtype(pb.bool, "numeric")
    info = pb.ones(1).__array_namespace__(api_version="2025.12").__array_namespace_info__()
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
@pytest.mark.parametrize(
    ("dtype", "number"),
    [("uint8", -100), ("uint8", 256), ("int8", np.int64(-129)), ("int64", 2**63), ("uint64", -1)],
)
def test_comparing_with_an_integer_that_the_dtype_cannot_hold(name, dtype, number):
    extremes = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    x, method = pb.tensor(extremes), f"__{name}__"
    assert getattr(x, method)(number).tolist() == getattr(extremes, method)(number).tolist()
