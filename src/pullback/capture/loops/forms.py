"""What variables hold where the paths of a native loop or branch meet.

A variable has a *form* for all the values that it may hold at one place. A part that is always the
same Python object stays that object. Any other part needs a tensor, of the promoted dtype.
"""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from pullback.capture.loops import numbers
from pullback.capture.loops.aliases import is_visible
from pullback.capture.loops.bounds import Affine
from pullback.capture.loops.containers import MOST_NESTING
from pullback.capture.loops.errors import refusal
from pullback.capture.loops.session import is_scalar, is_staged, made, produced, session
from pullback.capture.loops.varying import Varying
from pullback.core import tree
from pullback.core.dtypes import as_dtype, kind_of, promote_dtypes
from pullback.core.errors import CompileError, user_site
from pullback.core.modes import modes
from pullback.core.recording import Recording
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import FLOAT, DType, complex_of, int64
from pullback.ir.symbols import SymbolicShape, is_symbol
from pullback.ops.operands import as_tensor
from pullback.ops.values.conversion import cast, moved

RESULT = "the result"
"""The name under which a returned value is handed on."""

_COMPARED_BY_VALUE = (bool, int, float, complex, str, bytes, range, np.generic)


class Unset:
    """What a variable holds that has no value, or has one on some paths only."""

    def __init__(self, reason: str | None = None) -> None:
        self.reason = reason


class Slot(NamedTuple):
    """A part that needs a tensor. A Python integer may have a known range."""

    role: Literal["number", "scalar", "array"]
    shape: tuple[int, ...]
    dtype: DType
    bounds: tuple[int, int] | None = None


