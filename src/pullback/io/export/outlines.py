"""The outline of nested arguments or results, as JSON.

None, numbers and strings stand for themselves. All else is an object with one key: `"tensor"` with
its number, `"size"` with a row of some formulas, `"tuple"`, `"list"` or `"dict"`. Dataclasses and
other mappings become dicts, and named tuples plain ones.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from pullback.core import tree
from pullback.core.protocols import Container
from pullback.core.tensor import Tensor
from pullback.ir.symbols import is_symbol
from pullback.ops.operands import as_tensor

_PLAIN = (type(None), bool, int, float, str)


def with_tensors(value: Any) -> Any:
    """`value` with tensors in place of other libraries' arrays."""
    return tree.tree_map(lambda x: as_tensor(x) if hasattr(x, "__dlpack__") else x, value)


def _items(value: Any) -> dict[Any, Any] | None:
    if isinstance(value, Mapping):
        return dict(value)
    return tree.fields_of(value) if tree.is_record(value) else None


def outline_of(value: Any, tensors: list[Tensor], on_symbol: Callable[[Any], Any] = int) -> Any:
    """The JSON for `value`, whose tensors are added to `tensors`."""
    if is_symbol(value):
        return on_symbol(value)
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, Tensor):
        tensors.append(value)
        return {"tensor": len(tensors) - 1}
    if isinstance(value, list | tuple):
        items = [outline_of(item, tensors, on_symbol) for item in value]
        return {"list" if isinstance(value, list) else "tuple": items}
    fields = None if isinstance(value, Container) else _items(value)
    if fields is None or not all(isinstance(key, _PLAIN) for key in fields):
        raise TypeError(
            f"export: cannot pass or return a {type(value).__name__}. Use dense tensors, numbers "
            "and strings, in lists, tuples, dicts and dataclasses"
        )
    return {"dict": [[key, outline_of(item, tensors, on_symbol)] for key, item in fields.items()]}


def filled_in(outline: Any, tensors: Sequence[Any], sizes: Sequence[Any]) -> Any:
    """What an outline stands for, given its tensors and the values of its formulas."""
    match outline:
        case {"tensor": int(number)}:
            return tensors[number]
        case {"size": int(row)}:
            return sizes[row]
        case {"list": list(items)}:
            return [filled_in(item, tensors, sizes) for item in items]
        case {"tuple": list(items)}:
            return tuple(filled_in(item, tensors, sizes) for item in items)
        case {"dict": list(pairs)}:
            return {key: filled_in(item, tensors, sizes) for key, item in pairs}
    return outline


def tensors_in(outline: Any, value: Any, label: str) -> Iterator[tuple[str, Tensor]]:
    """The tensors of a `value` that must fit the outline, in its order, each with its place."""
    match outline:
        case {"tensor": _}:
            if not (isinstance(value, Tensor) or hasattr(value, "__dlpack__")):
                raise TypeError(f"{label} must be a tensor, got {type(value).__name__}")
            yield label, as_tensor(value)
        case {"list": list(items)} | {"tuple": list(items)}:
            if not isinstance(value, list | tuple) or len(value) != len(items):
                raise TypeError(f"{label} must be a list or a tuple of length {len(items)}")
            for at, item in enumerate(items):
                yield from tensors_in(item, value[at], f"{label}[{at}]")
        case {"dict": list(pairs)}:
            fields, keys = _items(value), [key for key, _ in pairs]
            if fields is None or set(fields) != set(keys):
                raise TypeError(f"{label} must have just the keys {keys}")
            for key, item in pairs:
                yield from tensors_in(item, fields[key], f"{label}[{key!r}]")
        case _:
            is_alike = isinstance(value, _PLAIN) and value.__class__ is outline.__class__
            if not is_alike or (value != outline and repr(value) != repr(outline)):
                raise ValueError(
                    f"{label} is fixed at {outline!r}, got {value!r:.60}. "
                    "Only tensors may change between calls"
                )


def paths_in(outline: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """The keys and positions that lead to each tensor."""
    match outline:
        case {"tensor": _}:
            yield path
        case {"list": list(items)} | {"tuple": list(items)}:
            for at, item in enumerate(items):
                yield from paths_in(item, (*path, at))
        case {"dict": list(pairs)}:
            for key, item in pairs:
                yield from paths_in(item, (*path, key))
