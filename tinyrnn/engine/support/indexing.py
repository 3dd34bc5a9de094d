"""Index keys: from what was written between the brackets to a tuple that arrays accept."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tinyrnn.arrays import Index, int64
from tinyrnn.backend import Backend
from tinyrnn.engine.support.base import TensorBase, copy_to_host
from tinyrnn.engine.support.coercion import find_common_backend


def normalize_index(x: TensorBase, key: Any) -> tuple[Backend, Index, bool]:
    """The backend on which x[key] runs, an immutable copy of `key`, and whether the key is basic
    (has no array in it), so that x[key] is a view."""
    if type(key) is int:
        return x.array_backend, (key,), True
    parts = key if isinstance(key, tuple) else (key,)
    tensor_indices = [part for part in parts if isinstance(part, TensorBase)]
    backend = find_common_backend([x, *tensor_indices]) if tensor_indices else x.array_backend
    parts = tuple([_normalize_part(part, backend) for part in parts])
    return backend, parts, not any(hasattr(part, "dtype") for part in parts)


def split_integers(key: Index) -> tuple[Index, Index] | None:
    """If `key` mixes integers with arrays, a basic key for the integers and a key for the rest.

    PyTorch applies integers first, whereas NumPy treats them as arrays and reorders dimensions.
    """
    if not any(type(part) is int for part in key):
        return None
    integers: list[Any] = []
    for part in key:
        if type(part) is int or part is Ellipsis:
            integers.append(part)
        elif part is not None:
            is_mask = hasattr(part, "dtype") and part.dtype.kind == "b"
            integers += [slice(None)] * (part.ndim if is_mask else 1)
    return tuple(integers), tuple([part for part in key if type(part) is not int])


def _normalize_part(part: Any, backend: Backend) -> Any:
    if part is None or part is Ellipsis or type(part) is int:
        return part
    if type(part) is slice:
        bounds = (part.start, part.stop, part.step)
        return slice(*[None if bound is None else operator.index(bound) for bound in bounds])
    if isinstance(part, np.integer):
        return int(part)
    if isinstance(part, TensorBase) and not part.array_backend.on_host:
        array = part.get_array_on(backend)
    else:
        array = part.array if isinstance(part, TensorBase) else copy_to_host(part)
    if array.dtype.kind == "f":
        if array.size:
            raise IndexError("an index must have an integer or boolean dtype: use .long()")
        return array.astype(int64)
    if array.dtype == np.uint8 and isinstance(part, TensorBase):  # a mask, as in PyTorch
        return array.astype(bool)
    is_host_integer = isinstance(array, np.ndarray | np.generic) and not array.ndim
    return int(array) if is_host_integer and array.dtype.kind != "b" else array
