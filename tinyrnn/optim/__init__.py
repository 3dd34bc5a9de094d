"""Optimizers."""

from typing import TYPE_CHECKING

from tinyrnn import missing
from tinyrnn.compat.optimizers import Adadelta, Adamax
from tinyrnn.optim import lr_scheduler
from tinyrnn.optim.algorithms import SGD, Adagrad, Adam, AdamW, Optimizer, RMSprop
from tinyrnn.optim.state import required

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "Adamax",
    "Optimizer",
    "RMSprop",
    "lr_scheduler",
    "required",
]

if not TYPE_CHECKING:
    __getattr__ = missing.make_module_getattr(__name__)
