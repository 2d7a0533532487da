"""The recipes in PyTorch."""

from functools import partial

import torch
from torch.nn import functional

from benchmarks.recipes.shared import SharedRecipes


class SparseProduct(torch.autograd.Function):
    """CSR times dense with the transpose cached: faster than `torch.sparse.mm`'s own gradient."""

    @staticmethod
    def forward(context, values, dense, matrix, turned, order):
        context.save_for_backward(values, dense)
        context.patterns = matrix, turned, order
        return with_values(matrix, values) @ dense

    @staticmethod
    def backward(context, upstream):
        (values, dense), (matrix, turned, order) = context.saved_tensors, context.patterns
        d_values = None
        if context.needs_input_grad[0]:
            adjoint = dense.mH.resolve_conj()
            d_values = torch.sparse.sampled_addmm(matrix, upstream, adjoint, beta=0).values()
        d_dense = with_values(turned, values[order].conj().resolve_conj()) @ upstream
        return d_values, d_dense, None, None, None


def with_values(matrix, values):
    return torch.sparse_csr_tensor(
        matrix.crow_indices(), matrix.col_indices(), values, matrix.shape
    )


class Recipes(SharedRecipes):
    def __init__(self, compiled, device):
        self.wrap = torch.compile if compiled else lambda function: function
        self.compiled = compiled
        self.tensor = partial(torch.tensor, device=device)
        self.wait = (lambda results: torch.cuda.synchronize()) if device != "cpu" else None
        torch.backends.cudnn.allow_tf32 = False

    def to_numpy(self, tensor):
        return tensor.detach().cpu().numpy()

    def forward(self, function, *arrays):
        return partial(self.wrap(lambda *inputs: [function(*inputs)]), *map(self.tensor, arrays))

    def both_ways(self, function, *arrays):
        function, upstream = self.wrap(function), self.tensor(arrays[-1])
        leaves = [self.tensor(array, requires_grad=True) for array in arrays[:-1]]

        def run():
            result = function(*leaves)
            return [result, *torch.autograd.grad(result, leaves, upstream)]

        return run

    def training(self, loss_of, batch, weights):
        weights = [self.tensor(array, requires_grad=True) for array in weights]
        optimizer = torch.optim.Adam(weights, lr=1e-3, fused=True)
        loss_of, batch = self.wrap(loss_of), [self.tensor(array) for array in batch]

        def step():
            optimizer.zero_grad()
            loss = loss_of(*batch, *weights)
            loss.backward()
            optimizer.step()
            return [loss]

        return step

    def csr(self, indptr, indices, values, columns):
        if self.compiled:
            raise NotImplementedError("torch.compile does not take sparse tensors")
        pattern = (self.tensor(array, dtype=torch.int32) for array in (indptr, indices))
        return torch.sparse_csr_tensor(*pattern, self.tensor(values), (len(indptr) - 1, columns))

    def product_with(self, matrix):
        places = torch.arange(matrix.values().numel(), device=matrix.device)
        turned = with_values(matrix, places).t().to_sparse_csr()
        return lambda v, b: SparseProduct.apply(v, b, matrix, turned, turned.values())

    def matmul(self, a, b):
        return self.forward(torch.matmul, a, b)

    def matmul_grad(self, *arrays):
        return self.both_ways(torch.matmul, *arrays)

    def layer_norm(self, *arrays):
        return self.forward(lambda x, w, b: functional.layer_norm(x, w.shape, w, b), *arrays)

    def layer_norm_grad(self, *arrays):
        return self.both_ways(lambda x, w, b: functional.layer_norm(x, w.shape, w, b), *arrays)

    def chain_grad(self, *arrays):
        return self.both_ways(lambda x: x.sin() * x.exp() + x.log(), *arrays)

    def convolution_grad(self, *arrays):
        def convolve(x, kernel):
            result = functional.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1))
            return result.permute(0, 2, 3, 1)

        return self.both_ways(convolve, *arrays)

    def convolution(self, image, kernel, upstream, stride, groups):
        def convolve(x, kernel):
            options = {"stride": stride, "padding": len(kernel) // 2, "groups": groups}
            result = functional.conv2d(x.permute(0, 3, 1, 2), kernel.permute(3, 2, 0, 1), **options)
            return result.permute(0, 2, 3, 1)

        # The same values in PyTorch's channels-last order, which its tensor keeps.
        kernel = kernel.transpose(3, 0, 1, 2).copy().transpose(1, 2, 3, 0)
        return self.either_way(convolve, image, kernel, upstream)

    def attention(self, *arrays):
        attend = partial(functional.scaled_dot_product_attention, is_causal=True)
        return self.both_ways(attend, *arrays)

    def reducer(self, kind):
        return getattr(torch, "amax" if kind == "max" else kind)

    def sparse(self, indptr, indices, values, dense):
        matrix = self.csr(indptr, indices, values, len(dense))
        return self.forward(lambda dense: matrix @ dense, dense)

    def sparse_grad(self, indptr, indices, values, dense, upstream):
        product = self.product_with(self.csr(indptr, indices, values, len(dense)))
        return self.both_ways(product, values, dense, upstream)

    def sparse_batch_grad(self, indptr, indices, values, dense, upstream):
        flat = (array.reshape(-1, array.shape[-1]) for array in (dense, upstream))
        return self.sparse_grad(indptr, indices, values, *flat)

    def tiny(self, x):
        return self.both_ways(lambda x: x * x + x, x, x)

    def mlp(self, x, labels, *weights):
        def loss_of(x, labels, *weights):
            for weight in weights[:-1]:
                x = functional.layer_norm(x @ weight.T, (weight.shape[0],)).relu()
            return functional.cross_entropy(x @ weights[-1].T, labels)

        return self.training(loss_of, (x, labels), weights)

    def gcn(self, *arrays):
        labels, weights = arrays[6], arrays[7:]
        matrices = (
            self.csr(*arrays[:3], len(arrays[0]) - 1),
            self.csr(*arrays[3:6], len(weights[0])),
        )
        graph, words = (partial(self.product_with(matrix), matrix.values()) for matrix in matrices)

        def loss_of(labels, first, second):
            logits = graph(graph(words(first)).relu() @ second)
            return functional.cross_entropy(logits[: len(labels)], labels)

        return self.training(loss_of, (labels,), weights)

    def gpt(self, tokens, targets, *weights):
        def loss_of(tokens, targets, embedding, position, head, *blocks):
            x = functional.embedding(tokens, embedding) + position
            batch, time, width = x.shape
            for at in range(0, len(blocks), 4):
                mix, merge, up, down = blocks[at : at + 4]
                mixed = (functional.layer_norm(x, (width,)) @ mix.T).view(batch, time, 3, -1, 32)
                q, k, v = mixed.permute(2, 0, 3, 1, 4)
                heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
                x = x + heads.transpose(1, 2).reshape(x.shape) @ merge.T
                x = x + functional.gelu(functional.layer_norm(x, (width,)) @ up.T) @ down.T
            logits = functional.layer_norm(x, (width,)) @ head.T
            return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())

        return self.training(loss_of, (tokens, targets), weights)
