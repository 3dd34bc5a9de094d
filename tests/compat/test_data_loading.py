"""`utils.data`, against PyTorch's."""

import collections

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn.utils import data

torch = pytest.importorskip("torch")
Point = collections.namedtuple("Point", "x y")


def describe(value):
    if isinstance(value, tr.Tensor | torch.Tensor):
        return str(value.dtype).removeprefix("torch."), tuple(value.shape), value.tolist()
    if isinstance(value, dict):
        return {key: describe(item) for key, item in value.items()}
    return (type(value), [*map(describe, value)]) if isinstance(value, list | tuple) else value


def make_datasets(library, **options):
    module = library.utils.data
    x, y = library.arange(14.0, **options).reshape(7, 2), library.arange(7, **options)
    pairs = module.TensorDataset(x, y)

    class Shifted(module.TensorDataset):
        def __getitem__(self, index):
            return self.tensors[0][index].sum()

    return [
        pairs,
        x,
        list(zip(x, y)),
        Shifted(x),
        module.Subset(module.Subset(pairs, [6, 5, 4, 3, 2, 1]), library.tensor([4, 0, 1, 2, 3])),
        pairs + module.Subset(pairs, [1, 0]),
        [(i, i / 3, i > 2, f"n{i}", np.full(2, i), np.float32(i)) for i in range(5)],
        [{"point": Point(i, [i, 2]), "name": "a"} for i in range(5)],
    ]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 3},
        {"batch_size": 3, "drop_last": True},
        {"batch_size": None},
        {"batch_size": 2, "sampler": [4, 0, 2]},
        {"batch_sampler": [[1], [4, 0]]},
        {"batch_size": 4, "collate_fn": len},
    ],
)
def test_loader_matches_pytorch(backend, options):
    for dataset, reference in zip(make_datasets(tr, backend=backend), make_datasets(torch)):
        actual = data.DataLoader(dataset, num_workers=2, pin_memory=True, **options)
        expected = torch.utils.data.DataLoader(reference, **options)
        assert describe(list(actual)) == describe(list(expected))
        assert (len(actual), actual.batch_size) == (len(expected), expected.batch_size)


@pytest.mark.parametrize("options", [{"batch_size": 2}, {"batch_size": None}])
def test_iterable_dataset_matches_pytorch(options):
    def list_batches(module):
        class Stream(module.IterableDataset):
            def __iter__(self):
                assert module.get_worker_info() is None
                return iter(np.arange(10).reshape(5, 2))

        return describe(list(module.DataLoader(Stream(), **options)))

    assert list_batches(data) == list_batches(torch.utils.data)


def test_batches_are_copies_and_propagate_gradients(backend):
    x = tr.ones(3, 2, requires_grad=True, backend=backend)
    for dataset in (data.TensorDataset(x), [(row,) for row in x]):
        next(iter(data.DataLoader(dataset, 2)))[0].sum().backward()
    assert x.grad.tolist() == [[2, 2], [2, 2], [0, 0]]
    for dataset in (y := x.detach(), list(y)):
        next(iter(data.DataLoader(dataset, 3)))[0] = 5
    assert y.tolist() == [[1, 1]] * 3


@pytest.mark.parametrize("lengths", [[3, 8], [0.5, 0.25, 0.25]])
def test_random_split_is_a_partition_with_pytorchs_sizes(lengths):
    subsets = data.random_split(range(11), lengths)
    assert [*map(len, subsets)] == [*map(len, torch.utils.data.random_split(range(11), lengths))]
    examples = [example for subset in subsets for example in subset]
    assert sorted(examples) == list(range(11)) != examples


def test_generator_determines_the_order():
    def list_orders(seed):
        generator = tr.Generator().manual_seed(seed)
        loader = data.DataLoader(range(20), 20, True, generator=generator)
        subset, _ = data.random_split(range(20), [10, 10], generator)
        return [next(iter(loader)).tolist() for _ in range(2)] + [subset.indices]

    orders = list_orders(1)
    assert orders == list_orders(1) != list_orders(2) and orders[0] != orders[1]


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("SequentialSampler", (range(4),)),
        ("RandomSampler", (range(4), False, 8)),
        ("RandomSampler", (range(1), True, 3)),
        ("SubsetRandomSampler", ([7, 3, 5],)),
        ("WeightedRandomSampler", ([0, 2, 0], 4)),
        ("WeightedRandomSampler", ([1, 0, 9], 2, False)),
        ("BatchSampler", (range(5), 2, False)),
    ],
)
def test_sampler_yields_pytorchs_indices(name, args):
    actual, expected = getattr(data, name)(*args), getattr(torch.utils.data, name)(*args)
    assert (len(actual), sorted(actual)) == (len(expected), sorted(expected))


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: data.DataLoader([1], shuffle=True, sampler=[0]), "not both"),
        (lambda: data.DataLoader([1], 2, batch_sampler=[[0]]), "excludes batch_size"),
        (lambda: data.DataLoader(data.IterableDataset(), shuffle=True), "excludes shuffle"),
        (lambda: setattr(data.DataLoader([1]), "batch_size", 2), "new DataLoader"),
        (lambda: data.TensorDataset(tr.ones(2), tr.ones(3)), r"\[2, 3\]"),
        (lambda: data.random_split(range(5), [2, 2]), "length, 5"),
        (lambda: data.WeightedRandomSampler([-1, 2], 1), "weights"),
    ],
)
def test_invalid_arguments_are_errors(call, cause):
    with pytest.raises(ValueError, match=cause):
        call()
