"""Check the engine's gradients against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinyrnn.arrays import Array, float64
from tinyrnn.debug.diagnosis import SEED, classify_mismatch, find_faulty_node
from tinyrnn.engine.support.accumulation import compute_gradients
from tinyrnn.engine.support.mode import GradMode
from tinyrnn.engine.tensor import Tensor


class GradcheckError(AssertionError):
    """A backward function disagrees with finite differences."""


def gradcheck(
    function: Callable[..., Any],
    inputs: Tensor | Sequence[Any],
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
) -> bool:
    """True if the gradients of `function(*inputs)` are correct, and a GradcheckError if not.

    Each input that has requires_grad is checked, and must be a float64 leaf. The function may
    return a tensor or nested tuples of them. No `.grad` is changed. The error names the input,
    its worst element and, where it can, the faulty backward function and the kind of mistake.
    """
    inputs = [inputs] if isinstance(inputs, Tensor) else list(inputs)
    checked_inputs = {
        i: x for i, x in enumerate(inputs) if isinstance(x, Tensor) and x.requires_grad
    }
    if not checked_inputs:
        raise ValueError("gradcheck needs an input with requires_grad=True")
    for index, x in checked_inputs.items():
        if x.dtype != float64 or not x.is_leaf:
            raise ValueError(
                f"input {index} must be a float64 leaf, since float32 is too imprecise for finite "
                "differences: use tr.tensor(x, dtype=tr.float64, requires_grad=True)"
            )

    def compute_tolerance_excess(actual: Array, expected: Array) -> Any:
        return np.nan_to_num(abs(actual - expected) - atol - rtol * abs(expected), nan=np.inf)

    def differs(actual: Array, expected: Array) -> bool:
        if np.shape(actual) != np.shape(expected):
            return True
        return bool((compute_tolerance_excess(actual, expected) > 0).any())

    # Weight the outputs at random: in a plain sum, errors could cancel or be permuted unseen.
    with GradMode(True):
        outputs = _flatten_outputs(function(*inputs))
    rng = np.random.default_rng(SEED)
    weights = [np.asarray(rng.standard_normal(y.shape)) for y in outputs]
    seeds = [(y.edge, y.array_backend.from_host(w)) for y, w in zip(outputs, weights)]
    try:
        grads = compute_gradients(seeds, retain_graph=True)
    except ValueError as error:  # such as a gradient of the wrong shape
        cause = find_faulty_node(outputs, differs, eps)
        raise GradcheckError(f"{error}. {cause}".strip()) from error

    def compute_loss() -> float:
        with GradMode(False):
            outputs = _flatten_outputs(function(*inputs))
        return float(sum((y.numpy() * w).sum() for y, w in zip(outputs, weights)))

    for index, x in checked_inputs.items():
        grad = grads.get(x.edge) if x.edge else None
        analytical = np.zeros(x.shape) if grad is None else x.array_backend.to_host(grad)
        numerical = _compute_finite_differences(compute_loss, x, eps)
        if differs(analytical, numerical):
            excess = compute_tolerance_excess(analytical, numerical)
            worst_index = tuple(map(int, np.unravel_index(excess.argmax(), x.shape)))
            mismatch = classify_mismatch(analytical, numerical, differs)
            cause = find_faulty_node(outputs, differs, eps) or (
                f"It is {mismatch or 'unrelated to the correct one'}, though every backward "
                "function is correct on its own: look for a .detach(), .item() or .numpy() that "
                "removes a value from the graph, a cast to float32, a point where the function "
                "is not differentiable, or a random number."
            )
            raise GradcheckError(
                f"the gradient of input {index} is wrong: at its worst element, {worst_index}, "
                f"backward returns {analytical[worst_index]:.6g} and finite differences give "
                f"{numerical[worst_index]:.6g}. {cause}"
            )
    return True


def _compute_finite_differences(compute_loss: Callable[[], float], x: Tensor, eps: float) -> Array:
    """(L(x + eps) - L(x - eps)) / 2 eps, for one element of x at a time."""
    original, values = x.array, x.numpy()
    grad = np.zeros(x.shape)
    try:
        for index in np.ndindex(x.shape):
            for sign in (1, -1):
                perturbed_values = values.copy()
                perturbed_values[index] += sign * eps
                x.rebind(x.array_backend.from_host(perturbed_values))
                grad[index] += sign * compute_loss() / (2 * eps)
    finally:
        x.rebind(original)
    return grad


def _flatten_outputs(result: Any) -> list[Tensor]:
    if isinstance(result, Tensor):
        return [result] if result.dtype.kind == "f" else []
    if not isinstance(result, tuple | list):
        raise TypeError(f"gradcheck needs a function that returns tensors, not {type(result)}")
    return [tensor for element in result for tensor in _flatten_outputs(element)]
