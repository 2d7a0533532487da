"""The recipes in pullback."""

from functools import partial

import numpy as np

import pullback as pb
from benchmarks.recipes.shared import SharedRecipes


class Recipes(SharedRecipes):
    def __init__(self, compiled, device):
        self.wrap = pb.compile if compiled else lambda function: function
        self.tensor = partial(pb.tensor, device=device)
        self.wait = (lambda results: pb.synchronize()) if device != "cpu" else None

    def to_numpy(self, tensor):
        return tensor.numpy()

    def forward(self, function, *arrays):
        return partial(self.wrap(lambda *inputs: [function(*inputs)]), *map(self.tensor, arrays))

    def both_ways(self, function, *arrays):
        def run(upstream, *leaves):
            for leaf in leaves:
                leaf.grad = None
            result = function(*leaves)
            result.backward(upstream)
            return [result.detach(), *(leaf.grad for leaf in leaves)]

        leaves = [self.tensor(array, requires_grad=True) for array in arrays[:-1]]
        return partial(self.wrap(run), self.tensor(arrays[-1]), *leaves)

    def training(self, loss_of, batch, weights):
        weights = [self.tensor(array, requires_grad=True) for array in weights]
        optimizer = pb.optim.Adam(weights, lr=1e-3)

        def step(*batch):
            optimizer.zero_grad()
            loss = loss_of(*batch, *weights)
            loss.backward()
            optimizer.step()
            return [loss.detach()]

        return partial(self.wrap(step), *map(self.tensor, batch))

    def csr(self, indptr, indices, values, columns):
        return pb.sparse.csr(indptr, indices, self.tensor(values), (len(indptr) - 1, columns))

    def matmul(self, a, b):
        return self.forward(pb.matmul, a, b)

    def matmul_grad(self, *arrays):
        return self.both_ways(pb.matmul, *arrays)

    def layer_norm(self, *arrays):
        return self.forward(lambda x, w, b: pb.nn.layer_norm(x, w.shape, w, b), *arrays)

    def layer_norm_grad(self, *arrays):
        return self.both_ways(lambda x, w, b: pb.nn.layer_norm(x, w.shape, w, b), *arrays)

    def chain_grad(self, *arrays):
        return self.both_ways(lambda x: x.sin() * x.exp() + x.log(), *arrays)

    def convolution_grad(self, *arrays):
        return self.both_ways(pb.convolution, *arrays)

    def convolution(self, image, kernel, upstream, stride, groups):
        convolve = partial(pb.convolution, stride=stride, padding=len(kernel) // 2, groups=groups)
        return self.either_way(convolve, image, kernel, upstream)

    def attention(self, *arrays):
        return self.both_ways(partial(pb.nn.attention, causal=True), *arrays)

    def reducer(self, kind):
        return getattr(pb, kind)

    def sparse(self, indptr, indices, values, dense):
        matrix = self.csr(indptr, indices, values, len(dense))
        return self.forward(lambda dense: matrix @ dense, dense)

    def sparse_grad(self, indptr, indices, values, dense, upstream):
        matrix = self.csr(indptr, indices, values, len(dense))
        return self.both_ways(lambda v, b: matrix.with_values(v) @ b, values, dense, upstream)

    def sparse_batch_grad(self, indptr, indices, values, dense, upstream):
        batch, size, _ = dense.shape
        rows = np.repeat(np.arange(batch * size), np.diff(indptr))
        locations = np.stack([rows // size, rows % size, indices % size], axis=1)
        matrix = pb.sparse.from_coo(locations, self.tensor(values), (batch, size, size))
        return self.both_ways(lambda v, b: matrix.with_values(v) @ b, values, dense, upstream)

    def tiny(self, x):
        return self.both_ways(lambda x: x * x + x, x, x)

    def mlp(self, x, labels, *weights):
        def loss_of(x, labels, *weights):
            for weight in weights[:-1]:
                x = pb.nn.relu(pb.nn.layer_norm(x @ weight.T, (weight.shape[0],)))
            return pb.nn.cross_entropy(x @ weights[-1].T, labels)

        return self.training(loss_of, (x, labels), weights)

    def gcn(self, *arrays):
        labels, weights = arrays[6], arrays[7:]
        graph = self.csr(*arrays[:3], len(arrays[0]) - 1)
        words = self.csr(*arrays[3:6], len(weights[0]))

        def loss_of(labels, first, second):
            logits = graph @ (pb.nn.relu(graph @ (words @ first)) @ second)
            return pb.nn.cross_entropy(logits[: labels.shape[0]], labels)

        return self.training(loss_of, (labels,), weights)

    def gpt(self, tokens, targets, *weights):
        def loss_of(tokens, targets, embedding, position, head, *blocks):
            x = embedding[tokens] + position
            batch, time, width = x.shape
            for at in range(0, len(blocks), 4):
                mix, merge, up, down = blocks[at : at + 4]
                mixed = pb.reshape(pb.nn.layer_norm(x, (width,)) @ mix.T, (batch, time, 3, -1, 32))
                q, k, v = pb.unstack(pb.permute_dims(mixed, (2, 0, 3, 1, 4)))
                heads = pb.permute_dims(pb.nn.attention(q, k, v, causal=True), (0, 2, 1, 3))
                x = x + pb.reshape(heads, x.shape) @ merge.T
                x = x + pb.nn.gelu(pb.nn.layer_norm(x, (width,)) @ up.T) @ down.T
            logits = pb.reshape(pb.nn.layer_norm(x, (width,)) @ head.T, (batch * time, -1))
            return pb.nn.cross_entropy(logits, pb.reshape(targets, (-1,)))

        return self.training(loss_of, (tokens, targets), weights)
