"""Einstein summation, as a sequence of matrix products in a cheap order."""

import sys
from collections import Counter
from functools import lru_cache
from string import ascii_letters
from typing import Any, NamedTuple

import numpy as np

from pullback.core.tensor import Tensor, TensorLike
from pullback.ir.symbols import guarded
from pullback.ir.views import Shape
from pullback.ops.elementwise.arithmetic import positive
from pullback.ops.products.contractions import Labels, contract
from pullback.ops.promotion import promote
from pullback.ops.reductions import basic
from pullback.ops.shapes.matrices import diagonal
from pullback.ops.shapes.movement import reshaped, transposed
from pullback.ops.shapes.reshaping import moveaxis

_MOST_FOR_BEST_ORDER = 5
"""Up to this many operands every order is tried. Beyond it the choice is greedy."""


class _Plan(NamedTuple):
    terms: list[str]
    output: str
    sizes: dict[str, int]
    order: list[tuple[int, ...]]
    """Each step takes these operands out of the list, and appends their product."""


def einsum(subscripts: str, /, *operands: TensorLike) -> Tensor:
    """NumPy's `einsum`. Operands are multiplied two at a time, in the order that takes least work.

    >>> pb.einsum("bij,bjk->bik", pb.ones((5, 2, 3)), pb.ones((5, 3, 4))).shape
    (5, 2, 4)
    """
    if not isinstance(subscripts, str) or not operands:
        raise TypeError('einsum: needs a string such as "ij,jk->ik", and then the operands')
    tensors = promote(*operands)
    plan = _plan(subscripts, tuple(x.shape for x in tensors))
    waiting = [_distinct(x, term, plan.sizes) for x, term in zip(tensors, plan.terms, strict=True)]
    for step in plan.order:
        chosen = [waiting.pop(at) for at in sorted(step, reverse=True)][::-1]
        x, labels = chosen.pop(0)
        while chosen:
            other, other_labels = chosen.pop(0)
            needed = {*plan.output, *(label for _, term in waiting + chosen for label in term)}
            x, labels = _summed(x, labels, needed | {*other_labels})
            other, other_labels = _summed(other, other_labels, needed | {*labels})
            summed = [label for label in labels if label not in needed]
            x, labels = contract(x, labels, other, other_labels, summed)
        waiting.append((x, labels))
    x, labels = _summed(*waiting[0], {*plan.output})
    return positive(transposed(x, [labels.index(label) for label in plan.output]))


def _summed(x: Tensor, labels: Labels, needed: set[Any]) -> tuple[Tensor, Labels]:
    axes = [at for at, label in enumerate(labels) if label not in needed]
    total = basic.sum(x, axes, dtype=x.dtype) if axes else x
    return total, [label for label in labels if label in needed]


def _distinct(x: Tensor, term: str, sizes: dict[str, int]) -> tuple[Tensor, Labels]:
    """`x` without the axes that it broadcasts along, and on the diagonal of repeated labels."""
    labels = [label for label, size in zip(term, x.shape, strict=True) if size == sizes[label]]
    x = reshaped(x, tuple(sizes[label] for label in labels))
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [at for at, label in enumerate(labels) if label == repeated[0]][:2]
        x = diagonal(moveaxis(x, pair, (-2, -1)))
        labels = [*(label for at, label in enumerate(labels) if at not in pair), repeated[0]]
    return x, labels


@lru_cache(maxsize=512)
def _plan(subscripts: str, shapes: tuple[Shape, ...]) -> _Plan:
    terms, output = _parsed(subscripts, shapes)
    sizes: dict[str, int] = {}
    for term, shape in zip(terms, shapes, strict=True):
        own: dict[str, int] = {}
        for label, size in zip(term, shape, strict=True):
            known = sizes.get(label, 1)
            if own.setdefault(label, size) != size or (size != known and 1 not in (size, known)):
                what = repr(label) if label in subscripts else "an axis of '...'"
                raise ValueError(f"einsum: {what} has several sizes in {subscripts!r} for {shapes}")
            sizes[label] = known if size == 1 else size
    order: list[Any] = [tuple(range(len(terms)))]
    if len(terms) > 2:
        order = guarded(_order, f"{','.join(terms)}->{output}", shapes)
    return _Plan(terms, output, sizes, order)


def _order(subscripts: str, shapes: tuple[Shape, ...]) -> list[Any]:
    method = "optimal" if len(shapes) <= _MOST_FOR_BEST_ORDER else "greedy"
    stand_ins = [np.broadcast_to(False, shape) for shape in shapes]
    return np.einsum_path(subscripts, *stand_ins, optimize=(method, sys.maxsize))[0][1:]


def _parsed(subscripts: str, shapes: tuple[Shape, ...]) -> tuple[list[str], str]:
    """A letter for each axis of each operand and of the result. `...` gets unused letters."""
    inputs, arrow, output = "".join(subscripts.split()).partition("->")
    terms = inputs.split(",")
    if not all({*term.replace("...", "", 1)} <= {*ascii_letters} for term in (*terms, output)):
        raise ValueError(f"einsum: each term needs letters and at most one ..., got {subscripts!r}")
    if len(terms) != len(shapes):
        raise ValueError(f"einsum: {subscripts!r} needs {len(terms)} operands, got {len(shapes)}")
    unused = "".join(letter for letter in ascii_letters if letter not in subscripts)
    broadcast = ""
    for at, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        count = len(shape) - len(term.replace("...", ""))
        if count < 0 or (count and "..." not in term):
            raise ValueError(f"einsum: {term!r} does not fit operand {at}, of shape {shape}")
        if count > len(unused):
            raise ValueError(f"einsum: at most {len(ascii_letters)} axes can be told apart")
        terms[at] = term.replace("...", unused[:count][::-1])
        broadcast = max(broadcast, unused[:count][::-1], key=len)
    counts = Counter(filter(str.isalpha, inputs))
    if not arrow:
        output = "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    named = output.replace("...", "")
    if len({*named}) < len(named) or not {*named} <= {*counts}:
        raise ValueError(f"einsum: the output needs distinct letters of the inputs: {subscripts!r}")
    return terms, output.replace("...", broadcast)
