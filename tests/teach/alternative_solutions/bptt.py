"""bptt with einsum, recursion and lists. No backward part calls another."""

import numpy as np


def step_forward(x, h_prev, W_xh, W_hh, b):
    a = np.einsum("bk,kh->bh", np.hstack([x, h_prev]), np.vstack([W_xh, W_hh])) + b
    return 2 / (1 + np.exp(-2 * a)) - 1


def rnn_forward(xs, h0, W_xh, W_hh, b):
    if len(xs) == 0:
        return np.empty((0, *h0.shape))
    h = step_forward(xs[0], h0, W_xh, W_hh, b)
    return np.concatenate([h[None], rnn_forward(xs[1:], h, W_xh, W_hh, b)])


def cross_entropy(logits, targets):
    losses, dlogits = [], np.empty_like(logits)
    for index, target in np.ndenumerate(targets):
        normaliser = np.logaddexp.reduce(logits[index])
        losses.append(float(normaliser - logits[index][target]))
        dlogits[index] = np.exp(logits[index] - normaliser)
        dlogits[index][target] -= 1
    return [sum(losses) / len(losses), dlogits / len(losses)]


def output_backward(dlogits, hs, W_hy):
    return [
        np.einsum("tbv,hv->tbh", dlogits, W_hy),
        np.einsum("tbv,tbh->hv", dlogits, hs),
        np.einsum("tbv->v", dlogits),
    ]


def step_backward(dh, x, h_prev, h, W_xh, W_hh):
    dh *= (1 - h) * (1 + h)
    to_inputs = [np.einsum("bh,kh->bk", dh, W) for W in (W_xh, W_hh)]
    to_weights = [sum(map(np.outer, rows, dh)) for rows in (x, h_prev)]
    return [*to_inputs, *to_weights, sum(dh)]


def rnn_backward(dhs, xs, h0, hs, W_xh, W_hh):
    das = np.zeros((len(hs) + 1, *h0.shape))
    for t in range(len(hs), 0, -1):
        das[t - 1] = (dhs[t - 1] + np.inner(das[t], W_hh)) * (1 - np.square(hs[t - 1]))
    das, hs_prev = das[:-1], np.concatenate([h0[None], hs[:-1]])
    return [
        np.einsum("tbh,dh->tbd", das, W_xh),
        np.inner(das[0], W_hh),
        np.einsum("tbd,tbh->dh", xs, das),
        np.einsum("tbk,tbh->kh", hs_prev, das),
        np.einsum("tbh->h", das),
    ]
