"""In-place operations, item assignment and views."""

import contextlib
import operator
import tracemalloc

import numpy as np
import pytest
from support import assert_close, make_leaf

import tinyrnn as tr
from tinyrnn import nn, optim


def test_writes_under_no_grad_reach_the_same_tensor(backend):
    p = alias = make_leaf([1.0, 2.0, 3.0], backend)
    original_array = p.numpy()
    with tr.no_grad():
        p -= 1
        p *= np.float64(2)
        p[:1] = 7
        p[1:] += tr.ones(2)
        p[[2]] /= 5
        p[p > 5] = np.array(6.0)
        slice_view = p[1:]
        slice_view *= 2
    assert p is alias
    assert (p.tolist(), p.dtype, p.backend, p.requires_grad) == (
        [6, 6, 2],
        "float32",
        backend,
        True,
    )
    assert original_array.tolist() == [1, 2, 3]


@pytest.mark.parametrize("on_host", [False, True])
def test_writes_at_an_index_computed_on_the_backend(backend, on_host):
    x = tr.zeros(3, backend="numpy" if on_host else backend)
    scores = tr.tensor([1, 5, 2], backend=backend)
    x[scores.argmax()] += 1
    x[scores > 1] += 2
    x[scores.argmax() - 1] = 7
    assert x.tolist() == [7, 3, 2]


def test_a_write_keeps_the_shape_and_the_dtype(backend):
    x, n = tr.zeros(2, backend=backend), tr.arange(2, backend=backend)
    with pytest.raises(ValueError, match=r"\(3, 2\)"):
        x += tr.ones(3, 2)
    with pytest.raises(TypeError, match="floats"):
        n /= 2
    with pytest.raises(ValueError):
        x[:] = [1, 2, 3]
    assert (x.tolist(), n.tolist()) == ([0, 0], [0, 1])


def test_setting_a_gradient(backend):
    p = make_leaf([1.0, 2.0], backend)
    p.grad = tr.ones(2)
    p.grad *= 3
    p.sum().backward()
    assert (p.grad.tolist(), p.grad.backend) == ([4, 4], backend)
    with pytest.raises(ValueError, match=r"\(1,\).*\(2,\)"):
        p.grad = tr.ones(1)
    p.grad = None
    assert p.grad is None


def test_a_parameter_is_written_only_under_no_grad(backend):
    p = make_leaf([1.0, 2.0], backend)
    for target in (p, p[:], p.T):
        for write in (operator.isub, lambda x, value: operator.setitem(x, 0, value)):
            with pytest.raises(RuntimeError, match="no_grad"):
                write(target, 1)
    assert p.tolist() == [1, 2]


def test_an_inplace_operation_is_recorded_on_the_same_tensor(backend):
    x = make_leaf([1.0, 2.0], backend)
    y = alias = x * 2
    square = y * y
    y *= x
    y.retain_grad()
    y += 1
    total = zero = tr.zeros(2)
    total += y
    assert (alias is y, zero is total, total.tolist()) == (True, True, [3, 9])
    (total + square).sum().backward()
    assert (x.grad.tolist(), y.grad.tolist()) == ([12, 24], [1, 1])


@pytest.mark.parametrize("context", [contextlib.nullcontext, tr.detect_anomaly])
def test_a_recurrence_through_item_assignment(backend, context):
    def compute(x, w):
        output = tr.zeros(5, 2, dtype=tr.float64)
        output[0] = x
        for t in range(1, 5):
            output[t] = tr.tanh(output[t - 1] * w)
            output[t][0] += x[1]
        return output

    x, w = (make_leaf(values, backend, tr.float64) for values in ([0.3, -0.5], [0.9, 1.2]))
    with context():
        assert tr.gradcheck(compute, [x, w])


def test_item_assignment_copies_the_array_only_once(monkeypatch):
    """Forward and backward, so filling T rows takes time and memory linear in T."""
    x, output = make_leaf(np.ones(500), "numpy"), tr.zeros(400, 500)
    tracemalloc.start()
    for t in range(len(output)):
        output[t] = output[t - 1] * 0.5 + x
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 10 * 400 * 500 * 4

    copied_sizes, array = [], np.array
    monkeypatch.setattr(
        np, "array", lambda a, *r, **o: copied_sizes.append(np.size(a)) or array(a, *r, **o)
    )
    output.sum().backward()
    assert sum(copied_sizes) < 4 * 400 * 500
    assert_close(x.grad, np.full(500, 2 * 400 - 2))


