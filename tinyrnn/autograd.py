"""`torch.autograd`."""

from typing import TYPE_CHECKING

from tinyrnn import missing
from tinyrnn.compat.autograd import (
    Function,
    Variable,
    backward,
    enable_grad,
    grad,
    set_detect_anomaly,
    set_grad_enabled,
)
from tinyrnn.debug.anomaly import detect_anomaly
from tinyrnn.debug.gradcheck import gradcheck
from tinyrnn.engine.support.mode import no_grad

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "grad",
    "gradcheck",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]

if not TYPE_CHECKING:
    __getattr__ = missing.make_module_getattr(__name__)
