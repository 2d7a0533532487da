"""The transformer of Vaswani et al. (2017), with PyTorch's weights, arguments and masks."""

from collections.abc import Callable
from copy import deepcopy
from math import inf
from typing import Any, TypeAlias

import pullback as pb
from pullback.core.devices import DeviceLike
from pullback.core.dtypes import DTypeLike
from pullback.core.tensor import Tensor
from pullback.nn.activations import gelu, relu
from pullback.nn.containers import ModuleList
from pullback.nn.dense import Linear
from pullback.nn.init import xavier_uniform_
from pullback.nn.module import Module
from pullback.nn.multihead import MultiheadAttention
from pullback.nn.normalization import LayerNorm
from pullback.nn.regularization import Dropout

Function: TypeAlias = Callable[[Tensor], Tensor]
Mask: TypeAlias = Tensor | None

_ACTIVATIONS: dict[str, Function] = {"relu": relu, "gelu": gelu}


def _attend(
    layer: MultiheadAttention, x: Tensor, memory: Tensor, mask: Mask, padding: Mask, causal: bool
) -> Tensor:
    return layer.forward(x, memory, memory, padding, False, mask, is_causal=causal)[0]


class _Layer(Module):
    """Self-attention, perhaps attention to a memory, and a feed-forward block, each residual."""

    _has_memory = False

    def __init__(
        self, d_model: int, nhead: int, dim_feedforward: int = 2048, dropout: float = 0.1,
        activation: str | Function = "relu", layer_norm_eps: float = 1e-5,
        batch_first: bool = False, norm_first: bool = False, bias: bool = True,
        device: DeviceLike | None = None, dtype: DTypeLike | None = None,
    ) -> None:  # fmt: skip
        if isinstance(activation, str) and activation not in _ACTIVATIONS:
            raise ValueError(
                f'{type(self).__name__}: activation is "relu", "gelu" or a function, '
                f"got {activation!r}"
            )
        shared: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}

        def attention() -> MultiheadAttention:
            return MultiheadAttention(d_model, nhead, dropout, batch_first=batch_first, **shared)

        self.self_attn = attention()
        if self._has_memory:
            self.multihead_attn = attention()
        self.linear1 = Linear(d_model, dim_feedforward, **shared)
        self.linear2 = Linear(dim_feedforward, d_model, **shared)
        self.norm1 = LayerNorm(d_model, layer_norm_eps, **shared)
        self.norm2 = LayerNorm(d_model, layer_norm_eps, **shared)
        if self._has_memory:
            self.norm3 = LayerNorm(d_model, layer_norm_eps, **shared)
        self.dropout, self.norm_first = Dropout(dropout), norm_first
        self.activation = _ACTIVATIONS[activation] if isinstance(activation, str) else activation

    def _residual(self, x: Tensor, norm: Function, block: Function) -> Tensor:
        change: Tensor = self.dropout(block(norm(x) if self.norm_first else x))
        return x + change if self.norm_first else norm(x + change)

    def _feed_forward(self, x: Tensor) -> Tensor:
        return self.linear2.forward(self.dropout(self.activation(self.linear1(x))))


class TransformerEncoderLayer(_Layer):
    """Self-attention and a feed-forward block. `is_causal` needs no mask beside it.

    >>> pb.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)(pb.ones((3, 5, 8))).shape
    (3, 5, 8)
    """

    def forward(
        self, src: Tensor, src_mask: Mask = None, src_key_padding_mask: Mask = None,
        is_causal: bool = False,
    ) -> Tensor:  # fmt: skip
        masks = src_mask, src_key_padding_mask, is_causal
        x = self._residual(src, self.norm1, lambda x: _attend(self.self_attn, x, x, *masks))
        return self._residual(x, self.norm2, self._feed_forward)


class TransformerDecoderLayer(_Layer):
    """Self-attention, attention to the encoder's `memory`, and a feed-forward block.

    >>> pb.nn.TransformerDecoderLayer(8, 2, 16)(pb.ones((5, 8)), pb.ones((7, 8))).shape
    (5, 8)
    """

    _has_memory = True

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Mask = None, memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None, memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False, memory_is_causal: bool = False,
    ) -> Tensor:  # fmt: skip
        own = tgt_mask, tgt_key_padding_mask, tgt_is_causal
        # Lengths differ here, so a mask that is given says where the diagonal lies.
        other = memory_mask, memory_key_padding_mask, memory_is_causal and memory_mask is None
        x = self._residual(tgt, self.norm1, lambda x: _attend(self.self_attn, x, x, *own))
        x = self._residual(x, self.norm2, lambda x: _attend(self.multihead_attn, x, memory, *other))
        return self._residual(x, self.norm3, self._feed_forward)


