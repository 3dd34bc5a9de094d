"""A language model of characters, trained by truncated BPTT. README.md has the task.

T is the number of steps, B of rows in a batch, V of characters and H of hidden units.
"""

import numpy as np

import tinyrnn as tr
from tinyrnn.nn import functional as F


def forward(weights, ids, h):
    """Given: the model. From ids [T, B] and a state [B, H], logits [T, B, V] and the last state.

    `weights` is a dict of tensors, `ids` is a NumPy array, and `h` and both results are tensors.
    """
    states = []
    for x in weights["W_xh"][ids]:  # picking row i is multiplying by the one-hot vector of i
        h = tr.tanh(x + h @ weights["W_hh"] + weights["b_h"])
        states.append(h)
    return tr.stack(states) @ weights["W_hy"] + weights["b_y"], h


def softmax(logits):
    """Given: probabilities along the last axis of a NumPy array, without overflow."""
    exponentials = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return exponentials / exponentials.sum(axis=-1, keepdims=True)


def make_windows(ids, batch_size, steps):
    """Part 1. A text [N] as a list of pairs (inputs, targets), each of shape [steps, B].

    Each row of the batch continues in the next window. The last window may be shorter.
    """
    ### BEGIN SOLUTION
    length = (len(ids) - 1) // batch_size
    used_length = length * batch_size
    inputs = ids[:used_length].reshape(batch_size, length).T
    targets = ids[1 : used_length + 1].reshape(batch_size, length).T
    return [(inputs[t : t + steps], targets[t : t + steps]) for t in range(0, length, steps)]
    ### END SOLUTION


def sequence_loss(logits, targets):
    """Part 2. The mean cross-entropy of logits [T, B, V] for targets [T, B].

    Returns the loss, a float, and its gradient with respect to the logits, [T, B, V].
    """
    ### BEGIN SOLUTION
    scores = tr.tensor(logits, requires_grad=True)
    rows = scores.reshape(targets.size, logits.shape[2])
    loss = F.cross_entropy(rows, targets.ravel())
    loss.backward()
    return loss.item(), scores.grad.numpy()
    ### END SOLUTION


def clip(gradients, max_norm):
    """Part 3. Scale a dict of arrays by one factor, so that their L2 norm is at most max_norm.

    Returns a dict with the same keys, and the norm from before clipping.
    """
    ### BEGIN SOLUTION
    norm = np.sqrt(sum(np.sum(g**2) for g in gradients.values()))
    factor = max_norm / max(norm, max_norm)
    return {name: g * factor for name, g in gradients.items()}, norm
    ### END SOLUTION


def train_epoch(weights, windows, h0, rate, max_norm):
    """Part 4. One step of clipped gradient descent for each window, starting from h0 [B, H].

    `weights` is a dict of arrays. Returns the new dict of arrays, the state after the last window
    as an array [B, H], and a list of each window's loss.
    """
    ### BEGIN SOLUTION
    parameters = {name: tr.tensor(w, requires_grad=True) for name, w in weights.items()}
    h, losses = tr.tensor(h0), []
    for inputs, targets in windows:
        logits, h = forward(parameters, inputs, h)
        loss, d_logits = sequence_loss(logits.numpy(), targets)
        logits.backward(d_logits)
        gradients = {name: p.grad.numpy() for name, p in parameters.items()}
        gradients, _ = clip(gradients, max_norm)
        with tr.no_grad():
            for name, p in parameters.items():
                p -= rate * gradients[name]
                p.grad = None
        h = h.detach()
        losses.append(loss)
    return {name: p.numpy() for name, p in parameters.items()}, h.numpy(), losses
    ### END SOLUTION


def choose(logits, uniforms, temperature):
    """Part 5. Draw an id from each row of logits [N, V], given uniforms [N] in [0, 1).

    Returns integers [N]. A temperature of 0 takes the most probable id.
    """
    ### BEGIN SOLUTION
    if temperature == 0:
        return logits.argmax(axis=1)
    totals = softmax(logits / temperature).cumsum(axis=1)
    return (totals[:, :-1] <= uniforms[:, None]).sum(axis=1)
    ### END SOLUTION


def generate(weights, prompt, h0, uniforms, temperature):
    """Part 6. Read prompts [P, B] from the state h0 [B, H], and continue them.

    Returns the new ids alone, [N, B]. Step n draws with uniforms[n], out of [N, B].
    """
    ### BEGIN SOLUTION
    parameters = {name: tr.tensor(w) for name, w in weights.items()}
    ids, state, generated_ids = prompt, tr.tensor(h0), []
    for u in uniforms:
        logits, state = forward(parameters, ids, state)
        next_id = choose(logits.numpy()[-1], u, temperature)
        generated_ids.append(next_id)
        ids = next_id[None]
    return np.array(generated_ids)
    ### END SOLUTION


def learn_to_write(epochs=12, hidden=64, batch_size=16):
    """Given: train on the start of Python's own manual with your functions, and print samples.

    Returns each epoch's loss, the loss of a model that knows only how common each character is,
    and the last sample.
    """
    from pydoc_data.topics import topics

    words = " ".join(topics[name] for name in sorted(topics)).split()
    text = " ".join(word for word in words if word.rstrip(".,").isalpha())[:20_000]
    characters, ids, counts = np.unique(list(text), return_inverse=True, return_counts=True)
    size, random = len(characters), np.random.default_rng(0)
    weights = {
        "W_xh": random.normal(0, 0.5, (size, hidden)),
        "W_hh": random.normal(0, 0.5 / hidden**0.5, (hidden, hidden)),
        "b_h": np.zeros(hidden),
        "W_hy": random.normal(0, 0.01, (hidden, size)),
        "b_y": np.zeros(size),
    }
    baseline = -np.mean(np.log(counts[ids] / len(ids)))
    print(f"The characters' frequencies alone give a loss of {baseline:.2f}.")

    windows = make_windows(ids, batch_size, 16)
    prompt = np.searchsorted(characters, list("The "))[:, None]
    history, h0 = [], np.zeros((batch_size, hidden))
    for epoch in range(1, epochs + 1):
        weights, _, losses = train_epoch(weights, windows, h0, rate=0.9**epoch, max_norm=1.0)
        history.append(float(np.mean(losses)))
        generated_ids = generate(weights, prompt, h0[:1], random.random((70, 1)), 0.6)
        sample = "The " + "".join(characters[generated_ids[:, 0]])
        print(f"epoch {epoch:2}  loss {history[-1]:.2f}  {sample}")
    return history, baseline, sample


if __name__ == "__main__":
    learn_to_write()
