"""`torch.nn.utils`."""

from typing import TYPE_CHECKING

from tinyrnn import missing
from tinyrnn.nn.clipping import clip_grad_norm, clip_grad_norm_, clip_grad_value_
from tinyrnn.nn.utils import rnn

__all__ = ["clip_grad_norm", "clip_grad_norm_", "clip_grad_value_", "rnn"]

if not TYPE_CHECKING:
    __getattr__ = missing.make_module_getattr(__name__)
