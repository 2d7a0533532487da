"""The table of operators.

A rule takes the arguments in the operator's schema, with the defaults filled in, but for those that
say where and how a result is stored. If it has a keyword-only `dtype` or `device`, it gets that of
its first result. Its results are cast to the dtypes that PyTorch would give them.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Layout(Enum):
    """How an operator takes part in keeping images channels-last in memory."""

    ANY = auto()
    IMAGE = auto()
    """Its result is a view, with the channels second, of an array that has them last."""
    POINTWISE = auto()
    """It gives the same result if all of its operands' axes are permuted alike."""


class Promotion(Enum):
    """What an operator's tensor operands are cast to, since PyTorch promotes by other rules."""

    NONE = auto()
    COMMON = auto()
    """The common dtype of the first two."""
    WORKING = auto()
    """The dtype in which its result is computed, such as float32 for half precision."""


class Rule(NamedTuple):
    function: Callable[..., Any]
    layout: Layout
    promotion: Promotion


RULES: dict[str, Rule] = {}
"""By name, without `aten.` and `.default`: `relu`, `add.Tensor`, `operator.getitem`."""


def rule(
    names: str, layout: Layout = Layout.ANY, promotion: Promotion = Promotion.NONE
) -> Callable[[Function], Function]:
    """Makes a function the rule of each operator in `names`, which spaces separate."""

    def register(function: Function) -> Function:
        for name in names.split():
            assert name not in RULES, f"{name} has two rules"
            RULES[name] = Rule(function, layout, promotion)
        return function

    return register
