"""Validation of an optimizer's parameters, settings and options."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from tinyrnn.engine.tensor import Tensor

SPEED_OPTIONS = ("foreach", "fused", "capturable")  # PyTorch's; they do not affect the result
UNSUPPORTED_OPTIONS = {  # each with what to do instead
    "maximize": "negate the loss",
    "differentiable": "tinyrnn has no higher-order gradients",
    "decoupled_weight_decay": "use optim.AdamW",
}


def check_options(owner: str, options: Mapping[str, Any]) -> None:
    """Accept only those of PyTorch's keyword options that cannot affect the result."""
    for name, value in options.items():
        if name not in SPEED_OPTIONS and name not in UNSUPPORTED_OPTIONS:
            raise TypeError(f"{owner} got an unexpected keyword argument {name!r}")
        if value and name in UNSUPPORTED_OPTIONS:
            raise ValueError(f"{name}={value} is not supported: {UNSUPPORTED_OPTIONS[name]}")


def check_setting(name: str, value: Any, default: Any) -> Any:
    """Return a Python bool, float or pair: a NumPy float64 would promote float32 weights."""
    if type(default) is bool:
        return bool(value)
    if name == "betas":
        beta1, beta2 = map(float, value)
        if not (0 <= beta1 < 1 and 0 <= beta2 < 1):
            raise ValueError(f"betas must be at least 0 and below 1, not {(beta1, beta2)}")
        return beta1, beta2
    value, limit = float(value), 1 if name in ("alpha", "rho") else math.inf
    if not 0 <= value < limit:
        raise ValueError(f"{name} must be at least 0 and below {limit}, not {value}")
    return value


def list_groups(params: Any) -> list[Any]:
    """The parameter groups in an optimizer's first argument, which has tensors or dicts."""
    if isinstance(params, Tensor) or not isinstance(params, Iterable):
        raise TypeError("an optimizer takes a list of tensors, such as model.parameters() or [w]")
    params = list(params)
    if not params:
        raise ValueError("the optimizer got no parameters: the iterable is empty or exhausted")
    return params if isinstance(params[0], dict) else [{"params": params}]


def check_parameters(params: Any) -> list[Tensor]:
    """Return the distinct parameters, each of which must be a leaf."""
    params = [params] if isinstance(params, Tensor) else list(params)
    for index, p in enumerate(params):
        if not isinstance(p, Tensor):
            raise TypeError(f"parameter {index} is a {type(p).__name__}: pass model.parameters()")
        if p.edge and p.edge.node:
            raise ValueError(
                f"parameter {index} is not a leaf: it was computed ({p.edge.node.name}) from "
                "another tensor, so it would get no gradient. Wrap it in nn.Parameter"
            )
        if not p.requires_grad and not p.is_parameter:
            raise ValueError(f"parameter {index} has requires_grad=False, so it would never change")
    return list(dict.fromkeys(params))
