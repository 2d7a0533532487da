"""For each workload and contestant, the function to time, and its answer to check.

A workload loads what it needs and returns `start`, which returns that function. So the time to
start covers exporting and compiling, but neither importing nor loading.
"""

import io
import warnings
from functools import partial

import torch

import pullback as pb
from benchmarks.published import batch_for, load


def _ours(batch):
    return {name: pb.tensor(x) if torch.is_tensor(x) else x for name, x in batch.items()}


def training(name, size, length, contestant):
    """One step of AdamW, with the model's own dropout. Contestants draw different masks."""
    model, batch = load(name).train(), batch_for(name, size, length)

    def step(model, optimizer, batch):
        optimizer.zero_grad()
        loss = model(**batch).loss
        loss.backward()
        optimizer.step()
        return loss

    def start():
        if contestant == "pullback":
            ours = pb.from_torch(model, (), batch)
            optimizer = pb.optim.AdamW(ours.parameters(), 1e-5)
            run = partial(pb.compile(partial(step, ours, optimizer)), _ours(batch))
        else:
            optimizer = torch.optim.AdamW(model.parameters(), 1e-5, fused=True)
            if name == "resnet":
                model.to(memory_format=torch.channels_last)
            theirs = torch.compile(model) if contestant == "torch.compile" else model
            run = partial(step, theirs, optimizer, batch)
        return lambda: run().item() * 0

    return start


def _session(name, model, batch):
    """MiniLM's published ONNX file, or else PyTorch's own export."""
    import onnxruntime
    from huggingface_hub import hf_hub_download

    if name == "minilm":
        source = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    else:
        file = io.BytesIO()
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(model, (), file, kwargs=batch, input_names=[*batch], dynamo=False)
        source = file.getvalue()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = pb.get_num_threads()
    return partial(onnxruntime.InferenceSession, source, options)


def inference(name, size, length, contestant):
    """MiniLM's hidden states, or ResNet's logits, from NumPy arrays to a NumPy array."""
    model, batch = load(name), batch_for(name, size, length)
    del batch["labels"]
    if name == "minilm":
        model, batch["token_type_ids"] = model.bert, torch.zeros_like(batch["input_ids"])
    arrays = {key: x.numpy() for key, x in batch.items()}
    new_session = _session(name, model, batch) if contestant == "onnxruntime" else None

    def start():
        if new_session:
            session = new_session()
            return lambda: session.run(None, arrays)[0]
        if contestant == "torch":
            model.to(memory_format=torch.channels_last)
            return torch.inference_mode()(lambda: model(**batch)[0].numpy())
        ours = pb.from_torch(model, (), batch)
        compiled = pb.compile(lambda batch: ours(**batch)[0])
        return pb.no_grad()(lambda: compiled(_ours(batch)).numpy())

    return start


def generation(tokens, contestant):
    """Greedy tokens after a prompt, in bfloat16. The cache grows, so none of it is unused."""
    model, prompt = load("smollm2", torch.bfloat16), torch.tensor([[504, 3575, 282, 4649, 314]])

    def read(model, ids, cache):
        result = model(ids, cache=cache, logits_to_keep=1)
        return result.logits.argmax(-1), result.cache

    def generate(read, ids):
        cache, chosen = None, []
        for _ in range(tokens):
            ids, cache = read(ids, cache)
            chosen.append(ids.item())
        return chosen[:2]  # Later ones depend on rounding.

    def start():
        if contestant == "torch":
            return partial(torch.inference_mode()(generate), partial(read, model), prompt)
        example = {"cache": None, "logits_to_keep": 1}
        ours = pb.from_torch(model, (prompt,), example, copy=False)
        return partial(pb.no_grad()(generate), pb.compile(partial(read, ours)), pb.tensor(prompt))

    return start


_TRAINERS, _SERVERS = ("torch", "torch.compile"), ("onnxruntime", "torch")

WORKLOADS = {
    "train-minilm": (partial(training, "minilm", 16, 64), _TRAINERS),
    "train-smollm2": (partial(training, "smollm2", 2, 128), _TRAINERS),
    "train-t5": (partial(training, "t5", 8, 64), _TRAINERS),
    "train-vit": (partial(training, "vit", 4, 224), _TRAINERS),
    "train-resnet": (partial(training, "resnet", 8, 224), _TRAINERS),
    "train-whisper": (partial(training, "whisper", 2, 32), _TRAINERS),
    "minilm-1": (partial(inference, "minilm", 1, 32), _SERVERS),
    "minilm-32": (partial(inference, "minilm", 32, 64), _SERVERS),
    "resnet-1": (partial(inference, "resnet", 1, 224), _SERVERS),
    "resnet-16": (partial(inference, "resnet", 16, 224), _SERVERS),
    "smollm2-32-tokens": (partial(generation, 32), ("torch",)),
}
"""Each one's function of a contestant, and its peers."""
