"""What the files in `release/` hold, and how each thing in them is put to use.

It uses only what version 0.1.0 made public, since that version ran it to write the files:
`PYTHONPATH=OLD/src python -m tests.compatibility.write`.
"""

from functools import partial
from pathlib import Path

import numpy as np

import pullback as pb
from pullback import linalg, nn, optim, sparse, special

FOLDER = Path(__file__).with_name("release")

MATRIX = np.array([[4.0, 1.0, 0.0], [1.0, 3.0, 0.5], [0.0, 0.5, 2.0]])


def ramp(*shape):
    return pb.tensor(np.sin(np.arange(np.prod(shape))).reshape(shape), pb.float32)


def tensors():
    leaf = pb.tensor([1.0, -2.0], requires_grad=True)
    (leaf * leaf).sum().backward()
    dtypes = [pb.bool, pb.uint8, pb.int64, pb.float16, pb.bfloat16, pb.float64, pb.complex64]
    named = {str(dtype): pb.arange(6).reshape(2, 3).astype(dtype).T for dtype in dtypes}
    return named | {"leaf": leaf, "sparse": sparse.from_dense(pb.tensor(MATRIX))}


def modules():
    """Each with the shape of an input."""
    return {
        "dense": (nn.Sequential(nn.Linear(3, 2), nn.GELU(), nn.LayerNorm(2), nn.Softmax()), (2, 3)),
        "stateless": (nn.Sequential(nn.RMSNorm(3), nn.Dropout(), nn.LeakyReLU()).eval(), (2, 3)),
        "image": (
            nn.Sequential(nn.Conv2d(1, 2, 2), nn.BatchNorm(2), nn.MaxPool2d(2), nn.Flatten()),
            (2, 5, 5, 1),
        ),
        "signal": (
            nn.Sequential(nn.ConvTranspose1d(1, 2, 2), nn.GroupNorm(1, 2), nn.AvgPool1d(2)),
            (2, 3, 1),
        ),
        "gru": (nn.GRU(2, 2), (3, 1, 2)),
        "lstm": (nn.LSTM(2, 2), (3, 1, 2)),
        "attention": (nn.MultiheadAttention(2, 1), (1, 3, 2)),
        "compiled": (pb.compile(nn.Linear(3, 2)), (2, 3)),
    }


def run_module(module, shape):
    count = 3 if isinstance(module, nn.MultiheadAttention) else 1
    result = module(*[ramp(*shape)] * count)
    return (result[0] if isinstance(result, tuple) else result).numpy()


def trainings():
    """A model, its optimizer, a schedule and a scaler, one step into training."""
    kinds = {
        "sgd": (partial(optim.SGD, momentum=0.9), partial(optim.StepLR, step_size=1)),
        "adam": (optim.Adam, partial(optim.CosineAnnealingLR, T_max=5)),
        "adamw": (optim.AdamW, partial(optim.ExponentialLR, gamma=0.5)),
    }
    found = {}
    for name, (make_optimizer, make_schedule) in kinds.items():
        model = nn.Linear(3, 2)
        optimizer = make_optimizer(model.parameters(), 0.1)
        found[name] = model, optimizer, make_schedule(optimizer), optim.GradScaler()
        train(*found[name])
    return found


def train(model, optimizer, schedule, scaler):
    optimizer.zero_grad()
    scaler.scale(model(ramp(4, 3)).square().sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    schedule.step()
    return model.weight.numpy()


def records():
    """Other objects that public functions return."""
    x, a = pb.tensor([3, 1, 3]), pb.tensor(MATRIX)
    return [
        pb.unique_all(x), pb.unique_counts(x), pb.unique_inverse(x), pb.top_k(x, 2),
        linalg.svd(a), linalg.eigh(a), linalg.qr(a), linalg.slogdet(a), pb.finfo(pb.float32),
        pb.iinfo(pb.int8), pb.device("cpu"), nn.Linear(1, 1).load_state_dict({}, strict=False),
    ]  # fmt: skip


def _elementwise(x, a):
    names = (
        "exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh atanh erf "
        "erfc sigmoid sqrt square abs sign floor ceil trunc round negative"
    )
    functions = [getattr(pb, name) for name in names.split()]
    functions += [nn.relu, nn.gelu, nn.silu, nn.elu, nn.leaky_relu, nn.softplus]
    functions += [special.gammaln, special.erfinv, special.ndtri]
    pairs = "pow hypot atan2 logaddexp maximum minimum copysign remainder floor_divide divide"
    z = pb.complex(x, a[0])
    return (
        sum(function(x) for function in functions)
        + sum(getattr(pb, name)(x, a[1]) for name in pairs.split())
        + pb.where((x < 0.5) | (x == 1), pb.clip(x, 0.3, 0.6), pb.acosh(x + 1))
        + abs(z)
        + (z.conj() * z).real
        + z.imag
    )


def _indexing(x, a):
    written = a.copy()
    written[1:, 0] = x[:2]
    written[pb.tensor([2, 0, 2])] = a * x
    gathered = written[pb.tensor([1, 1, 0]), ::-1]
    return gathered.T + pb.concat(pb.split(x, [1])[::-1]) + pb.pad(x[1:], 1)[:3]


def _loop(x, a):
    last, outputs = pb.scan(lambda h, row: (pb.tanh(a @ h) + row, h * row), x, a)
    return last + outputs


def _networks(x, a):
    image = (a * x).reshape(1, 3, 3, 1)
    filtered = pb.convolution(image, a[:2, :2].reshape(2, 2, 1, 1))
    heads = (a * x).reshape(1, 1, 3, 3)
    return (
        nn.softmax(a * x)
        + nn.layer_norm(a * x, 3)
        + nn.attention(heads, heads, heads)[0, 0]
        + nn.cross_entropy(a * x, pb.tensor([0, 2, 1]))
        + nn.max_pool(filtered, 2).sum()
    )


def _factors(x, a):
    b = a + pb.diag(x)
    scalars = linalg.det(b) + linalg.slogdet(b)[1] + linalg.svdvals(b).sum() + linalg.norm(x)
    vectors = linalg.solve(b, x) + linalg.eigvalsh(b) + abs(pb.fft.fft(x))
    return linalg.inv(b) + linalg.cholesky(b) + abs(linalg.qr(b)[1]) + vectors + scalars


def _sparse(x, a):
    matrix = sparse.from_dense(pb.tensor(MATRIX))
    return matrix @ (a * x) + sparse.solve(matrix, x)


FORMULAS = {
    "elementwise": _elementwise,
    "indexing": _indexing,
    "products": lambda x, a: (a * x).T @ (a + x) @ a.T,
    "reductions": lambda x, a: (a * x).max(0) + x.prod() + x.min() + x.argmax() + x.var(),
    "orders": lambda x, a: (
        pb.cumulative_sum(x) + pb.cumulative_prod(x) + pb.sort(x) * pb.argsort(x)
    ),
    "scan": _loop,
    "cond": lambda x, a: pb.cond(x.sum() > 1, lambda: a @ x, lambda: -x),
    "checkpoint": lambda x, a: pb.checkpoint(lambda x: pb.sin(a @ x))(x),
    "networks": _networks,
    "factors": _factors,
    "sparse": _sparse,
}


def expressions():
    """Each formula, and the gradient of the sum of its squares."""
    x, a = pb.variable(np.array([0.7, 0.2, 0.4]), "x"), pb.variable(MATRIX, "a")
    named = {name: formula(x, a) for name, formula in FORMULAS.items()}
    return named | {f"{name} gradient": pb.derive((y * y).sum(), x) for name, y in named.items()}
