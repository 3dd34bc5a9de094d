"""Devices. "cuda" is the cupy backend, and "cpu" is the fastest CPU backend."""

from __future__ import annotations

from typing import Any

from tinyrnn.backend import set_default_backend
from tinyrnn.engine.tensor import Tensor

__all__ = ["device", "set_default_device"]


class device(str):
    """A device's name. It is a string, so it is accepted wherever a backend's name is."""

    def __new__(cls, type: str | int, index: int | None = None) -> device:
        name = f"cuda:{type}" if isinstance(type, int) else type
        return super().__new__(cls, name if index is None else f"{name}:{index}")

    @property
    def type(self) -> str:
        return str(self).partition(":")[0]

    @property
    def index(self) -> int | None:  # type: ignore[override]
        return int(self.partition(":")[2]) if ":" in self else None

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type={self.type!r}{index})"


def set_default_device(device: str | None) -> None:
    """Choose where new tensors and modules are made. None restores the default, "numpy"."""
    set_default_backend(device)


def get_device(input: Tensor) -> device:
    return device("cpu" if input.array_backend.on_host else "cuda:0")


def is_cuda(input: Tensor) -> bool:
    return not input.array_backend.on_host


def cpu(input: Tensor) -> Tensor:
    return input.to("cpu")


def cuda(input: Tensor, device: Any = None, non_blocking: bool = False) -> Tensor:
    return input.to("cuda" if device is None else device)


def pin_memory(input: Tensor) -> Tensor:
    return input
