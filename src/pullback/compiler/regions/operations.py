"""The steps for each primitive that computes small results from small operands."""

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate
from math import prod
from typing import Any

import numpy as np

from pullback.codegen import formulas, matrices
from pullback.codegen.language import Builder, Complex, Value
from pullback.codegen.targets import AVX2
from pullback.compiler.regions import is_small
from pullback.compiler.regions.draft import Array, Draft, Held
from pullback.core.calls import Call, bind
from pullback.core.node import Op
from pullback.core.numbers import NUMBER
from pullback.ir.dtypes import COMPLEX, DType, bool_, int64, real_part, working
from pullback.ir.failures import ERRORS, Unsupported
from pullback.ir.formula import single
from pullback.ir.sweep import Affine
from pullback.ops.elementwise.arithmetic import CHAIN
from pullback.ops.elementwise.base import Elementwise
from pullback.ops.products.matmul import MATMUL
from pullback.ops.reductions.basic import Reduction
from pullback.ops.reductions.cumulative import CUMPROD, CUMSUM
from pullback.ops.shapes.movement import BROADCAST, COPY, RESHAPE, TRANSPOSE
from pullback.ops.shapes.slicing import CONCAT, SLICE, SPLIT, WRITE_SLICE
from pullback.ops.values.checks import REQUIRE
from pullback.ops.values.creation import IOTA
from pullback.random.philox import PHILOX

_MOVEMENTS = (RESHAPE, TRANSPOSE, BROADCAST, COPY, SLICE, SPLIT, CONCAT, WRITE_SLICE)
_RUNNING = {CUMSUM: "sum", CUMPROD: "prod"}
_PHILOX_INSTRUCTIONS = 160


def translate(draft: Draft, op: Op, values: Sequence[Held]) -> list[Held]:
    """The results of `op`. Raises `Unsupported` if a region has no steps for it."""
    call, primitive, params = op.call, op.call.primitive, op.call.params
    operands, spec = [draft.tensor(value) for value in values], call.results[0]
    if primitive is WRITE_SLICE and params.get("mode") == "add":
        window = bind(SLICE, call.operands[:1], {"bounds": params["bounds"]})
        total = added(draft, op, _moved(draft, window, operands[:1])[0], values[1])
        written = bind(WRITE_SLICE, call.operands, {"bounds": params["bounds"]})
        return _moved(draft, written, [operands[0], draft.tensor(total)])
    if primitive is NUMBER:
        return [draft.whole(Array(spec, symbol=params["value"]))]
    if primitive in _MOVEMENTS:
        return _moved(draft, call, operands)
    if primitive.name in matrices.NAMES:
        return _algebra(draft, call, operands)
    if isinstance(primitive, Elementwise) and _is_index_arithmetic(call):
        return [_on_integers(draft, call, operands)]
    if primitive is REQUIRE and draft.integers.form(operands[0]) == Affine(1):
        return [draft.in_registers(spec, operands[0])]
    details: dict[str, Any] = {"dtype": spec.dtype}
    if isinstance(primitive, Elementwise):
        dtypes = tuple(operand.dtype for operand in call.operands)
        name = "multiply" if _chains_a_number(op) else primitive.name
        draft.charge(_length(name, dtypes, spec.dtype), spec)
        kind, details = "map", details | {"name": name, "is_gradient": op.in_reverse}
    elif isinstance(primitive, Reduction):
        draft.charge(3, call.operands[0])
        draft.charge(5 * call.operands[0].size * primitive.name.startswith("arg"))
        details |= {"name": primitive.name, "axes": params["axes"], "shape": spec.shape}
        kind = "reduce"
    elif primitive in _RUNNING:
        draft.charge(2 * spec.size)
        kind, details = "running", details | {"name": _RUNNING[primitive], "axis": params["axis"]}
    elif primitive is MATMUL:
        draft.charge(call.operands[0].shape[-1] * (8 if spec.dtype in COMPLEX else 2), spec)
        kind, details = "matmul", details | {"shape": spec.shape}
    elif primitive is PHILOX and call.operands[0].ndim == 1:
        draft.charge(_PHILOX_INSTRUCTIONS, spec.like(params["blocks"], call.operands[0].dtype))
        kind, details = "philox", {"shape": params["blocks"]}
    elif primitive is REQUIRE:
        draft.charge(3 * spec.size)
        error = draft.error((ERRORS[params["error"]], params["message"]))
        kind, details = "require", {"error": error}
    elif primitive is IOTA:
        kind, details = "iota", {"size": spec.size}
    else:
        raise Unsupported(f"a region cannot compute {primitive.name}")
    result = draft.computed(spec, kind, operands, **details)
    if primitive is REQUIRE and not (spec.ndim or draft.has_lanes):
        draft.integers.define(draft.tensor(result), Affine(1))
    return [result]


