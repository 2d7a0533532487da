"""Uses of PyTorch's operators, in groups that are each exported as one module.

Each takes `x`, `[batch, 4, 6, 6]`. `python -m tests.interop.pytorch.cases` also runs each alone,
and through `torch.compile`, which reaches the rules of other operators.
"""

import sys

import torch
import torch.nn.functional as F

import pullback as pb
from pullback.interop.pytorch.backend import compile_graph
from tests.interop.pytorch.peer import error, loss_of, tensors_in


def whole(x):
    return (x.detach() * 3).long()


def ids(x):
    return whole(x).abs() % 4


def weight(x, *shape):
    return x[0].flatten()[: torch.Size(shape).numel()].reshape(shape)


def assigned(x, key, value):
    y = x.clone()
    y[key] = value
    return y


def shifted(x):
    y = x.new_zeros(x.shape)
    y[..., 1:] = x[..., :-1]
    before = y + x
    y[:, 0] = 2
    y[1:].add_(x[1:].double(), alpha=2)
    return before, y.masked_fill_(x > 1, 0), x.diff(2, 1, prepend=x[:, :1]), (x > 0).diff()


def written_through_view(x):
    y = x * 2
    y[:, 1].mul_(x[:, 0])
    return y


def without_gradient(x):
    with torch.no_grad():
        scale = x.exp() * torch.tensor([1.0, 2, 3, 4, 5, 6])
    return x * scale + x.detach().sin()


def repeated_heads(x):
    return x[:, :2, None].expand(-1, 2, 2, 6, 6).reshape(-1, 4, 6, 6)


def tiled_heads(x):
    return x[:, None, :2].expand(-1, 2, 2, 6, 6).reshape(-1, 4, 6, 6)


def on_edges(x):
    """Whole numbers, which fall on bounds and ties, with the gradient of `x`."""
    return x - x.detach() + x.detach().round()


def bags(x, **options):
    """The second bag is empty, and the last grows with the batch."""
    flat = ids(x)[:, 0, 0].flatten()
    offsets = torch.tensor([0, 4, 4, 5])
    return F.embedding_bag(flat, weight(x, 4, 9), offsets, **options)


