"""Transformers' architectures, imported and exported in both formats, against PyTorch.

`python -m tests.io.export.architectures [name ...]` takes the tiny ones of the import's tests.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import pullback as pb
from tests.interop.pytorch.architectures import ARCHITECTURES, TOLERANCE, build
from tests.interop.pytorch.peer import error, tensors_in
from tests.io.export.running import exported


def largest_errors(name, folder):
    """For each format, over all results, at sizes that no example has."""
    theirs, inputs = build(name)
    ours, examples = pb.from_torch(theirs, (), inputs(2, 6)), [inputs(2, 6), inputs(3, 9)]
    for path in (folder / "model.pb", folder / "model.onnx"):
        run, errors = exported(ours, examples, path), []
        for batch in (inputs(4, 11), inputs(1, 8)):
            with torch.no_grad():
                pairs = zip(run(**batch), tensors_in(theirs(**batch)), strict=True)
            errors += [error(pb.asarray(got), expected) for got, expected in pairs]
        yield np.max(errors)


def main(names, folder):
    failed = []
    for name in names:
        try:
            own, in_onnx = largest_errors(name, folder)
            print(f"{name:14} own format {own:.1e}  ONNX {in_onnx:.1e}", flush=True)
            failed += [] if own < TOLERANCE and in_onnx < TOLERANCE else [name]
        except Exception as problem:
            print(f"{name:14} {problem!r:.300}", flush=True)
            failed.append(name)
    return f"These do not agree with PyTorch: {' '.join(failed)}" if failed else 0


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(main(sys.argv[1:] or list(ARCHITECTURES), Path(temporary)))
