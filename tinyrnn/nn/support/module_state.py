"""The part of Module that saves, loads and moves its parameters and buffers."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from tinyrnn.arrays import float32, float64
from tinyrnn.backend import get_backend
from tinyrnn.engine.functions import tensor
from tinyrnn.engine.support.base import parse_conversion
from tinyrnn.engine.support.coercion import find_common_backend
from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.support.hooks import ModuleHooks
from tinyrnn.nn.support.module_repr import ModuleRepr
from tinyrnn.nn.support.module_tree import is_parameter

M = TypeVar("M", bound="ModuleState")


class StateDictError(ValueError, RuntimeError):
    """A `state_dict` doesn't fit the module. PyTorch programs catch it as RuntimeError."""


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not any(self):
            return "<All keys matched successfully>"
        return f"_IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


class ModuleState(ModuleHooks, ModuleRepr):
    def _collect_state(self) -> dict[str, Tensor]:
        buffers = {slot.name: slot.value for slot in self.iterate_buffers() if slot.is_persistent}
        return dict(self.iterate_parameters()) | buffers

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """A copy of each parameter and buffer, by name. With `keep_vars`, the tensor itself."""
        return {
            prefix + name: value if keep_vars else tensor(value, backend="numpy")
            for name, value in self._collect_state().items()
        }

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True
    ) -> IncompatibleKeys:
        """Set parameters and buffers from tensors or NumPy arrays. On an error, none is changed.

        With `strict=False`, missing and unexpected keys are returned instead of being an error.
        """
        current_state = self._collect_state()
        keys = IncompatibleKeys(
            [name for name in current_state if name not in state_dict],
            [name for name in state_dict if name not in current_state],
        )
        if strict and any(keys):
            raise StateDictError(
                f"state_dict doesn't match: missing keys {sorted(keys.missing_keys)}, "
                f"unexpected keys {sorted(keys.unexpected_keys)}"
            )
        current_state = {name: p for name, p in current_state.items() if name in state_dict}
        new_tensors = {
            n: tensor(state_dict[n], p.dtype, backend=p.backend) for n, p in current_state.items()
        }
        first_names: dict[Tensor, str] = {}
        for name, p in current_state.items():
            if new_tensors[name].shape != p.shape:
                raise StateDictError(
                    f"{name} has shape {p.shape}, but was given {new_tensors[name].shape}"
                )
            first_name = first_names.setdefault(p, name)
            if first_name != name and not np.array_equal(
                new_tensors[name].numpy(), new_tensors[first_name].numpy(), True
            ):
                raise StateDictError(
                    f"{first_name} and {name} are one tied parameter, but state_dict has different "
                    "values for them"
                )
        for name, p in current_state.items():
            p.rebind(new_tensors[name].array)
        return keys

    @property
    def backend(self) -> str:
        return find_common_backend([p for _, p in self.iterate_parameters()]).name

    def to(self: M, *args: Any, **options: Any) -> M:
        """Move every parameter and buffer to a backend or device, or convert the floating-point
        ones to a dtype, in place. "cpu" is the fastest CPU backend."""
        name, dtype = parse_conversion(args, options)
        if dtype is not None and dtype.kind != "f":
            raise TypeError(f"a module's dtype must be float32 or float64, not {dtype}")
        if name is None and dtype is None:
            return self
        name = f"cuda:{name}" if isinstance(name, int) else name
        backend = None if name is None else get_backend(name)

        def convert(value: Tensor) -> Tensor:
            new_backend = backend or value.array_backend
            new_dtype = dtype if dtype is not None and value.dtype.kind == "f" else value.dtype
            if new_backend is value.array_backend and new_dtype == value.dtype:
                return value
            return tensor(value, new_dtype, backend=new_backend.name)

        for _, parameter in self.iterate_parameters():
            for value in (parameter, parameter.grad):
                if value is not None and (converted := convert(value)) is not value:
                    value.rebind(converted.array, converted.array_backend)
        for slot in self.iterate_buffers():  # replaced, since it may be a view of a user's tensor
            setattr(slot.owner, slot.attribute, convert(slot.value))
        return self

    def cpu(self: M) -> M:
        return self.to("cpu")

    def cuda(self: M, device: Any = None) -> M:
        return self.to("cuda" if device is None else device)

    def type(self: M, dst_type: Any) -> M:
        """Convert to a dtype, or to a legacy type such as `tr.FloatTensor`."""
        dtype = float32 if dst_type is Tensor else getattr(dst_type, "dtype", dst_type)
        return self.to("cuda" if getattr(dst_type, "is_cuda", None) is True else None, dtype=dtype)

    def double(self: M) -> M:
        return self.to(float64)

    def float(self: M) -> M:
        return self.to(float32)


def check_not_parameter(data: Any) -> None:
    if is_parameter(data):
        raise TypeError(
            "nn.Parameter(other_parameter) would copy it, where PyTorch would share its memory. To "
            "tie two layers, write `decoder.weight = embedding.weight`; to copy, pass .detach()"
        )
