"""The language model without tinyrnn: one-hot inputs, BPTT by hand, and a row at a time."""

import bisect
import itertools
import math

import numpy as np


def make_windows(ids, batch_size, steps):
    length = (len(ids) - 1) // batch_size
    windows, start = [], 0
    while start < length:
        times = np.arange(start, min(start + steps, length))
        indices = np.add.outer(times, length * np.arange(batch_size))
        windows.append([ids[indices], ids[indices + 1]])
        start += steps
    return windows


def sequence_loss(logits, targets):
    log_p = logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True)
    one_hot = np.eye(logits.shape[-1])[targets]
    return -(one_hot * log_p).sum() / targets.size, (np.exp(log_p) - one_hot) / targets.size


def clip(gradients, max_norm):
    norm = math.hypot(*(np.linalg.norm(g) for g in gradients.values()))
    if norm <= max_norm:
        return gradients, norm
    return {name: gradients[name] / norm * max_norm for name in sorted(gradients)}, norm


def compute_state(w, ids, h):
    return np.tanh(np.eye(len(w["b_y"]))[ids] @ w["W_xh"] + h @ w["W_hh"] + w["b_h"])


def train_epoch(weights, windows, h0, rate, max_norm):
    w, losses, states = weights, [], [h0]
    for inputs, targets in windows:
        states = states[-1:]
        for ids in inputs:
            states.append(compute_state(w, ids, states[-1]))
        loss, d_logits = sequence_loss(np.array(states[1:]) @ w["W_hy"] + w["b_y"], targets)
        losses.append(loss)
        d, carry = {name: np.zeros_like(w[name]) for name in w}, 0
        for t in reversed(range(len(inputs))):
            da = (d_logits[t] @ w["W_hy"].T + carry) * (1 - states[t + 1] ** 2)
            carry = da @ w["W_hh"].T
            np.add.at(d["W_xh"], inputs[t], da)
            d["W_hh"] += states[t].T @ da
            d["b_h"] += da.sum(0)
            d["W_hy"] += states[t + 1].T @ d_logits[t]
            d["b_y"] += d_logits[t].sum(0)
        d = clip(d, max_norm)[0]
        w = {name: w[name] - rate * d[name] for name in w}
    return w, states[-1], np.array(losses)


def choose(logits, uniforms, temperature):
    sampled_ids = []
    for row, u in zip(logits.tolist(), uniforms):
        max_logit = max(row)
        if temperature:
            totals = list(
                itertools.accumulate(math.exp((z - max_logit) / temperature) for z in row)
            )
            sampled_ids.append(bisect.bisect_right(totals, u * totals[-1]))
        else:
            sampled_ids.append(row.index(max_logit))
    return np.array(sampled_ids)


def generate(weights, prompt, h0, uniforms, temperature):
    generated_ids = np.empty(uniforms.shape, dtype=np.int32)
    for row, h in enumerate(h0):
        for character in prompt[:, row]:
            h = compute_state(weights, character, h)
        for n, u in enumerate(uniforms[:, row]):
            logits = h @ weights["W_hy"] + weights["b_y"]
            generated_ids[n, row] = choose(logits[None], [u], temperature)[0]
            h = compute_state(weights, generated_ids[n, row], h)
    return generated_ids