class Fixed:
    """A part that is always this value."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Fixed) or type(self.value) is not type(other.value):
            return False
        is_plain = isinstance(self.value, _COMPARED_BY_VALUE) and not is_symbol(self.value)
        return self.value is other.value or (is_plain and repr(self.value) == repr(other.value))


class Form(NamedTuple):
    structure: tree.Structure
    parts: list[Slot | Fixed]

    @property
    def unset(self) -> Unset | None:
        value = getattr(self.parts[0], "value", None) if self.structure is None else None
        return value if isinstance(value, Unset) else None


Place: TypeAlias = tuple[str, int]
"""A variable, and one of its parts."""


class Values:
    """What some variables hold on one path. Those that are left out are never read on it.

    `outside` is the recording to which they are handed. That is the running one as a loop starts,
    where staged scalars are taken to change: finding it out would double the traces of inner loops.
    """

    def __init__(self, values: dict[str, Any], outside: Recording | None) -> None:
        self.outside, self._is_start = outside, outside is modes.recording
        self.forms: dict[str, Form] = {}
        self.leaves: dict[Place, Any] = {}
        self.wholes: dict[str, Any] = {}
        self.containers: dict[str, list[Any]] = {}
        """The lists and dicts in each variable."""
        for name, value in values.items():
            leaves: list[Any] = []
            structure = _taken_apart(value, leaves, self.containers.setdefault(name, []))
            self.forms[name] = Form(structure, [self._part(name, leaf) for leaf in leaves])
            self.leaves |= {(name, at): leaf for at, leaf in enumerate(leaves)}
            self.wholes |= {name: value} if self.containers[name] else {}
        uses = Counter(id(x) for found in self.containers.values() for x in found)
        new = () if self._is_start else session().made or ()
        self.borrowed = {
            name
            for name, found in self.containers.items()
            if any(id(x) not in new or uses[id(x)] > 1 for x in found)
        }
        """The variables with a list or a dict that may have another name."""

    def _part(self, name: str, leaf: Any) -> Slot | Fixed:
        held = [leaf.start, leaf.stop, leaf.step] if isinstance(leaf, slice) else [leaf]
        tensors = [x.data if isinstance(x, Varying) else x for x in held]
        is_inner = any(isinstance(x, Tensor) and not is_visible(x, self.outside) for x in tensors)
        is_new = not self._is_start and id(leaf) in (session().made or ())
        is_single = isinstance(leaf, numbers.Number) or (
            isinstance(leaf, Tensor) and is_scalar(leaf)
        )
        if is_inner or is_new or (self._is_start and is_single and is_staged(leaf)):
            return _slot(name, Fixed(leaf))
        return Fixed(leaf)


def _taken_apart(value: Any, leaves: list[Any], containers: list[Any], depth: int = 0) -> Any:
    is_frozen = getattr(getattr(type(value), "__dataclass_params__", None), "frozen", False)
    is_branch = is_frozen or isinstance(value, tuple) or type(value) in (list, dict)
    if not is_branch or depth >= MOST_NESTING or not (branch := tree.branch_of(value)):
        leaves.append(value)
        return None
    containers += [value] if type(value) in (list, dict) else []
    children = tuple(_taken_apart(x, leaves, containers, depth + 1) for x in branch[1])
    return tuple if type(value) is SymbolicShape else type(value), branch[0], children


def settle_containers(values: dict[str, Any], paths: Sequence[Values]) -> dict[str, Any]:
    """`values`. Their new lists and dicts are frozen, if another name should see them change."""
    for name, value in values.items():
        sources = [path for path in paths if name in path.forms]
        if all(path.wholes.get(name) is value for path in sources):
            continue
        found: list[Any] = []
        _taken_apart(value, [], found)
        if any(name in path.borrowed for path in sources):
            found += [x for path in sources for x in path.containers[name]]
            session().frozen.update((id(x), x) for x in found)
        for each in found:
            made(each)
    return values


def _described(part: Slot | Fixed) -> str:
    if isinstance(part, Fixed):
        kind = "an array of varying length" if isinstance(part.value, Varying) else None
        return kind or ("None" if part.value is None else f"a {type(part.value).__name__}")
    return f"an array of shape {part.shape}" if part.shape else "a number"


def _mismatch(name: str, what: str) -> CompileError:
    return refusal(
        f"{name if name == RESULT else repr(name)} {what}, in a loop or a branch that depends on "
        "a tensor's value",
        "There a value must be a number, an array of one shape, or a container of those, on every "
        "path. Start from the full shape, as np.zeros(shape) does, and write by index.",
        may_pass=True,
    )


def _slot(name: str, part: Slot | Fixed) -> Slot:
    if isinstance(part, Slot):
        return part
    value = part.value
    if numbers.is_number(value):
        dtype = numbers.DTYPES[numbers.kind(value)]
        known = numbers.known(value) if numbers.kind(value) <= numbers.INT else None
        return Slot("number", (), dtype, known and (known.low, known.high))
    if isinstance(value, Tensor | np.ndarray | np.generic):
        is_array = value.ndim or (isinstance(value, Tensor) and not is_scalar(value))
        return Slot("array" if is_array else "scalar", value.shape, as_dtype(value.dtype))
    if name == RESULT and value is None:
        raise refusal(
            "the result is None on one path and a value on another, which a tensor's value picks",
            "Return a value on every path, after the loop too.",
        )
    raise _mismatch(name, f"is set to {_described(part)}")


def joined_part(name: str, first: Slot | Fixed, second: Slot | Fixed) -> Slot | Fixed:
    if first == second:
        return first
    a, b = sorted((_slot(name, first), _slot(name, second)), key=lambda x: x.role != "number")
    if a.shape != b.shape:
        raise _mismatch(name, f"is {_described(a)} on one path and {_described(b)} on another")
    if b.role == "number":
        bounds = a.bounds and b.bounds and (min(a.bounds + b.bounds), max(a.bounds + b.bounds))
        return Slot("number", (), max(a.dtype, b.dtype, key=kind_of), bounds)
    if a.role != "number":
        role = a.role if a.role == b.role else "scalar"
        return Slot(role, a.shape, promote_dtypes(a.dtype, b.dtype))
    if kind_of(a.dtype) <= kind_of(b.dtype):
        return Slot("scalar", (), b.dtype)
    return Slot("scalar", (), complex_of(b.dtype) if b.dtype in FLOAT else a.dtype)


def joined(name: str, first: Form, second: Form) -> Form:
    for form in (first, second):
        if form.unset and form.unset.reason:
            return form
    if first.unset and second.unset:
        return first
    if first.unset or second.unset:
        reason = f"{name!r} is set on only some paths through {user_site()}"
        return Form(None, [Fixed(Unset(reason))])
    if first.structure != second.structure:
        raise _mismatch(name, "is nested in one way on one path, and in another way on another")
    pairs = zip(first.parts, second.parts, strict=True)
    return Form(first.structure, [joined_part(name, *pair) for pair in pairs])


def as_slot(value: Any, slot: Slot) -> Tensor:
    """The tensor that holds `value` in this slot."""
    if numbers.is_number(value):
        return numbers.tensor(value, slot.dtype)
    device = session().device
    return moved(cast(as_tensor(value, device), slot.dtype), device)


def from_slot(x: Tensor, slot: Slot) -> Any:
    """The value that a new handle `x` holds in this slot."""
    if slot.role == "number":
        is_known = slot.bounds and slot.dtype is int64
        return numbers.number(x, Affine.between(*slot.bounds) if is_known else None)  # type: ignore[misc]
    return produced(x) if slot.role == "scalar" else x
