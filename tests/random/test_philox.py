import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pullback as pb
from pullback.codegen.philox import block
from pullback.core.calls import use_kernels

ONES = 2**64 - 1

# From the known-answer vectors of Random123 (D. E. Shaw Research), two words to a number.
KNOWN = [
    ((0, 0, 0), "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
    ((ONES, ONES, ONES), "408f276d 41c83b0e a20bc7c6 6d5451fd"),
    (
        (0x299F31D0_A4093822, 0x03707344_13198A2E, 0x85A308D3_243F6A88),
        "d16cfe09 94fdcceb 5001e420 24126ea1",
    ),
]


@pytest.mark.parametrize(("inputs", "expected"), KNOWN)
def test_known_answers(inputs, expected):
    words = block(*np.array(inputs, np.uint64)[:, None])
    assert " ".join(f"{word.item():08x}" for word in words) == expected


@pytest.mark.parametrize("kernels", ["twin", "native"])
@pytest.mark.parametrize("count", [0, 1, 5, 63, 64, 65, 70_001])
def test_words_are_the_blocks_in_order(kernels, count, device):
    state = np.array([0x299F31D0_A4093822, 2**40 + 3], np.uint64)
    generator = pb.random.Generator(0, device)
    generator.set_state(state)
    expected = np.stack(block(*state, np.arange(count, dtype=np.uint64)), axis=1).ravel()[:count]
    with use_kernels(kernels):
        assert_array_equal(generator.words((count,)), expected)
    assert generator.get_state().tolist() == [state[0], state[1] + 1]


def test_vmap_draws_afresh_for_each_element():
    pb.seed(0)
    draw = pb.vmap(pb.vmap(lambda x: x + pb.random.uniform(3)))
    assert np.unique([draw(pb.zeros((2, 4))).numpy() for _ in range(2)]).size == 48


def test_compiled_draws_are_the_eager_ones():
    def draws(function):
        pb.seed(5)
        return [function().tolist() for _ in range(4)]

    def draw():
        return pb.random.uniform(5) + pb.random.integers(100, shape=5)

    assert draws(pb.compile(draw)) == draws(draw)
