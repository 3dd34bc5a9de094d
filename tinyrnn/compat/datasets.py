"""Datasets: collections of examples, and ways to combine and split them."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tinyrnn.compat.samplers import RandomSampler

Example = TypeVar("Example", covariant=True)


class Dataset(Generic[Example]):
    """An indexable collection of examples. A subclass implements `__len__` and `__getitem__`."""

    if TYPE_CHECKING:  # at run time it is optional, as in PyTorch

        def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Example:
        raise NotImplementedError(f"{type(self).__name__} needs a __getitem__ method")

    def __iter__(self) -> Iterator[Example]:
        return (self[index] for index in range(len(self)))

    def __add__(self, other: Dataset[Any]) -> Dataset[Any]:
        return ConcatDataset([self, other])


class IterableDataset(Dataset[Example]):
    """A stream of examples. A subclass implements `__iter__`."""

    def __iter__(self) -> Iterator[Example]:
        raise NotImplementedError(f"{type(self).__name__} needs an __iter__ method")


class TensorDataset(Dataset[tuple[Any, ...]]):
    """Example `index` is the tuple of `tensor[index]` for each of the tensors."""

    def __init__(self, *tensors: Any) -> None:
        if len(set(lengths := [len(tensor) for tensor in tensors])) != 1:
            raise ValueError(f"TensorDataset needs tensors of one length, not of lengths {lengths}")
        self.tensors = tensors

    def __len__(self) -> int:
        return len(self.tensors[0])

    def __getitem__(self, index: Any) -> tuple[Any, ...]:
        return tuple([tensor[index] for tensor in self.tensors])


class Subset(Dataset[Example]):
    """The examples of `dataset` at `indices`."""

    def __init__(self, dataset: Dataset[Example], indices: Sequence[int]) -> None:
        self.dataset, self.indices = dataset, indices

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: Any) -> Example:
        is_list = isinstance(index, list)
        key: Any = (
            [self.indices[position] for position in index] if is_list else self.indices[index]
        )
        return self.dataset[key]


class ConcatDataset(Dataset[Example]):
    """The examples of each dataset in turn."""

    def __init__(self, datasets: Iterable[Dataset[Example]]) -> None:
        self.datasets = list(datasets)
        if not self.datasets or any(
            isinstance(dataset_index, IterableDataset) for dataset_index in self.datasets
        ):
            raise ValueError("ConcatDataset needs one dataset or more, and no IterableDataset")
        self.cumulative_sizes = list(itertools.accumulate(map(len, self.datasets)))

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]

    def __getitem__(self, index: int) -> Example:
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of range for {len(self)} examples")
        index = int(index) % len(self)
        dataset_index = bisect.bisect_right(self.cumulative_sizes, index)
        return self.datasets[dataset_index][
            index - (self.cumulative_sizes[dataset_index - 1] if dataset_index else 0)
        ]


def random_split(
    dataset: Dataset[Example], lengths: Sequence[float], generator: Any = None
) -> list[Subset[Example]]:
    """Split into disjoint random subsets. `lengths` are counts, or fractions that sum to 1."""
    total, counts = len(dataset), [int(length) for length in lengths]
    if math.isclose(sum(lengths), 1):
        counts = [math.floor(total * fraction) for fraction in lengths]
        for index in range(total - sum(counts)):
            counts[index % len(counts)] += 1
    if sum(counts) != total or min(lengths) < 0:
        raise ValueError(
            f"lengths must be non-negative and sum to 1 or to the dataset's length, {total}, "
            f"not {list(lengths)}"
        )
    indices = iter(RandomSampler(dataset, generator=generator))
    return [Subset(dataset, list(itertools.islice(indices, count))) for count in counts]
