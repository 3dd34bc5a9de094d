"""`torch.nn.functional`: the functions of nn/functions.py, and those of compat/nn."""

from typing import TYPE_CHECKING

from tinyrnn import missing
from tinyrnn.compat.nn.activations import (
    elu,
    gelu,
    glu,
    hardsigmoid,
    hardtanh,
    leaky_relu,
    log_softmax,
    logsigmoid,
    prelu,
    relu,
    relu6,
    selu,
    silu,
    softmax,
    softplus,
    softsign,
)
from tinyrnn.compat.nn.batch_norm import batch_norm
from tinyrnn.compat.nn.class_losses import cross_entropy, nll_loss
from tinyrnn.compat.nn.ctc import ctc_loss
from tinyrnn.compat.nn.functions import (
    cosine_similarity,
    dropout,
    dropout1d,
    dropout2d,
    embedding,
    normalize,
    pad,
)
from tinyrnn.compat.nn.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    huber_loss,
    kl_div,
    l1_loss,
    mse_loss,
    smooth_l1_loss,
)
from tinyrnn.engine.functions import sigmoid, tanh
from tinyrnn.nn.functions import layer_norm, linear, one_hot

__all__ = [
    "batch_norm",
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cosine_similarity",
    "cross_entropy",
    "ctc_loss",
    "dropout",
    "dropout1d",
    "dropout2d",
    "elu",
    "embedding",
    "gelu",
    "glu",
    "hardsigmoid",
    "hardtanh",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "layer_norm",
    "leaky_relu",
    "linear",
    "log_softmax",
    "logsigmoid",
    "mse_loss",
    "nll_loss",
    "normalize",
    "one_hot",
    "pad",
    "prelu",
    "relu",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "smooth_l1_loss",
    "softmax",
    "softplus",
    "softsign",
    "tanh",
]

if not TYPE_CHECKING:
    __getattr__ = missing.make_module_getattr(__name__)
