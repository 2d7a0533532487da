"""Training steps whose sizes never repeat: a transformer, and a graph network beside PyTorch.

python -m benchmarks.sizes [transformer] [graphs] [memory]
"""

import gc
import statistics
import sys
import time
from pathlib import Path

import numpy as np

import pullback as pb

STEPS = 120
WORDS, WIDTH, HEADS, LAYERS = 2000, 128, 4, 2
FEATURES, HIDDEN, CLASSES = 32, 64, 8


def timed(step, *arguments):
    start = time.perf_counter()
    step(*arguments)
    return time.perf_counter() - start


class Classifier(pb.nn.Module):
    def __init__(self):
        self.words, self.places = pb.nn.Embedding(WORDS, WIDTH), pb.nn.Embedding(256, WIDTH)
        self.attentions = [
            pb.nn.MultiheadAttention(WIDTH, HEADS, batch_first=True) for _ in range(LAYERS)
        ]
        self.norms = [pb.nn.LayerNorm(WIDTH) for _ in range(2 * LAYERS)]
        self.ups = [pb.nn.Linear(WIDTH, 4 * WIDTH) for _ in range(LAYERS)]
        self.downs = [pb.nn.Linear(4 * WIDTH, WIDTH) for _ in range(LAYERS)]
        self.head = pb.nn.Linear(WIDTH, CLASSES)

    def forward(self, tokens):
        x = self.words(tokens) + self.places(pb.arange(tokens.shape[1]))
        for at in range(LAYERS):
            y = self.norms[2 * at](x)
            x = x + self.attentions[at](y, y, y, need_weights=False)[0]
            x = x + self.downs[at](pb.nn.gelu(self.ups[at](self.norms[2 * at + 1](x))))
        return self.head(x.mean(1))


def training_step(model, optimizer, cross_entropy):
    def step(labels, *inputs):
        optimizer.zero_grad()
        loss = cross_entropy(model(*inputs), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def transformer():
    """Each step has a batch size and a length that were never seen together."""
    rng, model = np.random.default_rng(0), Classifier()
    step = training_step(model, pb.optim.Adam(model.parameters()), pb.nn.cross_entropy)
    sizes = rng.permutation([(rows, length) for rows in range(8, 33) for length in range(10, 129)])
    compiled, first_times, ratios = pb.compile(step), [], []
    for at, (rows, length) in enumerate(sizes[:STEPS].tolist()):
        tokens = pb.tensor(rng.integers(WORDS, size=(rows, length)))
        batch = pb.tensor(rng.integers(CLASSES, size=rows)), tokens
        first_times.append(timed(compiled, *batch))
        if at >= STEPS // 2 and at % 3 == 0:
            own = pb.compile(step, dynamic=False)
            ratios.append(first_times[-1] / statistics.median(timed(own, *batch) for _ in range(7)))
    print(
        f"transformer: {compiled.recordings} recordings, {sum(first_times):.1f} s in all."
        f" A new size takes {statistics.median(ratios):.2f} times a plan made for it"
        f" (mean {statistics.mean(ratios):.2f}, worst {max(ratios):.2f})"
    )
    return compiled


def graph_network(library, sum_into):
    class Network(library.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = library.nn.Linear(FEATURES, HIDDEN)
            self.second = library.nn.Linear(HIDDEN, HIDDEN)
            self.head = library.nn.Linear(HIDDEN, CLASSES)

        def forward(self, x, sources, targets):
            ones = library.ones_like(targets, dtype=x.dtype)
            degrees = sum_into(ones, targets, x.shape[0])[:, None] + 1
            for layer in (self.first, self.second):
                x = layer(x)
                x = library.tanh(x + sum_into(x[sources], targets, x.shape[0]) / degrees)
            return self.head(x)

    return Network()


def graphs():
    """Each step has another number of nodes, and of edges."""
    import torch

    def index_add(values, places, count):
        return torch.zeros((count, *values.shape[1:])).index_add(0, places, values)

    ours, theirs = graph_network(pb, pb.segment_sum), graph_network(torch, index_add)
    eager = training_step(ours, pb.optim.Adam(ours.parameters()), pb.nn.cross_entropy)
    loss = torch.nn.functional.cross_entropy
    steps = {
        "compiled": (pb.compile(eager), pb.tensor),
        "eager": (eager, pb.tensor),
        "torch": (training_step(theirs, torch.optim.Adam(theirs.parameters()), loss), torch.tensor),
    }
    for least in (500, 4000):
        times = {}
        for name, (step, tensor) in steps.items():
            rng, found = np.random.default_rng(0), []
            for _ in range(3 * STEPS):
                nodes = int(rng.integers(least, 2 * least))
                edges = rng.integers(nodes, size=(2, rng.integers(4 * nodes, 8 * nodes)))
                x = rng.standard_normal((nodes, FEATURES), np.float32)
                found.append(
                    timed(step, *map(tensor, (rng.integers(CLASSES, size=nodes), x, *edges)))
                )
            times[name] = statistics.mean(found[STEPS:])
        print(
            f"graphs of {least} to {2 * least} nodes: PyTorch takes {1e3 * times['torch']:.2f} ms."
            f" Compiled leads by {times['torch'] / times['compiled']:.2f},"
            f" and eager by {times['torch'] / times['eager']:.2f}"
        )
    return steps["compiled"][0]


def memory():
    """The resident memory while one function meets 10,000 sizes, in no order. It needs Linux."""
    weights = pb.ones((16, 16))
    function = pb.compile(pb.grad(lambda x: pb.nn.softmax(pb.tanh(x @ weights), -1)[1:].mean()))
    resident = []
    for at, rows in enumerate(np.random.default_rng(0).permutation(10_000).tolist(), 1):
        function(pb.ones((rows + 3, 16)))
        if at % 2000 == 0:
            gc.collect()
            resident.append(int(Path("/proc/self/statm").read_text().split()[1]) * 4096 / 2**20)
    print("memory after each 2,000 sizes:", ", ".join(f"{each:.0f} MiB" for each in resident))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (transformer, graphs, memory)}
    for name in sys.argv[1:] or parts:
        parts[name]()
