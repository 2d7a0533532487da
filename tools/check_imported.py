"""Imports six published models, and compares results and gradients with PyTorch's at other sizes.

Run it as `python -m tools.check_imported [name ...]`. It downloads 1.2 GB.
"""

import sys

import pullback as pb
from benchmarks.published import MODELS, batch_for, load
from tests.interop.pytorch.peer import errors

TOLERANCE = 1e-3
SIZES = {"vit": (224, 224), "resnet": (64, 97)}
"""The example's and the check's, where they are not lengths of text. ViT takes only one."""


def check(name):
    """Yields the largest errors, each relative to the largest entry of its tensor."""
    theirs, (first, second) = load(name), SIZES.get(name, (8, 13))
    ours, batch = pb.from_torch(theirs, (), batch_for(name, 2, first)), batch_for(name, 3, second)

    def compare(way):
        found = errors(ours, theirs, (), batch, compiled=way == "compiled")
        print(f"{name:8} {way:9} results {found[0]:.1e}  gradients {found[1]:.1e}", flush=True)
        return found

    eager, compiled = compare("eager"), compare("compiled")
    if name != "resnet":
        yield from (*eager, *compiled)
        return
    # Where rounding moves an input of ReLU across 0, a gradient jumps. PyTorch's own gradients in
    # float32 and float64 differ by more than the tolerance, so these are judged in float64.
    ours.to(pb.float64), theirs.double()
    batch["pixel_values"] = batch["pixel_values"].double()
    yield from (eager[0], compiled[0], *compare("float64"))


if __name__ == "__main__":
    found = [error for name in sys.argv[1:] or MODELS for error in check(name)]
    sys.exit(0 if all(error < TOLERANCE for error in found) else f"some errors exceed {TOLERANCE}")
