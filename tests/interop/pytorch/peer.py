"""Comparing an imported module with the one that it came from."""

import numpy as np
import torch

import pullback as pb
from pullback.core import tree
from pullback.interop.pytorch.objects import packed


def array(x):
    """In float64 or complex128, from either library."""
    x = pb.from_dlpack(x.detach().resolve_conj()) if torch.is_tensor(x) else x.detach()
    return x.numpy().astype(complex if x.dtype.kind == "c" else float)


def tensors_in(result):
    return [x for x in tree.flatten(packed(result))[0] if hasattr(x, "shape")]


def loss_of(results, convert):
    """A fixed random mixture of all results that have a gradient."""
    random, total = np.random.default_rng(0), 0
    for x in results:
        if x.requires_grad:
            for part in (x.real, x.imag) if "complex" in str(x.dtype) else (x,):
                weights = random.standard_normal(tuple(x.shape), np.float32)
                total = total + (part * convert(np.asarray(weights))).sum()
    return total


def error(got, expected, floor=0.0):
    """The largest difference, over the largest finite entry or `floor`. NaN must match NaN."""
    got, expected = array(got), array(expected)
    assert got.shape == expected.shape
    is_finite = np.isfinite(expected)
    np.testing.assert_array_equal(got[~is_finite], expected[~is_finite])
    gap = np.abs(got[is_finite] - expected[is_finite]).max(initial=0)
    return gap and gap / max(np.abs(expected[is_finite]).max(initial=0), floor, 1e-30)


def errors(ours, theirs, args=(), kwargs=None, *, compiled=False):
    """The largest error among the results and buffers, and among the weights' gradients."""
    kwargs = kwargs or {}

    def step(model, convert, args, kwargs):
        model.zero_grad()
        results = tensors_in(model(*args, **kwargs))
        if any(x.requires_grad for x in results):
            loss_of(results, convert).backward()
        return results

    def our_step(args, kwargs):
        return step(ours, pb.asarray, args, kwargs)

    got = (pb.compile(our_step) if compiled else our_step)(args, kwargs)
    expected = step(theirs, torch.from_numpy, args, kwargs)
    assert expected
    assert [str(x.dtype) for x in got] == [str(x.dtype).removeprefix("torch.") for x in expected]
    assert list(ours.state_dict()) == list(theirs.state_dict())
    pairs = zip([*got, *ours.buffers()], [*expected, *theirs.buffers()], strict=True)
    in_results = np.max([error(*pair) for pair in pairs])
    weights = zip(ours.parameters(), theirs.parameters(), strict=True)
    gradients = [
        (pb.zeros_like(x) if x.grad is None else x.grad, y * 0 if y.grad is None else y.grad)
        for x, y in weights
    ]
    # Rounding noise is all that there is to a gradient that should be zero.
    floor = 1e-3 * max((y.abs().max().item() for _, y in gradients if y.numel()), default=0)
    return in_results, np.max([error(*pair, floor) for pair in gradients], initial=0)


def check(ours, theirs, args=(), kwargs=None, *, compiled=False, tolerance=1e-4):
    in_results, in_gradients = errors(ours, theirs, args, kwargs, compiled=compiled)
    assert in_results <= tolerance
    assert in_gradients <= tolerance
