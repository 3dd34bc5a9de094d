"""`torch.cuda`: whether the cupy backend works, and its device."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from tinyrnn import missing
from tinyrnn.backend import BackendUnavailable, get_backend
from tinyrnn.compat import dtypes

__all__ = [
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
    "current_device",
    "device_count",
    "empty_cache",
    "get_device_name",
    "is_available",
    "manual_seed",
    "manual_seed_all",
    "set_device",
    "synchronize",
]


def _make_cuda_type(host_type: Any) -> dtypes.TensorType:
    return dtypes.make_tensor_type(host_type.__name__, host_type.dtype, is_cuda=True)


BoolTensor = _make_cuda_type(dtypes.BoolTensor)
ByteTensor = _make_cuda_type(dtypes.ByteTensor)
CharTensor = _make_cuda_type(dtypes.CharTensor)
DoubleTensor = _make_cuda_type(dtypes.DoubleTensor)
FloatTensor = _make_cuda_type(dtypes.FloatTensor)
IntTensor = _make_cuda_type(dtypes.IntTensor)
LongTensor = _make_cuda_type(dtypes.LongTensor)
ShortTensor = _make_cuda_type(dtypes.ShortTensor)


@functools.cache
def is_available() -> bool:
    try:
        get_backend("cupy")
    except BackendUnavailable:
        return False
    return True


def device_count() -> int:
    """One device is used: CuPy's current one."""
    return int(is_available())


def current_device() -> int:
    get_backend("cupy")
    return 0


def set_device(device: str | int) -> None:
    if device != -1:  # which PyTorch ignores too
        get_backend(f"cuda:{device}" if isinstance(device, int) else device)


def get_device_name(device: Any = None) -> str:
    return get_backend("cupy").describe().rpartition(",")[0]


def synchronize(device: Any = None) -> None:
    backend = get_backend("cupy")
    backend.to_host(backend.xp.zeros(1))


def empty_cache() -> None:
    """This affects no result: CuPy frees its cached memory when an allocation fails."""


def manual_seed(seed: int) -> None:
    """This affects no result: random numbers are drawn on the host, after `tr.manual_seed`."""


manual_seed_all = manual_seed

if not TYPE_CHECKING:
    __getattr__ = missing.make_module_getattr(__name__)
