"""The remaining small modules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinyrnn.compat.nn import functions
from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.module import Module
from tinyrnn.nn.support.layer_bases import DropoutBase
from tinyrnn.nn.support.validation import check_probability


class Identity(Module):
    def __init__(self, *args: Any, **options: Any) -> None:
        """It accepts any arguments, so that it can replace any layer."""

    def forward(self, input: Any) -> Any:
        return input


class Flatten(Module):
    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def forward(self, input: Tensor) -> Tensor:
        return input.flatten(self.start_dim, self.end_dim)

    def extra_repr(self) -> str:
        return f"start_dim={self.start_dim}, end_dim={self.end_dim}"


class ChannelDropout(DropoutBase):
    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p, self.inplace = check_probability(p), inplace


class Dropout1d(ChannelDropout):
    def forward(self, input: Tensor) -> Tensor:
        return functions.dropout1d(input, self.p, self.training, self.inplace)


class Dropout2d(ChannelDropout):
    def forward(self, input: Tensor) -> Tensor:
        return functions.dropout2d(input, self.p, self.training, self.inplace)


class DataParallel(Module):
    """Calls `module`, as PyTorch's does when there is at most one GPU."""

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Any] | None = None,
        output_device: Any = None,
        dim: int = 0,
    ) -> None:
        if device_ids is not None and len(device_ids) > 1:
            raise ValueError(f"tinyrnn trains on one device, but device_ids is {device_ids}")
        self.module, self.device_ids, self.dim = module, list(device_ids or ()), dim

    def forward(self, *args: Any, **options: Any) -> Any:
        return self.module(*args, **options)
