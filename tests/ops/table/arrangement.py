"""Taking, tiling, padding, triangles, sorting and sets."""

import numpy as np

import pullback as pb
from pullback.ir.dtypes import ALL, COMPLEX, FLOAT, INEXACT, INTEGER, NUMERIC
from tests.ops.rows import Draw, Row, like_numpy

ORDERED = ALL - COMPLEX
IDS = np.array([2, 0, 2, 3])
LINES = [[(2, 5)], [(3, 0)], [(9, 1)]]
MATRICES = [[(2, 2, 3)], [(3, 2)], [(0, 2)]]


def segment_sum(data, ids):
    total = np.zeros((4, *data.shape[ids.ndim :]), data.dtype)
    np.add.at(total, ids, data)
    return total


def segment_max(data, ids):
    return np.stack([data[ids == number].max(0) for number in range(2)])


def falling_order(x, axis):
    return np.argsort(-x.astype(float), axis, stable=True)


def top_k(x):
    indices = falling_order(x, 0)[:2]
    return np.take_along_axis(x, indices, 0), indices


def unique_all(x):
    values, *others = np.unique(x, True, True, True)
    return values, *others


ROWS = [
    like_numpy("take", [[(2, 4, 2), IDS - 1], [(1, 4), IDS[:0]]], ALL, axis=1),
    like_numpy("take_along_axis", [[(4, 2), IDS.reshape(2, 2)], [(4, 1), IDS[None] - 4]], ALL, 0),
    Row(
        "segment_sum",
        lambda data, ids: pb.segment_sum(data, ids, 4),
        segment_sum,
        [[(4, 2), IDS], [(2, 2), IDS.reshape(2, 2).astype(np.uint8)], [(0, 3), IDS[:0]]],
        NUMERIC,
    ),
    Row(
        "segment_max",
        lambda data, ids: pb.segment_max(data, ids, 2),
        segment_max,
        [[(5, 3), np.array([1, 0, 1, 1, 0])], [(2, 2), np.uint8([[1, 0], [0, 0]])]],
        FLOAT | INTEGER,
    ),
    like_numpy("tile", [[(2, 2)], [()], [(2, 0, 1)]], ALL, (2, 3)),
    like_numpy("repeat", LINES, ALL, 2, axis=0),
    like_numpy("repeat", [[(2, 2)]], ALL, [1, 0, 3, 2], label="unevenly"),
    like_numpy("roll", LINES, ALL, (1, -7), (0, 1)),
    like_numpy("roll", LINES, ALL, 3, label="flattened"),
    like_numpy("meshgrid", [[(2,), (3,), (1,)], [(0,)]], ALL),
    like_numpy("pad", LINES, ALL, [(1, 0), (2, 1)], constant_values=1),
    *(
        like_numpy("pad", [[(2, 3)], [(1, 2)]], ALL, [(1, 0), (7, 2)], mode, label=mode)
        for mode in ["edge", "reflect", "symmetric", "wrap"]
    ),
    like_numpy("tril", MATRICES, ALL, -1),
    like_numpy("triu", MATRICES, ALL, 1),
    like_numpy("diag", [[(3,)], [(3, 2)], [(0,)]], ALL, -1),
    like_numpy("linalg.diagonal", MATRICES, ALL, offset=1),
    like_numpy("linalg.trace", MATRICES, NUMERIC, offset=-1),
    like_numpy("cumulative_sum", LINES, ALL, axis=1, include_initial=True),
    like_numpy("cumulative_prod", LINES, ALL, axis=-1),
    Row(
        "cumulative_prod with zeros",
        pb.cumulative_prod,
        np.cumprod,
        [[Draw((6,), then=lambda x: x * [1, 1, 0, 1, 0, 1])]],
        INEXACT,
    ),
    like_numpy("diff", LINES[::2], ALL, 2, 0, label="twice"),
    Row(
        "diff with ends",
        lambda x, first, last: pb.diff(x, prepend=first, append=last),
        lambda x, first, last: np.diff(x, prepend=first, append=last),
        [[(2, 3), (), (2, 2)]],
        NUMERIC,
    ),
    like_numpy("sort", LINES, ORDERED, axis=0),
    Row(
        "sort descending",
        lambda x: (pb.sort(x, descending=True), pb.argsort(x, descending=True)),
        lambda x: (np.sort(x)[..., ::-1], falling_order(x, -1)),
        LINES,
        ORDERED,
    ),
    like_numpy("argsort", LINES, ORDERED, axis=0, stable=True, order=0),
    Row("top_k", lambda x: pb.top_k(x, 2, 0), top_k, [[(9, 2)], [(2,)], [(3, 0)]], ORDERED),
    like_numpy(
        "searchsorted",
        [[Draw((5,), then=np.sort), (2, 3)], [(0,), ()]],
        ORDERED,
        side="right",
        order=0,
    ),
    like_numpy("isin", [[(2, 9), (4,)], [(2,), (0,)]], ALL, order=0),
    like_numpy("count_nonzero", LINES, ALL, axis=1, order=0),
    Row("nonzero", pb.nonzero, np.nonzero, LINES, ALL, order=0, batches=False),
    Row("unique_all", pb.unique_all, unique_all, LINES, ALL, traces=False),
]
