"""The checks for gated_cells. Run them with `pytest`."""

import numpy as np
from solution import (
    gru_backward,
    gru_step,
    gru_step_backward,
    lstm_backward,
    lstm_forward,
    lstm_step,
    lstm_step_backward,
    train,
)

import tinyrnn as tr
from tinyrnn import nn
from tinyrnn.teach import compare, generator, points

LSTM_GRADIENTS = ("dxs", "dh0", "dc0", "dW_x", "dW_h", "db")
GRU_GRADIENTS = ("dxs", "dh0", "dW_x", "dW_h", "db_x", "db_h")


def sample_uniform(*shapes):
    random = generator()
    return [random.uniform(-1, 1, shape) for shape in shapes]


def get_lstm_shapes(B, D, H):
    """The shapes of an LSTM's states and weights."""
    return (B, H), (B, H), (D, 4 * H), (H, 4 * H), 4 * H


def get_gru_shapes(B, D, H):
    """The shapes of a GRU's state and weights."""
    return (B, H), (D, 3 * H), (H, 3 * H), 3 * H, 3 * H


def check_lstm_step(B, D, H):
    compare(lstm_step, *sample_uniform((B, D), *get_lstm_shapes(B, D, H)), names=("h", "c"))


def check_lstm_forward(T, B, D, H):
    compare(lstm_forward, *sample_uniform((T, B, D), *get_lstm_shapes(B, D, H)), names=("hs", "cs"))


def check_lstm_step_backward(B, D, H):
    names = ("dx", "dh_prev", "dc_prev", "dW_x", "dW_h", "db")
    compare(
        lstm_step_backward,
        *sample_uniform((B, H), (B, H), (B, D), *get_lstm_shapes(B, D, H)),
        names=names,
    )


def check_lstm_backward(T, B, D, H):
    compare(
        lstm_backward,
        *sample_uniform((T, B, H), (T, B, D), *get_lstm_shapes(B, D, H)),
        names=LSTM_GRADIENTS,
    )


def check_gru_step(B, D, H):
    compare(gru_step, *sample_uniform((B, D), *get_gru_shapes(B, D, H)))


def check_gru_step_backward(B, D, H):
    names = ("dx", "dh_prev", "dW_x", "dW_h", "db_x", "db_h")
    compare(
        gru_step_backward, *sample_uniform((B, H), (B, D), *get_gru_shapes(B, D, H)), names=names
    )


def check_gru_backward(T, B, D, H):
    compare(
        gru_backward,
        *sample_uniform((T, B, H), (T, B, D), *get_gru_shapes(B, D, H)),
        names=GRU_GRADIENTS,
    )


def compute_engine_gradients(layer_type, dhs, xs, states, W_x, W_h, b_x, b_h):
    """The gradient of each argument after dhs, from a layer that keeps its matrices transposed."""
    layer = layer_type(len(W_x), len(W_h)).double()
    layer.load_state_dict(
        {"weight_ih_l0": W_x.T, "weight_hh_l0": W_h.T, "bias_ih_l0": b_x, "bias_hh_l0": b_h}
    )
    leaves = [tr.tensor(array, requires_grad=True) for array in (xs, *states)]
    state = tuple(leaf.unsqueeze(0) for leaf in leaves[1:])
    hs, _ = layer(leaves[0], state if layer_type is nn.LSTM else state[0])
    hs.backward(tr.tensor(dhs))
    weights = layer.weight_ih_l0, layer.weight_hh_l0, layer.bias_ih_l0, layer.bias_hh_l0
    return [leaf.grad.numpy() for leaf in leaves] + [weight.grad.numpy().T for weight in weights]


def assert_close(actual, expected, names):
    assert len(actual) == len(names), f"Return {', '.join(names)}."
    for name, actual_gradient, expected_gradient in zip(names, actual, expected):
        atol = 1e-6 * abs(expected_gradient).max()
        has_shape = np.shape(actual_gradient) == expected_gradient.shape
        if not (has_shape and np.allclose(actual_gradient, expected_gradient, atol=atol)):
            raise AssertionError(f"{name} differs from the engine's. Start with the checks above.")


