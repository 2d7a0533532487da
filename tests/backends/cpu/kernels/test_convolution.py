"""The convolution and pooling kernels, against sums over each pair of an output and a tap.

Inputs are small integers, which every method sums exactly.
"""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pullback.backends.cpu.kernels.convolution import launchers, pooling
from pullback.backends.cpu.runtime import jit, threads
from pullback.backends.cpu.runtime.executable import CpuExecutable
from pullback.codegen.targets import TARGETS
from pullback.ir.dtypes import bfloat16, bool_, float16, float32, float64
from pullback.ir.epilogue import Epilogue
from pullback.ir.formula import Formula, Instruction
from tests.backends.cpu.kernels import harness


@dataclass
class Case:
    image: tuple
    kernel: tuple
    stride: tuple | int = 1
    dilation: tuple | int = 1
    padding: tuple | int = 0

    def __post_init__(self):
        count = len(self.image) - 2
        self.stride, self.dilation = (
            tuple(np.broadcast_to(each, count).tolist()) for each in (self.stride, self.dilation)
        )
        self.padding = tuple(map(tuple, np.broadcast_to(self.padding, (count, 2)).tolist()))
        self.window, self.groups = self.kernel[:-2], self.image[-1] // self.kernel[-2]
        room = np.add(self.image[1:-1], np.sum(self.padding, axis=1))
        room -= np.multiply(self.dilation, np.subtract(self.window, 1)) + 1
        self.result = (self.image[0], *(room // self.stride + 1).tolist(), self.kernel[-1])
        self.options = {"stride": self.stride, "dilation": self.dilation, "padding": self.padding}

    def pairs(self):
        """Each tap, with the index of the outputs for which it is inside, and of their cells."""
        for tap in np.ndindex(self.window):
            outputs, cells = [], []
            for axis, at in enumerate(tap):
                starts = np.arange(self.result[axis + 1]) * self.stride[axis]
                places = starts + at * self.dilation[axis] - self.padding[axis][0]
                (inside,) = np.nonzero((places >= 0) & (places < self.image[axis + 1]))
                outputs.append(inside)
                cells.append(places[inside])
            yield tap, (slice(None), *np.ix_(*outputs)), (slice(None), *np.ix_(*cells))

    def expected(self, image, kernel, gradient):
        """The result and both gradients, through a kernel that is zero between groups."""
        image, kernel, gradient = (array.astype(float) for array in (image, kernel, gradient))
        *_, inputs, outputs = self.kernel
        rows = np.arange(inputs)[:, None] + np.arange(outputs) // (outputs // self.groups) * inputs
        result, d_image, d_kernel = (np.zeros(array.shape) for array in (gradient, image, kernel))
        for tap, out, cells in self.pairs():
            matrix = np.zeros((self.image[-1], outputs))
            np.put_along_axis(matrix, rows, kernel[tap], 0)
            result[out] += image[cells] @ matrix
            d_image[cells] += gradient[out] @ matrix.T
            whole = image[cells].reshape(-1, len(matrix)).T @ gradient[out].reshape(-1, outputs)
            d_kernel[tap] = np.take_along_axis(whole, rows, 0)
        return result, d_image, d_kernel

    def launches(self, image, kernel, gradient):
        """Each launcher with its result's shape, its operands and its params."""
        options = self.options | {"groups": self.groups}
        with_space = options | {"space": self.image[1:-1]}
        with_window = options | {"window": self.window}
        yield launchers.forward, self.result, (image, kernel), options
        yield launchers.input_gradient, self.image, (gradient, kernel), with_space
        yield launchers.kernel_gradient, self.kernel, (image, gradient), with_window

    def operands(self, rng, dtype, *, shuffled=False):
        shapes = self.image, self.kernel, self.result
        return [whole_numbers(rng, shape, dtype, shuffled) for shape in shapes]


def whole_numbers(rng, shape, dtype, shuffled=False):
    values = rng.integers(-3, 4, shape).astype(dtype)
    return harness.random_layout(rng, values) if shuffled else values


def check(rng, case, dtype=float32, *, shuffled=False, target=None):
    arrays = case.operands(rng, dtype, shuffled=shuffled)
    for launch, wanted in zip(case.launches(*arrays), case.expected(*arrays), strict=True):
        launcher, shape, operands, params = launch
        (result,) = harness.run(launcher, [(shape, dtype)], *operands, target=target, **params)
        assert_array_equal(result, wanted.astype(dtype), f"{launcher.__name__} {case}")


CASES = {
    "direct": Case((2, 9, 8, 20), (3, 2, 20, 70), padding=1),
    "deep": Case((1, 4, 4, 256), (3, 3, 256, 24), padding=1),
    "many pixels": Case((3, 40, 40, 3), (5, 5, 3, 16), stride=2, padding=2),
    "few outputs": Case((2, 9, 8, 37), (3, 4, 37, 3), dilation=(2, 1), padding=((0, 5), (2, 1))),
    "pointwise": Case((2, 6, 5, 40), (1, 1, 40, 24)),
    "pointwise, strided": Case((2, 7, 6, 16), (1, 1, 16, 32), stride=2),
    "groups": Case((2, 11, 12), (3, 4, 15), stride=2, dilation=2, padding=((4, 1),)),
    "depthwise": Case((2, 9, 10, 70), (3, 3, 1, 70), stride=(2, 1), padding=1),
    "depthwise, wide": Case((2, 4, 37, 19), (2, 7, 1, 19), padding=((0, 1), (9, 2))),
    "depthwise, halved": Case((3, 45, 5), (5, 1, 5), stride=2, padding=2),
    "depthwise, doubled": Case((2, 5, 4, 6, 5), (2, 3, 2, 1, 10), dilation=(2, 1, 1)),
    "narrow groups": Case((2, 7, 6, 22), (3, 2, 2, 22), stride=(1, 2), padding=1),
    "winograd": Case((3, 13, 14, 33), (3, 3, 33, 70)),
    "winograd, padded": Case((5, 16, 15, 130), (3, 3, 130, 24), padding=((1, 4), (0, 2))),
}


@pytest.mark.parametrize("dtype", [float32, float64, float16, bfloat16], ids=str)
def test_each_method_and_dtype(dtype):
    rng = np.random.default_rng(0)
    names = CASES if dtype == float32 else ["direct", "pointwise", "depthwise", "winograd"]
    for name in names:
        check(rng, CASES[name], dtype)


def test_each_method_on_any_layout():
    rng = np.random.default_rng(1)
    for case in CASES.values():
        check(rng, case, shuffled=True)


@pytest.mark.parametrize("name", ["winograd", "depthwise"])
def test_the_cases_reach_the_methods_that_they_are_named_for(name):
    case = CASES[name]
    for launcher, shape, operands, params in case.launches(
        *case.operands(np.random.default_rng(0), float32)
    ):
        program = harness.build(launcher, [np.empty(shape, float32)], *operands, **params)
        assert any(step.name.startswith(name) for step in program.steps)


@pytest.mark.parametrize("seed", range(12))
def test_depthwise_strips_at_any_edge(seed):
    rng = np.random.default_rng(seed)
    count, channels = rng.integers(1, 4), rng.choice([4, 7, 16, 21])
    space = [*rng.integers(3, 6, count - 1), rng.integers(12, 40)]
    window = [*rng.integers(1, 4, count - 1), rng.choice([3, 4])]
    stride, padding = [1] * (count - 1) + [rng.integers(1, 3)], rng.integers(0, 6, (count, 2))
    case = Case((2, *space, channels), (*window, 1, channels), stride, padding=padding)
    check(rng, case, shuffled=seed % 2)
    launcher, shape, operands, params = next(case.launches(*case.operands(rng, float32)))
    program = harness.build(launcher, [np.empty(shape, float32)], *operands, **params)
    assert program.steps[-1].name == "depthwise_strips"


def random_case(rng, inputs, outputs, groups):
    count = rng.integers(1, 4)
    window, stride, dilation = (rng.integers(1, most, count) for most in (4, 5, 4))
    padding = rng.integers(0, 6, (count, 2)) * rng.integers(2)
    least = np.maximum((window - 1) * dilation + 1 - padding.sum(axis=1), 1)
    space = (least + rng.integers(0, 7, count)).tolist()
    image, kernel = (int(rng.integers(1, 3)), *space), (*window.tolist(), inputs, outputs * groups)
    return Case((*image, inputs * groups), kernel, stride, dilation, padding)


def test_random_options():
    rng = np.random.default_rng(2)
    for _ in range(100):
        inputs, outputs, groups = (
            int(rng.choice(each)) for each in ([1, 2, 5], [1, 2, 3], [1, 1, 3])
        )
        check(rng, random_case(rng, inputs, outputs, groups))


@pytest.mark.parametrize("name", ["avx2", "neon"])
def test_the_tiles_of_other_instruction_sets_on_this_processor(name):
    rng = np.random.default_rng(3)
    target = replace(TARGETS[name], architecture=jit.host()[0].architecture)
    for case in "direct", "depthwise", "winograd":
        check(rng, CASES[case], target=target)


@pytest.mark.parametrize(
    "name", ["groups", "few outputs", "pointwise, strided", "depthwise", "winograd"]
)
def test_an_epilogue_with_two_results_and_one_in_place(name):
    rng, case = np.random.default_rng(4), CASES[name]
    instructions = (Instruction("add", float32, (0, 2)), Instruction("less", bool_, (0, 1)))
    formula = Formula((float32,) * 3, instructions, (3, 4))

    def fused(program, results, first, second, bias, *, function, params):
        epilogue = Epilogue(formula, (bias, results[0]))
        function(program, results, first, second, epilogue=epilogue, **params)

    arrays = case.operands(rng, float32)
    for launch, plain in zip(case.launches(*arrays), case.expected(*arrays), strict=True):
        launcher, shape, operands, params = launch
        bias, total = whole_numbers(rng, shape[-1:], float32), whole_numbers(rng, shape, float32)
        wanted, results = [plain + total, plain < bias], [total, np.empty(shape, bool)]
        program = harness.build(fused, results, *operands, bias, function=launcher, params=params)
        CpuExecutable(program)([*operands, bias, *results])
        for result, right in zip(results, wanted, strict=True):
            assert_array_equal(result, right)


@pytest.mark.parametrize("name", ["direct", "depthwise", "winograd"])
def test_a_nan_reaches_only_the_windows_that_hold_it(name):
    case = CASES[name]
    image, kernel, gradient = case.operands(np.random.default_rng(5), float32)
    image[1, 4, 5] = gradient[1, 3, 4] = np.nan
    expected = case.expected(image, kernel, gradient)[:2]
    for launch, wanted in zip(case.launches(image, kernel, gradient), expected, strict=False):
        launcher, shape, operands, params = launch
        assert_array_equal(
            harness.run(launcher, [(shape, float32)], *operands, **params)[0], wanted
        )


@pytest.mark.parametrize("name", ["many pixels", "depthwise", "winograd, padded"])
def test_any_number_of_threads_gives_the_same_bits(name):
    rng, case = np.random.default_rng(6), CASES[name]
    shapes = case.image, case.kernel, case.result
    arrays, usual = (
        [rng.standard_normal(shape, float32) for shape in shapes],
        threads.get_num_threads(),
    )
    try:
        for launcher, shape, operands, params in case.launches(*arrays):
            results = []
            for count in (1, 3):
                threads.set_num_threads(count)
                results += harness.run(launcher, [(shape, float32)], *operands, **params)
            assert_array_equal(*results)
    finally:
        threads.set_num_threads(usual)


@pytest.mark.parametrize("dtype", [float32, float64, float16], ids=str)
@pytest.mark.parametrize(
    "case",
    [
        Case((3, 9, 8, 70), (3, 3, 1, 70), stride=2, padding=1),
        Case((2, 11, 3), (3, 1, 3), dilation=2, padding=((2, 1),)),
        Case((1, 4, 5, 7, 9), (2, 2, 2, 1, 9), stride=(1, 2, 3)),
    ],
    ids=["2d", "1d", "3d"],
)
def test_max_pooling_picks_the_first_nan_or_the_first_largest(dtype, case):
    rng = np.random.default_rng(7)
    image, values = (whole_numbers(rng, case.image, dtype, shuffled=True) for _ in range(2))
    image[rng.random(case.image) < 0.03], image[-1, :3] = np.nan, -np.inf
    gradient = whole_numbers(rng, case.result, dtype)
    # Every window in full, as positions in the image, with its cells in the padding last.
    numbers = np.arange(image.size).reshape(case.image)
    windows = np.full((np.prod(case.window), *case.result), -1)
    for window, (_, out, cells) in zip(windows, case.pairs(), strict=True):
        window[out] = numbers[cells]
    scores = np.where(windows < 0, -np.inf, np.maximum(image.ravel()[windows], -100))
    winners = np.take_along_axis(windows, scores.argmax(axis=0)[None], 0)[0]

    options = case.options | {"window": case.window}
    for operands in [image], [image, values]:
        (picked,) = harness.run(pooling.pool_select, [(case.result, dtype)], *operands, **options)
        assert_array_equal(picked, operands[-1].ravel()[winners])
    (spread,) = harness.run(pooling.pool_scatter, [(case.image, dtype)], image, gradient, **options)
    assert_array_equal(spread.ravel(), np.bincount(winners.ravel(), gradient.ravel(), image.size))
