"""Copying a module with other parameters, and detecting methods that a fast path would bypass."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.module import Module, Parameter, find_members
from tinyrnn.nn.support.hooks import has_hooks


def substitute_parameters(
    value: Any, substitutions: Mapping[Any, Tensor], copies: dict[int, Any] | None = None
) -> Any:
    """A shallow copy of a module, in which other tensors replace its parameters."""
    copies = {} if copies is None else copies
    if isinstance(value, Parameter):
        return substitutions.get(value, value)
    if id(value) in copies:
        return copies[id(value)]

    def substitute(item: Any) -> Any:
        return substitute_parameters(item, substitutions, copies)

    if isinstance(value, Module):
        copy = copies[id(value)] = object.__new__(type(value))
        vars(copy).update({name: substitute(item) for name, item in vars(value).items()})
        return copy
    if type(value) not in (dict, list, tuple) or not any(find_members("", [("", value)])):
        return value  # shared with the original, so that a mutation reaches it
    copies[id(value)] = value  # in case it contains itself
    if type(value) is dict:
        copies[id(value)] = {key: substitute(item) for key, item in value.items()}
    else:
        copies[id(value)] = type(value)(map(substitute, value))
    return copies[id(value)]


def is_library_code(function: Any) -> bool:
    module_name: str = getattr(function, "__globals__", {}).get("__name__", "")
    return module_name.startswith(("tinyrnn.", "tinyrnn_backends."))


def is_overridden(module: Module, base: type, *method_names: str) -> bool:
    """Whether a subclass, the instance or a patch of `base` replaces one of these methods.

    A forward hook, on the module or on a descendant, counts as an override of `__call__`.
    """
    if "__call__" in method_names and has_hooks(module):
        return True
    for name in method_names:
        method = getattr(type(module), name)
        if method is not getattr(base, name) or name in vars(module) or not is_library_code(method):
            return True
    return False
