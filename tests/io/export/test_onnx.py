"""What is particular to ONNX."""

import re

import numpy as np
import onnx
import pytest
import torch
from numpy.testing import assert_allclose

import pullback as pb
from pullback.core.calls import use_kernels
from pullback.io.export.onnx import model as writing
from tests.io.export import table
from tests.io.export.running import exported, session_of
from tests.io.export.test_functions import Text, text
from tests.ops.checks import dtypes_of
from tests.ops.table import all_rows


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@use_kernels("twin")
def test_a_third_of_the_table_of_operations(path):
    agreeing = 0
    for row in all_rows()[::3]:
        if row.traces and pb.float32 in dtypes_of(row):
            try:
                table.check(row, row.samples[0], pb.float32, path)
                agreeing += 1
            except (NotImplementedError, pb.CompileError) as error:
                assert re.search("ONNX has no counterpart|shape that depends", str(error))
    assert agreeing >= 55


def test_a_transformer_is_one_graph_with_its_own_names(path):
    pb.export(Text().eval(), [text(2, 5), text(3, 7)], path)
    graph, session = onnx.load(path).graph, session_of(path)
    assert "If" not in {node.op_type for node in graph.node}
    assert "layer.linear1.weight" in {tensor.name for tensor in graph.initializer}
    assert [x.name for x in session.get_inputs()] == ["ids", "is_padding"]
    shapes = {y.name: y.shape for y in session.get_outputs()}
    assert shapes == {"logits": ["ids_0", "ids_1", 20], "pooled": ["ids_0", 8]}


def test_all_that_is_missing_is_listed(path):
    with pytest.raises(NotImplementedError, match="complex numbers, det, eigh"):
        pb.export(
            lambda x: (pb.linalg.det(x), pb.linalg.eigh(x), pb.fft.fft(x)), [(pb.eye(2),)], path
        )


def test_large_weights_lie_beside_the_model(path, monkeypatch):
    monkeypatch.setattr(writing, "EXTERNAL_FROM", 1 << 12)
    weights = np.arange(3000, dtype=np.float32).reshape(2, 3, 500)
    first, second = map(pb.tensor, weights)
    run = exported(lambda x: x @ first + x @ second, [(pb.ones(3),)], path)
    assert_allclose(run(pb.ones(3))[0], weights.sum((0, 1)))
    assert path.stat().st_size < 2000 and path.with_suffix(".onnx.data").exists()


def test_a_model_from_pytorch(path):
    torch.manual_seed(0)
    layers = torch.nn.Conv1d(2, 4, 3), torch.nn.BatchNorm1d(4), torch.nn.SiLU()
    peer = torch.nn.Sequential(*layers).eval()
    examples = [(torch.randn(2, 2, 6),), (torch.randn(3, 2, 6),)]
    run, x = exported(pb.from_torch(peer, examples[0]), examples, path), torch.randn(5, 2, 6)
    for batch in (x, x[:1]):
        assert_allclose(run(batch)[0], peer(batch).detach(), rtol=1e-5, atol=1e-6)
