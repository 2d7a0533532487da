"""Mixed precision."""

from pullback.core.dtypes import DTypeLike, as_dtype
from pullback.core.modes import switched
from pullback.ir.dtypes import HALF, bfloat16


def autocast(dtype: DTypeLike = bfloat16, enabled: bool = True) -> switched:
    """A block, or a decorator, in which products, convolutions and attention narrow float32.

    Parameters and their gradients stay float32, and so do losses. It holds for this thread.

    >>> with pb.autocast(pb.float16):
    ...     pb.nn.Linear(3, 2)(pb.ones(3)).dtype
    dtype('float16')
    """
    if isinstance(dtype, str) and dtype.startswith(("cpu", "cuda")):
        raise TypeError("autocast: holds on every device, and takes none. Write autocast(dtype)")
    if as_dtype(dtype) not in HALF:
        raise TypeError(f"autocast: needs float16 or bfloat16, got {as_dtype(dtype)}")
    return switched(autocast=as_dtype(dtype) if enabled else None)
