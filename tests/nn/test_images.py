"""Resizing, sampling, adaptive pooling and padding, beside PyTorch's."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback import nn
from tests.nn.peer import assert_agree, channels_last, torch

F = torch.nn.functional

RESIZES = [
    *[
        (axes, {"mode": mode})
        for axes in (1, 2, 3)
        for mode in ("nearest", "nearest-exact", "area")
    ],
    *[
        (axes, {"mode": mode, "align_corners": corners})
        for axes, mode in [(1, "linear"), (2, "bilinear"), (3, "trilinear"), (2, "bicubic")]
        for corners in (False, True)
    ],
    *[(2, {"mode": mode, "antialias": True}) for mode in ("bilinear", "bicubic")],
]


def nearest(x, **options):
    """The cells that PyTorch picks. With a fractional factor, its own gradient goes to others."""
    numbers = torch.arange(x.numel(), dtype=x.dtype).reshape(x.shape)
    return x.flatten()[F.interpolate(numbers, **options).long()]


@pytest.mark.parametrize(("axes", "options"), RESIZES)
def test_interpolate(axes, options, rng):
    peer = channels_last(nearest if options["mode"] == "nearest" else F.interpolate)
    for _ in range(4):
        x = rng.normal(size=(2, *rng.integers(3, 9, axes), 2))
        size, factor = rng.integers(2, 12, axes).tolist(), float(rng.choice([0.7, 1.5, 2, 2.3]))
        for target in ({"size": size}, {"scale_factor": factor}):
            assert_agree(nn.interpolate, peer, x, **target, **options)


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [False, True])
def test_grid_sample(mode, padding_mode, align_corners, rng):
    def ours(x, grid, **options):  # PyTorch gives zeros where we give no gradient.
        return nn.grid_sample(x, grid, **options) + 0 * grid.sum()

    options = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    for space in [(4, 5), (1, 3), *[(2, 3, 4)] * (mode != "bicubic")]:
        x, grid = rng.normal(size=(2, *space, 2)), rng.uniform(-3, 3, (2, *space[::-1], len(space)))
        assert_agree(ours, channels_last(F.grid_sample), x, grid, **options)


@pytest.mark.parametrize("kind", ["Avg", "Max"])
@pytest.mark.parametrize("axes", [1, 2, 3])
def test_adaptive_pooling(kind, axes, rng):
    name = f"Adaptive{kind}Pool{axes}d"
    for size in [1, 3, *(rng.integers(1, 8, axes).tolist() for _ in range(4))]:
        x = rng.normal(size=(2, *rng.integers(1, 10, axes), 2))
        assert_agree(getattr(nn, name)(size), channels_last(getattr(torch.nn, name)(size)), x)


def test_pixel_shuffle(rng):
    x = rng.normal(size=(2, 6, 3, 18))
    assert_agree(nn.PixelShuffle(3), channels_last(torch.nn.PixelShuffle(3)), x)
    assert_agree(nn.PixelUnshuffle(3), channels_last(torch.nn.PixelUnshuffle(3)), x)


@pytest.mark.parametrize("mode", ["reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", [(2, 1), "same"])
def test_padding_modes(mode, padding, rng):
    options = {"padding": padding, "dilation": (1, 2), "padding_mode": mode}
    ours = nn.Conv2d(2, 3, (4, 3), **options, dtype=pb.float64).requires_grad_(False)
    peer = torch.nn.Conv2d(2, 3, (4, 3), **options, dtype=torch.float64).requires_grad_(False)
    ours.weight.set(peer.weight.permute(2, 3, 1, 0).numpy())
    ours.bias.set(peer.bias.numpy())
    assert_agree(ours, channels_last(peer), rng.normal(size=(2, 5, 6, 2)))


def test_they_compile_and_map(rng):
    def warp(x, grid):
        larger = nn.interpolate(x, size=(7, 6), mode="bilinear")
        return nn.adaptive_avg_pool(nn.grid_sample(larger, grid), (2, 3))

    x, grid = rng.normal(size=(3, 1, 4, 5, 2)), rng.uniform(-1, 1, (3, 1, 5, 4, 2))
    expected = [warp(*each) for each in zip(x, grid, strict=True)]
    assert_allclose(pb.compile(pb.vmap(warp))(x, grid), expected, atol=1e-12)


def test_nearest_keeps_integers():
    labels = nn.interpolate(pb.tensor([3, 1 << 60]).reshape(1, 2, 1), scale_factor=2)
    assert_array_equal(labels.flatten(), [3, 3, 1 << 60, 1 << 60])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: nn.interpolate(x), "either size or scale_factor"),
        (lambda x: nn.interpolate(x, scale_factor=0.1), "the scaled size"),
        (lambda x: nn.interpolate(x, 2, mode="trilinear"), "needs 5 axes"),
        (lambda x: nn.grid_sample(x, pb.zeros((1, 2, 2, 3))), "needs a grid"),
        (lambda x: nn.adaptive_avg_pool(x, (1, 2, 3)), "one integer or 2"),
        (lambda x: nn.pixel_shuffle(x, 2), "4 must divide the channels"),
        (lambda x: nn.Conv2d(3, 3, 1, padding_mode="edge"), "padding_mode must be one of"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(ValueError, match=message):
        call(pb.ones((1, 4, 4, 3)))
