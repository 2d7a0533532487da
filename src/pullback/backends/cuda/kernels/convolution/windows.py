"""Windows over a batch of images, and the matrix of patches that they unfold into."""

from collections.abc import Iterator
from math import prod
from typing import Any

from pullback.backends.cuda.kernels import packs
from pullback.backends.cuda.kernels.elementwise import THREADS
from pullback.backends.cuda.program import CudaProgram
from pullback.backends.cuda.source import written
from pullback.ir.dtypes import DType
from pullback.ir.failures import Unsupported
from pullback.ir.sizes import ceil_div
from pullback.ir.views import Shape, View
from pullback.ir.windows import Padding

MOST_PATCH_ELEMENTS = 1 << 26


class Windows:
    """How windows lie over a batch of images, and the launches that depend on that."""

    def __init__(
        self, program: CudaProgram, image: Shape, output: Shape, window: Shape, *,
        stride: Shape, dilation: Shape, padding: Padding, groups: int = 1,
    ) -> None:  # fmt: skip
        if not prod(image) * prod(output):
            raise Unsupported("no kernel for windows over nothing")
        self.program, self.groups, self.batch = program, groups, image[0]
        self.pixels, self.taps, self.width = prod(output[1:-1]), prod(window), image[-1] // groups
        self._rank = len(window)
        self._reach = max(size + sum(pair) for size, pair in zip(image[1:], padding, strict=False))
        # If each window is the one cell in its own place, the images are their own patches.
        is_unpadded = not any(map(any, padding))
        self._is_pointwise = self.taps == 1 and set(stride) == {1} and is_unpadded
        self._fields: dict[str, Any] = {
            "sizes": image[:-1],
            "outputs": output[:-1],
            "window": window,
            "stride": stride,
            "dilation": dilation,
            "before": [before for before, _ in padding],
            "channels": image[-1],
        }

    def enqueue(self, function: str, size: int, lanes: int = 1, **fields: Any) -> None:
        """Launches a thread for each pack of `size` elements."""
        index = packs.index_type(max(size, self._reach, self.taps, *self._fields["stride"]))
        self.program.enqueue(
            f"convolution.{function}", ceil_div(size, lanes * THREADS), THREADS,
            {"lanes": lanes, "rank": self._rank, "Index": index},
            size=size, **self._fields, **fields,
        )  # fmt: skip

    def parts(self, *batches: View) -> Iterator[list[View]]:
        """The same few images of each batch."""
        most = max(MOST_PATCH_ELEMENTS // (self.groups * self.pixels * self.taps * self.width), 1)
        for first in range(0, self.batch, most):
            yield [view.narrow(0, first, min(most, self.batch - first)) for view in batches]

    def by_group(self, view: View) -> View:
        """`[groups, rows, channels of a group]`, for any array whose last axis is channels."""
        shape = (view.size // view.shape[-1], self.groups, view.shape[-1] // self.groups)
        return self.program.reshaped(view, shape).transpose((1, 0, 2))

    def new_patches(self, images: View, dtype: DType) -> View:
        shape = (self.groups, images.shape[0] * self.pixels, self.taps * self.width)
        return self.program.scratch(shape, dtype)

    def _move(
        self, function: str, size: int, images: View, patches: View, /, **fields: Any
    ) -> None:
        views = (view.restride((self.width,), (1,)) for view in (images, patches))
        sizes = (*patches.shape[:2], self.taps, self.width)
        self.enqueue(function, size, packs.lanes_along_rows(*views), patch_sizes=sizes, **fields)

    def unfolded(self, images: View) -> View:
        if self._is_pointwise:
            return self.by_group(images)
        images = self.program.contiguous(images)
        patches = self.new_patches(images, images.dtype)
        fields = {"image": images.as_bits(), "patches": written(patches.as_bits())}
        self._move("unfold", patches.size, images, patches, **fields)
        return patches

    def fold(self, images: View, patches: View) -> None:
        self._move("fold", images.size, images, patches, image=written(images), patches=patches)
