"""Elementwise primitives that preserve the memory layout of their operands, as PyTorch's do.

CuPy's ufuncs always return a C-contiguous array. The layout determines whether a later `reshape`
is a view or a copy, and so which tensors an in-place write modifies.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from tinyrnn.arrays import Array, Namespace
from tinyrnn.engine.primitives import Primitive


def preserve_layout(primitive: Primitive) -> Primitive:
    """Wrap an elementwise `primitive` to run on operands that are transposed to memory order."""

    @functools.wraps(primitive.forward)
    def forward(xp: Namespace, *operands: Any, **options: Any) -> Any:
        arrays = [x for x in operands if getattr(x, "ndim", 0)]
        if all(x.flags.c_contiguous for x in arrays):
            return primitive.forward(xp, *operands, **options)
        axes = _compute_axis_order(arrays)
        transposed_arrays = [
            x[(None,) * (len(axes) - x.ndim)].transpose(axes) if getattr(x, "ndim", 0) else x
            for x in operands
        ]
        return primitive.forward(xp, *transposed_arrays, **options).transpose(
            np.argsort(axes).tolist()
        )

    replacement = Primitive(forward)
    replacement.derivative(primitive.backward)
    return replacement


def _compute_axis_order(arrays: Sequence[Array]) -> list[int]:
    """The axes of NumPy's elementwise result for `arrays`, by decreasing stride."""
    np.broadcast_shapes(*(x.shape for x in arrays))  # raises with the operands' own shapes
    # The iterator reads only the shapes and strides of these proxies, and never an element.
    proxies: list[Any] = [
        as_strided(np.empty(1), np.minimum(x.shape, 2).tolist(), x.strides) for x in arrays
    ]
    strides = np.nditer([*proxies, None], ["zerosize_ok"]).operands[-1].strides
    return sorted(range(len(strides)), key=lambda axis: -strides[axis])
