"""The inputs of each recipe, as NumPy arrays drawn from `rng`, followed by any options."""

import os
from itertools import pairwise

import numpy as np


def normal(rng, *shape, dtype="float32"):
    return rng.standard_normal(shape, np.float32).astype(dtype)


def weight(rng, outputs, inputs):
    return normal(rng, outputs, inputs) * inputs**-0.5


def csr(rows, columns, values):
    """Canonical CSR arrays for a square matrix whose last row is not empty."""
    size = rows.max() + 1
    keys, first = np.unique(rows * size + columns, return_index=True)
    return np.searchsorted(keys // size, np.arange(size + 1)), keys % size, values[first]


def matmul(rng, m, k, n, batch=(), dtype="float32"):
    return normal(rng, *batch, m, k, dtype=dtype), normal(rng, *batch, k, n, dtype=dtype)


def matmul_grad(rng, m, k, n, batch=()):
    return *matmul(rng, m, k, n, batch), normal(rng, *batch, m, n)


def layer_norm(rng, rows, width, dtype="float32"):
    return tuple(normal(rng, *shape, dtype=dtype) for shape in [(rows, width), (width,), (width,)])


def layer_norm_grad(rng, rows, width, dtype="float32"):
    return *layer_norm(rng, rows, width, dtype), normal(rng, rows, width, dtype=dtype)


def chain_grad(rng, size):
    return rng.random(size, np.float32) + 0.5, normal(rng, size)


def convolution_grad(rng, batch, side, channels):
    image, kernel = normal(rng, batch, side, side, channels), normal(rng, 3, 3, channels, channels)
    return image, kernel, normal(rng, batch, side - 2, side - 2, channels)


def sparse(rng, size, per_row, width):
    rows = np.repeat(np.arange(size), per_row)
    return *csr(rows, rng.integers(0, size, rows.size), normal(rng, rows.size)), normal(
        rng, size, width
    )


def sparse_grad(rng, size, per_row, width):
    return *sparse(rng, size, per_row, width), normal(rng, size, width)


def sparse_batch_grad(rng, batch, size, width):
    """Complex matrices of unequal density, given as one block-diagonal matrix."""
    rows = np.repeat(np.arange(batch * size), np.repeat(rng.integers(2, 20, batch), size))
    columns = rows // size * size + rng.integers(0, size, rows.size)
    values = normal(rng, rows.size) + 1j * normal(rng, rows.size)
    dense, upstream = normal(rng, 2, batch, size, width) + 1j * normal(rng, 2, batch, size, width)
    return *csr(rows, columns, values), dense, upstream


def tiny(rng):
    return (normal(rng, 8),)


def mlp(rng, batch, widths):
    weights = [weight(rng, b, a) for a, b in pairwise(widths)]
    return normal(rng, batch, widths[0]), rng.integers(0, widths[-1], batch), *weights


def cora_path():
    """The file that `PULLBACK_CORA` names, with the arrays `features`, `labels` and `edges`."""
    return os.environ.get("PULLBACK_CORA")


def _like_cora(rng):
    """A random graph with as many nodes, edges, words and classes as Cora."""
    nodes, words = 2708, 1433
    pairs = np.unique(np.sort(rng.integers(0, nodes, (6000, 2))), axis=0)
    edges = rng.choice(pairs[pairs[:, 0] != pairs[:, 1]], 5278, replace=False)
    features = np.zeros((nodes, words), bool)
    features.flat[rng.choice(features.size, 49_216, replace=False)] = True
    labels = rng.integers(0, 7, nodes)
    return {"features": features, "labels": labels, "edges": np.vstack([edges, edges[:, ::-1]])}


def gcn(rng, hidden):
    cora = np.load(cora_path()) if cora_path() else _like_cora(rng)
    features, labels = cora["features"], cora["labels"]
    loops = np.arange(len(labels))
    rows, columns = (np.concatenate([ends, loops]) for ends in cora["edges"].T)
    degree = np.bincount(rows).astype(np.float32)
    graph = csr(rows, columns, (degree[rows] * degree[columns]) ** -0.5)
    rows, columns = features.nonzero()
    words = (
        np.searchsorted(rows, np.arange(len(labels) + 1)),
        columns,
        np.ones(len(rows), np.float32),
    )
    weights = weight(rng, hidden, features.shape[1]).T.copy(), weight(rng, 7, hidden).T.copy()
    return *graph, *words, labels[:140], *weights


def gpt(rng, batch, time, width, layers):
    """Tokens, targets, two embeddings, the head, then four matrices a block. Heads are 32 wide."""
    tokens = rng.integers(0, 65, (2, batch, time))
    block = [(3 * width, width), (width, width), (4 * width, width), (width, 4 * width)]
    shapes = [(65, width), (time, width), (65, width), *block * layers]
    return *tokens, *(weight(rng, *shape) for shape in shapes)


def product(rng, m, k, n, batch, turned):
    """`turned` says which operands are stored transposed."""
    shapes = (k, m) if turned[0] else (m, k), (n, k) if turned[1] else (k, n)
    return *(normal(rng, *batch, *shape) for shape in shapes), turned


def convolution(rng, batch, side, inputs, outputs, window, stride, groups, backward):
    """Padded by half the window. The upstream gradient is None for the forward pass alone."""
    image = normal(rng, batch, side, side, inputs)
    kernel = normal(rng, window, window, inputs // groups, outputs)
    reduced = (side - 1) // stride + 1
    upstream = normal(rng, batch, reduced, reduced, outputs) if backward else None
    return image, kernel, upstream, stride, groups


def attention(rng, batch, heads, length, width, dtype="float32"):
    """Causal. The queries, the keys, the values and the upstream gradient."""
    return tuple(normal(rng, batch, heads, length, width, dtype=dtype) for _ in range(4))


def reduction(rng, shape, kind, axes, turned):
    """With `turned`, the last two axes of the stored array are swapped before it is reduced."""
    return rng.random(shape, np.float32), kind, tuple(axes), turned


def sparse_product(rng, size, per_row, width, skewed, backward):
    """The lengths of `skewed` rows are log-normal, as degrees are in many real graphs."""
    lengths = per_row * (rng.lognormal(-0.5, 1, size) if skewed else np.ones(size))
    rows = np.repeat(np.arange(size), np.ceil(lengths).astype(int))
    matrix = csr(rows, rng.integers(0, size, rows.size), normal(rng, rows.size))
    return *matrix, normal(rng, size, width), normal(rng, size, width) if backward else None
