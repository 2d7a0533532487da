"""Runs of operations that a person wrote as one thing, such as `v[0]`, `A @ v` or a stack."""

from collections.abc import Sequence

from pullback.core.node import Node, Op
from pullback.ir.views import Bounds, Shape


def _subscripts(shape: Shape, bounds: Bounds, result: Shape) -> list[str] | None:
    """The key that cuts `bounds` out of `shape`, if integers in it can leave the shape `result`."""
    entries, left = [], list(result)
    for size, (first, count, step) in zip(shape, bounds, strict=True):
        if left[:1] == [count]:
            stop, is_from_end = first + count * step, first == (0 if step > 0 else size - 1)
            ends = ["" if is_from_end else first, stop if 0 <= stop < size else ""]
            entries.append(":".join(map(str, ends if step == 1 else [*ends, step])))
            del left[0]
        elif count == 1:
            entries.append(str(first))
        else:
            return None
    return None if left else _without_last_colons(entries)


def _composed(outer: Bounds, inner: Bounds) -> Bounds:
    """The bounds of a slice of a slice, in the whole."""
    return tuple(
        (origin + first * stride, count, step * stride)
        for (origin, _, stride), (first, count, step) in zip(outer, inner, strict=True)
    )


def _made_by(node: Node, name: str) -> Op | None:
    op = node.op
    return op if op is not None and op.call.primitive.name == name and op.passes_gradients else None


def passed_on(node: Node) -> Node | None:
    """The value that `node` only repeats: as an alias, reshaped and back, or after a check."""
    if alias := _made_by(node, "identity"):
        return alias.operands[0]
    if alike := [each for each in _reshapings(node)[1:] if each.spec is node.spec]:
        return alike[-1]
    choice = _made_by(node, "where")
    check = choice and choice.operands[0].op
    is_checked = check is not None and check.call.primitive.name == "require"
    return choice.operands[1] if choice and is_checked else None


def _with_axes_of_one(source: Shape, result: Shape) -> list[str] | None:
    """The key that makes `result` of `source`, if they differ only in axes of size 1."""
    entries, left = [], list(source)
    for size in result:
        while left[:1] == [1] and size != 1:
            entries.append("0")
            del left[0]
        if left[:1] == [size]:
            entries.append(":")
            del left[0]
        elif size == 1:
            entries.append("None")
        else:
            return None
    entries += ["0"] * len(left)
    return _without_last_colons(entries) if entries and set(left) <= {1} else None


def _without_last_colons(entries: list[str]) -> list[str]:
    while len(entries) > 1 and entries[-1] == ":":
        entries.pop()
    return entries


def _reshapings(node: Node) -> list[Node]:
    """`node`, and the tensors behind it that have the same elements in the same order."""
    found = [node]
    while op := _made_by(node, "reshape") or _made_by(node, "slice"):
        whole = tuple((0, size, 1) for size in op.operands[0].spec.shape)
        if op.call.params.get("bounds", whole) != whole:
            break
        found.append(node := op.operands[0])
    return found


def vector_product(op: Op) -> Sequence[Node] | None:
    """The factors of a product with a vector, which `matmul` makes as one of matrices."""
    product = _made_by(_reshapings(op.results()[0])[-1], "matmul")
    if product is None or op.call.primitive.name != "reshape" or product.call.results[0].ndim != 2:
        return None
    factors, shape = [], []
    for at, factor in enumerate(product.operands):
        outer = factor.spec.shape[at]
        vectors = [each for each in _reshapings(factor) if each.spec.ndim == 1 and outer == 1]
        factors.append(vectors[0] if vectors else factor)
        shape += [] if vectors else [outer]
    return factors if tuple(shape) == op.call.results[0].shape else None


def _stacked(node: Node) -> list[Node] | None:
    """The tensors that `stack` made `node` of, along its first axis."""
    op = _made_by(node, "concat")
    if op is None or op.call.params["axis"]:
        return None
    parts = [each.operands[0] for x in op.operands if (each := _made_by(x, "reshape"))]
    fits = [part.spec.shape for part in parts] == [node.spec.shape[1:]] * node.spec.shape[0]
    return parts if fits and len(parts) == len(op.operands) else None


def indexing_of(op: Op) -> tuple[Node, list[str]] | None:
    """The tensor that `op` indexes, and the entries of the key."""
    if op.call.primitive.name not in ("reshape", "slice"):
        return None
    shape, (*reshaped, source) = op.call.results[0].shape, _reshapings(op.results()[0])
    if cut := _made_by(source, "slice"):
        whole, bounds = cut.operands[0], cut.call.params["bounds"]
        while outer := _made_by(passed_on(whole) or whole, "slice"):
            whole, bounds = outer.operands[0], _composed(outer.call.params["bounds"], bounds)
        if entries := _subscripts(whole.spec.shape, bounds, shape):
            return whole, entries
    entries = _with_axes_of_one(source.spec.shape, shape) if reshaped else None
    return (source, entries) if entries else None


def rows_of(op: Op) -> list[list[Node]] | None:
    """The entries of a stack, with a row for each of its parts."""
    parts = _stacked(op.results()[0])
    if parts is None:
        return None
    rows = [row for part in parts if (row := _stacked(part))]
    return rows if len(rows) == len(parts) else [[part] for part in parts]


def parts_of(op: Op) -> Sequence[Node]:
    """The values that the text of `op` mentions."""
    if (source := passed_on(op.results()[0])) is not None:
        return [source]
    if factors := vector_product(op):
        return factors
    if indexing := indexing_of(op):
        return indexing[:1]
    return [x for row in rows for x in row] if (rows := rows_of(op)) else op.operands
