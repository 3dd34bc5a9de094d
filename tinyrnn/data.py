"""From examples to batches: a loader, padding for sequences of many lengths, and windows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tinyrnn.arrays import float32, int64
from tinyrnn.compat import data_loader
from tinyrnn.compat.collation import collate
from tinyrnn.compat.datasets import Dataset
from tinyrnn.engine.functions import cat, tensor, zeros
from tinyrnn.engine.tensor import Tensor
from tinyrnn.nn.support.validation import as_tensor, check_sizes

__all__ = ["DataLoader", "Dataset", "default_collate", "pad", "windows"]


def default_collate(examples: Sequence[Any]) -> Any:
    """PyTorch's `default_collate`, except that Python's floats become float32, as in `tensor`."""
    return collate(examples, float32)


class DataLoader(data_loader.DataLoader[Any]):
    """`utils.data.DataLoader`, with this module's `default_collate`.

    >>> for x, label in DataLoader([(0.5, 1), (1.5, 0), (2.5, 1)], batch_size=2):
    ...     print(x.tolist(), label.tolist())
    [0.5, 1.5] [1, 0]
    [2.5] [1]
    """

    default_collate_fn = staticmethod(default_collate)


def pad(
    sequences: Iterable[Any], value: float = 0, batch_first: bool = True
) -> tuple[Tensor, Tensor]:
    """Pad sequences [Tᵢ, ...] with `value`. Returns the batch [B, T, ...] and the lengths [B].

    >>> batch, lengths = pad([[4, 5, 6], [7]])
    >>> batch.tolist(), lengths.tolist()
    ([[4, 5, 6], [7, 0, 0]], [3, 1])

    Without `batch_first` the batch is [T, B, ...]. Gradients propagate to the sequences.
    """
    tensors = [as_tensor(sequence) for sequence in sequences]
    if not tensors or any(sequence.ndim == 0 for sequence in tensors):
        raise ValueError("pad takes one sequence or more, as in pad([[4, 5, 6], [7]])")
    lengths = [len(sequence) for sequence in tensors]
    nonempty = [
        sequence for sequence in tensors if len(sequence)
    ] or tensors  # [] has no dtype or feature shape
    feature_shape = nonempty[0].shape[1:]
    for sequence in nonempty:
        if sequence.shape[1:] != feature_shape:
            raise ValueError(
                f"sequences of shapes {nonempty[0].shape} and {sequence.shape} cannot be batched: "
                "they may differ in their first dimension only"
            )

    # Concatenate all time steps and one padding step, and gather the batch by index.
    steps = cat(nonempty)
    if steps.dtype.kind == "f":
        padding = zeros(1, *feature_shape, dtype=steps.dtype) + value
    elif math.isfinite(value) and np.array(int(value)).astype(steps.dtype) == value:
        padding = tensor(np.full((1, *feature_shape), value, steps.dtype))
    else:
        raise ValueError(f"sequences of {steps.dtype} cannot represent the padding value {value}")
    mask = np.arange(max(lengths)) < np.array(lengths)[:, None]
    indices = np.full(mask.shape, len(steps))
    indices[mask] = np.arange(len(steps))
    return cat([steps, padding])[indices if batch_first else indices.T], tensor(lengths)


class Windows(Dataset[tuple[Tensor, Tensor]]):
    """The result of `windows`: two views of the sequence, copied one window at a time."""

    def __init__(self, inputs: Any, targets: Any, seq_length: int, batch_first: bool) -> None:
        self._inputs, self._targets = inputs, targets  # [B, all steps, ...]
        self.batch_size, self.seq_length, self.batch_first = len(inputs), seq_length, batch_first
        self._starts = range(0, inputs.shape[1], seq_length)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        start = self._starts[index]
        return self._slice_window(self._inputs, start), self._slice_window(self._targets, start)

    def _slice_window(self, array: Any, start: int) -> Tensor:
        window = array[:, start : start + self.seq_length]
        window = window if self.batch_first else window.swapaxes(0, 1)
        return tensor(window, int64 if window.dtype.kind in "iu" else None)


def windows(
    sequence: Any, batch_size: int, seq_length: int, *, batch_first: bool = True
) -> Windows:
    """Split a sequence [N, ...] into pairs (inputs, targets) [B, T, ...], for truncated BPTT.

    >>> for inputs, targets in windows(range(7), batch_size=2, seq_length=2):
    ...     print(inputs.tolist(), targets.tolist())
    [[0, 1], [3, 4]] [[1, 2], [4, 5]]
    [[2], [5]] [[3], [6]]

    The targets are the inputs, shifted by one time step. Each batch element continues in the next
    window, so the hidden state can be reused. The last window may be shorter, and a remainder of
    under B steps is dropped. An array is not copied, and integer windows are converted to int64.
    """
    check_sizes(batch_size=batch_size, seq_length=seq_length)
    array = sequence if isinstance(sequence, np.ndarray) else np.asarray(as_tensor(sequence))
    count = len(array) if array.ndim else 0
    steps_per_sequence = (count - 1) // batch_size
    if steps_per_sequence < 1:
        raise ValueError(
            f"a batch of {batch_size} needs a sequence of at least {batch_size + 1} steps, "
            f"not {count}"
        )
    used_count, shape = (
        batch_size * steps_per_sequence,
        (batch_size, steps_per_sequence, *array.shape[1:]),
    )
    inputs, targets = array[:used_count].reshape(shape), array[1 : used_count + 1].reshape(shape)
    return Windows(inputs, targets, seq_length, batch_first)
