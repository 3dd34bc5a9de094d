"""The adding problem: as the sequence grows, the plain RNN fails and the LSTM and GRU don't.

The input at each time step is a number from 0 to 1 and a marker. Two time steps are marked, one in
each half, and the target is the sum of their numbers. Always predicting 1 has an MSE loss of 1/6.
"""

from typing import Any

import common
import numpy as np

import tinyrnn as tr
from tinyrnn import nn, optim

HIDDEN_SIZE, LOSS_THRESHOLD = 32, 0.005


def generate_batch(rng: np.random.Generator, T: int, B: int) -> tuple[Any, Any]:
    """Inputs [T, B, 2] and sums [B]."""
    numbers, markers = rng.random((T, B)), np.zeros((T, B))
    markers[rng.integers(T // 2, size=B), np.arange(B)] = 1
    markers[rng.integers(T // 2, T, size=B), np.arange(B)] = 1
    return np.stack([numbers, markers], axis=2), (numbers * markers).sum(axis=0)


class Adder(nn.Module):
    def __init__(self, layer_class: type[nn.RNN | nn.LSTM | nn.GRU]) -> None:
        self.rnn, self.output = layer_class(2, HIDDEN_SIZE), nn.Linear(HIDDEN_SIZE, 1)
        if layer_class is not nn.RNN:
            with tr.no_grad():  # a high forget-gate (LSTM) or update-gate (GRU) bias
                self.rnn.bias_hh_l0[HIDDEN_SIZE : 2 * HIDDEN_SIZE] = 3

    def forward(self, x: Any) -> Any:
        states, _ = self.rnn(x)
        return self.output(states[-1]).squeeze(1)


def train_model(model: Adder, T: int, steps: int, seed: int) -> list[float]:
    """Train until the loss is below LOSS_THRESHOLD. Return the test loss after every 50 steps."""
    rng, optimizer, losses = (
        np.random.default_rng(seed),
        optim.Adam(model.parameters(), 0.01),
        [],
    )
    for _ in common.track_progress(range(0, steps, 50), f"{type(model.rnn).__name__}, T = {T}"):
        for _ in range(min(50, steps)):
            x, sums = generate_batch(rng, T, 32)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x), sums).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        x, sums = generate_batch(rng, T, 300)
        with tr.no_grad():
            losses.append(nn.functional.mse_loss(model(x), sums).item())
        if losses[-1] < LOSS_THRESHOLD:
            break
    return losses


def main() -> None:
    args = common.parse_arguments(common.create_parser(__doc__))
    lengths, steps = ((4, 8), 5) if args.quick else ((6, 30, 100, 200), 2000)
    layer_classes = nn.RNN, nn.LSTM, nn.GRU
    axes = common.create_axes(1, len(lengths), figsize=(3 * len(lengths), 3))
    print("Test loss (MSE; baseline 0.167), and the number of training steps")
    print(f"{'T':>5}" + "".join(f"{layer_class.__name__:>20}" for layer_class in layer_classes))
    for i, T in enumerate(lengths):
        curves = [
            train_model(Adder(layer_class).to(args.backend), T, steps, args.seed)
            for layer_class in layer_classes
        ]
        notes = [
            f"{c[-1]:.3f} {f'in {50 * len(c)}' if c[-1] < LOSS_THRESHOLD else 'unsolved'}"
            for c in curves
        ]
        print(f"{T:5}" + "".join(f"{note:>20}" for note in notes), flush=True)
        if axes is not None:
            for layer_class, curve in zip(layer_classes, curves):
                axes[i].semilogy(
                    50 * np.arange(1, len(curve) + 1), curve, label=layer_class.__name__
                )
            axes[i].axhline(1 / 6, color="gray", linestyle=":", label="baseline")
            axes[i].set(title=f"T = {T}", xlabel="training steps", ylim=(1e-3, 1))
    if axes is not None:
        axes[0].set(ylabel="test loss (MSE)")
        axes[0].legend(loc="upper right")
        common.save_figure(axes, args, "long_memory")


if __name__ == "__main__":
    main()
