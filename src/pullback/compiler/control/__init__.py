"""Lowering loops and branches into a program's own blocks."""

from pullback.compiler.control.sites import Site as Site
from pullback.core.calls import Call
from pullback.core.control import Branching, Looping
from pullback.ir.views import View


def takes(call: Call) -> bool:
    """Whether `lower` is for this call."""
    return isinstance(call.primitive, Looping | Branching)


def lower(call: Call, site: Site) -> list[View]:
    """Adds the steps of a call, and says where its results lie.

    A result has a buffer of its own, or is the very view of an operand that was spare.
    """
    from pullback.compiler.control.branches import lower_branch
    from pullback.compiler.control.loops import lower_loop
    from pullback.compiler.regions import launching

    if isinstance(call.primitive, Branching):
        return lower_branch(call.params["bodies"], site)
    loop, is_cpu = call.params["loop"], call.backend.kind == "cpu"
    if is_cpu and (region := launching.region_of(loop, tuple(call.operands), site.constants())):
        return launching.lower_loop(loop, region, site)
    return lower_loop(loop, site)
