"""`torch.optim.lr_scheduler`."""

from typing import TYPE_CHECKING

from tinyrnn import missing
from tinyrnn.compat.schedulers import (
    CosineAnnealingLR,
    ExponentialLR,
    LambdaLR,
    LinearLR,
    LRScheduler,
    MultiStepLR,
    OneCycleLR,
    ReduceLROnPlateau,
    StepLR,
)

__all__ = [
    "CosineAnnealingLR",
    "ExponentialLR",
    "LRScheduler",
    "LambdaLR",
    "LinearLR",
    "MultiStepLR",
    "OneCycleLR",
    "ReduceLROnPlateau",
    "StepLR",
]

_LRScheduler = LRScheduler  # the base class of schedulers written for PyTorch 1

if not TYPE_CHECKING:
    __getattr__ = missing.make_module_getattr(__name__)
