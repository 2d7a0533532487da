"""What an exported function takes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from pullback.core.tensor import Tensor
from pullback.io.export.outlines import outline_of, tensors_in

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Signature(NamedTuple):
    """The outlines of the arguments, and each tensor's dtype and shape. None is a free axis."""

    args: Any
    kwargs: Any
    dtypes: list[str]
    shapes: list[list[int | None]]

    @classmethod
    def of(cls, examples: Sequence[Arguments]) -> Self:
        first: list[Tensor] = []
        args, kwargs = (outline_of(part, first) for part in examples[0])
        found = cls(args, kwargs, [x.dtype.name for x in first], [[None] * x.ndim for x in first])
        shapes: list[list[int | None]] = [list(x.shape) for x in first]
        for number, example in enumerate(examples):
            try:
                tensors = found.tensors(*example)
            except (TypeError, ValueError) as error:
                message = f"export: example {number} does not fit the first: {error}"
                raise type(error)(message) from None
            for shape, x in zip(shapes, tensors, strict=True):
                shape[:] = [a if a == b else None for a, b in zip(shape, x.shape, strict=True)]
        return found._replace(shapes=shapes)

    def tensors(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Tensor]:
        """The tensors among these arguments, or an error that says what does not fit."""
        found = [*tensors_in(self.args, args, "args"), *tensors_in(self.kwargs, kwargs, "kwargs")]
        for (label, x), dtype, shape in zip(found, self.dtypes, self.shapes, strict=True):
            if x.dtype.name != dtype:
                raise TypeError(f"{label} must be {dtype}, got {x.dtype}")
            pairs = zip(shape, x.shape, strict=False)
            if x.ndim != len(shape) or any(a is not None and a != b for a, b in pairs):
                wanted = ", ".join("any" if size is None else str(size) for size in shape)
                raise ValueError(f"{label} must have the shape [{wanted}], got {list(x.shape)}")
        return [x for _, x in found]

    def free_axes(self) -> Iterator[tuple[int, int]]:
        """The number of the tensor and the axis, for each size that may change."""
        for at, shape in enumerate(self.shapes):
            yield from ((at, axis) for axis, size in enumerate(shape) if size is None)

    def sizes(self, tensors: Sequence[Tensor]) -> tuple[int, ...]:
        return tuple(tensors[at].shape[axis] for at, axis in self.free_axes())

    def shapes_for(self, sizes: Sequence[int]) -> list[tuple[int, ...]]:
        free = iter(sizes)
        return [tuple(next(free) if n is None else n for n in shape) for shape in self.shapes]
