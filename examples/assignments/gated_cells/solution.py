"""The LSTM and the GRU, forward and backward. README.md has the formulas and the shapes."""

import numpy as np


def sigmoid(a):
    """Given: 1 / (1 + exp(-a)), in a form that can't overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * a)


def lstm_step(x, h_prev, c_prev, W_x, W_h, b):
    """One step of an LSTM, with the gates in the order i, f, g, o. Returns (h, c)."""
    ### BEGIN SOLUTION
    a_i, a_f, a_g, a_o = np.split(x @ W_x + h_prev @ W_h + b, 4, axis=1)
    i, f, g, o = sigmoid(a_i), sigmoid(a_f), np.tanh(a_g), sigmoid(a_o)
    c = f * c_prev + i * g
    return o * np.tanh(c), c
    ### END SOLUTION


def lstm_forward(xs, h0, c0, W_x, W_h, b):
    """Run over xs [T, B, D] from h0 and c0. Returns (hs, cs), the states after each step."""
    ### BEGIN SOLUTION
    h, c = h0, c0
    hs, cs = [], []
    for x in xs:
        h, c = lstm_step(x, h, c, W_x, W_h, b)
        hs.append(h)
        cs.append(c)
    return np.stack(hs), np.stack(cs)
    ### END SOLUTION


def lstm_step_backward(dh, dc, x, h_prev, c_prev, W_x, W_h, b):
    """Backpropagate through one step, given the upstream gradients of its results h and c.

    Returns (dx, dh_prev, dc_prev, dW_x, dW_h, db).
    """
    ### BEGIN SOLUTION
    a_i, a_f, a_g, a_o = np.split(x @ W_x + h_prev @ W_h + b, 4, axis=1)
    i, f, g, o = sigmoid(a_i), sigmoid(a_f), np.tanh(a_g), sigmoid(a_o)
    tanh_c = np.tanh(f * c_prev + i * g)
    dc_total = dc + dh * o * (1 - tanh_c**2)
    da_i = dc_total * g * i * (1 - i)
    da_f = dc_total * c_prev * f * (1 - f)
    da_g = dc_total * i * (1 - g**2)
    da_o = dh * tanh_c * o * (1 - o)
    da = np.hstack([da_i, da_f, da_g, da_o])
    return da @ W_x.T, da @ W_h.T, dc_total * f, x.T @ da, h_prev.T @ da, da.sum(axis=0)
    ### END SOLUTION


def lstm_backward(dhs, xs, h0, c0, W_x, W_h, b):
    """Run forward, then back. dhs[t] is the gradient from the output at step t alone.

    Returns (dxs, dh0, dc0, dW_x, dW_h, db).
    """
    ### BEGIN SOLUTION
    hs, cs = lstm_forward(xs, h0, c0, W_x, W_h, b)
    dxs, dh, dc = np.zeros_like(xs), np.zeros_like(h0), np.zeros_like(c0)
    totals = [np.zeros_like(weight) for weight in (W_x, W_h, b)]
    for t in reversed(range(len(xs))):
        previous_state = (hs[t - 1], cs[t - 1]) if t > 0 else (h0, c0)
        dxs[t], dh, dc, *grads = lstm_step_backward(
            dhs[t] + dh, dc, xs[t], *previous_state, W_x, W_h, b
        )
        totals = [total + contribution for total, contribution in zip(totals, grads)]
    return dxs, dh, dc, *totals
    ### END SOLUTION


def gru_step(x, h_prev, W_x, W_h, b_x, b_h):
    """One step of a GRU, with the gates in the order r, z, n. Returns h."""
    ### BEGIN SOLUTION
    u_r, u_z, u_n = np.split(x @ W_x + b_x, 3, axis=1)
    v_r, v_z, v_n = np.split(h_prev @ W_h + b_h, 3, axis=1)
    r, z = sigmoid(u_r + v_r), sigmoid(u_z + v_z)
    n = np.tanh(u_n + r * v_n)
    return (1 - z) * n + z * h_prev
    ### END SOLUTION


def gru_forward(xs, h0, W_x, W_h, b_x, b_h):
    """Given: run your gru_step over xs [T, B, D]. Returns hs, the state after each step."""
    hs = [h0]
    for x in xs:
        hs.append(gru_step(x, hs[-1], W_x, W_h, b_x, b_h))
    return np.stack(hs[1:])


def gru_step_backward(dh, x, h_prev, W_x, W_h, b_x, b_h):
    """Backpropagate through one step, given dh = ∂L/∂h.

    Returns (dx, dh_prev, dW_x, dW_h, db_x, db_h).
    """
    ### BEGIN SOLUTION
    u_r, u_z, u_n = np.split(x @ W_x + b_x, 3, axis=1)
    v_r, v_z, v_n = np.split(h_prev @ W_h + b_h, 3, axis=1)
    r, z = sigmoid(u_r + v_r), sigmoid(u_z + v_z)
    n = np.tanh(u_n + r * v_n)
    du_n = dh * (1 - z) * (1 - n**2)
    du_z = dh * (h_prev - n) * z * (1 - z)
    du_r = du_n * v_n * r * (1 - r)
    du, dv = np.hstack([du_r, du_z, du_n]), np.hstack([du_r, du_z, du_n * r])
    dh_prev = dh * z + dv @ W_h.T
    return du @ W_x.T, dh_prev, x.T @ du, h_prev.T @ dv, du.sum(axis=0), dv.sum(axis=0)
    ### END SOLUTION


def gru_backward(dhs, xs, h0, W_x, W_h, b_x, b_h):
    """Run forward, then back. dhs[t] is the gradient from the output at step t alone.

    Returns (dxs, dh0, dW_x, dW_h, db_x, db_h).
    """
    ### BEGIN SOLUTION
    weights = W_x, W_h, b_x, b_h
    hs = gru_forward(xs, h0, *weights)
    dxs, dh = np.zeros_like(xs), np.zeros_like(h0)
    totals = [np.zeros_like(weight) for weight in weights]
    for t in reversed(range(len(xs))):
        h_prev = hs[t - 1] if t > 0 else h0
        dxs[t], dh, *grads = gru_step_backward(dhs[t] + dh, xs[t], h_prev, *weights)
        totals = [total + contribution for total, contribution in zip(totals, grads)]
    return dxs, dh, *totals
    ### END SOLUTION


# The rest is given. It trains both cells on the adding problem with your functions.


def adding_problem(random, T, B):
    """Sequences of numbers, two of them marked: xs [T, B, 2], and the sum of the two [B]."""
    numbers, marks = random.uniform(-1, 1, (T, B)), np.zeros((T, B))
    marks[random.integers(T // 2, size=B), np.arange(B)] = 1
    marks[random.integers(T // 2, T, size=B), np.arange(B)] = 1
    return np.stack([numbers, marks], axis=2), (numbers * marks).sum(axis=0)


def train(cell, steps=200, T=10, B=32, H=8, rate=0.03):
    """Train an "lstm" or a "gru". Returns the mean squared error of each fresh batch."""
    random, zeros = np.random.default_rng(0), np.zeros((B, H))
    if cell == "lstm":
        shapes = [(2, 4 * H), (H, 4 * H), 4 * H]
    else:
        shapes = [(2, 3 * H), (H, 3 * H), 3 * H, 3 * H]
    parameters = [random.normal(0, 0.3, shape) for shape in [*shapes, H]]
    *weights, readout = parameters
    means, squares = ([np.zeros_like(parameter) for parameter in parameters] for _ in range(2))

    losses = []
    for step in range(1, steps + 1):
        xs, sums = adding_problem(random, T, B)
        if cell == "lstm":
            hs, _ = lstm_forward(xs, zeros, zeros, *weights)
        else:
            hs = gru_forward(xs, zeros, *weights)
        errors = hs[-1] @ readout - sums
        losses.append(float(np.mean(errors**2)))

        dhs = np.zeros_like(hs)
        dhs[-1] = np.outer(2 * errors / B, readout)
        if cell == "lstm":
            _, _, _, *grads = lstm_backward(dhs, xs, zeros, zeros, *weights)
        else:
            _, _, *grads = gru_backward(dhs, xs, zeros, *weights)
        grads.append(2 * errors / B @ hs[-1])

        for parameter, mean, square, grad in zip(parameters, means, squares, grads):  # Adam
            mean += 0.1 * (grad - mean)
            square += 0.001 * (grad**2 - square)
            denominator = np.sqrt(square / (1 - 0.999**step)) + 1e-8
            parameter -= rate * mean / (1 - 0.9**step) / denominator
    return losses


if __name__ == "__main__":
    print("Always answering 0 has a mean squared error of 2/3.")
    for cell in ("lstm", "gru"):
        errors = np.reshape(train(cell), (-1, 25)).mean(axis=1)
        print(f"{cell:4}, each 25 steps:", *(f"{error:.3f}" for error in errors))
