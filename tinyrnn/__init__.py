"""tinyrnn: recurrent networks on a reverse-mode engine that is small enough to read.

>>> import tinyrnn as tr
>>> x = tr.tensor(3.0, requires_grad=True)
>>> (x * x).backward()
>>> x.grad.item()
6.0

The README lists the files to read, in order.
"""

# ruff: noqa: F403
# Each module of compat/ lists its public names in `__all__`. `import x as x` exports one name.

from types import ModuleType
from typing import TYPE_CHECKING

from tinyrnn import autograd as autograd
from tinyrnn import backends as backends
from tinyrnn import cuda as cuda
from tinyrnn import distributions as distributions
from tinyrnn import missing
from tinyrnn import nn as nn
from tinyrnn import optim as optim
from tinyrnn import utils as utils
from tinyrnn.backend import set_num_threads as set_num_threads
from tinyrnn.compat.alias import *
from tinyrnn.compat.autograd import *
from tinyrnn.compat.comparisons import *
from tinyrnn.compat.constructors import *
from tinyrnn.compat.devices import *
from tinyrnn.compat.dtypes import *
from tinyrnn.compat.elementwise import *
from tinyrnn.compat.matrices import *
from tinyrnn.compat.methods import install_methods
from tinyrnn.compat.random import *
from tinyrnn.compat.reductions import *
from tinyrnn.compat.selection import *
from tinyrnn.compat.serialization import load as load
from tinyrnn.compat.serialization import save as save
from tinyrnn.compat.settings import *
from tinyrnn.compat.shapes import *
from tinyrnn.compat.softmax import *
from tinyrnn.compat.sorting import *
from tinyrnn.debug.anomaly import detect_anomaly as detect_anomaly
from tinyrnn.debug.gradcheck import gradcheck as gradcheck
from tinyrnn.debug.probe import probe as probe
from tinyrnn.debug.stepping import backward_steps as backward_steps
from tinyrnn.engine.functions import operation as operation
from tinyrnn.engine.support.mode import no_grad as no_grad
from tinyrnn.engine.tensor import Tensor as Tensor

__version__ = "0.1.0"

install_methods()

if not TYPE_CHECKING:
    # Importing a submodule binds its name here too, but only those of PyTorch's paths are public.
    __all__ = ["autograd", "backends", "cuda", "distributions", "nn", "optim", "utils"]
    __all__ += sorted(
        {name for name, value in globals().items() if not isinstance(value, ModuleType)}
        - {name for name in globals() if name.startswith("_")}
        - {"ModuleType", "TYPE_CHECKING", "install_methods"}
    )
    __getattr__ = missing.make_module_getattr(__name__)
