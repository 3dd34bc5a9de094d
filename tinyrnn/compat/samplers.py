"""Samplers: the order in which a DataLoader reads a dataset's indices."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

import numpy as np

from tinyrnn.compat.random import Generator, resolve_generator
from tinyrnn.nn.support.validation import check_sizes

Index = TypeVar("Index", covariant=True)


class Sampler(Generic[Index]):
    """An iterable of indices. A subclass implements `__iter__`, and usually `__len__`."""

    def __init__(self, data_source: Sized | None = None) -> None:
        pass

    def __iter__(self) -> Iterator[Index]:
        raise NotImplementedError(f"{type(self).__name__} needs an __iter__ method")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __len__(self) -> int:
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))


class RandomSampler(Sampler[int]):
    """`num_samples` indices, from successive permutations or drawn with `replacement`."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        if num_samples is not None:
            check_sizes(num_samples=num_samples, data_source_length=len(data_source))
        self.data_source, self.replacement, self.generator = data_source, replacement, generator
        self._num_samples = num_samples

    @property
    def num_samples(self) -> int:
        return self._num_samples or len(self.data_source)

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        generator, count = resolve_generator(self.generator), len(self.data_source)
        if self.replacement:
            samples: list[int] = generator.integers(count, size=self.num_samples).tolist()
            return iter(samples)
        indices: list[int] = []
        while len(indices) < self.num_samples:
            indices += generator.permutation(count).tolist()
        return iter(indices[: self.num_samples])


class SubsetRandomSampler(Sampler[int]):
    """The given indices, in a random order."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __len__(self) -> int:
        return len(self.indices)

    def __iter__(self) -> Iterator[int]:
        return (self.indices[i] for i in RandomSampler(self.indices, generator=self.generator))


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn with a probability proportional to its weight."""

    def __init__(
        self,
        weights: Any,
        num_samples: int,
        replacement: bool = True,
        generator: Generator | None = None,
    ) -> None:
        check_sizes(num_samples=num_samples)
        self.weights = np.array(weights, np.float64)
        if (
            self.weights.ndim != 1
            or (self.weights < 0).any()
            or not 0 < self.weights.sum() < np.inf
        ):
            raise ValueError("weights must be a vector of finite numbers >= 0, with a sum above 0")
        self.num_samples, self.replacement, self.generator = num_samples, replacement, generator

    def __len__(self) -> int:
        return self.num_samples

    def __iter__(self) -> Iterator[int]:
        generator, p = resolve_generator(self.generator), self.weights / self.weights.sum()
        samples: list[int] = generator.choice(
            len(p), self.num_samples, self.replacement, p
        ).tolist()
        return iter(samples)


class BatchSampler(Sampler[list[int]]):
    """Lists of `batch_size` consecutive values of `sampler`."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        check_sizes(batch_size=batch_size)
        self.sampler: Any = sampler
        self.batch_size, self.drop_last = batch_size, drop_last

    def __len__(self) -> int:
        full_batch_count, remainder = divmod(len(self.sampler), self.batch_size)
        return full_batch_count + (remainder > 0 and not self.drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        values = iter(self.sampler)
        while batch := list(itertools.islice(values, self.batch_size)):
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch
