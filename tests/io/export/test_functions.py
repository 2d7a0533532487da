"""What holds for both formats. Expected values come from NumPy, or from the unexported function."""

from dataclasses import dataclass

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pullback as pb
from pullback import nn
from pullback.core.calls import use_kernels
from tests.io.export.running import arrays_in, exported


@pytest.fixture(params=["function.pb", "function.onnx"])
def path(request, tmp_path):
    with use_kernels("twin"):
        yield tmp_path / request.param


def draw(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype(np.float32)


def assert_same(found, expected):
    for got, wanted in zip(found, arrays_in(expected), strict=True):
        assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)


class Text(nn.Module):
    def __init__(self):
        self.words, self.places = nn.Embedding(20, 8), nn.Embedding(12, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)

    def forward(self, ids, is_padding):
        x = self.words(ids) + self.places(pb.arange(ids.shape[1]))
        x = self.layer(x, src_key_padding_mask=is_padding, is_causal=True)
        return {"logits": x @ self.words.weight.T, "pooled": nn.normalize(x.mean(1))}


def text(batch, length):
    return np.arange(batch * length).reshape(batch, length) % 20, draw(batch, length) > 0.5


def test_a_transformer_takes_other_batches_and_lengths(path):
    model = Text().eval()
    run = exported(model, [text(1, 5), text(3, 7)], path)
    for sizes in [(4, 12), (1, 9), (2, 2), (1, 1)]:
        assert_same(run(*text(*sizes)), model(*text(*sizes)))
    with pytest.raises(Exception, match=r"range|bounds"):
        run(*text(2, 13))


def test_a_convolutional_network_takes_other_images(path):
    model = nn.Sequential(
        nn.Conv2d(3, 4, 3, stride=2, padding="same"), nn.BatchNorm(4), nn.ReLU(),
        nn.MaxPool2d(3, 2, 1), nn.ConvTranspose2d(4, 6, 3, 2, padding=1, groups=2),
        nn.Upsample(scale_factor=2, mode="bilinear"), nn.GroupNorm(2, 6), nn.AvgPool2d(2),
        nn.AdaptiveAvgPool2d(1), nn.Flatten(),
    )  # fmt: skip
    model(draw(2, 8, 8, 3))
    run = exported(model.eval(), [(draw(2, 12, 16, 3),), (draw(3, 21, 14, 3),)], path)
    for shape in [(1, 17, 30, 3), (5, 18, 18, 3)]:
        assert_same(run(draw(*shape)), model(draw(*shape)))


def by_size(x):
    if x.shape[0] == 1:
        return -x
    return x[:5] / x.shape[0] ** 0.5 if x.shape[0] < 300 else x[::-2] * (x.shape[0] % 7)


def test_python_that_branches_on_a_size_is_kept(path):
    run = exported(by_size, [(draw(8),), (draw(9),)], path)
    for size in (1, 2, 5, 6, 299, 300, 5001):
        assert_same(run(draw(size)), by_size(draw(size)))


def test_evenly_spaced_numbers_follow_the_sizes(path):
    def spaced(xp, n):
        return [
            xp.linspace(-1, 0.3, n, dtype=xp.float64),
            xp.linspace(n, 1 / n, n + 2, endpoint=False, dtype=xp.float64),
            xp.linspace(0, n, 4, dtype=xp.float32),
            xp.linspace(0, 49, n, dtype=xp.int64),
        ]

    run = exported(lambda x: spaced(pb, x.shape[0]), [(draw(3),), (draw(4),)], path)
    for size in (1, 2, 7, 50, 2000):
        for got, expected in zip(run(draw(size)), spaced(np, size), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


def test_sizes_may_be_among_a_tensors_numbers(path):
    def tables(xp, n):
        return [
            xp.asarray([[n, 2], [3, 4], [n // 2, -n]], dtype=xp.int8),
            xp.asarray([0.5, n**-0.5, n], dtype=xp.float32),
            xp.asarray([n - 2, 0], dtype=xp.bool),
        ]

    run = exported(lambda x: tables(pb, x.shape[0]), [(draw(3),), (draw(4),)], path)
    for size in (1, 2, 9, 127):
        assert_same(run(draw(size)), tables(np, size))
    with pytest.raises(Exception, match=r"not exported for|out of bounds for int8"):
        run(draw(128))


def test_a_body_may_make_numbers_from_sizes(path):
    def ramped(y):
        return y * pb.linspace(0, 1, y.shape[0]) + pb.tensor([[y.shape[0], 1], [0.5, 1]]).prod()

    def function(x):
        steps = (x > -10).sum()
        looped = pb.fori_loop(steps - 2, steps, lambda i, y: ramped(y), x)
        return looped, pb.cond(steps > 5, ramped, pb.negative, x)

    run = exported(function, [(draw(3),), (draw(4),)], path)
    x, ramp = draw(7), np.linspace(0, 1, 7, dtype=np.float32)
    assert_same(run(x), [(x * ramp + 3.5) * ramp + 3.5, x * ramp + 3.5])


def test_bodies_that_differ_only_in_what_they_read_from_outside_stay_apart(path):
    def function(x):
        scale = x.max() if x.shape[0] > 5 else x.min()
        steps = (x > -10).sum()
        return pb.fori_loop(0, steps, lambda i, y: y + scale, x)

    run = exported(function, [(draw(3),), (draw(4),)], path)
    assert_same(run(draw(4)), draw(4) + 4 * draw(4).min())
    assert_same(run(draw(7)), draw(7) + 7 * draw(7).max())


def test_an_array_that_python_draws_anew_is_refused(path):
    random = np.random.default_rng(0)
    with pytest.raises(ValueError, match="does something else"):
        pb.export(lambda x: x[:, None] + random.normal(size=2), [(draw(3),), (draw(4),)], path)


def test_axes_that_were_equal_need_not_stay_so(path):
    def outer(x, y):
        return pb.einsum("i,j,j->ij", x, y, y).T.flatten()

    run = exported(outer, [(draw(2), draw(2)), (draw(3), draw(3))], path)
    for x, y in [(draw(4), draw(5)), (draw(1), draw(6)), (draw(4), draw(4))]:
        assert_same(run(x, y), np.outer(y * y, x).ravel())


def test_sizes_that_the_function_refuses_are_refused(path):
    def pairs(x):
        if x.shape[0] % 2:
            raise ValueError("needs pairs")
        return 2 * x

    run = exported(pairs, [(draw(2),), (draw(4),)], path)
    assert_same(run(draw(10)), 2 * draw(10))
    with pytest.raises(Exception, match="not exported for"):
        run(draw(3))


def test_loops_and_branches(path):
    recurrent = nn.GRU(2, 3, bidirectional=True)

    def function(x):
        total, _ = recurrent(x)
        halved = pb.while_loop(lambda y: abs(y).max() > 0.1, lambda y: y / 2, x)
        powered = pb.fori_loop(0, x[:, 0].argmax(), lambda i, y: y * 0.9 + i, x)
        return total, halved, powered, pb.switch(x[0].argmax(), [pb.sin, pb.cos], x)

    run = exported(function, [(draw(3, 2),), (draw(4, 2),)], path)
    for length in (1, 7):
        assert_same(run(draw(length, 2)), function(pb.tensor(draw(length, 2))))


def test_a_gradient(path):
    gradient = pb.grad(lambda x, ids: pb.tanh(x[ids][1:]).sum())
    run = exported(gradient, [(draw(3), np.arange(3)), (draw(5), np.arange(4))], path)
    x = draw(4)
    assert_same(
        run(x, np.array([0, 3, 3, -3, 3])), (1 - np.tanh(x) ** 2) * np.float32([0, 1, 0, 3])
    )


def test_checks_still_raise(path):
    run = exported(lambda labels: nn.one_hot(labels, 3), [(np.arange(2),), (np.arange(3),)], path)
    assert_same(run(np.array([2])), np.array([[0, 0, 1]]))
    with pytest.raises(Exception, match="a label is out of range"):
        run(np.array([3]))


@dataclass
class Batch:
    x: object
    scale: float


def test_nested_and_named_arguments(path):
    def function(batch, *, shifts):
        return Batch(batch.x * batch.scale + shifts[0] - shifts[1], 1.0)

    examples = [{"batch": Batch(draw(n), 3.0), "shifts": [draw(1), draw()]} for n in (2, 3)]
    found = exported(function, examples, path)(batch=Batch(draw(5), 3.0), shifts=[draw(1), draw()])
    assert_same(found, draw(5) * 3 + draw(1) - draw())


@pytest.mark.parametrize(
    ("function", "examples", "error", "message"),
    [
        (abs, (draw(2),), TypeError, "a list of examples"),
        (abs, [(draw(2),), (draw(2, 2),)], ValueError, r"example 1 .* shape \[any\]"),
        (pow, [(draw(2), 2), (draw(3), 3)], ValueError, r"args\[1\] is fixed at 2"),
        (lambda x: x / len(x), [(draw(2),), (draw(3),)], ValueError, "value of axis 0"),
        (lambda x: x * (type(x.size) is int), [(draw(2),), (draw(3),)], ValueError, "type of a"),
        (nn.BatchNorm(2), [(draw(3, 2),)], ValueError, "changes num_batches_tracked"),
        (lambda x: x.set(2 * x), [(draw(3),)], ValueError, "writes to an argument"),
        (nn.Dropout(), [(draw(3),)], ValueError, r"Call eval\(\)"),
        (lambda x: x if x.sum() > 0 else -x, [(draw(3),)], pb.CompileError, "pb.cond"),
        (lambda x: {x}, [(draw(3),)], TypeError, "return a set"),
        (lambda x: pb.pure_callback(abs, x, x), [(draw(3),)], Exception, "pure_callback"),
    ],
)
def test_mistakes_leave_an_earlier_file_whole(function, examples, error, message, path):
    path.write_text("earlier")
    with pytest.raises(error, match=message):
        pb.export(function, examples, path)
    assert [each.read_text() for each in path.parent.iterdir()] == ["earlier"]


def test_too_many_paths_warn_and_the_others_are_refused(path):
    with pytest.warns(UserWarning, match="more than 32 paths") as caught:
        run = exported(lambda x: x * len(range(x.shape[0] // 2)), [(draw(2),), (draw(4),)], path)
    assert caught[0].filename.endswith("running.py")
    assert_same(run(draw(21)), draw(21) * 10)
    with pytest.raises(Exception, match="not exported for"):
        run(draw(500))


def test_arrays_and_variables_are_kept_as_they_are_now(path):
    matrix, factor = draw(2, 3), pb.variable([1.0, 2.0], "factor")
    run = exported(lambda x: x * factor @ matrix, [(draw(2),)], path)
    factor.set([0.0, 0.0])
    assert_same(run(draw(2)), draw(2) * np.float32([1, 2]) @ matrix)
