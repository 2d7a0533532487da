"""Layers, activations and losses, with PyTorch's names and formulas. Images are channels-last.

Each name is imported when it is first used, so no file here may be named like a function.
"""

import importlib as _importlib
import typing as _typing

from pullback.core import hints as _hints

_LAZY = {
    "adaptive_avg_pool": "nn.adaptive",
    "adaptive_max_pool": "nn.adaptive",
    "AdaptiveAvgPool1d": "nn.adaptive",
    "AdaptiveAvgPool2d": "nn.adaptive",
    "AdaptiveAvgPool3d": "nn.adaptive",
    "AdaptiveMaxPool1d": "nn.adaptive",
    "AdaptiveMaxPool2d": "nn.adaptive",
    "AdaptiveMaxPool3d": "nn.adaptive",
    "attention": "ops.networks.attention",
    "avg_pool": "ops.networks.pooling",
    "AvgPool1d": "nn.pooling",
    "AvgPool2d": "nn.pooling",
    "AvgPool3d": "nn.pooling",
    "BatchNorm": "nn.normalization",
    "binary_cross_entropy": "nn.losses",
    "binary_cross_entropy_with_logits": "nn.losses",
    "Conv1d": "nn.convolution",
    "Conv2d": "nn.convolution",
    "Conv3d": "nn.convolution",
    "ConvTranspose1d": "nn.convolution",
    "ConvTranspose2d": "nn.convolution",
    "ConvTranspose3d": "nn.convolution",
    "cosine_similarity": "nn.vectors",
    "cross_entropy": "ops.networks.cross_entropy",
    "ctc_loss": "nn.alignment",
    "dropout": "nn.regularization",
    "Dropout": "nn.regularization",
    "Dropout2d": "nn.regularization",
    "elu": "nn.activations",
    "ELU": "nn.stateless",
    "Embedding": "nn.dense",
    "EmbeddingBag": "nn.bags",
    "Flatten": "nn.stateless",
    "gelu": "nn.activations",
    "GELU": "nn.stateless",
    "grid_sample": "nn.resampling",
    "GroupNorm": "nn.normalization",
    "GRU": "nn.recurrent",
    "huber_loss": "nn.losses",
    "Identity": "nn.stateless",
    "init": "nn.init",
    "InstanceNorm": "nn.normalization",
    "interpolate": "nn.resampling",
    "kl_div": "nn.losses",
    "l1_loss": "nn.losses",
    "layer_norm": "ops.networks.normalization",
    "LayerNorm": "nn.normalization",
    "leaky_relu": "nn.activations",
    "LeakyReLU": "nn.stateless",
    "linear": "nn.dense",
    "Linear": "nn.dense",
    "log_softmax": "ops.networks.softmax",
    "LogSoftmax": "nn.stateless",
    "LSTM": "nn.recurrent",
    "max_pool": "ops.networks.pooling",
    "MaxPool1d": "nn.pooling",
    "MaxPool2d": "nn.pooling",
    "MaxPool3d": "nn.pooling",
    "Module": "nn.module",
    "ModuleDict": "nn.containers",
    "ModuleList": "nn.containers",
    "mse_loss": "nn.losses",
    "MultiheadAttention": "nn.multihead",
    "nll_loss": "nn.losses",
    "normalize": "nn.vectors",
    "one_hot": "nn.vectors",
    "Parameter": "nn.module",
    "pixel_shuffle": "nn.shuffling",
    "pixel_unshuffle": "nn.shuffling",
    "PixelShuffle": "nn.shuffling",
    "PixelUnshuffle": "nn.shuffling",
    "PReLU": "nn.rectifier",
    "relu": "nn.activations",
    "ReLU": "nn.stateless",
    "rms_norm": "ops.networks.normalization",
    "RMSNorm": "nn.normalization",
    "Sequential": "nn.containers",
    "Sigmoid": "nn.stateless",
    "silu": "nn.activations",
    "SiLU": "nn.stateless",
    "skip_init": "nn.undrawn",
    "softmax": "ops.networks.softmax",
    "Softmax": "nn.stateless",
    "softplus": "nn.activations",
    "Softplus": "nn.stateless",
    "Tanh": "nn.stateless",
    "Transformer": "nn.transformer",
    "TransformerDecoder": "nn.transformer",
    "TransformerDecoderLayer": "nn.transformer",
    "TransformerEncoder": "nn.transformer",
    "TransformerEncoderLayer": "nn.transformer",
    "Upsample": "nn.resampling",
}

