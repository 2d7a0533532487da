"""The primitive that gives values, which were computed in any way, a reverse rule in Python."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import NamedTuple, Protocol, runtime_checkable

from pullback.autodiff import linearity
from pullback.autodiff.batching import Mapped, Role, Staged, map_first_axis
from pullback.autodiff.reverse import scattered
from pullback.autodiff.tangents import deferred, is_transposing
from pullback.autodiff.trace import Trace
from pullback.core.dispatch import apply_many
from pullback.core.handles import spec_of
from pullback.core.spec import Spec
from pullback.core.tape import Step
from pullback.core.tensor import Tensor
from pullback.ir.dtypes import INEXACT
from pullback.ops.shapes.movement import filled
from pullback.ops.values.conversion import detach


class Rule(Protocol):
    """From the residuals and a cotangent for each output, to the inputs' gradients."""

    @property
    def name(self) -> str: ...

    def __call__(
        self, residuals: Sequence[Tensor], gs: Sequence[Tensor]
    ) -> Sequence[Tensor | None]: ...


@runtime_checkable
class TangentRule(Rule, Protocol):
    """A rule that also serves forward mode itself, instead of being transposed."""

    def tangents(
        self, residuals: Sequence[Tensor], tangents: Sequence[Tensor | None]
    ) -> Sequence[Tensor | None]:
        """From the residuals and a tangent for each input, to the outputs' tangents."""


class Counts(NamedTuple):
    """The operands are outputs, inputs, residuals, and then the tensors that were closed over."""

    outputs: int
    inputs: int
    residuals: int

    @property
    def of_inputs(self) -> slice:
        return slice(self.outputs, self.outputs + self.inputs)

    @property
    def of_residuals(self) -> slice:
        return slice(self.of_inputs.stop, self.of_inputs.stop + self.residuals)


class Attach(Staged):
    """Returns its outputs. Residuals keep their histories, so the rule can be differentiated."""

    is_remembered = False

    def infer(self, *specs: Spec, rule: Rule, counts: Counts) -> Sequence[Spec]:
        return specs[: counts.outputs]

    def composition(self, *operands: Tensor, rule: Rule, counts: Counts) -> Sequence[Tensor]:
        return operands[: counts.outputs]

    def reverse(self, step: Step, gs: Sequence[Tensor | None]) -> list[Tensor | None]:
        rule, counts = step.params["rule"], step.params["counts"]
        if any(step.needs[counts.of_residuals.stop :]):
            raise RuntimeError(
                f"{rule.name}: its result depends on a tensor that it closes over, for which its "
                "rule gives no gradient. Make that tensor an argument, or detach() it"
            )
        if is_transposing() and isinstance(rule, TangentRule):
            return deferred(step, gs)
        residuals, pairs = step.values[counts.of_residuals], zip(gs, step.call.results, strict=True)
        seeds = [filled(spec, 0) if g is None else g for g, spec in pairs]
        gradients: list[Tensor | None] = [None] * len(step.needs)
        if is_transposing():
            needs = step.needs[counts.of_inputs]
            gradients[counts.of_inputs] = _checked(rule, residuals, seeds, needs)
        else:
            gradients[counts.of_inputs] = rule(residuals, seeds)
        return gradients

    def tangents(
        self,
        operands: Sequence[Tensor],
        tangents: Sequence[Tensor | None],
        *,
        rule: TangentRule,
        counts: Counts,
    ) -> Sequence[Tensor | None]:
        return rule.tangents(operands[counts.of_residuals], tangents[counts.of_inputs])

    def map(
        self, size: int, operands: Sequence[Mapped], *, rule: Rule, counts: Counts
    ) -> list[Mapped]:
        if all(operand.role is not Role.BATCHED for operand in operands):
            tensors = [operand.tensor for operand in operands]
            results = apply_many(self, *tensors, rule=rule, counts=counts)
            return [Mapped(y, role) for y, (_, role) in zip(results, operands, strict=False)]
        outputs = [y.in_role(Role.BATCHED, size) for y in operands[: counts.outputs]]
        others = [operand.tensor for operand in operands[counts.outputs :]]
        roles = tuple(residual.role for residual in operands[counts.of_residuals])
        batched: Rule = _Batched(rule, roles)
        if isinstance(rule, TangentRule):
            of_inputs = tuple(x.role for x in operands[counts.of_inputs])
            batched = _BatchedWithTangents(rule, roles, of_inputs, size)
        results = apply_many(self, *outputs, *others, rule=batched, counts=counts)
        return [Mapped(result, Role.BATCHED) for result in results]


