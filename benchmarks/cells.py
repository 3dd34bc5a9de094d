"""User-defined cells, written once for tinyrnn and PyTorch: `library` is either module.

`parameters` has three tensors of shape (H,), and x and h have one tensor for each gate.
"""

from __future__ import annotations

from typing import Any


def update_peephole(library: Any, parameters: Any, x: Any, h: Any, state: Any) -> Any:
    i, f, g, o = (a + b for a, b in zip(x, h))
    c = state[1]
    f, i = library.sigmoid(f + parameters[0] * c), library.sigmoid(i + parameters[1] * c)
    c = f * c + i * library.tanh(g)
    return library.sigmoid(o + parameters[2] * c) * library.tanh(c), c


def update_normed(library: Any, parameters: Any, x: Any, h: Any, state: Any) -> Any:
    i, f, g, o = (a + b for a, b in zip(x, h))
    c = library.sigmoid(f + parameters[2]) * state[1] + library.sigmoid(i) * library.tanh(g)
    normalized = library.nn.functional.layer_norm(c, c.shape[1:], 1 + parameters[0], parameters[1])
    return library.sigmoid(o) * library.tanh(normalized), c


def update_smooth(library: Any, parameters: Any, x: Any, h: Any, state: Any) -> Any:
    """A softplus decay rate and a softsign candidate."""
    decay = library.exp(-library.log(1 + library.exp(x[0] + h[0] + parameters[0])))
    n = x[1] * (1 + parameters[1]) + library.sigmoid(x[2] + h[2]) * h[1] + parameters[2]
    return (decay * state[0] + (1 - decay) * n / (1 + n.abs()),)


# Each cell's update function, and its number of states.
CUSTOM_CELLS = {
    "peephole": (update_peephole, 2),
    "normed": (update_normed, 2),
    "smooth": (update_smooth, 1),
}
