"""Whole programs on `device="cuda"`, beside the same ones on the CPU."""

import gc
from importlib import import_module
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.backends.cuda import backend as module
from pullback.core.primitive import PRIMITIVES
from pullback.ir.failures import Unsupported

pytestmark = pytest.mark.usefixtures("backend")


def test_every_primitive_with_a_kernel_has_one_for_cuda(backend):
    for name in pb.__all__:
        getattr(pb, name)
    import_module("pullback.transforms.control.lanes")  # Its primitive is loaded on first use.
    lacking = set()
    for name in {primitive.kernel for primitive in PRIMITIVES.values()} - {None}:
        try:
            backend.launcher(name)
        except Unsupported:
            lacking.add(name)
    in_cupy = {name for name in lacking if name.startswith(("linalg.", "fourier.", "sorting."))}
    assert lacking - in_cupy == {"region.launch", "sparse.triangles.triangle_sum"}


def test_transfers_are_differentiable_and_devices_do_not_mix():
    x = pb.tensor([1.0, 2.0], requires_grad=True)
    y = x.to("cuda")
    assert (y * y).cpu().backward()[x].tolist() == [2, 4]
    with pytest.raises(ValueError, match="cuda and cpu"):
        y + x


def test_a_second_gpu():
    if len(pb.devices()) < 3:
        pytest.skip("needs two GPUs")
    x = pb.tensor(np.eye(2, dtype=np.float32) * 3, device="cuda").to("cuda:1")
    y = (x @ x * x).T.reshape(4)
    y[1] = 5
    assert (str(y.device), y.tolist()) == ("cuda:1", [27, 5, 0, 27])
    assert (pb.ones(2, dtype=pb.int32, device="cuda:1") @ x.astype(pb.int32)).tolist() == [3, 3]
    assert pb.from_dlpack(SimpleNamespace(**protocol(x))).device is x.device


def test_errors_leave_the_device_usable():
    x = pb.tensor([1.0, 2.0], device="cuda")
    with pytest.raises(IndexError, match="out of range"):
        x[pb.tensor([2], device="cuda")]
    with pytest.raises(MemoryError):
        pb.broadcast_to(x, (1 << 40, 2)) * x
    assert (x * x).tolist() == [1, 4]


def test_linear_algebra_broadcasts_and_reports_failure():
    a = pb.tensor(np.eye(2) * [[[2.0]], [[4.0]]], device="cuda")
    assert pb.linalg.solve(a, a[0]).tolist() == [[[1, 0], [0, 1]], [[0.5, 0], [0, 0.5]]]
    for function in (pb.linalg.inv, pb.linalg.cholesky):
        with pytest.raises(np.linalg.LinAlgError):
            function(pb.tensor(np.zeros((2, 2)), device="cuda"))


def test_random_numbers_are_the_same_bits():
    words = [pb.random.Generator(7, device=to).words((300,)).numpy() for to in ("cpu", "cuda")]
    assert_array_equal(*words)


