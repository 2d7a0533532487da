"""Optimizers, schedules and gradient clipping, with PyTorch's names, defaults and formulas."""

from pullback.optim.adagrad import Adagrad
from pullback.optim.adam import Adam, AdamW, SparseAdam
from pullback.optim.averaging import AveragedModel
from pullback.optim.clipping import clip_grad_norm_, clip_grad_value_
from pullback.optim.lr_scheduler import (
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    LRScheduler,
    MultiStepLR,
    OneCycleLR,
    ReduceLROnPlateau,
    StepLR,
    WarmupCosineLR,
)
from pullback.optim.optimizer import Optimizer
from pullback.optim.rmsprop import RMSprop
from pullback.optim.scaler import GradScaler
from pullback.optim.sgd import SGD

__all__ = [
    "SGD",
    "Adagrad",
    "Adam",
    "AdamW",
    "AveragedModel",
    "CosineAnnealingLR",
    "ExponentialLR",
    "GradScaler",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "Optimizer",
    "RMSprop",
    "ReduceLROnPlateau",
    "SparseAdam",
    "StepLR",
    "WarmupCosineLR",
    "clip_grad_norm_",
    "clip_grad_value_",
]
