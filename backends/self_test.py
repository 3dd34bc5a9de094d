"""A short comparison of the generated kernels with NumPy, for `tinyrnn backends`."""

from __future__ import annotations

import copy
from typing import cast

import numpy as np

import tinyrnn as tr
from tinyrnn import nn, optim
from tinyrnn.arrays import Array
from tinyrnn.backend import BackendUnavailable


def _train_two_steps(
    model: nn.ModuleList, ids: tr.Tensor | Array, lengths: list[int]
) -> list[Array]:
    embedding, layer, output = model
    optimizer, results = optim.SGD(model.parameters(), 0.5, momentum=0.9), []
    for _ in range(2):
        logits = output(layer(embedding(ids[:-1]), lengths=lengths)[0])
        loss = nn.functional.cross_entropy(logits.reshape(-1, 11), ids[1:].reshape(-1))
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
        results += [loss.numpy(), *(cast(tr.Tensor, p.grad).numpy() for p in model.parameters())]
    return results


def compare_with_numpy(backend_name: str) -> None:
    ids, lengths = np.random.default_rng(0).integers(11, size=(5, 3)), [4, 1, 3]
    # The LSTM uses the persistent kernel, with W_hh too large for shared memory. The GRU uses one
    # launch for each time step.
    for layer_class, hidden_size in ((nn.LSTM, 130), (nn.GRU, 430)):
        layer = layer_class(5, hidden_size, bidirectional=True)
        model = nn.ModuleList([nn.Embedding(11, 5), layer, nn.Linear(2 * hidden_size, 11)])
        try:
            actual = _train_two_steps(
                copy.deepcopy(model).to(backend_name), tr.tensor(ids), lengths
            )
        except Exception as error:
            raise BackendUnavailable(f"its self-test could not run: {error}") from error
        for a, b in zip(actual, _train_two_steps(model, ids, lengths)):
            if not np.abs(a - b).max() <= 1e-3 * np.abs(b).max():
                raise BackendUnavailable(
                    f"its self-test failed: a {layer_class.__name__} of hidden size "
                    f"{hidden_size} differs from NumPy's by {np.abs(a - b).max():.2g}. "
                    "Use another backend"
                )
