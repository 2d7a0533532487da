"""Building layers whose weights will be loaded, without drawing them first."""

from pullback.core.devices import DeviceLike, device_or_cpu
from pullback.core.dtypes import DTypeLike, dtype_or_default
from pullback.core.modes import switched
from pullback.core.spec import Spec
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.ops.operands import ShapeLike, as_shape
from pullback.ops.shapes.movement import filled


def skip_init() -> switched:
    """A block, or a decorator, in which layers and `nn.init` draw no weights.

    Those weights take no memory, and are NaN until they are loaded. It holds for this thread.

    >>> with pb.nn.skip_init():
    ...     layer = pb.nn.Linear(2, 1)
    >>> layer.weight.tolist()
    [[nan, nan]]
    """
    return switched(draws_weights=False)


def placeholder(shape: ShapeLike, dtype: DTypeLike | None, device: DeviceLike | None) -> Tensor:
    """What stands for weights that were not drawn."""
    spec = Spec(as_shape("skip_init", shape), dtype_or_default(dtype), device_or_cpu(device))
    if spec.dtype not in INEXACT:
        raise TypeError(f"skip_init: weights need a float or complex dtype, got {spec.dtype}")
    return filled(spec, float("nan"))
