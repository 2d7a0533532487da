"""How a tensor shows itself."""

import numpy as np

from pullback.core.dtypes import default_of_kind, kind_of
from pullback.core.handles import node_of
from pullback.core.tensor import Tensor, resolve
from pullback.ir.dtypes import HALF, float32


def describe(x: Tensor, bare: bool = False) -> str:
    """Its values, or its formula if it is symbolic. `bare` gives the formula alone."""
    node = node_of(resolve(x))
    if node.data is None:
        from pullback.ops.values.formula_text import formula_text

        text = formula_text(node)
        return text if bare else f"expression({text}, {node.spec})"
    values = x.numpy()
    values = values.astype(float32) if x.dtype in HALF else values
    parts = [np.array2string(values, separator=", ", prefix="tensor(")]
    if x.size == 0 and x.ndim != 1:
        parts.append(f"shape={x.shape}")
    if x.dtype is not default_of_kind(kind_of(x.dtype)):
        parts.append(f"dtype={x.dtype}")
    if x.device.kind != "cpu":
        parts.append(f"device='{x.device}'")
    if x.requires_grad:
        parts.append("requires_grad=True")
    return f"tensor({', '.join(parts)})"


def typeset(x: Tensor) -> str | None:
    """Its formula in LaTeX, if it is symbolic."""
    from pullback.ops.values.formula_text import formula_latex

    node = node_of(resolve(x))
    return formula_latex(node) if node.data is None else None
