"""The tagger with a backward direction that reverses nothing, and a loss without tinyrnn."""

import itertools

import numpy as np


def pad(sequences, value):
    steps = list(itertools.zip_longest(*sequences, fillvalue=value))
    return np.array(steps, dtype=np.int32), np.fromiter(map(len, sequences), int)


def run_steps(x, lengths, h, weights, times):
    """Visit the steps in any order, leaving each row's state unchanged on its padding."""
    stacked_weights = np.vstack([weights["W_xh"], weights["W_hh"]])
    outputs = np.zeros((len(x), *h.shape))
    for t in times:
        mask = (lengths > t).astype(float).reshape(-1, 1)
        h = mask * np.tanh(np.hstack([x[t], h]) @ stacked_weights + weights["b"]) + (1 - mask) * h
        outputs[t] = mask * h
    return outputs, h


def run_rnn(x, lengths, h0, weights):
    return run_steps(x, lengths, h0, weights, range(max(lengths)))[0]


def final_states(outputs, lengths, h0):
    states = np.concatenate([h0[None], outputs])
    return np.array([states[length, row] for row, length in enumerate(lengths)])


def reverse(x, lengths):
    t = np.arange(len(x)).reshape(-1, 1)
    return np.take_along_axis(x, np.where(t < lengths, lengths - 1 - t, t)[..., None], axis=0)


def bidirectional(x, lengths, h0, forwards, backwards):
    times = range(len(x))
    forward_states, forward_final = run_steps(x, lengths, h0[0], forwards, times)
    reverse_states, reverse_final = run_steps(x, lengths, h0[1], backwards, reversed(times))
    return [np.dstack([forward_states, reverse_states]), np.array([forward_final, reverse_final])]


def tagging_loss(logits, tags, lengths):
    total, gradient = 0.0, np.zeros_like(logits)
    for row, length in enumerate(lengths):
        for t in range(length):
            log_p = logits[t, row] - np.logaddexp.reduce(logits[t, row])
            total -= log_p[tags[t, row]]
            gradient[t, row] = np.exp(log_p)
            gradient[t, row, tags[t, row]] -= 1
    return total / sum(lengths), gradient / sum(lengths)


def accuracy(logits, tags, lengths):
    matches = [
        int(np.argmax(logits[t, row]) == tags[t, row])
        for row, length in enumerate(lengths)
        for t in range(length)
    ]
    return sum(matches) / len(matches)
