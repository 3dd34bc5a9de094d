"""gated_cells with no explicit derivatives: each step uses complex-step differentiation."""

import numpy as np


def logistic(a):
    return 1 / (1 + np.exp(-a))


def project(rows, W, bias, H):
    """[gate, ..., B, H], for rows [..., B, K]."""
    blocks = np.einsum("...k,kgh->...gh", rows, W.reshape(len(W), -1, H)) + bias.reshape(-1, H)
    return np.moveaxis(blocks, -2, 0)


def lstm_update(a, c):
    c = logistic(a[1]) * c + logistic(a[0]) * np.tanh(a[2])
    return [np.tanh(c) * logistic(a[3]), c]


def gru_update(a, h):
    n = np.tanh(a[2] + a[5] * logistic(a[0] + a[3]))
    return [n + logistic(a[1] + a[4]) * (h - n)]


def compute_vjp(update, blocks, state, upstream):
    """The gradients of a pointwise update's blocks, side by side, and of its state."""
    values, grads = [*blocks, state], []
    for k in range(len(values)):
        *perturbed, last = (value + 1e-30j * (j == k) for j, value in enumerate(values))
        grads.append(sum(d * y.imag * 1e30 for d, y in zip(upstream, update(perturbed, last))))
    return np.concatenate(grads[:-1], axis=-1), grads[-1]


def get_lstm_blocks(x, h, W_x, W_h, b):
    return project(np.c_[x, h], np.r_[W_x, W_h], b, len(W_h))


def get_gru_blocks(x, h, W_x, W_h, b_x, b_h):
    return [*project(x, W_x, b_x, len(W_h)), *project(h, W_h, b_h, len(W_h))]


def lstm_step(x, h_prev, c_prev, W_x, W_h, b):
    return lstm_update(get_lstm_blocks(x, h_prev, W_x, W_h, b), c_prev)


def lstm_forward(xs, h0, c0, W_x, W_h, b):
    states = np.empty((2, len(xs), *h0.shape))
    for t in range(len(xs)):
        states[:, t] = lstm_step(xs[t], *(states[:, t - 1] if t else (h0, c0)), W_x, W_h, b)
    return list(states)


def lstm_step_backward(dh, dc, x, h_prev, c_prev, W_x, W_h, b):
    da, dc = compute_vjp(lstm_update, get_lstm_blocks(x, h_prev, W_x, W_h, b), c_prev, [dh, dc])
    dW_x, dW_h = (np.einsum("bk,bg->kg", rows, da) for rows in (x, h_prev))
    return [np.inner(da, W_x), np.inner(da, W_h), dc, dW_x, dW_h, sum(da)]


def gru_step(x, h_prev, W_x, W_h, b_x, b_h):
    return gru_update(get_gru_blocks(x, h_prev, W_x, W_h, b_x, b_h), h_prev)[0]


def gru_step_backward(dh, x, h_prev, W_x, W_h, b_x, b_h):
    da, direct_grad = compute_vjp(
        gru_update, get_gru_blocks(x, h_prev, W_x, W_h, b_x, b_h), h_prev, [dh]
    )
    du, dv = np.hsplit(da, 2)
    dW_x, dW_h = np.einsum("bk,bg->kg", x, du), np.einsum("bk,bg->kg", h_prev, dv)
    return [np.inner(du, W_x), np.inner(dv, W_h) + direct_grad, dW_x, dW_h, sum(du), sum(dv)]


def run_bptt(step, step_backward, dhs, xs, state, weights):
    """Forward on the way into the recursion, and backward on the way out."""
    if len(xs) == 0:
        return [xs, *(np.zeros(array.shape) for array in [*state, *weights])]
    next_state = np.reshape(step(xs[0], *state, *weights), np.shape(state))
    dxs, dh, *later_grads = run_bptt(step, step_backward, dhs[1:], xs[1:], next_state, weights)
    dx, *grads = step_backward(dh + dhs[0], *later_grads[: len(state) - 1], xs[0], *state, *weights)
    for k in range(1, len(weights) + 1):
        grads[-k] = grads[-k] + later_grads[-k]
    return [np.concatenate([dx[None], dxs]), *grads]


def lstm_backward(dhs, xs, h0, c0, W_x, W_h, b):
    return run_bptt(lstm_step, lstm_step_backward, dhs, xs, [h0, c0], [W_x, W_h, b])


def gru_backward(dhs, xs, h0, W_x, W_h, b_x, b_h):
    return run_bptt(gru_step, gru_step_backward, dhs, xs, [h0], [W_x, W_h, b_x, b_h])
