"""Recurrent layers, with PyTorch's weights and layouts."""

from collections.abc import Sequence
from typing import ClassVar

import pullback as pb
from pullback.core.devices import DeviceLike
from pullback.core.dtypes import DTypeLike
from pullback.core.tensor import Tensor
from pullback.nn.dense import linear, uniform_parameter
from pullback.nn.module import Module
from pullback.nn.regularization import dropout
from pullback.ops.operands import as_tensor


class _Recurrent(Module):
    _gates: ClassVar[int]
    _states: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        *,
        device: DeviceLike | None = None,
        dtype: DTypeLike | None = None,
    ) -> None:
        if min(hidden_size, num_layers) < 1:
            raise ValueError(
                f"{type(self).__name__}: hidden_size and num_layers must be positive, got "
                f"{hidden_size} and {num_layers}"
            )
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        rows = self._gates * hidden_size
        for layer in range(num_layers):
            inputs = hidden_size * (1 + bidirectional) if layer else input_size
            shapes = {"weight_ih": (rows, inputs), "weight_hh": (rows, hidden_size)}
            biases = {"bias_ih": (rows,), "bias_hh": (rows,)} if bias else {}
            for suffix in self._suffixes(layer):
                for name, shape in (*shapes.items(), *biases.items()):
                    parameter = uniform_parameter(shape, hidden_size, device, dtype)
                    setattr(self, name + suffix, parameter)

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"][: 1 + self.bidirectional]

    def _cell(self, given: Tensor, recalled: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
        """The next state, output first, from the projected input and the projected last output."""
        raise NotImplementedError

    def _sweep(
        self, x: Tensor, state: Sequence[Tensor], suffix: str
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """One layer in one direction: its outputs, and its last state."""
        held = vars(self)
        # The inputs of all times are projected at once, in one large product.
        given = linear(x, held["weight_ih" + suffix], held.get("bias_ih" + suffix))

        def step(state: Sequence[Tensor], now: Tensor) -> tuple[Sequence[Tensor], Tensor]:
            recalled = linear(state[0], held["weight_hh" + suffix], held.get("bias_hh" + suffix))
            state = self._cell(now, recalled, state)
            return state, state[0]

        if x.shape[0] == 1:  # As in decoding, where recording a loop would cost more than the step.
            state, output = step(state, given[0])
            return pb.stack([output]), state
        dtype = pb.result_type(given, *state)
        first = [each.astype(dtype) for each in state]
        state, outputs = pb.scan(step, first, given, reverse=suffix.endswith("reverse"))
        return outputs, state

    def _run(self, x: Tensor, first: Sequence[Tensor] | None) -> tuple[Tensor, list[Tensor]]:
        x, name = as_tensor(x), type(self).__name__
        is_swapped = self.batch_first and x.ndim == 3
        if x.ndim not in (2, 3) or x.shape[-1] != self.input_size or not x.shape[is_swapped]:
            axes = "batch, time" if self.batch_first else "time, batch"
            raise ValueError(
                f"{name}: needs [{axes}, {self.input_size}] or [time, {self.input_size}], with at "
                f"least one time, got {x.shape}"
            )
        x = x.swapaxes(0, 1) if is_swapped else x
        shape = (self.num_layers * (1 + self.bidirectional), *x.shape[1:-1], self.hidden_size)
        if first is None:
            first = [pb.zeros(shape, x.dtype, device=x.device)] * self._states
        elif (got := [each.shape for each in first]) != [shape] * self._states:
            raise ValueError(f"{name}: needs a state of shapes {[shape] * self._states}, got {got}")
        starts, ends = zip(*map(pb.unstack, first), strict=True), []
        for layer in range(self.num_layers):
            x = dropout(x, self.dropout, self.training) if layer else x
            sweeps = [self._sweep(x, next(starts), suffix) for suffix in self._suffixes(layer)]
            x = pb.concat([outputs for outputs, _ in sweeps], axis=-1)
            ends += [state for _, state in sweeps]
        return x.swapaxes(0, 1) if is_swapped else x, list(map(pb.stack, zip(*ends, strict=True)))


class LSTM(_Recurrent):
    """Long short-term memory. It returns the outputs at all times, and the last `(hidden, cell)`.

    >>> outputs, (hidden, cell) = pb.nn.LSTM(3, 4, num_layers=2)(pb.ones((7, 5, 3)))
    >>> outputs.shape, hidden.shape
    ((7, 5, 4), (2, 5, 4))
    """

    _gates, _states = 4, 2

    def _cell(self, given: Tensor, recalled: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
        admit, keep, news, show = pb.split(given + recalled, 4, axis=-1)
        cell = keep.sigmoid() * state[1] + admit.sigmoid() * news.tanh()
        return show.sigmoid() * cell.tanh(), cell

    def forward(
        self, input: Tensor, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        outputs, (hidden, cell) = self._run(input, hx)
        return outputs, (hidden, cell)


class GRU(_Recurrent):
    """Gated recurrent units. It returns the outputs at all times, and the last hidden state.

    >>> outputs, hidden = pb.nn.GRU(3, 4, bidirectional=True)(pb.ones((7, 5, 3)))
    >>> outputs.shape, hidden.shape
    ((7, 5, 8), (2, 5, 4))
    """

    _gates, _states = 3, 1

    def _cell(self, given: Tensor, recalled: Tensor, state: Sequence[Tensor]) -> Sequence[Tensor]:
        new, old = pb.split(given, 3, axis=-1), pb.split(recalled, 3, axis=-1)
        reset, keep = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
        news = (new[2] + reset * old[2]).tanh()
        return (news + keep * (state[0] - news),)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> tuple[Tensor, Tensor]:
        outputs, (hidden,) = self._run(input, None if hx is None else [hx])
        return outputs, hidden
