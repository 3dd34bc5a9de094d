"""DataLoader: reads a dataset in a sampler's order, and collates the examples into batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic

import numpy as np

from tinyrnn.compat.collation import default_collate, default_convert
from tinyrnn.compat.datasets import Example, IterableDataset, Subset, TensorDataset
from tinyrnn.compat.samplers import BatchSampler, RandomSampler, SequentialSampler
from tinyrnn.engine.tensor import Tensor


class DataLoader(Generic[Example]):
    """Batches from a Dataset, a list, or anything else that has `__len__` and `__getitem__`.

    With `shuffle`, each epoch has a new order, seeded by `tr.manual_seed` or drawn from
    `generator`. `collate_fn` builds a batch from a list of examples. `drop_last` drops an
    incomplete last batch. Examples are always loaded in this process, as with `num_workers=0`,
    so the options for worker processes and pinned memory have no effect.
    """

    default_collate_fn: Callable[[Any], Any] = staticmethod(default_collate)

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        if num_workers < 0:
            raise ValueError(f"num_workers must be >= 0, got {num_workers}")
        if shuffle and sampler is not None:
            raise ValueError("pass either shuffle=True or a sampler, not both")
        has_order = shuffle or sampler is not None
        if batch_sampler is not None and (has_order or batch_size != 1 or drop_last):
            raise ValueError("batch_sampler excludes batch_size, shuffle, sampler and drop_last")
        if batch_size is None and drop_last:
            raise ValueError("drop_last=True needs a batch_size")
        if isinstance(dataset, IterableDataset):
            if has_order or batch_sampler is not None:
                raise ValueError("an IterableDataset excludes shuffle, sampler and batch_sampler")
            sampler = dataset  # it yields examples where a sampler yields indices
        elif not hasattr(dataset, "__getitem__"):
            raise TypeError(
                f"dataset must have __len__ and __getitem__, got a {type(dataset).__name__}: "
                "convert it to a list"
            )
        elif sampler is None:
            sampler = (
                RandomSampler(dataset, generator=generator)
                if shuffle
                else SequentialSampler(dataset)
            )
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)
        self.dataset, self.batch_size, self.drop_last = dataset, batch_size, drop_last
        self.sampler: Any = sampler
        self.batch_sampler: Any = batch_sampler
        self.num_workers, self.pin_memory, self.generator = num_workers, pin_memory, generator
        self.collate_fn = collate_fn or (
            default_convert if batch_sampler is None else self.default_collate_fn
        )

    def __setattr__(self, name: str, value: Any) -> None:
        is_fixed = name in (
            "batch_sampler",
            "batch_size",
            "dataset",
            "drop_last",
            "sampler",
            "shuffle",
        )
        if is_fixed and "collate_fn" in vars(self):  # the samplers would ignore the new value
            raise ValueError(f"{name} cannot be set after construction: create a new DataLoader")
        super().__setattr__(name, value)

    def __len__(self) -> int:
        return len(self.sampler if self.batch_sampler is None else self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        is_batched = self.batch_sampler is not None
        values = self.batch_sampler if is_batched else self.sampler
        if isinstance(self.dataset, IterableDataset):
            return (self.collate_fn(examples) for examples in values)
        if is_batched:
            return (self._load_batch(indices) for indices in values)
        return (self.collate_fn(self.dataset[index]) for index in values)

    def _load_batch(self, indices: Any) -> Any:
        dataset: Any = self.dataset
        while type(dataset) is Subset:
            indices = [dataset.indices[index] for index in indices]
            dataset = dataset.dataset
        if load_examples := getattr(dataset, "__getitems__", None):
            return self.collate_fn(load_examples(indices))
        if self.collate_fn is self.default_collate_fn:  # one gather replaces a stack of rows
            if isinstance(dataset, Tensor):
                return dataset[np.array(indices)]
            is_plain = type(dataset).__getitem__ is TensorDataset.__getitem__
            if is_plain and all(isinstance(tensor, Tensor) for tensor in dataset.tensors):
                return list(dataset[np.array(indices)])
        return self.collate_fn([dataset[index] for index in indices])


def get_worker_info() -> None:
    """None, as in PyTorch's main process: a DataLoader starts no worker processes."""
