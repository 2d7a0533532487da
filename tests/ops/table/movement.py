"""Shapes, slices, joins, indexing and assignment."""

import numpy as np

import pullback as pb
from pullback.core.dispatch import apply
from pullback.ir.dtypes import ALL, NUMERIC
from pullback.ops.indexing.windows import Span, padded
from pullback.ops.values.conversion import TRANSFER
from tests.ops.rows import Row, like_numpy

CUBES = [[(2, 3, 2)], [(1, 3, 0)]]


def moving(name, *arguments, samples=CUBES, **keywords):
    return like_numpy(name, samples, ALL, *arguments, **keywords)


def indexing(name, key, samples=CUBES[:1], **options):
    """Rows that read and write at `key`, a function of any further operands."""

    def read(x, *indices):
        return x[key(*indices)]

    def write(x, value, *indices):
        x = x.copy()
        x[key(*indices)] = value
        return x

    def with_value(x, *indices):
        return [x, read(np.zeros(x), *indices).shape, *indices]

    written = [with_value(*sample) for sample in samples] + [[samples[0][0], (), *samples[0][1:]]]
    return [
        Row(f"read {name}", read, read, samples, ALL, **options),
        Row(f"write {name}", write, write, written, ALL, **options),
    ]


def backwards_from(x, start):
    """Every other column from `start` down, padded to three."""
    if isinstance(x, np.ndarray):
        return np.pad(x[:, start::-2], [(0, 0), (0, 3 - len(x[0, start::-2]))])
    return x[:, Span.of(slice(start, None, -2), 5)]


def first_rows(x, count):
    if isinstance(x, np.ndarray):
        return np.pad(x[:count], [(0, len(x) - count), (0, 0)])
    return padded(x, count, 0)


REPEATED = np.array([2, 0, -1, 1])

ROWS = [
    Row("span", backwards_from, backwards_from, [[(2, 5), np.array(at)] for at in (2, -9)], ALL),
    Row("padded", first_rows, first_rows, [[(3, 2), np.array(2)]], ALL),
    moving("reshape", (3, -1), samples=[[(2, 3, 2)], [(3,)]]),
    moving("permute_dims", (2, 0, 1)),
    moving("swapaxes", 0, -1),
    moving("matrix_transpose"),
    moving("moveaxis", (0, 1), (-1, 0)),
    moving("expand_dims", (0, -1)),
    moving("squeeze", 1, samples=[[(2, 1, 3)]]),
    moving("broadcast_to", (2, 2, 3), samples=[[(2, 1)], [()]]),
    moving("broadcast_arrays", samples=[[(2, 1), (3,)]]),
    moving("flip", (0, 2)),
    moving("split", [1, 1, 2], 1),
    moving("unstack", axis=1),
    Row(
        "extend",
        lambda x: pb.extend(x, [2], 1),
        lambda x: np.stack([x, x], 1),
        [[(2, 3)], [(0,)]],
        ALL,
    ),
    Row(
        "concat",
        lambda *pieces: pb.concat(pieces, axis=-1),
        lambda *pieces: np.concat(pieces, axis=-1),
        [[(2, 1), (2, 0), (2, 3)], [(0,)]],
        ALL,
    ),
    Row(
        "stack",
        lambda *pieces: pb.stack(pieces, axis=-1),
        lambda *pieces: np.stack(pieces, axis=-1),
        [[(2, 3), (2, 3)], [(), ()]],
        ALL,
    ),
    Row(
        "transfer",
        lambda x: apply(TRANSFER, x, source=str(x.device), target="cpu"),
        lambda x: x,
        [[(3,)]],
        ALL,
    ),
    Row(
        "creation",
        lambda x: x * pb.eye(2, 3, 1, dtype=x.dtype, device=x.device) + pb.full_like(x, 2),
        lambda x: x * np.eye(2, 3, 1, dtype=x.dtype) + 2,
        [[(2, 3)]],
        NUMERIC,
    ),
    *indexing("slices", lambda: np.s_[-1, ::-2, None, :1]),
    *indexing("rows", lambda rows: rows, [[(3, 2), REPEATED], [(3, 2), REPEATED[:0]]]),
    *indexing("inner axis", lambda at: np.s_[::-1, at], [[(2, 3, 2), REPEATED.reshape(2, 2)]]),
    *indexing(
        "axes apart",
        lambda first, last: np.s_[first, 1:, last],
        [[(3, 3, 2), REPEATED[:3, None], np.array([1, 0], np.uint8)]],
    ),
    *indexing("column", lambda at: np.s_[1:, at], [[(3, 4, 2), np.array(-3)]]),
    *indexing("mask", lambda mask: mask, [[(3, 2), REPEATED[:3] != 0]], batches=False),
]
