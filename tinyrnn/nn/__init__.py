"""Layers, losses and recurrent networks.

Read in this order: module, primitives, cells, bptt, recurrent. The other files hold the remaining
layers, the checks, and the choice of the fastest way to run a cell. compat/nn has the rest of
PyTorch's modules.
"""

from typing import TYPE_CHECKING

from tinyrnn import missing
from tinyrnn.compat.nn.activation_layers import (
    ELU,
    GELU,
    GLU,
    SELU,
    Hardsigmoid,
    Hardtanh,
    LeakyReLU,
    LogSigmoid,
    LogSoftmax,
    PReLU,
    ReLU,
    ReLU6,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    Softsign,
    Tanh,
)
from tinyrnn.compat.nn.batch_norm import BatchNorm1d
from tinyrnn.compat.nn.containers import (
    ModuleDict,
    ModuleList,
    ParameterDict,
    ParameterList,
    Sequential,
)
from tinyrnn.compat.nn.layers import DataParallel, Dropout1d, Dropout2d, Flatten, Identity
from tinyrnn.compat.nn.loss_layers import (
    BCELoss,
    BCEWithLogitsLoss,
    CrossEntropyLoss,
    CTCLoss,
    HuberLoss,
    KLDivLoss,
    L1Loss,
    MSELoss,
    NLLLoss,
    SmoothL1Loss,
)
from tinyrnn.nn import functional, init, utils
from tinyrnn.nn import module as parameter
from tinyrnn.nn.cells import Cell, GRUCell, LSTMCell, RNNCell, TextbookGRUCell
from tinyrnn.nn.layers import Dropout, Embedding, LayerNorm, Linear
from tinyrnn.nn.module import Module, Parameter
from tinyrnn.nn.recurrent import GRU, LSTM, RNN, Recurrent

RNNBase, RNNCellBase = Recurrent, Cell  # PyTorch's names, for `isinstance`

__all__ = [
    "ELU",
    "GELU",
    "GLU",
    "GRU",
    "LSTM",
    "RNN",
    "SELU",
    "BCELoss",
    "BCEWithLogitsLoss",
    "BatchNorm1d",
    "CTCLoss",
    "Cell",
    "CrossEntropyLoss",
    "DataParallel",
    "Dropout",
    "Dropout1d",
    "Dropout2d",
    "Embedding",
    "Flatten",
    "GRUCell",
    "Hardsigmoid",
    "Hardtanh",
    "HuberLoss",
    "Identity",
    "KLDivLoss",
    "L1Loss",
    "LSTMCell",
    "LayerNorm",
    "LeakyReLU",
    "Linear",
    "LogSigmoid",
    "LogSoftmax",
    "MSELoss",
    "Module",
    "ModuleDict",
    "ModuleList",
    "NLLLoss",
    "PReLU",
    "Parameter",
    "ParameterDict",
    "ParameterList",
    "RNNBase",
    "RNNCell",
    "RNNCellBase",
    "ReLU",
    "ReLU6",
    "Recurrent",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "SmoothL1Loss",
    "Softmax",
    "Softplus",
    "Softsign",
    "Tanh",
    "TextbookGRUCell",
    "functional",
    "init",
    "parameter",
    "utils",
]

if not TYPE_CHECKING:
    __getattr__ = missing.make_module_getattr(__name__)