ATTACH = Attach("custom_vjp")


@dataclass(frozen=True, eq=False)
class _Batched:
    """A rule for a batch. The sweep sums the gradients of the inputs that the elements share."""

    rule: Rule
    roles: tuple[Role, ...]

    @property
    def name(self) -> str:
        return self.rule.name

    def __call__(self, residuals: Sequence[Tensor], gs: Sequence[Tensor]) -> list[Tensor | None]:
        is_given: list[bool] = []

        def on_one(*tensors: Tensor) -> list[Tensor]:
            gradients = self.rule(tensors[: len(residuals)], tensors[len(residuals) :])
            is_given.extend(gradient is not None for gradient in gradients)
            return [gradient for gradient in gradients if gradient is not None]

        arguments = [*map(Mapped, residuals, self.roles), *(Mapped(g, Role.BATCHED) for g in gs)]
        return scattered(is_given, map_first_axis(self.name, on_one, len(gs[0]), arguments))


@dataclass(frozen=True, eq=False)
class _BatchedWithTangents(_Batched):
    rule: TangentRule
    input_roles: tuple[Role, ...]
    size: int

    def tangents(
        self, residuals: Sequence[Tensor], tangents: Sequence[Tensor | None]
    ) -> list[Tensor | None]:
        is_moving, is_given = [x is not None for x in tangents], list[bool]()

        def on_one(*tensors: Tensor) -> list[Tensor]:
            given = scattered(is_moving, tensors[len(residuals) :])
            pushed = self.rule.tangents(tensors[: len(residuals)], given)
            is_given.extend(x is not None for x in pushed)
            return [x for x in pushed if x is not None]

        pairs = zip(tangents, self.input_roles, strict=True)
        moving = [Mapped(x, role) for x, role in pairs if x is not None]
        arguments = [*map(Mapped, residuals, self.roles), *moving]
        return scattered(is_given, map_first_axis(self.name, on_one, self.size, arguments))


def _checked(
    rule: Rule, residuals: Sequence[Tensor], seeds: Sequence[Tensor], needs: Sequence[bool]
) -> list[Tensor | None]:
    """The rule's gradients, for a sweep that forward mode will transpose."""
    is_float, is_given = [g.dtype in INEXACT for g in seeds], list[bool]()

    def flat(*given: Tensor) -> list[Tensor]:
        pairs = zip(scattered(is_float, given), seeds, strict=True)
        gradients = rule(residuals, [seed if g is None else g for g, seed in pairs])
        is_given.extend(need and g is not None for g, need in zip(gradients, needs, strict=True))
        return [g for g in compress(gradients, is_given) if g is not None]

    floats = list(compress(seeds, is_float))
    trace = Trace(f"jvp of {rule.name}", flat, [spec_of(g) for g in floats])
    if not linearity.is_linear(trace):
        raise TypeError(
            f"{rule.name}: has no forward derivative, because its backward is not linear in the "
            "cotangent. Use pb.grad or pb.vjp"
        )
    return scattered(is_given, trace.finish(trace.graph().replay([*floats, *trace.captured])))


def attach(
    rule: Rule,
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    residuals: Sequence[Tensor],
    closed_over: Sequence[Tensor],
) -> list[Tensor]:
    """`outputs`, whose gradients reach `inputs` through `rule` and in no other way."""
    if not outputs:
        return []
    counts = Counts(len(outputs), len(inputs), len(residuals))
    operands = *map(detach, outputs), *inputs, *residuals, *closed_over
    return apply_many(ATTACH, *operands, rule=rule, counts=counts)
