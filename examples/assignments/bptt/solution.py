"""Backpropagation through time, by hand. README.md has the formulas and the shapes."""

import numpy as np


def step_forward(x, h_prev, W_xh, W_hh, b):
    """One step of the RNN. Takes x [B, D] and h_prev [B, H], and returns the new state [B, H]."""
    ### BEGIN SOLUTION
    return np.tanh(x @ W_xh + h_prev @ W_hh + b)
    ### END SOLUTION


def rnn_forward(xs, h0, W_xh, W_hh, b):
    """Run over xs [T, B, D] from the state h0. Returns hs [T, B, H], the state after each step."""
    ### BEGIN SOLUTION
    state, states = h0, []
    for x in xs:
        state = step_forward(x, state, W_xh, W_hh, b)
        states.append(state)
    return np.stack(states)
    ### END SOLUTION


def cross_entropy(logits, targets):
    """The mean loss of logits [T, B, V] for the classes in targets [T, B].

    Returns (loss, dlogits): a number, and its gradient [T, B, V]. Logits may be as large as 1e4.
    """
    ### BEGIN SOLUTION
    shifted = logits - logits.max(axis=2, keepdims=True)
    log_p = shifted - np.log(np.exp(shifted).sum(axis=2, keepdims=True))
    one_hot = np.eye(logits.shape[2])[targets]
    count = targets.size
    return -(one_hot * log_p).sum() / count, (np.exp(log_p) - one_hot) / count
    ### END SOLUTION


def output_backward(dlogits, hs, W_hy):
    """Backpropagate through logits = hs @ W_hy + b_y. Returns (dhs, dW_hy, db_y)."""
    ### BEGIN SOLUTION
    dW_hy = sum(h.T @ dy for h, dy in zip(hs, dlogits))
    return dlogits @ W_hy.T, dW_hy, dlogits.sum(axis=(0, 1))
    ### END SOLUTION


def step_backward(dh, x, h_prev, h, W_xh, W_hh):
    """Backpropagate through the step that made h from x and h_prev, given dh = ∂L/∂h.

    Returns (dx, dh_prev, dW_xh, dW_hh, db). The last three are this step's contributions.
    """
    ### BEGIN SOLUTION
    da = dh * (1 - h**2)
    return da @ W_xh.T, da @ W_hh.T, x.T @ da, h_prev.T @ da, da.sum(axis=0)
    ### END SOLUTION


def rnn_backward(dhs, xs, h0, hs, W_xh, W_hh):
    """Backpropagate through the run that made hs from xs and h0.

    dhs[t] is the gradient that reaches hs[t] from the output at step t alone.
    Returns (dxs, dh0, dW_xh, dW_hh, db).
    """
    ### BEGIN SOLUTION
    dxs, carry = np.zeros_like(xs), np.zeros_like(h0)
    dW_xh, dW_hh, db = np.zeros_like(W_xh), np.zeros_like(W_hh), np.zeros(len(W_hh))
    for t in reversed(range(len(xs))):
        h_prev = hs[t - 1] if t > 0 else h0
        dxs[t], carry, *grads = step_backward(dhs[t] + carry, xs[t], h_prev, hs[t], W_xh, W_hh)
        for total, contribution in zip((dW_xh, dW_hh, db), grads):
            total += contribution
    return dxs, carry, dW_xh, dW_hh, db
    ### END SOLUTION


# The rest is given. It trains a model of characters with your functions.

TEXT = "To be, or not to be, that is the question"


def train(text=TEXT, hidden_size=32, epochs=150, rate=0.1):
    """Memorize a text. Returns each epoch's loss, and what the model then recites."""
    alphabet = sorted(set(text))
    ids = np.array([[alphabet.index(character)] for character in text])
    one_hot = np.eye(len(alphabet))
    xs, targets, h0 = one_hot[ids[:-1]], ids[1:], np.zeros((1, hidden_size))

    random, V, H = np.random.default_rng(0), len(alphabet), hidden_size
    weights = [random.normal(0, 0.1, shape) for shape in [(V, H), (H, H), H, (H, V), V]]
    W_xh, W_hh, b, W_hy, b_y = weights
    squares = [np.zeros_like(weight) for weight in weights]

    losses = []
    for _ in range(epochs):
        hs = rnn_forward(xs, h0, W_xh, W_hh, b)
        loss, dlogits = cross_entropy(hs @ W_hy + b_y, targets)
        dhs, dW_hy, db_y = output_backward(dlogits, hs, W_hy)
        _, _, dW_xh, dW_hh, db = rnn_backward(dhs, xs, h0, hs, W_xh, W_hh)
        for weight, square, grad in zip(weights, squares, (dW_xh, dW_hh, db, dW_hy, db_y)):
            square += grad**2  # Adagrad
            weight -= rate * grad / np.sqrt(square + 1e-4)
        losses.append(float(loss))

    # From the first character alone, feed the most probable next one back in.
    generated_text, h = text[0], h0
    while len(generated_text) < len(text):
        h = step_forward(one_hot[[alphabet.index(generated_text[-1])]], h, W_xh, W_hh, b)
        generated_text += alphabet[np.argmax(h @ W_hy + b_y)]
    return losses, generated_text


if __name__ == "__main__":
    losses, generated = train()
    for epoch in range(0, len(losses), 25):
        print(f"epoch {epoch:3}  loss {losses[epoch]:.3f}")
    print(generated)
