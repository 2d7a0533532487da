"""Activations, convolutions, pooling, Strassen's products and random numbers."""

from functools import partial

import numpy as np
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view

import pullback as pb
from pullback.core.dispatch import apply
from pullback.ir.dtypes import INEXACT
from pullback.ops.products.strassen import FAST_MATMUL
from pullback.random.philox import PHILOX
from pullback.transforms.control.streams import FORK, JOIN
from tests.ops.rows import Row

SAMPLES = [[(2, 5)], [()], [(0,)]]
WITH_SCALAR = [[(2, 5), ()], [(2, 5), (5,)]]


def tanh_gelu(x):
    return x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


def windows(x):
    """`[batch, position, channel, offset]` for a window of 3 that moves by 2."""
    return sliding_window_view(x, 3, axis=1)[:, ::2]


def convolution_transpose(x, kernel):
    result = np.zeros((len(x), 2 * x.shape[1] + 1, kernel.shape[1]), x.dtype)
    for offset, weights in enumerate(kernel):
        result[:, offset : offset + 2 * x.shape[1] : 2] += x @ weights.T
    return result


ROWS = [
    Row("relu", pb.nn.relu, lambda x: np.maximum(x, 0), SAMPLES),
    Row("gelu", pb.nn.gelu, lambda x: x * scipy.special.ndtr(x), SAMPLES),
    Row("tanh_gelu", partial(pb.nn.gelu, approximate="tanh"), tanh_gelu, SAMPLES),
    Row("silu", pb.nn.silu, lambda x: x * scipy.special.expit(x), SAMPLES),
    Row("leaky_relu", pb.nn.leaky_relu, lambda x, a: np.where(x > 0, x, a * x), WITH_SCALAR),
    Row("elu", pb.nn.elu, lambda x, a: np.where(x > 0, x, a * np.expm1(x)), WITH_SCALAR),
    Row(
        "convolution",
        partial(pb.convolution, stride=2),
        lambda x, kernel: np.einsum("bpcw,wco->bpo", windows(x), kernel),
        [[(1, 6, 2), (3, 2, 2)], [(0, 3, 1), (3, 1, 2)]],
        INEXACT,
    ),
    Row(
        "convolution_transpose",
        partial(pb.convolution_transpose, stride=2),
        convolution_transpose,
        [[(1, 3, 2), (3, 1, 2)]],
        INEXACT,
    ),
    Row("max_pool", lambda x: pb.nn.max_pool(x, 3, 2), lambda x: windows(x).max(-1), [[(1, 6, 2)]]),
    Row(
        "avg_pool", lambda x: pb.nn.avg_pool(x, 3, 2), lambda x: windows(x).mean(-1), [[(1, 6, 2)]]
    ),
    Row(
        "fast_matmul",
        partial(apply, FAST_MATMUL, steps=1),
        np.matmul,
        [[(2, 3), (3, 2)]],
        {pb.float32, pb.float64, pb.complex64, pb.complex128},
    ),
    Row(
        "philox",  # The known answer of Random123 for a key and a counter of 0.
        partial(apply, PHILOX, blocks=(1,)),
        lambda state: np.uint32([[0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]]),
        [[np.zeros(2, np.uint64)]],
        {pb.uint64},
        batches=False,
    ),
    Row(
        "fork_state and join_states",
        lambda before, after: apply(JOIN, before, apply(FORK, after)),
        lambda before, after: after,
        [[np.uint64([7, 1]), np.uint64([7, 5])]],
        {pb.uint64},
    ),
]