class _Stack(Module):
    def __init__(self, layer: Module, num_layers: int, norm: Module | None) -> None:
        self.layers = ModuleList(deepcopy(layer) for _ in range(num_layers))
        self.norm = norm

    def _through(self, x: Tensor, *others: Any) -> Tensor:
        for layer in self.layers:
            x = layer(x, *others)
        return x if self.norm is None else self.norm(x)


class TransformerEncoder(_Stack):
    """Copies of a layer, which start with its weights, and then `norm` if there is one.

    >>> layer = pb.nn.TransformerEncoderLayer(8, 2, 16)
    >>> pb.nn.TransformerEncoder(layer, 2)(pb.ones((5, 3, 8))).shape
    (5, 3, 8)
    """

    def __init__(self, encoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(encoder_layer, num_layers, norm)

    def forward(
        self, src: Tensor, mask: Mask = None, src_key_padding_mask: Mask = None,
        is_causal: bool = False,
    ) -> Tensor:  # fmt: skip
        return self._through(src, mask, src_key_padding_mask, is_causal)


class TransformerDecoder(_Stack):
    """Copies of a decoder layer, which start with its weights, and then `norm` if there is one.

    >>> layer = pb.nn.TransformerDecoderLayer(8, 2, 16)
    >>> pb.nn.TransformerDecoder(layer, 2)(pb.ones((5, 8)), pb.ones((7, 8))).shape
    (5, 8)
    """

    def __init__(self, decoder_layer: Module, num_layers: int, norm: Module | None = None) -> None:
        super().__init__(decoder_layer, num_layers, norm)

    def forward(
        self, tgt: Tensor, memory: Tensor, tgt_mask: Mask = None, memory_mask: Mask = None,
        tgt_key_padding_mask: Mask = None, memory_key_padding_mask: Mask = None,
        tgt_is_causal: bool = False, memory_is_causal: bool = False,
    ) -> Tensor:  # fmt: skip
        return self._through(
            tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask,
            tgt_is_causal, memory_is_causal,
        )  # fmt: skip


class Transformer(Module):
    """An encoder and a decoder. `options` are those of their layers, such as `batch_first`.

    >>> pb.nn.Transformer(8, 2, 1, 1, 16)(pb.ones((7, 3, 8)), pb.ones((5, 3, 8))).shape
    (5, 3, 8)
    """

    def __init__(
        self, d_model: int = 512, nhead: int = 8, num_encoder_layers: int = 6,
        num_decoder_layers: int = 6, dim_feedforward: int = 2048, dropout: float = 0.1,
        activation: str | Function = "relu", **options: Any,
    ) -> None:  # fmt: skip
        sizes = d_model, nhead, dim_feedforward, dropout, activation
        encoding = TransformerEncoderLayer(*sizes, **options)
        decoding = TransformerDecoderLayer(*sizes, **options)
        self.encoder = TransformerEncoder(encoding, num_encoder_layers, deepcopy(encoding.norm1))
        self.decoder = TransformerDecoder(decoding, num_decoder_layers, deepcopy(decoding.norm1))
        for parameter in self.parameters():
            if parameter.ndim > 1:
                xavier_uniform_(parameter)

    def forward(
        self, src: Tensor, tgt: Tensor, src_mask: Mask = None, tgt_mask: Mask = None,
        memory_mask: Mask = None, src_key_padding_mask: Mask = None,
        tgt_key_padding_mask: Mask = None, memory_key_padding_mask: Mask = None,
        src_is_causal: bool = False, tgt_is_causal: bool = False, memory_is_causal: bool = False,
    ) -> Tensor:  # fmt: skip
        memory = self.encoder(src, src_mask, src_key_padding_mask, src_is_causal)
        return self.decoder.forward(
            tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask,
            tgt_is_causal, memory_is_causal,
        )  # fmt: skip

    @staticmethod
    def generate_square_subsequent_mask(
        sz: int, device: DeviceLike | None = None, dtype: DTypeLike | None = None
    ) -> Tensor:
        """The float mask that hides later positions."""
        return pb.triu(pb.full((sz, sz), -inf, dtype, device=device), k=1)
