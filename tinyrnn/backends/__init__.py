"""`torch.backends`, whose settings affect no result. tinyrnn's own are in `tinyrnn_backends`."""

from types import SimpleNamespace

from tinyrnn.backends import cudnn

__all__ = ["cuda", "cudnn", "mps"]

cuda = SimpleNamespace(matmul=SimpleNamespace(allow_tf32=False))
mps = SimpleNamespace(is_available=lambda: False, is_built=lambda: False)
