"""A small typed language for kernels: Python functions that emit code as they run.

    def scale(k, out, x, count, factor, *, lanes):
        for at in k.vectors(count, lanes):
            out[at] = x[at] * factor.to(float32)

Python's own loops and branches run while the kernel is generated, so they unroll and specialise.
Those of the builder `k` become loops and branches in the kernel.
"""

from pullback.codegen.language.builder import Builder, Variable
from pullback.codegen.language.memory import Pointer, Span
from pullback.codegen.language.values import Arithmetic, Complex, Operand, Value

__all__ = ["Arithmetic", "Builder", "Complex", "Operand", "Pointer", "Span", "Value", "Variable"]
