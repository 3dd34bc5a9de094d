"""Collation: from a list of examples to one batch of tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tinyrnn.arrays import DType, float64
from tinyrnn.engine.functions import stack, tensor
from tinyrnn.engine.tensor import Tensor, wrap
from tinyrnn.nn.support.validation import as_tensor


def default_collate(batch: Sequence[Any]) -> Any:
    """Return a batch with the structure of one example.

    Tensors, arrays and numbers are stacked, strings stay a sequence, and tuples, lists and dicts
    are batched field by field. Python's floats become float64, as in PyTorch.
    """
    return collate(batch, float64)


def collate(examples: Sequence[Any], float_dtype: DType) -> Any:
    """`default_collate`, with `float_dtype` as the dtype of Python's floats."""
    first_example = examples[0]
    if isinstance(first_example, Tensor | np.ndarray):
        return _stack_examples(examples)
    if isinstance(first_example, str | bytes):
        return examples
    if isinstance(first_example, np.generic):
        return tensor(np.array(examples))
    if isinstance(first_example, int | float):
        return tensor(list(examples), float_dtype if isinstance(first_example, float) else None)
    if isinstance(first_example, Mapping):
        _check_all_equal("keys", [set(example) for example in examples])
        return {
            key: collate([example[key] for example in examples], float_dtype)
            for key in first_example
        }
    if isinstance(first_example, Sequence):
        _check_all_equal("lengths", list(map(len, examples)))
        fields = [collate(field, float_dtype) for field in zip(*examples)]
        return type(first_example)(*fields) if hasattr(first_example, "_fields") else fields
    raise TypeError(
        f"default_collate does not support a {type(first_example).__name__}: pass a collate_fn"
    )


def _stack_examples(examples: Sequence[Any]) -> Tensor:
    """Host arrays of one dtype that need no gradient are stacked by a single NumPy call."""
    first_example, arrays = examples[0], []
    backend = first_example.array_backend if isinstance(first_example, Tensor) else None
    if backend is None:
        arrays = [example for example in examples if type(example) is np.ndarray]
    elif backend.on_host:
        arrays = [
            e.array
            for e in examples
            if isinstance(e, Tensor) and e.edge is None and e.array_backend is backend
        ]
    dtype = first_example.dtype
    if len([array for array in arrays if array.dtype is dtype]) == len(examples):
        try:
            batch = np.array(arrays, dtype)
        except ValueError:  # the shapes differ, which is reported below
            pass
        else:
            return tensor(batch) if backend is None else wrap(batch, backend)
    tensors = [as_tensor(example) for example in examples]
    _check_all_equal("shapes", [example.shape for example in tensors])
    return stack(tensors)


def _check_all_equal(attribute: str, values: list[Any]) -> None:
    if values.count(values[0]) != len(values):
        value = next(value for value in values if value != values[0])
        raise ValueError(
            f"examples of {attribute} {values[0]} and {value} cannot be stacked: pass a "
            "collate_fn that makes them equal, as tinyrnn.data.pad does for sequences"
        )


def default_convert(data: Any) -> Any:
    """Convert the NumPy arrays in one example to tensors, without adding a batch dimension."""
    if isinstance(data, np.ndarray | np.generic):
        return tensor(data) if data.dtype.kind in "biuf" else data
    if isinstance(data, Mapping):
        return {key: default_convert(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        fields = [default_convert(field) for field in data]
        return type(data)(*fields) if hasattr(data, "_fields") else fields
    return data
