"""A new cell in ten lines: checked against finite differences, stacked, and compiled.

Nothing below says how to differentiate it or how to make it fast. Change `update` and run again.
"""

import time
from collections.abc import Sequence

import common

import tinyrnn as tr
from tinyrnn import Tensor, nn, optim

State = tuple[Tensor, ...]


class PeepholeCell(nn.Cell):
    """An LSTM with coupled forget and input gates, and a peephole from the cell state."""

    gates, states = ("f", "g", "o"), ("h", "c")

    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__(input_size, hidden_size)
        self.peephole = nn.Parameter(0.1 * tr.randn(hidden_size))

    def update(self, x: Sequence[Tensor], h: Sequence[Tensor], state: State) -> State:
        f, g, o = (a + b for a, b in zip(x, h))
        c = tr.sigmoid(f) * state[1] + (1 - tr.sigmoid(f)) * tr.tanh(g)
        return tr.sigmoid(o + self.peephole * c) * tr.tanh(c), c


def check_gradients(backend: str) -> None:
    """gradcheck perturbs each element of each input, the layer's parameters too."""
    layer = nn.Recurrent(PeepholeCell, 2, 3, bidirectional=True).double().to(backend)
    x = tr.randn(4, 2, 2, dtype=tr.float64, requires_grad=True, backend=backend)
    tr.gradcheck(lambda x, *_: layer(x, lengths=[4, 2]), [x, *layer.parameters()])
    print("checked: every gradient agrees with finite differences")


def main() -> None:
    args = common.parse_arguments(common.create_parser(__doc__))
    check_gradients(args.backend)

    layer = nn.Recurrent(PeepholeCell, 1, 32, num_layers=2)
    output = nn.Linear(32, 1)
    model = nn.ModuleList([layer, output]).to(args.backend)
    print("stacked:", ", ".join(name for name, _ in layer.named_parameters()))
    optimizer = optim.Adam(model.parameters(), lr=0.01)

    def train_step() -> float:
        """Predict the input of three time steps earlier. Predicting 0 has a loss of 1."""
        x = tr.randn(10 if args.quick else 50, 16, 1)
        loss = nn.functional.mse_loss(output(layer(x)[0])[3:], x[:-3])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return float(loss)

    losses = [train_step() for _ in common.track_progress(range(20 if args.quick else 400))]
    print(f"trained: the loss went from {losses[0]:.3f} to {losses[-1]:.3f}")

    for unroll in (True, False):
        layer.unroll = unroll
        start_time = time.perf_counter()
        for _ in range(10):
            train_step()
        mode = "unrolled, every operation on the tape" if layer.unroll else "fused into one node"
        print(
            f"{(time.perf_counter() - start_time) * 100:7.2f} ms a step {mode}, on {args.backend}"
        )


if __name__ == "__main__":
    main()
