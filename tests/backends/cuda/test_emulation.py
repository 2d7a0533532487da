"""The emulation must catch what a GPU would not forgive, or passing under it means little."""

import ctypes

import numpy as np
import pytest

from pullback.backends.cuda import source
from tests.backends.cuda.emulation import arrays, machine

KERNELS = {
    "past_the_end": ("store(job.x + threadIdx.x + 1, 0.f);", "illegal address"),
    "misaligned": ("load<4>(job.x + 1);", "misaligned address"),
    "lonely_barrier": ("if (threadIdx.x) __syncthreads();", "barrier is not reached"),
    "lonely_shuffle": ("if (threadIdx.x) shuffle(1, 1);", "never comes"),
    "outside_the_mask": ("if (threadIdx.x < 2) shuffle(1, 2, 3);", "outside its mask"),
}
RACE = """
    __shared__ float shared[64];
    shared[threadIdx.x] = load(job.x + threadIdx.x);
    store(job.x + threadIdx.x, shared[63 - threadIdx.x]);
"""


@pytest.fixture(scope="module")
def launch():
    bodies = {name: body for name, (body, _) in KERNELS.items()} | {"race": RACE}
    text = source.include("teams", set())
    for name, body in bodies.items():
        text += f"struct Job_{name} {{ float* x; }}; void {name}(Job_{name} job) {{ {body} }}\n"
    library = ctypes.CDLL(machine.build(text, bodies))
    return lambda name, x: machine.launch(library, name, (1,), 64, np.uint64(x.data.ptr).tobytes())


@pytest.mark.parametrize("name", KERNELS)
def test_faults_in_kernels(launch, name):
    with pytest.raises(machine.Fault, match=KERNELS[name][1]):
        launch(name, arrays.zeros(64, np.float32))


def test_a_missing_barrier_gives_a_wrong_answer(launch):
    x = arrays.arange(1, 65, dtype=np.float32)
    launch("race", x)
    assert x.get().tolist() != list(range(64, 0, -1))


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        (lambda x: x + np.ones(3), TypeError),
        (lambda x: np.asarray(x), TypeError),
        (lambda x: arrays.sum(x, initial=1), TypeError),
        (lambda x: arrays.add(x, x, where=True), TypeError),
        (lambda x: arrays.add.at(x.astype(np.int8), [0], 1), TypeError),
        (lambda x: arrays.maximum.accumulate(x), AttributeError),
        (lambda x: arrays.errstate, AttributeError),
        (lambda x: x[arrays.arange(4)], machine.Fault),
        (lambda x: arrays.fft.irfft(x * 1j), machine.Fault),
        (lambda x: arrays.fft.irfftn(arrays.stack([x * 0, x, x * 0])), machine.Fault),
        (lambda x: arrays.fft.fft2(arrays.ones((0, 2, 2))), ValueError),
    ],
)
def test_what_numpy_allows_and_cupy_does_not(mistake, error):
    with pytest.raises(error):
        mistake(arrays.ones(3))
