"""Convolution and its two transposes.

Convolution ties together three arrays: an image, a kernel and a result. Each primitive here
computes one of them from the other two, and is linear in both. So each one's gradients are the
other two primitives, to any order.
"""

from collections.abc import Sequence
from math import prod
from typing import Any

from pullback.core.dispatch import apply
from pullback.core.handles import spec_of
from pullback.core.primitive import Primitive
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import bool_
from pullback.ir.views import Shape
from pullback.ir.windows import axes_of
from pullback.ops.elementwise.arithmetic import conjugated
from pullback.ops.networks.windows import count_axes, output_space, taps_inside
from pullback.ops.shapes.movement import all_batched, filled, reshaped, transposed

IMAGE, KERNEL, RESULT = "image", "kernel", "result"

_PRODUCTS_PER_OPERATION = 4


def result_shape(name: str, image: Shape, kernel: Shape, *, groups: int, **options: Any) -> Shape:
    """The shape of a convolution. Raises if its operands and options do not fit together."""
    count = count_axes(name, image)
    if len(kernel) != len(image):
        raise ValueError(
            f"{name}: the kernel must be [*window, in / groups, out] with a window of {count} "
            f"axes, as x of shape {image} has, got {kernel}"
        )
    inputs, outputs = image[-1], kernel[-1]
    if not isinstance(groups, int) or groups < 1 or inputs % groups or outputs % groups:
        raise ValueError(
            f"{name}: groups must divide both the {inputs} input and the {outputs} output "
            f"channels, got {groups!r}"
        )
    if kernel[-2] * groups != inputs:
        raise ValueError(
            f"{name}: x of shape {image} with groups={groups} needs a kernel of shape "
            f"[*window, {inputs // groups}, out], got {kernel}. Channels come last in x"
        )
    return (image[0], *output_space(name, image[1:-1], kernel[:-2], **options), outputs)


class Bilinear(Primitive):
    """Computes the array that `makes` names, from the two that `takes` does."""

    takes_epilogue = True
    takes: tuple[str, str]
    makes: str

    def shapes(self, first: Shape, second: Shape, params: Any) -> dict[str, Shape]:
        """The shapes of all three arrays, if the operands have these."""
        raise NotImplementedError

    def add_tap(self, out: Any, first: Any, second: Any, groups: int) -> None:
        """Adds one tap's share, given its matrix of the kernel and the pixels that it joins."""
        raise NotImplementedError

    def infer(self, first: Spec, second: Spec, **params: Any) -> Spec:
        if first.dtype is bool_ or first.dtype is not second.dtype:
            raise TypeError(
                f"{self.name}: needs numbers of one dtype, got {first.dtype} and {second.dtype}"
            )
        shapes = self.shapes(first.shape, second.shape, params)
        fitting = result_shape(self.name, shapes[IMAGE], shapes[KERNEL], **_options(params))
        if fitting != shapes[RESULT]:
            raise ValueError(f"{self.name}: needs outputs of shape {fitting}, got {shapes[RESULT]}")
        return first.like(shapes[self.makes])

    def twin(self, xp: Any, first: Any, second: Any, **params: Any) -> Any:
        shapes, options = self.shapes(first.shape, second.shape, params), _options(params)
        out, groups = xp.zeros(shapes[self.makes], first.dtype), options.pop("groups")
        axes = axes_of(shapes[IMAGE], shapes[RESULT], shapes[KERNEL][:-2], **options)
        for tap, outputs, cells in taps_inside(axes):
            at: dict[str, Any] = {IMAGE: cells, KERNEL: tap, RESULT: outputs}
            pieces = out[at[self.makes]], first[at[self.takes[0]]], second[at[self.takes[1]]]
            if all(piece.size for piece in pieces):
                self.add_tap(*pieces, groups)
        return out

    def work(self, operands: Sequence[Spec], results: Sequence[Spec], params: Any) -> int:
        specs = dict(zip((*self.takes, self.makes), (*operands, *results), strict=True))
        return specs[RESULT].size * prod(specs[KERNEL].shape[:-1]) // _PRODUCTS_PER_OPERATION

    def reads(self, needs: Sequence[bool]) -> Sequence[int]:
        return [other for other, need in zip((1, 0), needs, strict=True) if need]

    def reverse(self, step: Step, g: Tensor) -> list[Tensor | None]:
        def gradient(at: int) -> Tensor:
            known = {self.makes: g, self.takes[1 - at]: conjugated(step.operands[1 - at])}
            primitive, shape = _MAKERS[self.takes[at]], step.specs[at].shape
            sizes = {IMAGE: {"space": shape[1:-1]}, KERNEL: {"window": shape[:-2]}, RESULT: {}}
            params = _options(step.params) | sizes[primitive.makes]
            return apply(primitive, *(known[role] for role in primitive.takes), **params)

        return [gradient(at) if need else None for at, need in enumerate(step.needs)]

    def batch(self, size: int, batched: Sequence[bool], *operands: Tensor, **params: Any) -> Tensor:
        first, second = operands
        if self.takes[1] == KERNEL and not batched[1]:  # The batches become one.
            joined = reshaped(first, (size * first.shape[1], *first.shape[2:]))
            result = apply(self, joined, second, **params)
            return reshaped(result, (size, first.shape[1], *result.shape[1:]))
        first, second = map(_as_groups, all_batched(size, batched, operands))
        each = [x.shape[has_axis:] for x, has_axis in zip(operands, batched, strict=True)]
        *leading, channels = self.shapes(each[0], each[1], params)[self.makes]
        if size == 0:
            return filled(spec_of(first).like((0, *leading, channels)), 0)
        result = apply(self, first, second, **params | {"groups": size * params["groups"]})
        apart = reshaped(result, (*leading, size, channels))
        return transposed(apart, (len(leading), *range(len(leading)), len(leading) + 1))


