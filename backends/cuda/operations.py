"""Replacement primitives: fused cross-entropy, bounds-checked indexing and elementwise layout."""

from __future__ import annotations

from typing import Any

import numpy as np

from tinyrnn.arrays import Array, Namespace
from tinyrnn.engine import primitives
from tinyrnn.engine.primitives import Gradients, Primitive
from tinyrnn.nn import primitives as nn_primitives
from tinyrnn_backends.cuda.device import REDUCTION_BYTES, Device, choose_thread_count
from tinyrnn_backends.cuda.error_flag import DeviceErrorFlag
from tinyrnn_backends.cuda.layout import preserve_layout

ELEMENTWISE_PRIMITIVES = (
    primitives.absolute, primitives.add, primitives.divide, primitives.exp, primitives.log,
    primitives.multiply, primitives.negate, primitives.power, primitives.relu, primitives.remainder,
    primitives.sigmoid, primitives.sqrt, primitives.subtract, primitives.tanh, primitives.where,
)  # fmt: skip


def make_replacements(device: Device, error_flag: DeviceErrorFlag) -> dict[Primitive, Primitive]:
    def launch_per_row(
        name: str, logits: Array, targets: Array, ignore: int, *extra_arrays: Array
    ) -> Array:
        """Launch one block for each row of `logits`. The last argument is the output."""
        (N, C), kernel = logits.shape, device.get_kernel("training.cu", name, logits.dtype)
        arguments = (
            C,
            device.make_contiguous(logits),
            device.make_contiguous(targets),
            int(ignore),
            *extra_arrays,
        )
        if N:
            device.launch(
                kernel, (N,), choose_thread_count(-(-C // 4)), REDUCTION_BYTES, *arguments
            )
        return extra_arrays[-1]

    @Primitive
    def cross_entropy(xp: Namespace, logits: Array, *, targets: Array, ignore: int) -> Array:
        if logits.dtype.kind != "f" or not logits.size:
            losses: Array = nn_primitives.cross_entropy.forward(
                xp, logits, targets=targets, ignore=ignore
            )
            return losses
        return launch_per_row(
            "cross_entropy", logits, targets, ignore, xp.empty(len(logits), logits.dtype)
        )

    @cross_entropy.derivative
    def cross_entropy_backward(
        xp: Namespace, grad: Array, y: Array, x: Array, *, targets: Array, ignore: int
    ) -> Gradients:
        out = xp.empty(x.shape, x.dtype)
        return launch_per_row(
            "cross_entropy_gradient", x, targets, ignore, device.make_contiguous(grad), out
        )

    @Primitive
    def index(xp: Namespace, x: Array, *, key: tuple[Any, ...]) -> Array:
        """Check the bounds, because CuPy silently wraps an out-of-range array index."""
        axis_counts = [_count_indexed_axes(component) for component in key]
        axis, components = 0, []
        for component, axis_count in zip(key, axis_counts):
            if (
                hasattr(component, "dtype")
                and component.dtype.kind != "b"
                and sum(axis_counts) <= x.ndim
            ):
                size = x.shape[axis]
                if isinstance(component, device.cupy.ndarray):
                    component = error_flag.check_range(
                        component.astype(np.int64), size, "index", 0, True
                    )
                elif (invalid_indices := component[(component < -size) | (component >= size)]).size:
                    raise IndexError(
                        f"index {invalid_indices[0]} is out of bounds for a size of {size}"
                    )
            axis += x.ndim - sum(axis_counts) if component is Ellipsis else axis_count
            components.append(
                xp.asarray(component) if isinstance(component, np.ndarray) else component
            )
        result: Array = x[tuple(components)]
        return result

    index.derivative(primitives.index.backward)
    elementwise = {primitive: preserve_layout(primitive) for primitive in ELEMENTWISE_PRIMITIVES}
    return elementwise | {nn_primitives.cross_entropy: cross_entropy, primitives.index: index}


def _count_indexed_axes(component: Any) -> int:
    if component is None or component is Ellipsis:
        return 0
    return component.ndim if hasattr(component, "dtype") and component.dtype.kind == "b" else 1
