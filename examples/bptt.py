"""Three methods of backpropagation through time, side by side.

full        forward over the whole sequence, then backward over all of it
chunked     one chunk at a time, each from a zero hidden state
truncated   one chunk at a time, each from the previous chunk's detached hidden state

The task is an echo: output the input symbol of a few time steps earlier.
"""

import copy
import tracemalloc
from collections.abc import Iterator
from typing import Any

import common
import numpy as np

import tinyrnn as tr
from tinyrnn import nn, optim

METHODS = ("full", "chunked", "truncated")
SYMBOL_COUNT, T, CHUNK_SIZE, IGNORE_INDEX = 4, 48, 6, -100


class Echo(nn.Module):
    def __init__(self) -> None:
        self.embedding, self.rnn = nn.Embedding(SYMBOL_COUNT, 8), nn.GRU(8, 48)
        self.output = nn.Linear(48, SYMBOL_COUNT)

    def forward(self, x: Any, h: tr.Tensor | None = None) -> tuple[tr.Tensor, tr.Tensor]:
        states, final_state = self.rnn(self.embedding(x), h)
        return self.output(states).reshape(-1, SYMBOL_COUNT), final_state


def generate_batch(rng: np.random.Generator, delay: int, steps: int = T) -> tuple[Any, Any]:
    """Symbols [steps, 32], and the same symbols `delay` time steps later."""
    x = rng.integers(SYMBOL_COUNT, size=(steps, 32))
    return x, np.concatenate([np.full((delay, 32), IGNORE_INDEX), x[:-delay]])


def iterate_chunks(
    model: Echo, x: Any, method: str, size: int
) -> Iterator[tuple[slice, tr.Tensor]]:
    """Yield each chunk's slice and logits. The three methods differ only here."""
    size, h = len(x) if method == "full" else size, None
    for start in range(0, len(x), size):
        chunk = slice(start, start + size)
        logits, h = model(x[chunk], h)
        yield chunk, logits
        h = h.detach() if method == "truncated" else None


def backpropagate(model: Echo, x: Any, y: Any, method: str, size: int = CHUNK_SIZE) -> None:
    model.zero_grad()
    for chunk, logits in iterate_chunks(model, x, method, size):
        loss = nn.functional.cross_entropy(logits, y[chunk].reshape(-1), reduction="sum")
        (loss / y.size).backward()  # this frees the chunk's graph; gradients accumulate


def compute_gradient(model: Echo, x: Any, y: Any, method: str, size: int) -> Any:
    backpropagate(model, x, y, method, size)
    return np.concatenate(
        [p.grad.numpy().ravel() for p in model.parameters() if p.grad is not None]
    )


def measure_peak_megabytes(model: Echo, x: Any, y: Any, method: str) -> float:
    """Measure on the numpy backend, whose allocations `tracemalloc` tracks."""
    model = copy.deepcopy(model).to("numpy")
    tracemalloc.start()
    backpropagate(model, x, y, method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def train_model(args: Any, method: str, delay: int) -> tuple[Echo, float]:
    """Return a model trained with `method`, and its accuracy on new data with the same method."""
    tr.manual_seed(args.seed)
    model, rng = Echo().to(args.backend), np.random.default_rng(args.seed)
    optimizer = optim.Adam(model.parameters(), lr=0.01)
    for _ in common.track_progress(range(3 if args.quick else 500), f"{method}, delay {delay}"):
        backpropagate(model, *generate_batch(rng, delay), method)
        optimizer.step()
    x, y = generate_batch(rng, delay)
    with tr.no_grad():
        predictions = tr.cat(
            [logits.argmax(1) for _, logits in iterate_chunks(model, x, method, CHUNK_SIZE)]
        )
    return model, float((predictions.numpy().reshape(y.shape) == y)[delay:].mean())


def main() -> None:
    args = common.parse_arguments(common.create_parser(__doc__))
    rng = np.random.default_rng(args.seed + 1)

    def print_table(title: str, rows: dict[Any, list[float]]) -> None:
        print(f"\n{title:42}" + "".join(f"{method:>11}" for method in METHODS))
        for label, values in rows.items():
            print(f"  {label:40}" + "".join(f"{value:11.2f}" for value in values))

    training_results = {
        delay: [train_model(args, method, delay) for method in METHODS] for delay in (3, 10)
    }
    scores = {
        f"echo after {n} steps": [score for _, score in row] for n, row in training_results.items()
    }
    print_table(f"Accuracy with chunks of {CHUNK_SIZE} (chance: {1 / SYMBOL_COUNT})", scores)

    model, (x, y) = (
        training_results[3][0][0],
        generate_batch(rng, 10),
    )  # a trained model, on a new task
    exact_gradient, errors = compute_gradient(model, x, y, "full", T), {}
    for size in (2, 3, 6, 12, 24, T):
        gradients = [compute_gradient(model, x, y, method, size) for method in METHODS]
        errors[size] = [
            float(np.linalg.norm(g - exact_gradient) / np.linalg.norm(exact_gradient))
            for g in gradients
        ]
    print_table(
        "The gradient's relative error", {f"chunks of {n}": row for n, row in errors.items()}
    )

    batches = {f"{steps} steps": generate_batch(rng, 3, steps) for steps in (T, 4 * T, 16 * T)}
    peaks = {
        n: [measure_peak_megabytes(model, *xy, method) for method in METHODS]
        for n, xy in batches.items()
    }
    print_table("Peak memory, MB", peaks)

    if (axes := common.create_axes(figsize=(5.5, 3.5))) is not None:
        for method, values in list(zip(METHODS, zip(*errors.values())))[1:]:
            axes.plot(list(errors), values, "o-", label=method)
        axes.set(xlabel=f"time steps in a chunk, of {T}", ylabel="relative error of the gradient")
        axes.legend()
        common.save_figure(axes, args, "bptt")


if __name__ == "__main__":
    main()