class Convolution(Bilinear):
    kernel = "convolution.launchers.forward"
    takes, makes = (IMAGE, KERNEL), RESULT

    def shapes(self, first: Shape, second: Shape, params: Any) -> dict[str, Shape]:
        result = result_shape(self.name, first, second, **params)
        return {IMAGE: first, KERNEL: second, RESULT: result}

    def add_tap(self, out: Any, first: Any, second: Any, groups: int) -> None:
        out += _joined(_product(_grouped(first, groups), _grouped(second, groups)), out.shape)


class InputGradient(Bilinear):
    kernel = "convolution.launchers.input_gradient"
    takes, makes = (RESULT, KERNEL), IMAGE

    def shapes(self, first: Shape, second: Shape, params: Any) -> dict[str, Shape]:
        image = (first[0], *params["space"], second[-2] * params["groups"])
        return {IMAGE: image, KERNEL: second, RESULT: first}

    def add_tap(self, out: Any, first: Any, second: Any, groups: int) -> None:
        matrices = _grouped(second, groups).swapaxes(1, 2)
        out += _joined(_product(_grouped(first, groups), matrices), out.shape)


class KernelGradient(Bilinear):
    kernel = "convolution.launchers.kernel_gradient"
    takes, makes = (IMAGE, RESULT), KERNEL

    def shapes(self, first: Shape, second: Shape, params: Any) -> dict[str, Shape]:
        kernel = (*params["window"], first[-1] // max(params["groups"], 1), second[-1])
        return {IMAGE: first, KERNEL: kernel, RESULT: second}

    def add_tap(self, out: Any, first: Any, second: Any, groups: int) -> None:
        out += _joined(_grouped(first, groups).swapaxes(1, 2) @ _grouped(second, groups), out.shape)


CONVOLUTION = Convolution("convolution")
INPUT_GRADIENT = InputGradient("convolution_transpose")
KERNEL_GRADIENT = KernelGradient("convolution_kernel_gradient")
_MAKERS = {each.makes: each for each in (CONVOLUTION, INPUT_GRADIENT, KERNEL_GRADIENT)}


def _options(params: Any) -> dict[str, Any]:
    return {name: params[name] for name in ("stride", "dilation", "padding", "groups")}


def _grouped(array: Any, groups: int) -> Any:
    """A matrix for each group, with a column for each of its channels."""
    return array.reshape(-1, groups, array.shape[-1] // groups).swapaxes(0, 1)


def _joined(matrices: Any, shape: Shape) -> Any:
    return matrices.swapaxes(0, 1).reshape(shape)


def _product(a: Any, b: Any) -> Any:
    return a * b if a.shape[-1] == 1 else a @ b


def _as_groups(x: Tensor) -> Tensor:
    """`x` with its first axis moved into its last, so that each entry becomes groups of its own."""
    moved = transposed(x, (*range(1, x.ndim - 1), 0, x.ndim - 1))
    return reshaped(moved, (*x.shape[1:-1], x.shape[0] * x.shape[-1]))
