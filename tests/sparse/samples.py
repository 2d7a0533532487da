"""Seeded dense arrays with zeros in them, whose NumPy arithmetic is the expected value."""

import numpy as np

import pullback as pb
from tests.backends.cpu.kernels.sparse.patterns import sample


def holey(rng, shape, dtype="float64", density=0.4):
    return sample(rng, shape, dtype) * (rng.random(shape) < density)


def positive_definite(rng, size, dtype="float64", batch=()):
    half = holey(rng, (*batch, size, size), dtype, density=0.2)
    both = half + half.conj().mT
    return both + np.eye(size) * (1 + np.abs(both).sum(axis=-1, keepdims=True))


def dense_of(result):
    return (result.to_dense() if isinstance(result, pb.sparse.SparseTensor) else result).numpy()


def check_through_values(function, *operands, order=2):
    """Checks the gradients of `function` against finite differences, in every operand's values."""

    def values_of(operand):
        return (
            operand.values if isinstance(operand, pb.sparse.SparseTensor) else pb.asarray(operand)
        )

    def on_values(*values):
        rebuilt = [
            operand.with_values(each) if isinstance(operand, pb.sparse.SparseTensor) else each
            for operand, each in zip(operands, values, strict=True)
        ]
        return values_of(function(*rebuilt))

    pb.testing.check_grads(on_values, tuple(map(values_of, operands)), order=order)
