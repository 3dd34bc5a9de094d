"""Long sums, small integer dtypes, and values at the limits of a dtype."""

import numpy as np
import pytest
from support import assert_close, make_leaf

import tinyrnn as tr
from tinyrnn import nn
from tinyrnn.nn import functional as F


def test_long_float32_sums_are_accurate(backend):
    count = 1_000_000
    x = tr.tensor(np.full((count, 2), 20.7, np.float32), backend=backend)
    assert_close(x.mean(0), [20.7, 20.7], 1e-6)
    assert_close(F.layer_norm(x.T, count)[:, 0], [0, 0], 1e-3)
    ramp = x * tr.tensor(np.arange(count)[:, None] % 2 / 50, tr.float32)
    assert_close(F.softmax(ramp, 0).sum(0), [1, 1], 1e-5)
    bias, layer = make_leaf([0.0, 0.0], backend), nn.Linear(2, 2).to(backend)
    (layer(x) + bias).backward(x)
    for grad in (bias.grad, layer.bias.grad):
        assert_close(grad / count, [20.7, 20.7], 1e-6)


def test_item_assignment_changes_no_other_element(backend):
    a = tr.tensor([1700000001, 0], backend=backend)
    a[1] = tr.tensor(2.0)
    assert (a.tolist(), a.dtype) == ([1700000001, 2], tr.int64)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "bool"])
def test_small_integer_dtypes_do_not_overflow(backend, dtype):
    targets = tr.tensor(np.array([0, 1, 1], dtype), backend=backend)
    loss = F.binary_cross_entropy_with_logits(tr.zeros(3), targets)
    assert_close(loss, np.log(2))
    assert (targets.sum() - 5).item() == -3
    assert F.mse_loss(targets[:1], tr.tensor(np.array([100], "uint8"))).item() == 10_000


def test_infinite_logits(backend):
    logits = make_leaf([-np.inf, np.inf, 0], backend)
    loss = F.binary_cross_entropy_with_logits(logits, [0, 1, 1], reduction="sum")
    loss.backward()
    assert_close(loss, np.log(2))
    assert logits.grad.tolist() == [0, 0, -0.5]
    assert F.binary_cross_entropy_with_logits(logits[:2], [1, 0]).item() == np.inf


@pytest.mark.parametrize("dtype", [tr.float32, tr.float64])
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sqrt"])
def test_compiled_functions_over_the_full_range(backend, name, dtype):
    class Apply(nn.Cell):
        def update(self, x, h, state):
            return (getattr(tr, name)(state[0]),)

    limits = np.finfo(dtype)
    positive = [limits.tiny, 1e-20, 0.5, 1, 3, 1e29, 1e31, *(limits.max / np.linspace(1, 5, 9))]
    exponents = np.log([limits.tiny, limits.max]) + np.outer([0.01, 0.2, 0.4, 1], [1, -1])
    values = np.array(exponents.ravel() if name == "exp" else positive, dtype)
    layer = nn.Recurrent(Apply, 1, len(values)).to(backend)
    layer = layer.double() if dtype == tr.float64 else layer
    output, _ = layer(np.zeros((1, 1, 1)), tr.tensor(values[None, None]))
    np.testing.assert_allclose(output.numpy()[0, 0], getattr(np, name)(values), 8 * limits.eps)