if _typing.TYPE_CHECKING:
    from pullback.nn import init as init
    from pullback.nn.activations import elu as elu
    from pullback.nn.activations import gelu as gelu
    from pullback.nn.activations import leaky_relu as leaky_relu
    from pullback.nn.activations import relu as relu
    from pullback.nn.activations import silu as silu
    from pullback.nn.activations import softplus as softplus
    from pullback.nn.adaptive import AdaptiveAvgPool1d as AdaptiveAvgPool1d
    from pullback.nn.adaptive import AdaptiveAvgPool2d as AdaptiveAvgPool2d
    from pullback.nn.adaptive import AdaptiveAvgPool3d as AdaptiveAvgPool3d
    from pullback.nn.adaptive import AdaptiveMaxPool1d as AdaptiveMaxPool1d
    from pullback.nn.adaptive import AdaptiveMaxPool2d as AdaptiveMaxPool2d
    from pullback.nn.adaptive import AdaptiveMaxPool3d as AdaptiveMaxPool3d
    from pullback.nn.adaptive import adaptive_avg_pool as adaptive_avg_pool
    from pullback.nn.adaptive import adaptive_max_pool as adaptive_max_pool
    from pullback.nn.alignment import ctc_loss as ctc_loss
    from pullback.nn.bags import EmbeddingBag as EmbeddingBag
    from pullback.nn.containers import ModuleDict as ModuleDict
    from pullback.nn.containers import ModuleList as ModuleList
    from pullback.nn.containers import Sequential as Sequential
    from pullback.nn.convolution import Conv1d as Conv1d
    from pullback.nn.convolution import Conv2d as Conv2d
    from pullback.nn.convolution import Conv3d as Conv3d
    from pullback.nn.convolution import ConvTranspose1d as ConvTranspose1d
    from pullback.nn.convolution import ConvTranspose2d as ConvTranspose2d
    from pullback.nn.convolution import ConvTranspose3d as ConvTranspose3d
    from pullback.nn.dense import Embedding as Embedding
    from pullback.nn.dense import Linear as Linear
    from pullback.nn.dense import linear as linear
    from pullback.nn.losses import binary_cross_entropy as binary_cross_entropy
    from pullback.nn.losses import (
        binary_cross_entropy_with_logits as binary_cross_entropy_with_logits,
    )
    from pullback.nn.losses import huber_loss as huber_loss
    from pullback.nn.losses import kl_div as kl_div
    from pullback.nn.losses import l1_loss as l1_loss
    from pullback.nn.losses import mse_loss as mse_loss
    from pullback.nn.losses import nll_loss as nll_loss
    from pullback.nn.module import Module as Module
    from pullback.nn.module import Parameter as Parameter
    from pullback.nn.multihead import MultiheadAttention as MultiheadAttention
    from pullback.nn.normalization import BatchNorm as BatchNorm
    from pullback.nn.normalization import GroupNorm as GroupNorm
    from pullback.nn.normalization import InstanceNorm as InstanceNorm
    from pullback.nn.normalization import LayerNorm as LayerNorm
    from pullback.nn.normalization import RMSNorm as RMSNorm
    from pullback.nn.pooling import AvgPool1d as AvgPool1d
    from pullback.nn.pooling import AvgPool2d as AvgPool2d
    from pullback.nn.pooling import AvgPool3d as AvgPool3d
    from pullback.nn.pooling import MaxPool1d as MaxPool1d
    from pullback.nn.pooling import MaxPool2d as MaxPool2d
    from pullback.nn.pooling import MaxPool3d as MaxPool3d
    from pullback.nn.rectifier import PReLU as PReLU
    from pullback.nn.recurrent import GRU as GRU
    from pullback.nn.recurrent import LSTM as LSTM
    from pullback.nn.regularization import Dropout as Dropout
    from pullback.nn.regularization import Dropout2d as Dropout2d
    from pullback.nn.regularization import dropout as dropout
    from pullback.nn.resampling import Upsample as Upsample
    from pullback.nn.resampling import grid_sample as grid_sample
    from pullback.nn.resampling import interpolate as interpolate
    from pullback.nn.shuffling import PixelShuffle as PixelShuffle
    from pullback.nn.shuffling import PixelUnshuffle as PixelUnshuffle
    from pullback.nn.shuffling import pixel_shuffle as pixel_shuffle
    from pullback.nn.shuffling import pixel_unshuffle as pixel_unshuffle
    from pullback.nn.stateless import ELU as ELU
    from pullback.nn.stateless import GELU as GELU
    from pullback.nn.stateless import Flatten as Flatten
    from pullback.nn.stateless import Identity as Identity
    from pullback.nn.stateless import LeakyReLU as LeakyReLU
    from pullback.nn.stateless import LogSoftmax as LogSoftmax
    from pullback.nn.stateless import ReLU as ReLU
    from pullback.nn.stateless import Sigmoid as Sigmoid
    from pullback.nn.stateless import SiLU as SiLU
    from pullback.nn.stateless import Softmax as Softmax
    from pullback.nn.stateless import Softplus as Softplus
    from pullback.nn.stateless import Tanh as Tanh
    from pullback.nn.transformer import Transformer as Transformer
    from pullback.nn.transformer import TransformerDecoder as TransformerDecoder
    from pullback.nn.transformer import TransformerDecoderLayer as TransformerDecoderLayer
    from pullback.nn.transformer import TransformerEncoder as TransformerEncoder
    from pullback.nn.transformer import TransformerEncoderLayer as TransformerEncoderLayer
    from pullback.nn.undrawn import skip_init as skip_init
    from pullback.nn.vectors import cosine_similarity as cosine_similarity
    from pullback.nn.vectors import normalize as normalize
    from pullback.nn.vectors import one_hot as one_hot
    from pullback.ops.networks.attention import attention as attention
    from pullback.ops.networks.cross_entropy import cross_entropy as cross_entropy
    from pullback.ops.networks.normalization import layer_norm as layer_norm
    from pullback.ops.networks.normalization import rms_norm as rms_norm
    from pullback.ops.networks.pooling import avg_pool as avg_pool
    from pullback.ops.networks.pooling import max_pool as max_pool
    from pullback.ops.networks.softmax import log_softmax as log_softmax
    from pullback.ops.networks.softmax import softmax as softmax
else:

    def __getattr__(name):
        if name not in _LAZY:
            raise _hints.missing("pullback.nn", name, _hints.FOR_NN, __all__)
        module = _importlib.import_module(f"pullback.{_LAZY[name]}")
        globals()[name] = module if name == "init" else getattr(module, name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_LAZY})

    __all__ = sorted(_LAZY)