GROUPS = {
    "elementwise": [
        lambda x: (x.sin(), x.erf(), x.sigmoid(), x.abs().rsqrt(), x.sign(), x.round(), 2**x),
        lambda x: (
            x.add(x[0], alpha=2),
            1 - x,
            x**3,
            x / 3,
            x % 0.7,
            x.fmod(-0.7),
            x.detach() // 0.3,
        ),
        lambda x: (whole(x) / 2, whole(x) // -2, whole(x).div(-2, rounding_mode="trunc")),
        lambda x: (whole(x) % -3, whole(x).fmod(3), whole(x) * 0.5, whole(x).int() + whole(x)),
        lambda x: (whole(x) > 0.5, (x > 0) & (x < 1), ~(x > 0) | (x < -1), (x > 0) + (x < 1)),
        lambda x: (x * x.double().sum(), x.double() + x, x.half() * 1e-5 * 1e5, x.bfloat16() + 1),
        lambda x: (on_edges(x).clamp(-1, 1), F.hardtanh(on_edges(x)), F.relu(on_edges(x))),
        lambda x: (x.clamp(min=x[0]), torch.maximum(on_edges(x), x[0].round()), on_edges(x).abs()),
        lambda x: (F.gelu(x), F.gelu(x, approximate="tanh"), F.silu(x), F.leaky_relu(x, 0.2)),
        lambda x: (F.elu(x, 0.5), F.softplus(x, 2, 1), F.hardswish(3 * x), F.logsigmoid(x)),
        lambda x: (torch.where(x > 0, x, 2), x.masked_fill(x > 0, -3), x.type_as(whole(x))),
        lambda x: (torch.polar(x.abs(), x * 2), torch.remainder(5, x.detach().abs() + 1)),
        lambda x: (x.round(decimals=2), (x * 300).round(decimals=-2), x.half().round(decimals=1)),
        without_gradient,
    ],
    "shapes": [
        lambda x: (x.view(-1, 6), x.permute(2, 0, 3, 1), x.flatten(1, 2), x[:, :1].squeeze(1)),
        lambda x: (x[:, 1:, ::2, -3:], x[-1], x[:, None].expand(-1, 2, -1, -1, -1), x.squeeze(1)),
        lambda x: (*x.split(4, 2), *x.split([1, 3], 1), *x.chunk(3, 1), *x.unbind(1)),
        lambda x: (torch.cat([x, whole(x), torch.tensor([])], 1), torch.stack([x, -x], -1)),
        lambda x: (x.flip(1, 3), x.roll((1, -2), (1, 2)), x.repeat(2, 1, 1, 2, 1), x.tril(-1)),
        lambda x: (x.diagonal(1, 1, 3), x.unfold(2, 3, 2), x.unflatten(1, (2, -1))),
        lambda x: (F.pad(x, (1, -2, -1, 3), value=2), F.pad(x, (2, 1, 0, 3), "reflect")),
        lambda x: (F.pad(x, (2, 1, 0, 3), "replicate"), F.pad(x, (2, 1, 0, 3), "circular")),
        lambda x: (F.pad(x, (-2, 3, 1, -1), "circular"), torch.arange(0, 5, 1.5, dtype=torch.long)),
        lambda x: (torch.arange(1, x.shape[0] * 3, 2), x.new_full((x.shape[0], 2), x.shape[0])),
        lambda x: (x / x.shape[0] ** 0.5, torch.ones_like(x, dtype=torch.bool)),
    ],
    "reductions": [
        lambda x: (x.sum(), x.sum((1, -1), keepdim=True), x.mean(0), (x > 0).sum(1), x.prod(1)),
        lambda x: (*on_edges(x).max(1), on_edges(x).amax(2), on_edges(x).min(), x.argmin(-1)),
        lambda x: (x.var(1), x.var((0, 2), correction=0), x.logsumexp(2), x.norm(3, dim=1)),
        lambda x: ((x * 0).std(1), x.std(), x.std((0, 2), correction=0, keepdim=True)),
        lambda x: (x.cumsum(2), (x > 0).cumsum(1), x.softmax(1), x.log_softmax(-1, torch.double)),
        lambda x: (*x.sort(1, descending=True), *x.topk(2, 2), (x > 1).any(1), (x > -3).all()),
    ],
    "indexing": [
        lambda x: (x[:, ids(x)[0, 0], :, ids(x)[0, 1]], x[..., -ids(x)[0, 0, 0]]),
        lambda x: (x.gather(1, ids(x)[:, :2, :3]), x.index_select(2, ids(x)[0, 0, 0])),
        lambda x: F.embedding(ids(x), weight(x, 4, 3), padding_idx=2),
        lambda x: (x.scatter(1, ids(x)[:, :1], x[:, 3:]), x.scatter_add(2, ids(x), x)),
        lambda x: x.scatter_reduce(1, ids(x), 2 * x, "mean", include_self=False),
        lambda x: x.scatter_reduce(1, ids(x), 2 * x, "amin"),
        lambda x: ids(x).byte().scatter_reduce(1, ids(x), ids(x).byte().flip(2), "amin"),
        lambda x: x.index_put((ids(x)[0, 0] % 2, ids(x)[0, 1]), x[0, 0], accumulate=True),
        lambda x: x.masked_scatter(x > 0, x * 2),
    ],
    "bags": [
        lambda x: F.embedding_bag(ids(x)[:, 0, 0], weight(x, 4, 3)),
        lambda x: bags(x, mode="sum", per_sample_weights=x[:, 1, 0].flatten(), padding_idx=1),
        lambda x: bags(x, mode="mean", padding_idx=-4),
        lambda x: bags(on_edges(x), mode="max", padding_idx=2),
    ],
    "writes": [
        lambda x: (assigned(x, (..., slice(1, 5, 2)), x[..., :2]), assigned(x, x > 0, 1.5)),
        lambda x: (assigned(x, (slice(None), [2, 0]), x[:, :2] * 2), written_through_view(x)),
        lambda x: x.index_add(1, ids(x)[0, :, 0, 0], x),
        without_gradient,
    ],
    "writes to slices": [shifted],
    "networks": [
        lambda x: (
            F.linear(x, weight(x, 5, 6), weight(x, 5)),
            torch.einsum("bhij,bhkj->bik", x, x),
        ),
        lambda x: torch.addmm(weight(x, 6), x[0, 0], x[0, 1], beta=0.5, alpha=2),
        lambda x: (F.layer_norm(x, (6, 6), x[0, 0], x[0, 1]), F.rms_norm(x, (6,), weight(x, 6))),
        lambda x: F.scaled_dot_product_attention(x[:, :, :4], x, x * 2, is_causal=True),
        lambda x: F.scaled_dot_product_attention(x, x[:, :2], x[:, 2:], x > 0, enable_gqa=True),
        lambda x: F.scaled_dot_product_attention(x[None], x[None], x[None], x[0], scale=0.2),
        lambda x: F.scaled_dot_product_attention(x, repeated_heads(x), repeated_heads(-x)),
        lambda x: F.scaled_dot_product_attention(x, tiled_heads(x), tiled_heads(-x)),
        lambda x: F.cross_entropy(x, ids(x)[:, 0], ignore_index=1, label_smoothing=0.1),
        lambda x: (F.mse_loss(x, x.sin()), F.binary_cross_entropy_with_logits(x, x.sigmoid())),
    ],
    "images": [
        lambda x: F.conv2d(x, weight(x, 6, 2, 3, 2), weight(x, 6), 2, (1, 2), (1, 2), 2).relu() + 1,
        lambda x: F.conv1d(x[0, :, 0], weight(x, 3, 4, 4), padding="same", dilation=2),
        lambda x: F.conv_transpose2d(x, weight(x, 4, 3, 3, 3), None, 2, 1, 1, groups=2),
        lambda x: (
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            *F.max_pool2d(x, 2, return_indices=True),
        ),
        lambda x: (
            F.avg_pool2d(x, 3, 2, 1, count_include_pad=False) * weight(x, 4, 1, 1) + x[0, 0, 0, :3]
        ),
        lambda x: (F.adaptive_avg_pool2d(x, (4, 1)), F.interpolate(x, scale_factor=1.5)),
        lambda x: (
            F.interpolate(x, (9, 4), mode="bilinear"),
            F.grid_sample(x, x[..., :2], align_corners=True),
        ),
        lambda x: F.batch_norm(x, None, None, weight(x, 4), None, training=True),
        lambda x: F.group_norm(x, 2, weight(x, 4), weight(x, 4)),
    ],
    "composed": [
        lambda x: (F.pixel_shuffle(x, 2), F.instance_norm(x), F.glu(x), F.mish(x), F.selu(x)),
        lambda x: (F.normalize(x), x.std(1), torch.cdist(x, x + 1), F.unfold(x, 2)),
        lambda x: (torch.fft.irfft(torch.fft.rfft(x, norm="ortho") ** 2), torch.fft.ifft2(x).abs()),
    ],
}


class Cases(torch.nn.Module):
    def __init__(self, cases):
        super().__init__()
        self.cases = cases

    def forward(self, x):
        assert x.shape[1:] == (4, 6, 6)  # Fewer symbols are quicker to export.
        return [case(x) for case in self.cases]


def sample(batch):
    return torch.randn(batch, 4, 6, 6, generator=torch.Generator().manual_seed(batch))


def imported(module):
    """A function from an input to the results, and the function that gives a loss's gradient."""
    model = pb.from_torch(module, (sample(2).requires_grad_(),))

    def run(x):
        x = pb.tensor(x.detach(), requires_grad=True)

        def gradient(results):
            return loss_of(results, pb.asarray).backward(retain_graph=True)[x]

        return model(x), gradient

    return run


def in_torch(module):
    def run(x):
        def gradient(results):
            loss = loss_of(results, torch.from_numpy)
            return torch.autograd.grad(loss, x, retain_graph=True)[0]

        return module(x), gradient

    return run


def disagreements(cases, way):
    """The line of each case whose results or gradient are not PyTorch's."""
    x, module, found = sample(3).requires_grad_(), Cases(cases), []
    (results, gradient), (wanted, wanted_gradient) = way(module)(x), in_torch(module)(x)
    for case, got, expected in zip(cases, results, wanted, strict=True):
        pairs = list(zip(tensors_in(got), tensors_in(expected), strict=True))
        agrees = all(
            str(b.dtype).endswith(str(a.dtype)) and a.requires_grad == b.requires_grad
            for a, b in pairs
        )
        tolerance = 1e-2 if any(b.dtype.itemsize == 2 for _, b in pairs) else 1e-4
        if any(b.requires_grad for _, b in pairs):
            pairs.append((gradient(tensors_in(got)), wanted_gradient(tensors_in(expected))))
        if not (agrees and all(error(*pair) < tolerance for pair in pairs)):
            found.append(case.__code__.co_firstlineno)
    return found


def compiled(module):
    torch.compiler.reset()
    return in_torch(torch.compile(module, backend=compile_graph, fullgraph=True))


if __name__ == "__main__":
    failures = []
    for case in (case for group in sys.argv[1:] or GROUPS for case in GROUPS[group]):
        for way in (imported, compiled):
            try:
                problem = "disagrees" if disagreements([case], way) else None
            except Exception as raised:
                problem = f"{raised!r:.300} {getattr(raised, '__notes__', '')}"
            if problem:
                failures.append(f"line {case.__code__.co_firstlineno}, {way.__name__}: {problem}")
    sys.exit("\n".join(failures) or 0)
