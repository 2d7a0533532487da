"""Python's numbers: sizes, their arithmetic, and the checks that a graph makes."""

import math
import operator
from collections.abc import Callable
from typing import Any

from pullback.core.tensor import Tensor
from pullback.interop.pytorch.operators.table import rule

for _name in (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "neg", "pos", "abs"),
    *("eq", "ne", "lt", "le", "gt", "ge", "and_", "or_", "lshift", "rshift", "getitem"),
):
    rule(f"operator.{_name}")(getattr(operator, _name))

for _name in ("ceil", "floor", "trunc"):
    rule(f"math.{_name}")(getattr(math, _name))

rule("builtins.round")(round)
rule("torch.sym_max builtins.max")(max)
rule("torch.sym_min builtins.min")(min)
rule("torch.sym_int")(math.trunc)
rule("torch.sym_float")(float)
rule("torch.sym_not")(operator.not_)
rule("torch.sym_sum")(sum)
rule("torch._sym_sqrt")(math.sqrt)
rule("torch.sym_ite")(lambda condition, first, second: first if condition else second)
rule("sym_size.int")(lambda x, axis: x.shape[axis])
rule("sym_numel")(lambda x: math.prod(x.shape))
rule("item _local_scalar_dense")(Tensor.item)


@rule("_assert_scalar")
def assert_scalar(holds: bool, message: str) -> None:
    if not holds:
        raise ValueError(message)


@rule("higher_order.wrap_with_set_grad_enabled")
def without_gradients(is_enabled: bool, body: Callable[..., Any], *operands: Any) -> Any:
    """`rewriting` has detached the operands."""
    return body(*operands)


@rule("higher_order.wrap_with_autocast")
def without_autocast(
    device_type: str,
    low_precision: Any,
    is_enabled: bool,
    caches: bool,
    body: Callable[..., Any],
    *operands: Any,
) -> Any:
    """Where autocast is on, `rewriting` has had PyTorch write out the casts instead."""
    return body(*operands)
