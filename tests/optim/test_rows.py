"""Embeddings with sparse gradients."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from tests.memory import bytes_taken
from tests.nn.peer import torch, twins


def trained(library, table, name, options, wrap=lambda step: step):
    """Ids repeat, the table is read twice, and two batches make one step."""
    rng = np.random.default_rng(0)
    optimizer = getattr(library.optim, name)(table.parameters(), lr=0.1, **options)

    @wrap
    def gather(ids):
        (table(ids).sin().sum() + table(ids[0]).square().sum()).backward()

    step = wrap(optimizer.step)
    for _ in range(4):
        optimizer.zero_grad()
        for _ in range(2):
            gather(library.tensor(rng.integers(0, 20, (2, 4))))
        step()
    return table.weight.detach().numpy()


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize("wrap", [lambda step: step, pb.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", {}), ("SGD", {"momentum": 0.5}), ("Adagrad", {"lr_decay": 0.1}), ("SparseAdam", {})],
)
def test_agrees_with_pytorch(name, options, wrap):
    ours, peer = twins("Embedding", 40, 3, padding_idx=2, sparse=True)
    expected = trained(torch, peer, name, options)
    assert_allclose(trained(pb, ours, name, options, wrap), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("name", "dtype"), [("SGD", pb.bfloat16), ("SparseAdam", pb.float32), ("AdamW", pb.float32)]
)
def test_sparse_changes_no_result(name, dtype):
    def result(sparse):
        pb.seed(0)
        table = pb.nn.Embedding(40, 3, dtype=dtype, sparse=sparse)
        return trained(pb, table, name, {}).astype(np.float32)

    assert_allclose(result(True), result(False), atol=8 * float(pb.finfo(dtype).eps))


def test_all_other_code_sees_a_dense_gradient():
    table, ids = pb.nn.Embedding(5, 1, sparse=True), pb.tensor([3, 0, 3])
    expected = np.array([[1.0], [0], [0], [2], [0]])
    assert_array_equal(table(ids).sum().backward()[table.weight], expected)
    for other in (table, copy.deepcopy(table), pickle.loads(pickle.dumps(table))):
        assert_array_equal(other.weight.grad, expected)
        assert_array_equal(other.to(pb.bfloat16).weight.grad.astype(pb.float32), expected)
    table.to(pb.float32).zero_grad()
    (table(ids).sum() + table.weight.sum()).backward()  # As when a table is tied to a layer.
    table.weight[pb.tensor([-1])].sum().backward()
    assert_array_equal(table.weight.grad, [[2], [1], [1], [3], [2]])
    assert_array_equal(pb.grad(lambda weight: weight[ids].sum())(table.weight), expected)


@pytest.mark.parametrize("wrap", [lambda step: step, pb.compile], ids=["eager", "compiled"])
def test_a_write_to_the_gradient_counts(wrap, device):
    table = pb.nn.Embedding(4, 1, device=device, sparse=True)
    optimizer = pb.optim.SGD([pb.nn.init.zeros_(table.weight)], lr=1)

    @wrap
    def step(ids, masks):
        optimizer.zero_grad()
        table(ids).sum().backward()
        if masks:
            table.weight.grad[1] = 0
        optimizer.step()

    for masks in (True, True, False):
        step(pb.tensor([1, 2, 2], device=device), masks)
    assert table.weight.tolist() == [[0], [-1], [-6], [0]]


def test_row_numbers_beyond_float32_stay_exact():
    with pb.nn.skip_init():
        table = pb.nn.Embedding(1 << 40, 1, sparse=True)
    ids = [(1 << 40) - 1, (1 << 24) + 1]
    table(pb.tensor(ids)).sum().backward()
    assert pb.autodiff.rows.stored_gradient(table.weight).ids.tolist() == ids


@pytest.mark.parametrize("wrap", [lambda step: step, pb.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", ["SGD", "Adagrad"])
def test_a_step_makes_nothing_as_large_as_the_table(name, wrap):
    table = pb.nn.Embedding(100_003, 16, sparse=True)
    optimizer = getattr(pb.optim, name)(table.parameters())

    @wrap
    def step(ids):
        optimizer.zero_grad()
        table(ids).square().sum().backward()
        optimizer.step()

    for _ in range(3):
        step(pb.arange(64))
    assert bytes_taken(lambda: step(pb.arange(64))) < table.weight.size
