"""What was emulated must also satisfy the real compiler."""

import re

from pullback.backends.cuda import source
from pullback.backends.cuda.runtime import compiler

_REPORT = re.compile(r"properties for (\w+)\n.*?(\d+) bytes stack frame, (\d+) bytes spill stores")
# CUDA's double-precision sine and cosine keep a table on the stack, for huge angles.
_USES_STACK = re.compile(r"= (sin|cos|tan)\(")


def assert_compiles_without_spills(kernels):
    """For an A100 and an H100. An array that ends up on the stack counts as a spill."""
    for architecture in ("sm_80", "sm_90") if kernels else ():
        _, log = compiler.build(source.unit(kernels), architecture, "--ptxas-options=-v")
        found = {name: (int(stack), int(spill)) for name, stack, spill in _REPORT.findall(log)}
        for kernel in kernels:
            stack, spill = found[kernel.symbol]
            is_clean = spill == 0 and (stack == 0 or _USES_STACK.search(kernel.members))
            assert is_clean, f"{architecture}: {stack=}, {spill=} in\n{kernel.definition[:2000]}"
