"""Convolution of channels-last images, and its transpose."""

from pullback.core.dispatch import apply
from pullback.core.tensor import Tensor, TensorLike
from pullback.ops.networks.convolution_primitives import CONVOLUTION, INPUT_GRADIENT
from pullback.ops.networks.windows import (
    PaddingLike,
    PerAxis,
    as_padding,
    count_axes,
    per_axis,
    spans_of,
)
from pullback.ops.promotion import autocast_operands, promote


def convolution(
    x: TensorLike,
    kernel: TensorLike,
    *,
    stride: PerAxis = 1,
    padding: PaddingLike = "valid",
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlates `x`, `[batch, *space, in]`, with `kernel`, `[*window, in / groups, out]`.

    There may be 1 to 3 axes of space. `padding` adds zeros: none for `"valid"`, enough for
    `ceil(size / stride)` outputs for `"same"` (an odd cell goes last), or as many as an integer
    says. `stride`, `dilation` and `padding` may be given for each axis, `padding` also as pairs.

    >>> x = pb.tensor([1.0, 2.0, 4.0, 8.0]).reshape(1, 4, 1)
    >>> pb.convolution(x, pb.tensor([-1.0, 1.0]).reshape(2, 1, 1)).tolist()
    [[[1.0], [2.0], [4.0]]]
    >>> pb.convolution(pb.ones((8, 28, 28, 3)), pb.ones((3, 3, 3, 16)), stride=2, padding=1).shape
    (8, 14, 14, 16)
    """
    name = "convolution"
    x, kernel, count = _operands(name, x, kernel, "in / groups, out")
    stride = per_axis(name, "stride", stride, count)
    dilation = per_axis(name, "dilation", dilation, count)
    padding = as_padding(
        name, padding, x.shape[1:-1], spans_of(kernel.shape[:-2], dilation), stride
    )
    (groups,) = per_axis(name, "groups", groups, 1)
    return apply(
        CONVOLUTION, x, kernel, stride=stride, dilation=dilation, padding=padding, groups=groups
    )


def convolution_transpose(
    x: TensorLike,
    kernel: TensorLike,
    *,
    stride: PerAxis = 1,
    padding: PaddingLike = "valid",
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """The transpose of `convolution` with the same kernel and options: it maps outputs to inputs.

    So `kernel` is `[*window, out / groups, in]`, and `padding` is cut off the result. With a
    stride, several sizes of input give one size of output: `output_padding`, which is less than
    the stride, is added to the smallest. `"same"` multiplies each size by its stride instead.

    >>> x = pb.tensor([1.0, 2.0]).reshape(1, 2, 1)
    >>> pb.convolution_transpose(x, pb.ones((3, 1, 1)), stride=2).reshape(-1).tolist()
    [1.0, 1.0, 3.0, 2.0, 2.0]
    """
    name = "convolution_transpose"
    x, kernel, count = _operands(name, x, kernel, "out / groups, in")
    (groups,) = per_axis(name, "groups", groups, 1)
    if kernel.shape[-1] != x.shape[-1] or x.shape[-1] % groups:
        raise ValueError(
            f"{name}: needs x and a kernel that end in the same number of channels, which "
            f"groups={groups} divides, got {x.shape} and {kernel.shape}"
        )
    stride = per_axis(name, "stride", stride, count)
    dilation = per_axis(name, "dilation", dilation, count)
    extras = per_axis(name, "output_padding", output_padding, count, least=0)
    is_same = isinstance(padding, str) and padding.lower() == "same"
    if any(extra >= (1 if is_same else step) for extra, step in zip(extras, stride, strict=True)):
        raise ValueError(
            f'{name}: output_padding must be less than the stride {stride}, and 0 with "same" '
            f"padding, got {extras}"
        )
    spans = spans_of(kernel.shape[:-2], dilation)
    space = tuple(size * step for size, step in zip(x.shape[1:-1], stride, strict=True))
    padding = as_padding(name, padding, space, spans, stride)
    if not is_same:
        axes = zip(space, stride, spans, padding, extras, strict=True)
        space = tuple(
            size - step + span - sum(pair) + extra for size, step, span, pair, extra in axes
        )
    if any(size < 1 for size in (*space, *x.shape[1:-1])):
        raise ValueError(f"{name}: nothing is left of x of shape {x.shape} with padding {padding}")
    return apply(
        INPUT_GRADIENT, x, kernel, stride=stride, dilation=dilation, padding=padding, groups=groups,
        space=space,
    )  # fmt: skip


def _operands(
    name: str, x: TensorLike, kernel: TensorLike, channels: str
) -> tuple[Tensor, Tensor, int]:
    """The operands in one dtype, and their number of axes of space."""
    x, kernel = autocast_operands(*promote(x, kernel))
    count = count_axes(name, x.shape)
    if kernel.ndim != x.ndim:
        raise ValueError(
            f"{name}: x of shape {x.shape} needs a kernel [*window, {channels}] with {x.ndim} "
            f"axes, got {kernel.shape}"
        )
    return x, kernel, count
