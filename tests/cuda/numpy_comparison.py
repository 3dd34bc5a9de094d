"""Compare one layer's forward and backward pass on the GPU with NumPy's."""

import numpy as np

import tinyrnn as tr
from tinyrnn import nn


class LayerNormCell(nn.LSTMCell):
    """A user's cell, with a peephole and two layer norms."""

    def __init__(self, input_size, hidden_size):
        super().__init__(input_size, hidden_size)
        self.peephole, self.norm = nn.Parameter(tr.randn(hidden_size)), nn.LayerNorm(hidden_size)

    def update(self, x, h, state):
        g = tr.tanh(x[2] + self.norm(h[2] + x[0]))
        c = tr.sigmoid(x[1] + h[1] + self.peephole * state[1]) * state[1] + tr.sigmoid(h[0]) * g
        return tr.sigmoid(x[3] + h[3]) * tr.tanh(self.norm(c)), c


CELLS = {"lstm": nn.LSTMCell, "gru": nn.GRUCell, "normed": LayerNormCell}


def check_against_numpy(cell, hidden_size, batch_size, dtype=tr.float32):
    backend_results = []
    for backend in ("numpy", "cupy"):
        tr.manual_seed(0)
        layer = nn.Recurrent(CELLS[cell], 5, hidden_size, bidirectional=True).to(backend)
        layer = layer.double() if dtype == tr.float64 else layer
        options = {"dtype": dtype, "requires_grad": True, "backend": backend}
        x = tr.randn(4, batch_size, 5, **options)
        initial_state = [
            tr.randn(2, batch_size, hidden_size, **options) for _ in CELLS[cell].states
        ]
        output, final_state = layer(x, initial_state, lengths=(4 - np.arange(batch_size)) % 5)
        results = [output, *final_state]
        sum((y * tr.randn(y.shape, dtype=dtype)).sum() for y in results).backward()
        with tr.no_grad():
            results += [
                layer(x, initial_state)[0],
                *(p.grad for p in (x, *initial_state, *layer.parameters())),
            ]
        backend_results.append([tensor.numpy() for tensor in results])
    tolerance = 1e-9 if dtype == tr.float64 else 1e-4
    for expected, actual in zip(*backend_results):
        np.testing.assert_allclose(actual, expected, 0, tolerance * max(1, abs(expected).max()))
