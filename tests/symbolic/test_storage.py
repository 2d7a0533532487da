"""Graph files: the format, and what becomes of damaged and foreign ones."""

import copy
import json
import pickle
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb

VERSION_1 = {
    "names": ["y"],
    "inputs": [],
    "leaves": [["float64", [2, 1], "x"], ["float64", [], None]],
    "ops": [
        ["multiply", [0, 1], {}, True, False],
        [
            "sum",
            [2],
            {"axes": {"tuple": [0]}, "keepdims": False, "dtype": {"dtype": "float64"}},
            True,
            False,
        ],
    ],
    "outputs": [3],
}


def packed(header, blobs=None, version=1):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    blobs = np.array([1.0, 2.0, 5.0], "<f8").tobytes() if blobs is None else blobs
    body = b"pullback graph %d\n" % version + len(text).to_bytes(8, "little") + text + blobs
    return body + zlib.crc32(body).to_bytes(4, "little")


@pytest.fixture
def load(tmp_path):
    def from_bytes(content):
        (tmp_path / "file").write_bytes(content)
        return pb.load_graph(tmp_path / "file")

    return from_bytes


def test_format_version_1_opens(load):
    loaded = load(packed(VERSION_1))
    assert loaded["y"].evaluate().tolist() == [15]
    assert pb.derive(loaded["y"], loaded["x"]).evaluate().tolist() == [[5], [5]]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint64", "bfloat16", "float16", "complex64"])
def test_every_kind_of_value_and_name_returns(tmp_path, dtype):
    name = '<a"b>\n π'
    x = pb.variable(pb.arange(6).reshape(2, 3).T, name, dtype=dtype)
    pb.save_graph(tmp_path / "file", {name: x, "joined": pb.concat([x, x[:0], x])})
    loaded = pb.load_graph(tmp_path / "file")
    assert_array_equal(loaded["joined"].evaluate(), np.concatenate([x.numpy()] * 2), strict=True)
    assert loaded[name].dtype == dtype


def test_names_that_clash_leave_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(ValueError, match="two different things are named 'x'"):
        pb.save_graph(tmp_path / "file", {"y": pb.variable(1.0, "x") + pb.variable(2.0, "x")})
    assert (tmp_path / "file").read_text() == "old"


GOOD = packed(VERSION_1)
NESTED = b'{"tuple": [' * 40 + b"]}" * 40
BAD = {
    "empty": b"",
    "not a file from": pickle.dumps(print),
    "cut short": GOOD[:-9],
    "checksum": GOOD.replace(b"multiply", b"subtract"),
    "as if it were text": GOOD.replace(b"\n", b"\r\n"),
    "version 2": packed(VERSION_1, version=2),
    "claims a float64": packed(VERSION_1 | {"leaves": [["float64", [10**6, 10**6], "x"]]}),
    "operation 'eval'": packed(VERSION_1 | {"ops": [["eval", [0], {}, True, False]]}),
    "options that a file cannot give": packed(
        VERSION_1 | {"ops": [["square", [0], {"over": {"tuple": [0]}}, True, False]]}
    ),
    "does not exist": packed(VERSION_1 | {"outputs": [-1]}),
    "nests more than 32": packed(json.dumps(VERSION_1).encode().replace(b'{"tuple": [0]}', NESTED)),
    "malformed": packed(b"[" * 100_000),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_refused_with_its_cause(load, cause):
    with pytest.raises(ValueError, match=cause):
        load(BAD[cause])


def places(tree):
    for key in range(len(tree)) if isinstance(tree, list) else tree:
        yield tree, key
        if isinstance(tree[key], list | dict):
            yield from places(tree[key])


def test_mutated_headers_load_or_raise(load, tmp_path, rng):
    x = pb.variable(rng.random((4, 6)), "x")
    y = pb.nn.softmax(pb.nn.layer_norm(x[1:, ::2].T @ x[[0, 2, 3]], (6,)), axis=1).max(axis=0)
    pb.save_graph(tmp_path / "whole", {"slope": pb.derive(y, x)})
    content = (tmp_path / "whole").read_bytes()
    end = 25 + int.from_bytes(content[17:25], "little")
    header, refused = json.loads(content[25:end]), 0
    junk = [-1, 0, 1, 2, 7, 2**70, 0.5, None, True, "", "int8", [], {}, {"tuple": []}]
    for _ in range(400):
        mutant = copy.deepcopy(header)
        spots = list(places(mutant))
        owner, key = spots[rng.integers(len(spots))]
        owner[key] = junk[rng.integers(len(junk))]
        try:
            loaded = load(packed(mutant, content[end:-4]))
        except ValueError:
            refused += 1
            continue
        try:
            assert all(value.evaluate().shape == value.shape for value in loaded.values())
        except IndexError:  # Other bytes were read as the indices.
            refused += 1
    assert 200 < refused < 400