@points(2)
def test_lstm_step():
    """lstm_step"""
    check_lstm_step(B=2, D=3, H=5)


@points(2)
def test_lstm_forward():
    """lstm_forward"""
    check_lstm_forward(T=6, B=2, D=3, H=5)


@points(3)
def test_lstm_step_backward():
    """lstm_step_backward"""
    check_lstm_step_backward(B=2, D=3, H=5)


@points(1)
def test_lstm_step_backward_square():
    """lstm_step_backward, with a square W_x"""
    check_lstm_step_backward(B=8, D=8, H=2)


@points(2)
def test_lstm_backward():
    """lstm_backward"""
    check_lstm_backward(T=6, B=2, D=3, H=5)


@points(1)
def test_lstm_backward_against_the_engine():
    """lstm_backward agrees with tinyrnn's LSTM"""
    dhs, xs, h0, c0, W_x, W_h, b = sample_uniform((7, 2, 5), (7, 2, 3), *get_lstm_shapes(2, 3, 5))
    expected = compute_engine_gradients(nn.LSTM, dhs, xs, (h0, c0), W_x, W_h, b, 0 * b)
    assert_close(lstm_backward(dhs, xs, h0, c0, W_x, W_h, b), expected, LSTM_GRADIENTS)


@points(2)
def test_gru_step():
    """gru_step"""
    check_gru_step(B=2, D=4, H=5)


@points(3)
def test_gru_step_backward():
    """gru_step_backward"""
    check_gru_step_backward(B=2, D=4, H=5)


@points(1)
def test_gru_step_backward_square():
    """gru_step_backward, with a square W_x"""
    check_gru_step_backward(B=6, D=6, H=2)


@points(2)
def test_gru_backward():
    """gru_backward"""
    check_gru_backward(T=6, B=2, D=4, H=5)


@points(1)
def test_gru_backward_against_the_engine():
    """gru_backward agrees with tinyrnn's GRU"""
    dhs, xs, h0, *weights = sample_uniform((7, 2, 5), (7, 2, 4), *get_gru_shapes(2, 4, 5))
    expected = compute_engine_gradients(nn.GRU, dhs, xs, (h0,), *weights)
    assert_close(gru_backward(dhs, xs, h0, *weights), expected, GRU_GRADIENTS)


### BEGIN HIDDEN TESTS
@points(1)
def test_lstm_step_other_sizes():
    """lstm_step, with a square W_x, one row and one unit"""
    check_lstm_step(B=8, D=8, H=2)
    check_lstm_step(B=1, D=2, H=3)
    check_lstm_step(B=3, D=2, H=1)


@points(1)
def test_lstm_forward_other_sizes():
    """lstm_forward, with equal sizes and one step"""
    check_lstm_forward(T=3, B=3, D=3, H=3)
    check_lstm_forward(T=1, B=5, D=2, H=3)


@points(1)
def test_lstm_backward_other_sizes():
    """lstm_backward, with equal sizes, one step and one row"""
    check_lstm_backward(T=3, B=3, D=3, H=3)
    check_lstm_backward(T=1, B=5, D=2, H=3)
    check_lstm_backward(T=15, B=1, D=3, H=2)


@points(1)
def test_gru_step_other_sizes():
    """gru_step, with a square W_x, one row and one unit"""
    check_gru_step(B=6, D=6, H=2)
    check_gru_step(B=1, D=2, H=4)
    check_gru_step(B=4, D=2, H=1)


@points(1)
def test_gru_backward_other_sizes():
    """gru_backward, with equal sizes, one step and one row"""
    check_gru_backward(T=3, B=3, D=3, H=3)
    check_gru_backward(T=1, B=5, D=2, H=4)
    check_gru_backward(T=15, B=1, D=4, H=2)


### END HIDDEN TESTS


@points(0, seconds=30)
def test_train():
    """Your cells learn the adding problem"""
    for cell in ("lstm", "gru"):
        error = np.mean(train(cell)[-20:])
        assert error < 0.05, f"The {cell} ends with a mean squared error of {error:.3f}."
