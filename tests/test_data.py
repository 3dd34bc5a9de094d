import collections
import doctest

import numpy as np
import pytest

import tinyrnn as tr
from tinyrnn import data, nn
from tinyrnn.data import DataLoader, Dataset, pad, windows


class Squares(Dataset):
    def __len__(self):
        return 5

    def __getitem__(self, i):
        return tr.tensor([i, i]), i * i


def collate_batch(examples):
    (batch,) = DataLoader(examples, len(examples))
    return batch


def test_docstring_examples():
    failed, attempted = doctest.testmod(data)
    assert attempted and not failed


@pytest.mark.parametrize(
    ("drop_last", "expected"), [(False, [[0, 1], [4, 9], [16]]), (True, [[0, 1], [4, 9]])]
)
def test_batches_are_in_order(drop_last, expected):
    loader = DataLoader(Squares(), 2, drop_last=drop_last)
    assert [y.tolist() for _, y in loader] == expected
    assert len(loader) == len(expected)


def test_iterating_a_dataset_ends_at_its_length():
    assert [y for _, y in Squares()] == [0, 1, 4, 9, 16]


def test_shuffle_is_seeded_and_differs_between_epochs():
    def iterate_two_epochs():
        tr.manual_seed(3)
        loader = DataLoader(range(20), 6, shuffle=True)
        return [[int(i) for batch in loader for i in batch] for _ in range(2)]

    first_epoch, second_epoch = iterate_two_epochs()
    assert first_epoch != second_epoch and sorted(first_epoch) == sorted(second_epoch) == list(
        range(20)
    )
    assert iterate_two_epochs() == [first_epoch, second_epoch]


def test_batch_has_the_structure_of_an_example():
    Point = collections.namedtuple("Point", "x y")
    batch = collate_batch(
        [
            {"array": np.full(3, i, float), "name": f"n{i}", "point": Point(i, i / 2), "ok": i > 0}
            for i in range(2)
        ]
    )
    assert batch["array"].tolist() == [[0, 0, 0], [1, 1, 1]] and batch["array"].dtype == tr.float64
    assert batch["name"] == ["n0", "n1"]
    assert batch["point"].x.tolist() == [0, 1] and batch["point"].x.dtype == tr.int64
    assert batch["point"].y.tolist() == [0, 0.5] and batch["point"].y.dtype == tr.float32
    assert batch["ok"].tolist() == [False, True]
    assert collate_batch(np.arange(3, dtype=np.int16)).dtype == np.int16


@pytest.mark.parametrize(
    "examples",
    [[tr.ones(2), tr.ones(3)], [np.ones(2), 1.0], [[1, 2], [3]], [{"a": 1}, {"b": 1}], [None]],
)
def test_unstackable_examples_suggest_collate_fn(examples):
    with pytest.raises((ValueError, TypeError), match="collate_fn"):
        collate_batch(examples)


def test_loader_rejects_invalid_arguments():
    with pytest.raises(ValueError, match="batch_size"):
        DataLoader([1], 0)
    with pytest.raises(TypeError, match="generator"):
        DataLoader(i for i in range(3))


def test_pad_is_a_collate_fn():
    (batch, lengths), *_ = DataLoader([[1, 2], [], [3]], 3, collate_fn=pad)
    assert batch.tolist() == [[1, 2], [0, 0], [3, 0]] and batch.dtype == tr.int64
    assert lengths.tolist() == [2, 0, 1]


def test_pad_time_major_with_a_value():
    batch, _ = pad([np.array([1, 2]), tr.tensor([3])], -100, batch_first=False)
    assert batch.tolist() == [[1, 3], [2, -100]]
    assert pad([[], []])[0].shape == (2, 0)


def test_gradients_propagate_through_pad(backend):
    a, b = (tr.ones(n, 2, requires_grad=True, backend=backend) for n in (2, 1))
    batch, _ = pad([a, b], 9)
    (batch * tr.arange(8.0).reshape(2, 2, 2)).sum().backward()
    assert batch.tolist() == [[[1, 1], [1, 1]], [[1, 1], [9, 9]]]
    assert a.grad.tolist() == [[0, 1], [2, 3]] and b.grad.tolist() == [[4, 5]]


@pytest.mark.parametrize(
    ("sequences", "value", "cause"),
    [
        ([], 0, "one sequence or more"),
        ([1, 2], 0, "one sequence or more"),
        ([tr.ones(2, 3), tr.ones(2, 4)], 0, r"\(2, 3\) and \(2, 4\)"),
        ([[1, 2], [3]], 0.5, "padding value 0.5"),
        ([np.ones(2, np.uint8)], -100, "padding value -100"),
    ],
)
def test_pad_rejects_invalid_arguments(sequences, value, cause):
    with pytest.raises(ValueError, match=cause):
        pad(sequences, value)


@pytest.mark.parametrize(("N", "B", "T"), [(101, 4, 5), (100, 3, 7), (2, 1, 50), (9, 8, 1)])
def test_each_batch_element_is_a_contiguous_segment(N, B, T):
    pairs = windows(np.arange(N, dtype=np.uint8), B, T)
    inputs, targets = (tr.cat(segments, dim=1) for segments in zip(*pairs))
    assert inputs.reshape(-1).tolist() == list(range((N - 1) // B * B))
    assert targets.tolist() == (inputs + 1).tolist() and inputs.dtype == tr.int64
    assert all(x.shape == (B, T) for x, _ in list(pairs)[:-1])


def test_windows_of_vectors_time_major():
    series = np.arange(14, dtype=np.float32).reshape(7, 2)
    inputs, targets = windows(series, 2, 3, batch_first=False)[0]
    assert inputs[:, 1].tolist() == series[3:6].tolist() and inputs.dtype == tr.float32
    assert targets[:, 1].tolist() == series[4:7].tolist()


def test_windows_do_not_copy_the_sequence():
    huge_sequence = np.broadcast_to(np.uint8(7), 10**15)
    assert windows(huge_sequence, 2, 2)[-2][0].tolist() == [[7, 7], [7, 7]]


def test_state_carried_over_windows_gives_the_outputs_of_one_long_pass(backend):
    layer, series = nn.GRU(1, 3, batch_first=True).to(backend), tr.randn(21, 1)
    outputs, state = [], None
    for inputs, _ in windows(series, 2, 4):
        output, state = layer(inputs, state)
        outputs.append(output)
    expected, _ = layer(series[:20].reshape(2, 10, 1))
    np.testing.assert_allclose(tr.cat(outputs, dim=1).numpy(), expected.numpy(), atol=1e-6)


def test_windows_require_one_step_per_batch_element():
    with pytest.raises(ValueError, match="at least 4 steps, not 3"):
        windows([1, 2, 3], 3, 1)
