"""What each of PyTorch's operators means, in our operations. Nothing here imports PyTorch."""

from pullback.interop.pytorch.operators import (  # noqa: F401  Each adds its rules to the table.
    bags,
    creation,
    elementwise,
    gradients,
    images,
    indexing,
    networks,
    reductions,
    scalars,
    shapes,
)
from pullback.interop.pytorch.operators.table import RULES, Layout, Promotion, Rule

__all__ = ["RULES", "Layout", "Promotion", "Rule"]
