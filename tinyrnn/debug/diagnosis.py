"""When gradcheck fails: which backward function is wrong, and in which of the common ways."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tinyrnn.arrays import Array
from tinyrnn.debug.stepping import densify_gradient, locate_source
from tinyrnn.engine.primitives import Scatter
from tinyrnn.engine.tape import Node, sort_topologically
from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.substitution import is_library_code

MismatchPredicate = Callable[[Array, Array], bool]
SEED = 58_203_917  # not one that a user would pick: weights equal to the inputs hide mistakes
MAX_JACOBIAN_SIZE = 10_000_000  # elements


def find_faulty_node(outputs: Sequence[Tensor], differs: MismatchPredicate, eps: float) -> str:
    """Test each of the user's own operations alone. Returns a sentence, or "" if all pass."""
    tested_nodes = set()
    for node in sort_topologically(y.edge for y in outputs):
        if node.forward is None or is_library_code(node.forward):
            continue
        for index, (edge, x) in enumerate(zip(node.inputs, node.arrays)):
            if edge is None or (case := (node.forward, index, x.shape)) in tested_nodes:
                continue
            tested_nodes.add(case)
            if mistake := _describe_mistake(node, index, differs, eps):
                return (
                    f"The backward function of {node.name} ({locate_source(node.backward)}) is at "
                    f"fault: its gradient for input {index} is {mistake}."
                )
    return ""


def classify_mismatch(actual: Array, expected: Array, differs: MismatchPredicate) -> str:
    """How a wrong gradient is related to the correct one, or "" if not simply."""
    if not np.isfinite(actual).all():
        return "not finite"
    if not actual.any():
        return "all zeros"
    if expected.ndim >= 2 and not differs(actual, expected.swapaxes(-1, -2)):
        return "the correct one transposed"
    if not differs(actual, -expected):
        return "the correct one negated"
    if actual.shape == expected.shape and expected.size > 1 and expected.any():
        factor = (actual * expected).sum() / (expected * expected).sum()
        if not differs(actual / (factor or 1), expected):
            return f"the correct one scaled by {factor:.4g}"
    return ""


def _describe_mistake(node: Node, index: int, differs: MismatchPredicate, eps: float) -> str:
    backend, x, y = node.backend, node.arrays[index], node.output
    if np.prod(y.shape) * np.prod(x.shape) > MAX_JACOBIAN_SIZE:
        return ""
    grad = np.asarray(np.random.default_rng(SEED).standard_normal(y.shape))

    def compute_gradient(arrays: Sequence[Array]) -> Array:
        assert node.backward is not None
        result: Any = node.backward(backend.xp, backend.from_host(grad), y, *arrays, **node.options)
        result = (result if type(result) in (tuple, list) else [result])[index]
        result = result() if callable(result) else result
        try:
            return np.zeros(x.shape) if result is None else densify_gradient(result, x, backend)
        except ValueError:  # it has another shape, which may identify the mistake
            if not isinstance(result, Scatter) and not hasattr(result, "shape"):
                return np.asarray(result, float)
            return backend.to_host(result.values if isinstance(result, Scatter) else result)

    terms = _compute_weighted_jacobian(node, index, grad, eps).reshape(grad.size, *x.shape)
    try:
        actual, expected = compute_gradient(node.arrays), terms.sum(axis=0)
    except (IndexError, ValueError):  # the backward function raises, and its message says more
        return ""
    if not differs(actual, expected):
        return ""
    mismatch = classify_mismatch(actual, expected, differs)
    if actual.shape != expected.shape:
        return mismatch or f"of shape {actual.shape}, and not {expected.shape}"
    # Does each element hold just one of the terms that should have been summed?
    use_counts = (abs(terms) > 1e-9).sum(axis=0)
    is_one_term = (abs(terms - actual) <= 1e-6 * (1 + abs(actual))).any(axis=0).all()
    is_one_term = is_one_term and actual.any()
    copy_count = grad.size / max(1, expected.size)
    is_broadcast = copy_count > 1 and (use_counts == copy_count).all()
    if is_broadcast and (is_one_term or not differs(actual * copy_count, expected)):
        description = "one copy's gradient" if is_one_term else "the mean of the copies' gradients"
        return f"not summed over a broadcast: it is {description}, where it should be their sum"
    if is_one_term and use_counts.max() > 1 and not mismatch.endswith(("transposed", "negated")):
        return "overwritten instead of added: an element that is used twice keeps only one term"
    for k, array in enumerate(node.arrays):
        if not mismatch and getattr(array, "ndim", 0) == 2 and array.shape[0] == array.shape[1]:
            transposed_arrays = [*node.arrays[:k], array.T, *node.arrays[k + 1 :]]
            if not differs(compute_gradient(transposed_arrays), expected):
                mismatch = f"correct only with input {k} transposed"
    if not mismatch and expected.size == 1 and expected.any():
        mismatch = f"the correct one scaled by {(actual / expected).item():.4g}"
    return mismatch or "wrong, though in none of the common ways"


def _compute_weighted_jacobian(node: Node, index: int, grad: Array, eps: float) -> Array:
    """grad[o] ∂y[o]/∂x[i], for every element o of the output and i of input `index`."""
    assert node.forward is not None
    backend, values = node.backend, np.array(node.backend.to_host(node.arrays[index]))
    jacobian = np.zeros(grad.shape + values.shape)
    for element in np.ndindex(values.shape):
        for sign in (1, -1):
            perturbed_values = values.copy()
            perturbed_values[element] += sign * eps
            arrays = [
                *node.arrays[:index],
                backend.from_host(perturbed_values),
                *node.arrays[index + 1 :],
            ]
            y = backend.to_host(node.forward(backend.xp, *arrays, **node.options))
            jacobian[(..., *element)] += sign * grad * y / (2 * eps)
    return jacobian