def test_a_retained_gradient_is_not_erased(backend):
    x, output = make_leaf([1.0, 2.0], backend), tr.zeros(2)
    output[0] = x[0]
    output[1] = x[1]
    output.retain_grad()
    steps = list(tr.backward_steps(output[0] + output[1] * 3))
    assert (output.grad.tolist(), x.grad.tolist()) == ([1, 3], [1, 3])
    assert [step.grad.tolist() for step in steps if step.name == "assign"] == [[1, 3], [1, 0]]


VIEWS = [
    lambda x: x[0],
    lambda x: x[..., ::2],
    lambda x: x[None, 1:],
    lambda x: x.T,
    lambda x: x.reshape(-1),
    lambda x: x.reshape(1, *x.shape),
    lambda x: x[[0]],
]


@pytest.mark.parametrize("seed", range(40))
def test_views_alias_as_numpys_do(backend, seed):
    rng = np.random.default_rng(seed)
    arrays = [np.arange(24.0).reshape(2, 3, 4)]
    tensors = [tr.tensor(arrays[0], backend=backend)]
    for _ in range(25):
        index, action, view = rng.integers([len(arrays), 4, len(VIEWS)])
        array, tensor = arrays[index], tensors[index]
        if not array.ndim or not array.size:
            continue
        if action == 0:
            array += 1
            tensor += 1
        elif action == 1:
            array[-1] = tensor[-1] = float(rng.integers(100))
        elif np.ndim(VIEWS[view](array)):
            arrays.append(VIEWS[view](array))
            tensors.append(VIEWS[view](tensor))
        index = rng.integers(len(arrays))
        assert tensors[index].tolist() == arrays[index].tolist()
    assert [tensor.tolist() for tensor in tensors] == [array.tolist() for array in arrays]


def test_gradients_pass_through_writes_to_views(backend):
    def compute(x, w):
        y = x * 1
        row, column = y[0], y.T[1]
        squared_row = row * row
        column *= w
        y.reshape(-1)[0] = w.sum()
        row += column
        return y, row * squared_row, column

    x, w = (
        make_leaf([[1.0, 2.0], [3.0, 4.0]], backend, tr.float64),
        make_leaf([0.5, 2.0], backend, tr.float64),
    )
    assert compute(x, w)[0].tolist() == [[3.5, 9], [3, 8]]
    assert tr.gradcheck(compute, [x, w])


def test_a_view_of_a_parameter_reflects_its_updates(backend):
    layer = nn.Linear(2, 1).to(backend)
    transposed, data = layer.weight.T, layer.weight.data
    for _ in range(2):
        layer.zero_grad()
        transposed.sum().backward()
        optim.SGD(layer.parameters(), lr=1).step()
        assert transposed.T.tolist() == data.tolist() == layer.weight.tolist()
    layer.weight.data[0, 1] = 7
    layer.weight.data *= 2
    assert (transposed[1].item(), layer.weight.is_leaf, data.requires_grad) == (14, True, False)


def test_a_view_stays_linked_after_a_write_to_its_data(backend):
    x = tr.zeros(2, 2, backend=backend)
    row = x[0]
    row.data += 1
    x *= 3
    assert row.tolist() == [3, 3]


def test_detach_is_a_snapshot(backend):
    p = make_leaf([1.0, 2.0], backend)
    snapshot = p.detach()
    with pytest.raises(RuntimeError, match="snapshot"):
        snapshot[0] = 9
    state = p * 1
    detached_state = state.detach()
    detached_state[0] = 0
    p.data[1] = 5
    assert (detached_state.tolist(), state.tolist(), snapshot.tolist()) == ([0, 2], [1, 2], [1, 2])


def test_a_write_changes_no_recorded_value(backend):
    w, x = make_leaf([1, 1], backend), tr.zeros(2, backend=backend)
    x[0] = 9
    loss = (w * x).sum() + (w[0] * x[0])
    x[0] = 5
    loss.backward()
    assert w.grad.tolist() == [18, 0]


def test_a_write_to_an_embeddings_output_reaches_the_layer(backend):
    embedding, layer = nn.Embedding(2, 3).to(backend), nn.GRU(3, 4).to(backend)
    x = embedding(np.zeros((9, 2), int))
    x.data[0] = 5
    assert_close(layer(x)[0], layer(x * 1)[0])