def _is_index_arithmetic(call: Call) -> bool:
    specs, flags = (*call.operands, *call.results), call.primitive.name == "where"
    are_scalars = all(not spec.ndim and spec.dtype in (int64, bool_) for spec in specs)
    return are_scalars and all(spec.dtype == int64 for spec in call.operands[flags:])


def _on_integers(draft: Draft, call: Call, operands: Sequence[int]) -> Held:
    """An elementwise step whose result is noted. A comparison that is certain is not made."""
    name, (spec,), integers = call.primitive.name, call.results, draft.integers
    forms = list(map(integers.form, operands))
    if spec.dtype == bool_ and (known := integers.outcome(name, forms)) is not None:
        result = draft.computed(spec, "literal", [], number=known.constant, dtype=bool_)
    else:
        draft.charge(_length(name, tuple(x.dtype for x in call.operands), spec.dtype))
        result = draft.computed(spec, "map", operands, dtype=spec.dtype, name=name)
    integers.note(draft.tensor(result), name, forms)
    return result


def _chains_a_number(op: Op) -> bool:
    """Whether `op` passes a gradient through a finite factor, which cannot make NaN of a 0."""
    factor = op.operands[-1].data
    return op.call.primitive is CHAIN and factor is not None and bool(np.isfinite(factor).all())


def added(draft: Draft, op: Op, x: Held, y: Held) -> Held:
    """The sum that a write in the mode "add" makes."""
    draft.charge(1, x.spec)
    operands, dtype = [draft.tensor(x), draft.tensor(y)], x.spec.dtype
    return draft.computed(
        x.spec, "map", operands, dtype=dtype, name="add", is_gradient=op.in_reverse
    )


def _moved(draft: Draft, call: Call, operands: Sequence[int]) -> list[Held]:
    """The twin, run on the elements' numbers, says where each element of a result comes from."""
    if not all(map(is_small, call.results)):
        raise Unsupported(f"registers cannot hold {call.results}")
    draft.charge(call.primitive is not RESHAPE, call.results[0])
    stops = accumulate(spec.size for spec in call.operands)
    numbers = [
        np.arange(stop - spec.size, stop).reshape(spec.shape)
        for spec, stop in zip(call.operands, stops, strict=True)
    ]
    moved = call.primitive.twin(np, *numbers, **call.params)
    return [
        draft.computed(spec, "pick", operands, picks=tuple(np.ravel(x).tolist()), shape=spec.shape)
        for spec, x in zip(call.results, [moved] if call.is_single else moved, strict=True)
    ]


@lru_cache(1024)
def _length(name: str, operands: tuple[DType, ...], dtype: DType) -> int:
    """How many instructions an elementwise primitive takes."""
    k = Builder(AVX2)
    parts = [Value(k, "%x", real_part(working(each))) for each in operands]
    values = [
        Complex(x, x) if each in COMPLEX else x for x, each in zip(parts, operands, strict=True)
    ]
    formulas.evaluate(k, single(name, operands, dtype), values)
    return len(k.lines)


def _algebra(draft: Draft, call: Call, operands: Sequence[int]) -> list[Held]:
    name, first = call.primitive.name, call.operands[0]
    error = draft.error(matrices.error(name, call.params))
    side, result = first.shape[-1], call.results[0]
    if not matrices.suits(name, side, first.dtype, len(operands)):
        raise Unsupported(f"{name} has no formula for {first}")
    weight = 4 if first.dtype in COMPLEX else 1
    if name in ("det", "slogdet"):
        draft.charge(weight * result.size * (2 * side**3 + 16 * side + 40))
    else:
        powers = side**3 * (side ** len(operands) if name == "cofactors" else 2)
        draft.charge(weight * prod(result.shape[:-2]) * powers)
        draft.charge(weight * 4 * side, result)
    specs = tuple((spec.shape, spec.dtype) for spec in call.results)
    upper = call.params.get("upper")
    numbers = draft.add(
        "matrices", operands, len(specs), name=name, upper=upper, specs=specs, error=error
    )
    return list(map(draft.in_registers, call.results, numbers))