def train(device, wrap):
    rng = np.random.default_rng(0)
    pb.seed(0)
    layers = pb.nn.Linear(8, 16), pb.nn.LayerNorm(16), pb.nn.ReLU(), pb.nn.Linear(16, 3)
    model = pb.nn.Sequential(*layers).to(device)
    optimizer = pb.optim.AdamW(model.parameters(), lr=0.01)
    graph = pb.sparse.from_dense(pb.tensor(np.tri(12, dtype=np.float32) / 4, device=device))

    @wrap
    def step(x, labels):
        optimizer.zero_grad()
        loss = pb.nn.cross_entropy(graph @ model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    def on_a_batch(classes=3):
        batch = rng.standard_normal((12, 8), np.float32), rng.integers(0, classes, 12)
        return step(*(pb.tensor(array, device=device) for array in batch)).item()

    losses = [on_a_batch() for _ in range(7)]
    with pytest.raises(IndexError):
        on_a_batch(classes=99)
    return [*losses, on_a_batch()], on_a_batch


def test_training_eagerly():
    assert_allclose(train("cuda", lambda f: f)[0], train("cpu", lambda f: f)[0], rtol=1e-5)


def test_training_compiled():
    assert_allclose(train("cuda", pb.compile)[0], train("cpu", lambda f: f)[0], rtol=1e-5)


def test_a_compiled_step_replays_as_graphs(driver):
    _, step = train("cuda", pb.compile)
    driver.clear()
    step()
    # One wait is for the check of the labels, and the other for `item`.
    assert driver == {"launch": 4, "graph": 2, "wait": 2}


def test_attention_on_the_parts_of_one_projection():
    def gradient(packed):
        def loss(packed):
            heads = pb.permute_dims(packed.reshape(2, 5, 3, 2, 4), (2, 0, 3, 1, 4))
            return pb.nn.attention(*pb.unstack(heads), causal=True).square().sum()

        return pb.grad(loss)(packed)

    packed = np.random.default_rng(0).standard_normal((2, 5, 24), np.float32)
    got = pb.compile(gradient)(pb.tensor(packed, device="cuda"))
    assert_allclose(got.numpy(), gradient(pb.tensor(packed)).numpy(), atol=1e-5)


def protocol(x):
    return {"__dlpack__": x.__dlpack__, "__dlpack_device__": x.__dlpack_device__}


def test_dlpack_both_ways():
    x = pb.tensor([1.0, 2.0], device="cuda")
    theirs = module.cupy.from_dlpack(x)
    back = pb.from_dlpack(theirs)
    addresses = {each.__cuda_array_interface__["data"][0] for each in (x.detach(), theirs, back)}
    assert len(addresses) == 1
    x[0], back[1] = 7, 8
    assert (x.tolist(), theirs.get().tolist(), back.tolist()) == ([7, 2], [1, 2], [1, 8])
    assert np.from_dlpack(x, device="cpu").tolist() == [7, 2]


def test_exports_name_the_stream(driver):
    x = pb.tensor([1.0, 2.0], device="cuda")
    x.__dlpack__(stream=99)
    assert driver["stream 99 waits"] == 1
    assert x.__cuda_array_interface__["stream"] == 1
    with module.cupy.cuda.Stream() as stream:
        assert x.__cuda_array_interface__["stream"] == stream.ptr


def test_the_array_interface_outlasts_writes():
    x = pb.tensor([1.0, 2.0], device="cuda")
    described = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    x *= x
    x[0] = 7
    gc.collect()
    borrowed = pb.asarray(described)
    assert (str(borrowed.device), borrowed.tolist()) == ("cuda", [1, 2])


def test_a_compiled_function_reads_a_transposed_argument_where_it_lies():
    a, b = np.random.default_rng(0).random((2, 64, 64))
    left, right = pb.tensor(a, device="cuda").T, pb.tensor(b, device="cuda")
    compiled = pb.compile(lambda left, right: left * right + 1)
    compiled(left, right)
    launched = pb.kernel_stats()["launched"]
    result = compiled(left, right)
    assert pb.kernel_stats()["launched"] == launched + 1
    assert_allclose(result.numpy(), a.T * b + 1, rtol=1e-14)


@pytest.mark.parametrize(
    "function",
    [
        lambda xp, x: [xp.logical_and(x, 0), xp.logical_xor([2, 0, 0], x)],
        lambda xp, x: [xp.linalg.outer(np.arange(2.0), x), xp.diff([1.0, 5.0], append=x)],
        lambda xp, x: [*xp.meshgrid([1.0, 2.0], x), *xp.broadcast_arrays(2.0, x)],
    ],
)
def test_numbers_lists_and_arrays_follow_a_tensor_to_its_device(function):
    x = np.array([1.0, 0.0, 3.0])
    pairs = zip(function(pb, pb.tensor(x, device="cuda")), function(np, x), strict=True)
    for found, expected in pairs:
        assert str(found.device) == "cuda"
        assert_array_equal(found.numpy(), expected)
