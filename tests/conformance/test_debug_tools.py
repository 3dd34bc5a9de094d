"""Stepping through backward, gradcheck's diagnoses, and anomaly detection."""

import numpy as np
import pytest
from support import assert_close, make_leaf

import tinyrnn as tr
from tinyrnn import nn


def test_steps_are_the_real_backward_pass(backend):
    calls = []

    @tr.operation
    def double(xp, x):
        return 2 * x

    double.derivative(lambda xp, grad, y, x: calls.append(1) or 2 * grad)
    x, b = make_leaf([[1, 2], [3, 4]], backend), make_leaf([10, 20], backend)
    steps = tr.backward_steps((double(x)[[1, 1]] * b).sum())
    reduce_sum, multiply, index = next(steps), next(steps), next(steps)
    assert (reduce_sum.name, multiply.name, index.name) == ("sum", "multiply", "index")
    assert not calls and x.grad is None
    assert multiply.inputs[1] is b and multiply.grads[1].tolist() == [12, 16]
    assert index.grad.tolist() == [[10, 20]] * 2 and index.grads[0].tolist() == [[0, 0], [20, 40]]
    assert "primitives.py" in str(multiply) and "[12., 16.]  (a leaf)" in str(multiply)
    assert [step.rule for step in steps] == [double.backward] and calls == [1]
    assert x.grad.tolist() == [[0, 0], [40, 80]]


def test_a_fused_layer_is_one_step(backend):
    layer = nn.LSTM(2, 3).to(backend)
    _, step = tr.backward_steps(layer(tr.randn(4, 1, 2))[0].sum())
    assert step.name == "LSTMCell" and step.grad[1:] == (None, None) and "output 2" in str(step)
    assert_close(step.grads[2], layer.weight_hh_l0.grad)


def overwrite_backward(xp, grad, y, x):
    out = xp.zeros(x.shape, x.dtype)
    out[[0, 2, 2]] = grad
    return out


def matmul(xp, a, b):
    return xp.matmul(a, b)


MISTAKES = [
    ("input 1 is the correct one transposed", matmul, [(2, 3), (3, 3)],
     lambda xp, g, y, a, b: (xp.matmul(g, b.T), xp.matmul(g.T, a))),
    ("input 1 is the correct one transposed", matmul, [(2, 3), (3, 4)],
     lambda xp, g, y, a, b: (xp.matmul(g, b.T), xp.matmul(g.T, a))),
    ("only with input 1 transposed", matmul, [(2, 3), (3, 3)],
     lambda xp, g, y, a, b: (xp.matmul(g, b), xp.matmul(a.T, g))),
    ("input 0 is the correct one negated", lambda xp, x: xp.cos(x), [(3,)],
     lambda xp, g, y, x: g * xp.sin(x)),
    ("scaled by 0.5", lambda xp, x: x * x, [(3,)], lambda xp, g, y, x: g * x),
    ("scaled by 0.5", lambda xp, x: x * x, [()], lambda xp, g, y, x: g * x),
    ("input 1 is not summed over a broadcast", lambda xp, a, b: a + b, [(4, 3), (3,)],
     lambda xp, g, y, a, b: (g, g[0])),
    ("input 1 is not summed over a broadcast", lambda xp, a, b: a * b, [(4, 3), (4, 1)],
     lambda xp, g, y, a, b: (g * b, (g * a).mean(axis=1, keepdims=True))),
    ("overwritten instead of added", lambda xp, x: x[[0, 2, 2]], [(3, 2)], overwrite_backward),
    ("all zeros", lambda xp, x: x * x, [(3,)], lambda xp, g, y, x: None),
    ("none of the common ways", lambda xp, x: xp.sin(x), [(3,)], lambda xp, g, y, x: g * y),
]  # fmt: skip


@pytest.mark.parametrize(("message", "forward", "shapes", "backward"), MISTAKES)
def test_gradcheck_diagnoses_a_nested_operation(backend, message, forward, shapes, backward):
    op = tr.operation(forward)
    op.derivative(backward)
    inputs = [make_leaf(tr.randn(shape), backend, tr.float64) for shape in shapes]
    with pytest.raises(
        AssertionError, match=f"The backward function of .*test_debug_tools.py.*{message}"
    ):
        tr.gradcheck(lambda *xs: tr.tanh(op(*(x * 0.5 for x in xs))).sum(), inputs)


def test_gradcheck_names_the_input_the_element_and_a_detach(backend):
    a, b = make_leaf([1, 1, 1], backend, tr.float64), make_leaf([0.1, 5, 0.2], backend, tr.float64)
    with pytest.raises(AssertionError, match=r"input 1 .* \(1,\).*scaled by 0.5.*detach"):
        tr.gradcheck(lambda a, b: (a + b * b.detach()).sum(), [a, b])


class SqrtCell(nn.Cell):
    def update(self, x, h, state):
        return (tr.sqrt(x[0]),)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (-1, r"forward: sqrt returned NaN at \(1, 0\)"),
        (0, "backward: the backward function of sqrt returned, for input 0, inf"),
    ],
)
def test_anomaly_names_the_operation_the_step_and_the_line(backend, value, message):
    layer, x = nn.Recurrent(SqrtCell, 1, 1, bias=False).to(backend), np.ones((5, 2, 1))
    layer.load_state_dict({"weight_ih_l0": [[1]], "weight_hh_l0": [[0]]})
    x[3, 1] = value
    location_pattern = (
        r".*time step 3 of SqrtCell \(layer 0\).*test_debug_tools.py, line \d+: return \(tr.sqrt"
    )
    with pytest.raises(FloatingPointError, match=message + location_pattern), tr.detect_anomaly():
        layer(x)[0].sum().backward()
    assert layer.weight_ih_l0.grad is None


def test_anomaly_reports_a_nan_input_and_allows_a_mask(backend):
    x = make_leaf([1, 2], backend)
    with tr.detect_anomaly():
        nn.functional.softmax(tr.where(x > 1, x, -np.inf), 0)[1].backward()
        with pytest.raises(FloatingPointError, match=r"add returned NaN .*input 1 already had"):
            x + np.array([0, np.nan])
        with pytest.raises(FloatingPointError, match="exp returned inf"):
            tr.exp(x * 100)
    assert x.grad.tolist() == [0, 0]


def test_a_backward_function_that_returns_a_python_scalar_is_reported(backend):
    @tr.operation
    def shift(xp, x):
        return x + 1

    shift.derivative(lambda xp, grad, y, x: 1)
    x = tr.tensor([1, 2], tr.float64, requires_grad=True, backend=backend)
    with pytest.raises(ValueError, match="an array or None, not int"):
        shift(x).sum().backward()
    with pytest.raises(AssertionError, match=r"not int\. The backward function of shift"):
        tr.gradcheck(shift, [x])
