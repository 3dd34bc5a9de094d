"""The backward pass's checks on what a backward function returns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tinyrnn.arrays import Shape

FREED_NODE_MESSAGE = (
    "backward reached a {name} node that an earlier backward has freed. If a hidden state is "
    "carried from one batch to the next, detach it: h.detach(), and c.detach() for an LSTM. To "
    "run backward twice on one graph, pass retain_graph=True the first time."
)


def check_gradient_count(result: Any, name: str, input_count: int) -> Sequence[Any]:
    """Return a backward function's result as a sequence with one gradient for each input."""
    grads: Sequence[Any] = result if type(result) in (tuple, list) else [result]
    if len(grads) != input_count:
        raise ValueError(
            f"the backward function of {name} returned {len(grads)} gradients "
            f"for {input_count} inputs"
        )
    return grads


def get_gradient_shape(grad: Any) -> Shape:
    try:
        shape: Shape = grad.shape
    except AttributeError:
        raise ValueError(
            f"a backward function must return an array or None, not {type(grad).__name__}"
        ) from None
    return shape


def check_broadcast(grad_shape: Shape, shape: Shape) -> None:
    added_count = len(grad_shape) - len(shape)
    if added_count < 0 or any(n not in (1, m) for n, m in zip(shape, grad_shape[added_count:])):
        raise ValueError(f"a gradient of shape {grad_shape} doesn't fit an input of shape {shape}")
