"""Elementwise work that a product's kernel does on its result, before it is stored."""

from typing import NamedTuple

from pullback.ir.dtypes import DType
from pullback.ir.formula import Formula, single
from pullback.ir.views import View


class Epilogue(NamedTuple):
    """A formula whose input 0 is the product, and whose other inputs are `operands`.

    The operands broadcast to the product's shape. The launcher's results are the formula's
    outputs, and one of them may be the very same view as an operand.
    """

    formula: Formula
    operands: tuple[View, ...] = ()

    @classmethod
    def identity(cls, dtype: DType) -> "Epilogue":
        """The epilogue that only stores a product of `dtype`."""
        return cls(single("copy", (dtype,), dtype))
