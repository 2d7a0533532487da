"""Convolution and its transpose: against the definition, PyTorch and finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pullback as pb
from pullback.core.calls import use_kernels
from tests.backends.cpu.kernels.test_convolution import CASES, Case, random_case


def both_ways(function, upstream, *arrays, **options):
    leaves = [pb.tensor(array, requires_grad=True) for array in arrays]
    result = function(*leaves, **options)
    grads = result.backward(pb.tensor(upstream))
    return [result.numpy(), *(grads[leaf].numpy() for leaf in leaves)]


def options_of(case):
    return case.options | {"groups": case.groups}


def normal(rng, shape, dtype=np.float64):
    values = rng.standard_normal(shape)
    return (values + 1j * rng.standard_normal(shape) if dtype is complex else values).astype(dtype)


def channels_first(torch, array):
    return torch.from_numpy(array).movedim(-1, 1).requires_grad_()


def weight_of(torch, kernel):
    return torch.from_numpy(kernel).movedim((-1, -2), (0, 1)).requires_grad_()


def from_torch(result, x, weight):
    last = [each.movedim(1, -1) for each in (result.detach(), x.grad)]
    return [each.resolve_conj().numpy() for each in (*last, weight.grad.movedim((0, 1), (-1, -2)))]


@pytest.mark.parametrize("kernels", ["twin", "native"])
def test_a_sweep_over_the_options_agrees_with_pytorch(kernels):
    import torch

    rng, functional = np.random.default_rng(0), torch.nn.functional
    for number in range(80):
        inputs, outputs, groups = (int(rng.choice(each)) for each in ([1, 2, 5], [1, 2, 3], [1, 3]))
        case, dtype = (
            random_case(rng, inputs, outputs, groups),
            complex if number % 8 == 0 else float,
        )
        image, kernel, upstream = (
            normal(rng, s, dtype) for s in (case.image, case.kernel, case.result)
        )
        x, weight = channels_first(torch, image), weight_of(torch, kernel)
        padded = functional.pad(x, [cells for pair in case.padding[::-1] for cells in pair])
        convolve = getattr(functional, f"conv{len(case.window)}d")
        result = convolve(padded, weight, None, case.stride, 0, case.dilation, case.groups)
        result.backward(channels_first(torch, upstream))
        with use_kernels(kernels):
            ours = both_ways(pb.convolution, upstream, image, kernel, **options_of(case))
        for got, wanted in zip(ours, from_torch(result, x, weight), strict=True):
            assert_allclose(got, wanted, atol=1e-11, err_msg=str(case))


@pytest.mark.parametrize("kernels", ["twin", "native"])
def test_a_sweep_over_the_transpose_agrees_with_pytorch(kernels):
    import torch

    rng = np.random.default_rng(1)
    for _ in range(40):
        count, groups = rng.integers(1, 4), int(rng.integers(1, 3))
        window, stride, dilation = (rng.integers(1, 4, count) for _ in range(3))
        space = rng.integers(3, 6, count)
        options = {"stride": stride, "dilation": dilation, "output_padding": rng.integers(stride)}
        options = {name: tuple(values.tolist()) for name, values in options.items()}
        options |= {"padding": tuple(rng.integers(0, 2, count).tolist()), "groups": groups}
        image = normal(rng, (2, *space, 2 * groups))
        kernel = normal(rng, (*window, rng.integers(1, 4), 2 * groups))
        x, weight = channels_first(torch, image), weight_of(torch, kernel)
        result = getattr(torch.nn.functional, f"conv_transpose{count}d")(x, weight, **options)
        upstream = normal(rng, result.movedim(1, -1).shape)
        result.backward(channels_first(torch, upstream))
        with use_kernels(kernels):
            ours = both_ways(pb.convolution_transpose, upstream, image, kernel, **options)
        for got, wanted in zip(ours, from_torch(result, x, weight), strict=True):
            assert_allclose(got, wanted, atol=1e-11, err_msg=str(options))


@pytest.mark.parametrize("name", ["direct", "many pixels", "depthwise", "winograd"])
def test_float32_is_accurate_in_every_entry_of_a_positive_sum(name):
    rng, case = np.random.default_rng(2), CASES[name]
    image, kernel = (rng.random(shape, np.float32) + 0.5 for shape in (case.image, case.kernel))
    upstream = np.ones(case.result, np.float32)
    ours = both_ways(pb.convolution, upstream, image, kernel, **options_of(case))
    for got, wanted in zip(ours, case.expected(image, kernel, upstream), strict=True):
        assert_allclose(got, wanted.astype(np.float32), rtol=1e-5, strict=True)


@pytest.mark.parametrize("dtype", [pb.float16, pb.bfloat16], ids=str)
def test_half_precision_is_summed_in_float32(dtype):
    result = pb.convolution(
        pb.ones((1, 3, 3, 512), dtype=dtype), pb.ones((3, 3, 512, 1), dtype=dtype)
    )
    assert (result.dtype, result.item()) == (dtype, 4608)


def test_a_huge_dilation_takes_no_memory_for_its_padding():
    x, kernel = np.arange(12.0).reshape(1, 2, 3, 2), np.ones((3, 3, 2, 2))
    with use_kernels("native"):
        result = pb.convolution(x, kernel, dilation=10**6, padding="same")
    assert_array_equal(result.numpy(), x @ kernel[1, 1])


def test_integers_are_exact():
    x = pb.tensor([[[2**60], [1]]])
    assert pb.convolution(x, pb.tensor([[[1]], [[3]]])).item() == 2**60 + 3


def test_groups_with_a_stride_that_leaves_a_remainder():
    image = np.arange(1.0, 11).reshape(2, 5).T[None]
    kernel = np.array([[1.0, 2.0], [3.0, 4.0]]).T[:, None]
    y, dx, dk = both_ways(pb.convolution, np.ones((1, 2, 2)), image, kernel, stride=2, groups=2)
    assert_array_equal(y[0].T, [[5, 11], [46, 60]])
    assert_array_equal(dk[:, 0].T, [[4, 6], [14, 16]])
    assert_array_equal(dx[0].T, [[1, 2, 1, 2, 0], [3, 4, 3, 4, 0]])


@pytest.mark.parametrize("spelling", ["same", "SAME"])
def test_same_padding_puts_the_odd_cell_last(spelling):
    x, k = pb.tensor([[[1.0], [2.0], [3.0]]]), pb.ones((2, 1, 1))
    assert pb.convolution(x, k, padding=spelling).numpy().ravel().tolist() == [3, 5, 3]


def test_same_padding_divides_sizes_by_the_stride_and_its_transpose_multiplies():
    for size, window, stride, dilation in np.ndindex(5, 4, 3, 2):
        options = {"stride": stride + 1, "dilation": dilation + 1, "padding": "same"}
        x, kernel = pb.ones((1, size + 1, 1)), pb.ones((window + 1, 1, 1))
        assert pb.convolution(x, kernel, **options).shape[1] == -(-(size + 1) // (stride + 1))
        assert pb.convolution_transpose(x, kernel, **options).shape[1] == (size + 1) * (stride + 1)


@pytest.mark.parametrize("kernels", ["twin", "native"])
@pytest.mark.parametrize(
    ("image", "kernel"),
    [
        ((0, 5, 2), (3, 2, 4)),
        ((2, 5, 0), (3, 0, 4)),
        ((2, 5, 2), (3, 2, 0)),
        ((2, 0, 2), (2, 2, 4)),
    ],
)
def test_empty_operands_give_zeros(kernels, image, kernel):
    upstream = np.ones((image[0], image[1] + 3 - kernel[0], kernel[2]))
    with use_kernels(kernels):
        results = both_ways(pb.convolution, upstream, np.ones(image), np.ones(kernel), padding=1)
    for result, shape in zip(results, (upstream.shape, image, kernel), strict=True):
        assert_array_equal(result, np.zeros(shape), strict=True)


SMALL = Case((2, 5, 4, 4), (2, 3, 2, 6), stride=(2, 1), dilation=(2, 1), padding=((1, 0), (4, 1)))


def convolve_small(x, kernel):
    return pb.convolution(x, kernel, **options_of(SMALL))


@pytest.mark.parametrize("dtype", [float, complex])
def test_derivatives_to_the_third_order_match_finite_differences(dtype):
    rng = np.random.default_rng(3)
    arrays = [pb.tensor(normal(rng, shape, dtype)) for shape in ((1, 4, 2), (2, 1, 2))]

    def function(x, kernel):
        return pb.convolution(x, kernel, stride=2, padding=[(1, 0)], groups=2) ** 2

    pb.testing.check_grads(function, arrays, order=3)


@pytest.mark.parametrize("axes", [(0, None), (None, 0), (0, 0)])
def test_vmap_of_the_result_and_of_its_gradients_equals_a_loop(axes):
    rng = np.random.default_rng(4)
    arrays = [
        normal(rng, shape if axis is None else (3, *shape))
        for shape, axis in zip((SMALL.image, SMALL.kernel), axes, strict=True)
    ]

    def function(x, kernel):
        result, pull = pb.vjp(convolve_small, x, kernel)
        return [result, *pull(result)]

    together = pb.vmap(function, in_axes=axes)(*map(pb.tensor, arrays))
    for at in range(3):
        x, kernel = (a if axis is None else a[at] for a, axis in zip(arrays, axes, strict=True))
        result = SMALL.expected(x, kernel, np.zeros(SMALL.result))[0]
        for got, wanted in zip(together, SMALL.expected(x, kernel, result), strict=True):
            assert_allclose(got.numpy()[at], wanted, atol=1e-11)


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-5), (float, 1e-12)])
@pytest.mark.parametrize(
    "case", [Case((2, 5, 5, 3), (3, 3, 3, 4)), Case((4, 23, 19, 35), (3, 2, 35, 37))]
)
def test_symbolic(case, dtype, tolerance):
    rng = np.random.default_rng(5)
    image, kernel = (rng.random(shape, np.float32) for shape in (case.image, case.kernel))
    x, k = pb.variable(image, "image"), pb.variable(kernel, "kernel")
    y = pb.convolution(x, k)
    results = pb.evaluate([y, *pb.derive(y, [x, k])], dtype=dtype)
    for got, wanted in zip(
        results, case.expected(image, kernel, np.ones(case.result)), strict=True
    ):
        assert_allclose(got, wanted.astype(dtype or np.float32), rtol=tolerance, strict=True)


@pytest.mark.parametrize("name", ["direct", "groups", "depthwise", "winograd"])
def test_compiled_with_work_after_each_product(name):
    case = CASES[name]
    image, kernel, upstream = case.operands(np.random.default_rng(6), pb.float32)

    @pb.compile
    def function(x, k, g):
        result, pull = pb.vjp(lambda x, k: pb.convolution(x, k, **options_of(case)), x, k)
        dx, dk = pull(g)
        return pb.maximum(result + g, 0), dx * 2 + x, dk - k

    y, dx, dk = case.expected(image, kernel, upstream)
    expected = np.maximum(y + upstream, 0), dx * 2 + image, dk - kernel
    for got, wanted in zip(
        function(*map(pb.tensor, (image, kernel, upstream))), expected, strict=True
    ):
        assert_array_equal(got.numpy(), wanted)


@pytest.mark.parametrize(
    ("image", "kernel", "options", "message"),
    [
        ((8, 3), (3, 3), {}, r"\[batch, \*space, channels\].*x\[None\]"),
        ((1, 8, 8, 3), (3, 3, 4), {}, r"needs a kernel .* with 4 axes"),
        ((1, 2, 8, 3), (3, 3, 3, 4), {}, r"window must fit.*\(3, 3\).*\(2, 8\)"),
        ((1, 8, 3), (3, 3, 4), {"dilation": 5, "padding": 1}, r"stretches to \(11,\).*\(10,\)"),
        ((1, 8, 6), (3, 2, 4), {"groups": 3}, "groups must divide both the 6 input and the 4"),
        ((1, 8, 6), (3, 2, 4), {"groups": 0}, "groups must be from 1"),
        ((1, 8, 6), (3, 5, 4), {}, r"needs a kernel of shape \[\*window, 6, out\]"),
        ((1, 8, 6), (0, 6, 4), {}, "window must be from 1"),
        ((1, 8, 6), (3, 6, 4), {"stride": 0}, "stride must be from 1"),
        ((1, 8, 6), (3, 6, 4), {"stride": (1, 2)}, "stride must be one integer or 1"),
        ((1, 8, 6), (3, 6, 4), {"padding": -1}, "padding must be from 0"),
        ((1, 8, 6), (3, 6, 4), {"padding": (1, 2)}, r"\[\(before, after\)\]"),
        ((1, 8, 6), (3, 6, 4), {"padding": "full"}, '"valid", "same" or numbers'),
    ],
)
def test_mistakes_are_explained(image, kernel, options, message):
    with pytest.raises(ValueError, match="convolution: .*" + message):
        pb.convolution(pb.ones(image), pb.ones(kernel), **options)


@pytest.mark.parametrize(
    ("kernel", "options", "message"),
    [
        ((3, 2, 5), {}, "same number of channels"),
        ((3, 2, 4), {"stride": 2, "output_padding": 2}, "less than the stride"),
        ((3, 2, 4), {"padding": 9}, "nothing is left"),
    ],
)
def test_mistakes_in_the_transpose_are_explained(kernel, options, message):
    with pytest.raises(ValueError, match="convolution_transpose: .*" + message):
        pb.convolution_transpose(pb.ones((1, 8, 4)), pb.ones(kernel), **options)


def test_types_are_checked():
    with pytest.raises(TypeError, match="stride must be one or more integers"):
        pb.convolution(pb.ones((1, 4, 1)), pb.ones((2, 1, 1)), stride=1.5)
    with pytest.raises(TypeError, match="needs numbers"):
        pb.convolution(pb.ones((1, 4, 1), dtype=pb.bool), pb.ones((2, 1, 1), dtype=pb.bool))
