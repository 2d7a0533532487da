"""Sharded checkpoints, and files that are mapped."""

import json
import os

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from safetensors.numpy import save_file

import pullback as pb
from pullback.io import container
from tests.memory import bytes_taken

INDEX = "model.safetensors.index.json"
FILES = {"b": "2.safetensors", "a": "1.safetensors", "c": "2.safetensors"}


@pytest.fixture
def arrays(tmp_path):
    arrays = {"a": np.float16([1, 2]), "b": np.int8([[3]]), "c": np.zeros((0, 2))}
    for file in set(FILES.values()):
        save_file({key: arrays[key] for key in FILES if FILES[key] == file}, tmp_path / file)
    (tmp_path / INDEX).write_text(json.dumps({"metadata": {}, "weight_map": FILES}))
    return arrays


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize("name", [INDEX, ""])
def test_shards_open_by_their_index_or_folder(tmp_path, arrays, name, mmap):
    loaded = pb.load(tmp_path / name, mmap=mmap)
    assert list(loaded) == list(FILES)
    for key, array in arrays.items():
        assert_array_equal(loaded[key].numpy(), array, strict=True)


@pytest.mark.parametrize("name", [INDEX.upper(), ""])
def test_an_index_may_be_named_in_capitals(tmp_path, arrays, name):
    (tmp_path / INDEX).rename(tmp_path / INDEX.upper())
    assert_array_equal(pb.load(tmp_path / name)["a"].numpy(), arrays["a"], strict=True)


@pytest.mark.parametrize(
    ("index", "message"),
    [
        ({"weight_map": FILES | {"d": "3.safetensors"}}, "3.safetensors is missing"),
        ({"weight_map": FILES | {"d": "1.safetensors"}}, "does not hold"),
        ({"weight_map": {"b": "2.safetensors"}}, "does not list 'c'"),
        ({"weight_map": {"a": "../1.safetensors"}}, "not the name of a file beside it"),
        ({"weight_map": {"a": INDEX}}, "not a safetensors file"),
        ({"weight_map": {"a": 1}}, "needs a"),
        ([], "needs a"),
    ],
)
def test_a_wrong_index_is_refused(tmp_path, arrays, index, message):
    (tmp_path / INDEX).write_text(json.dumps(index))
    with pytest.raises(ValueError, match=message):
        pb.load(tmp_path)


def test_shards_without_an_index_are_not_taken_for_the_whole(tmp_path, arrays):
    (tmp_path / INDEX).unlink()
    with pytest.raises(ValueError, match=r"folder with 1\.safetensors, 2\.safetensors"):
        pb.load(tmp_path)


@pytest.mark.skipif(os.name == "nt", reason="a mapped file cannot be replaced there")
def test_a_large_file_is_neither_copied_nor_changed(tmp_path, monkeypatch):
    path, source = tmp_path / "model.safetensors", pb.nn.Linear(1000, 1000)
    pb.save(path, source)
    monkeypatch.setattr(container, "MAPPED_FROM", 1 << 20)
    with pb.nn.skip_init():
        model = pb.nn.Linear(1000, 1000)
    assert bytes_taken(lambda: model.load_state_dict(pb.load(path))) < 1 << 18
    assert bytes_taken(lambda: pb.load(path, mmap=False)) > 4_000_000

    kept, optimizer = pb.load(path), pb.optim.SGD(model.parameters(), lr=1)
    model(pb.ones(1000)).sum().backward()
    pb.compile(optimizer.step)()
    kept["bias"][0] = 7
    assert_array_equal(pb.load(path)["bias"], source.bias.numpy())
    pb.save(path, model)
    assert_array_equal(kept["weight"], source.weight.numpy())
    assert_array_equal(pb.load(path)["weight"], source.weight.numpy() - 1)
