"""PackedSequence: PyTorch's batch of sequences of different lengths."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tinyrnn.arrays import Array, float32, float64, int64
from tinyrnn.backend import get_backend
from tinyrnn.engine.support.base import copy_to_host
from tinyrnn.engine.tensor import Tensor, wrap


class PackedSequence:
    """Behaves as the named tuple (data, batch_sizes, sorted_indices, unsorted_indices).

    It holds a padded batch [T, B, ...] and the lengths, which is what the recurrent layers take.
    Once `data` has been read it holds that instead, so that an in-place write to it takes effect.
    """

    _fields = ("data", "batch_sizes", "sorted_indices", "unsorted_indices")
    lengths: Array  # on the host, in the batch's original order
    is_zero_padded = False
    _values: Tensor
    _is_padded = False
    _order: Array | None  # the batch indices by decreasing length; None if they are in that order

    def __init__(
        self,
        data: Tensor,
        batch_sizes: Any = None,
        sorted_indices: Any = None,
        unsorted_indices: Any = None,
    ) -> None:
        if batch_sizes is None:
            raise TypeError("PackedSequence needs batch_sizes: use pack_padded_sequence")
        sizes = copy_to_host(batch_sizes, int64)
        if sizes.ndim != 1 or not sizes.size or (np.diff(sizes) > 0).any():
            raise ValueError(f"batch_sizes must be a non-increasing vector, got {sizes.tolist()}")
        if sizes.sum() != len(data):
            raise ValueError(f"batch_sizes add up to {sizes.sum()}, but data has {len(data)} rows")
        self._values, self._order = data, None
        self.lengths = (np.arange(sizes[0])[:, None] < sizes).sum(1)
        if sorted_indices is not None:
            self._order = copy_to_host(sorted_indices, int64)
        elif unsorted_indices is not None:
            self._order = np.argsort(copy_to_host(unsorted_indices, int64))
        if self._order is not None:
            self.lengths = self.lengths[np.argsort(self._order)]

    @staticmethod
    def from_padded(padded: Tensor, lengths: Array, order: Array | None) -> PackedSequence:
        """`padded` is [max(lengths), B, ...], and nothing may write to it afterward."""
        packed = object.__new__(PackedSequence)
        packed._values, packed._is_padded = padded, True
        packed.lengths, packed._order = lengths, order
        return packed

    def with_output(self, output: Tensor) -> PackedSequence:
        """A layer's output, which is zero past each length, packed as this input is."""
        packed = PackedSequence.from_padded(output, self.lengths, self._order)
        packed.is_zero_padded = True
        return packed

    def make_mask(self) -> Array:
        """[T, B]: whether time step t is within sequence b."""
        return np.arange(self.lengths.max())[:, None] < self.lengths

    def _compute_coordinates(self) -> tuple[Array, Array]:
        """The time step and the batch index of each row of `data`."""
        order = np.arange(len(self.lengths)) if self._order is None else self._order
        time_steps, ranks = np.nonzero(self.make_mask()[:, order])
        return time_steps, order[ranks]

    def get_padded(self) -> Tensor:
        """[T, B, ...] in the original order. The padding is arbitrary unless `is_zero_padded`."""
        if self._is_padded:
            return self._values
        rows = np.zeros((self.lengths.max(), len(self.lengths)), int64)
        rows[self._compute_coordinates()] = np.arange(len(self._values))
        return self._values[rows]

    # ---- PyTorch's fields

    @property
    def data(self) -> Tensor:
        if self._is_padded:
            self._values = self._values[self._compute_coordinates()]
            self._is_padded = self.is_zero_padded = False
        return self._values

    @property
    def batch_sizes(self) -> Tensor:
        return wrap(self.make_mask().sum(1, dtype=int64), get_backend("numpy"))

    @property
    def sorted_indices(self) -> Tensor | None:
        return None if self._order is None else self._wrap_indices(self._order)

    @property
    def unsorted_indices(self) -> Tensor | None:
        return None if self._order is None else self._wrap_indices(np.argsort(self._order))

    def _wrap_indices(self, indices: Array) -> Tensor:
        backend = self._values.array_backend
        return wrap(backend.from_host(indices.astype(int64)), backend)

    def __iter__(self) -> Iterator[Any]:
        return (getattr(self, name) for name in self._fields)

    def __len__(self) -> int:
        return len(self._fields)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return tuple(getattr(self, name) for name in self._fields[index])
        return getattr(self, self._fields[index])

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self))

    def _replace(self, **fields: Any) -> PackedSequence:
        return PackedSequence(**self._asdict() | fields)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self._asdict().items())
        return f"PackedSequence({fields})"

    # ---- Conversions

    def to(self, *args: Any, **options: Any) -> PackedSequence:
        if (values := self._values.to(*args, **options)) is self._values:
            return self
        packed = object.__new__(PackedSequence)
        vars(packed).update(vars(self), _values=values)
        return packed

    @property
    def is_cuda(self) -> bool:
        return not self._values.array_backend.on_host

    def cpu(self) -> PackedSequence:
        return self.to("cpu")

    def cuda(self, device: Any = None, non_blocking: bool = False) -> PackedSequence:
        return self.to("cuda" if device is None else device)

    def pin_memory(self) -> PackedSequence:
        return self

    def long(self) -> PackedSequence:
        return self.to(int64)

    def double(self) -> PackedSequence:
        return self.to(float64)

    def float(self) -> PackedSequence:
        return self.to(float32)
