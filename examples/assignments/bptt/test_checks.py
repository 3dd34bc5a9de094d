"""The checks for bptt. Run them with `pytest`."""

import numpy as np
from solution import (
    cross_entropy,
    output_backward,
    rnn_backward,
    rnn_forward,
    step_backward,
    step_forward,
    train,
)

import tinyrnn as tr
from tinyrnn import nn
from tinyrnn.teach import compare, generator, points

OUTPUT_GRADIENTS = ("dhs", "dW_hy", "db_y")
STEP_GRADIENTS = ("dx", "dh_prev", "dW_xh", "dW_hh", "db")
GRADIENTS = ("dxs", "dh0", "dW_xh", "dW_hh", "db")


def sample_uniform(*shapes):
    """An array of each shape, with values that a state could have."""
    random = generator()
    return [random.uniform(-0.9, 0.9, shape) for shape in shapes]


def check_step_forward(B, D, H):
    compare(step_forward, *sample_uniform((B, D), (B, H), (D, H), (H, H), H))


def check_rnn_forward(T, B, D, H):
    compare(rnn_forward, *sample_uniform((T, B, D), (B, H), (D, H), (H, H), H))


def check_cross_entropy(T, B, V, scale=2):
    random = generator()
    logits, targets = random.normal(0, scale, (T, B, V)), random.integers(V, size=(T, B))
    compare(cross_entropy, logits, targets, names=("loss", "dlogits"))


def check_output_backward(T, B, H, V):
    compare(output_backward, *sample_uniform((T, B, V), (T, B, H), (H, V)), names=OUTPUT_GRADIENTS)


def check_step_backward(B, D, H):
    arguments = sample_uniform((B, H), (B, D), (B, H), (B, H), (D, H), (H, H))
    compare(step_backward, *arguments, names=STEP_GRADIENTS)


def check_rnn_backward(T, B, D, H):
    arguments = sample_uniform((T, B, H), (T, B, D), (B, H), (T, B, H), (D, H), (H, H))
    compare(rnn_backward, *arguments, names=GRADIENTS)


def run_engine(xs, h0, W_xh, W_hh, b):
    """The states from tinyrnn's RNN, which keeps its matrices transposed and has two biases."""
    layer = nn.RNN(*W_xh.shape).double()
    layer.load_state_dict(
        {"weight_ih_l0": W_xh.T, "weight_hh_l0": W_hh.T, "bias_ih_l0": b, "bias_hh_l0": 0 * b}
    )
    xs, h0 = tr.tensor(xs, requires_grad=True), tr.tensor(h0, requires_grad=True)
    return layer(xs, h0.unsqueeze(0))[0], layer, xs, h0


def assert_close(actual, expected, source):
    assert len(actual) == len(expected), f"Return {', '.join(GRADIENTS)}."
    for name, actual_gradient, expected_gradient in zip(GRADIENTS, actual, expected):
        atol = 1e-6 * abs(expected_gradient).max()
        has_shape = np.shape(actual_gradient) == expected_gradient.shape
        if not (has_shape and np.allclose(actual_gradient, expected_gradient, atol=atol)):
            raise AssertionError(f"{name} differs from {source}. Start with the checks above.")


@points(1)
def test_step_forward():
    """step_forward"""
    check_step_forward(B=2, D=3, H=4)


@points(1)
def test_step_forward_square():
    """step_forward, with all sizes equal"""
    check_step_forward(B=3, D=3, H=3)


@points(2)
def test_rnn_forward():
    """rnn_forward"""
    check_rnn_forward(T=5, B=2, D=3, H=4)


@points(2)
def test_cross_entropy():
    """cross_entropy"""
    check_cross_entropy(T=5, B=2, V=6)


@points(1)
def test_output_backward():
    """output_backward"""
    check_output_backward(T=5, B=2, H=4, V=6)


@points(1)
def test_output_backward_square():
    """output_backward, with all sizes equal"""
    check_output_backward(T=3, B=3, H=3, V=3)


@points(2)
def test_step_backward():
    """step_backward"""
    check_step_backward(B=2, D=3, H=4)


@points(1)
def test_step_backward_square():
    """step_backward, with all sizes equal"""
    check_step_backward(B=3, D=3, H=3)


@points(2)
def test_rnn_backward():
    """rnn_backward"""
    check_rnn_backward(T=5, B=2, D=3, H=4)


@points(1)
def test_rnn_backward_against_the_engine():
    """rnn_backward agrees with tinyrnn's engine"""
    dhs, xs, h0, W_xh, W_hh, b = sample_uniform((6, 2, 4), (6, 2, 3), (2, 4), (3, 4), (4, 4), 4)
    hs, layer, xs_leaf, h0_leaf = run_engine(xs, h0, W_xh, W_hh, b)
    hs.backward(tr.tensor(dhs))
    expected = [xs_leaf.grad, h0_leaf.grad, layer.weight_ih_l0.grad.T, layer.weight_hh_l0.grad.T]
    expected = [grad.numpy() for grad in [*expected, layer.bias_ih_l0.grad]]
    actual = rnn_backward(dhs, xs, h0, hs.detach().numpy(), W_xh, W_hh)
    assert_close(actual, expected, "the engine's gradient")


@points(1)
def test_rnn_backward_against_finite_differences():
    """rnn_backward agrees with finite differences"""
    dhs, *inputs = sample_uniform((5, 2, 4), (5, 2, 3), (2, 4), (3, 4), (4, 4), 4)
    xs, h0, W_xh, W_hh, _ = inputs

    def compute_states():
        return run_engine(*inputs)[0].detach().numpy()

    actual = rnn_backward(dhs, xs, h0, compute_states(), W_xh, W_hh)
    derivatives = [np.zeros_like(array) for array in inputs]
    for array, derivative in zip(inputs, derivatives):
        for index, value in np.ndenumerate(array):
            for epsilon in (1e-6, -1e-6):
                array[index] = value + epsilon
                derivative[index] += (compute_states() * dhs).sum() / (2 * epsilon)
            array[index] = value
    assert_close(actual, derivatives, "the finite difference")


### BEGIN HIDDEN TESTS
@points(1)
def test_rnn_forward_other_sizes():
    """rnn_forward, with equal sizes, one step and one row"""
    check_rnn_forward(T=4, B=4, D=4, H=4)
    check_rnn_forward(T=1, B=3, D=5, H=2)
    check_rnn_forward(T=9, B=1, D=2, H=3)


@points(1)
def test_cross_entropy_large_logits():
    """cross_entropy, with large logits and other sizes"""
    check_cross_entropy(T=4, B=4, V=4)
    check_cross_entropy(T=1, B=1, V=3)
    check_cross_entropy(T=3, B=7, V=5, scale=2000)


@points(1)
def test_step_backward_other_sizes():
    """step_backward, with one row and one unit"""
    check_step_backward(B=1, D=5, H=3)
    check_step_backward(B=4, D=2, H=1)


@points(2)
def test_rnn_backward_other_sizes():
    """rnn_backward, with equal sizes, one step and one row"""
    check_rnn_backward(T=4, B=4, D=4, H=4)
    check_rnn_backward(T=1, B=3, D=5, H=2)
    check_rnn_backward(T=12, B=1, D=2, H=3)


### END HIDDEN TESTS


@points(0, seconds=30)
def test_train():
    """Your functions memorize a line"""
    text = "Now is the winter of our discontent"
    losses, generated_text = train(text)
    assert losses[-1] < 0.1, f"The loss went from {losses[0]:.2f} to {losses[-1]:.2f}."
    assert generated_text == text
