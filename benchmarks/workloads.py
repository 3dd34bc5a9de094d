"""The benchmarked models, their initial weights and their data, the same for every library."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

GATE_COUNTS = {"rnn": 1, "gru": 3, "lstm": 4, "peephole": 4, "normed": 4, "smooth": 3}
LEARNING_RATE = 0.1  # of SGD


@dataclass(frozen=True)
class Workload:
    """Embedding, recurrent layers, linear layer, cross-entropy, backward and an SGD step."""

    name: str
    cell: str
    layer_count: int
    hidden_size: int
    T: int
    B: int
    vocabulary_size: int
    embedding_size: int
    bidirectional: bool = False
    has_lengths: bool = False

    def describe(self) -> str:
        suffix = ", bidirectional" * self.bidirectional + ", lengths" * self.has_lengths
        return (
            f"{self.cell} {self.layer_count}×{self.hidden_size}, T {self.T}, B {self.B}, "
            f"V {self.vocabulary_size}{suffix}"
        )

    def get_weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shape of each weight, by its PyTorch name."""
        H, V, width = (
            self.hidden_size,
            self.vocabulary_size,
            GATE_COUNTS[self.cell] * self.hidden_size,
        )
        directions = ("", "_reverse")[: 1 + self.bidirectional]
        shapes: dict[str, tuple[int, ...]] = {"embedding.weight": (V, self.embedding_size)}
        for layer in range(self.layer_count):
            for direction in directions:
                D = len(directions) * H if layer else self.embedding_size
                matrices = {"weight_ih": (width, D), "weight_hh": (width, H)}
                for name, shape in (matrices | {"bias_ih": (width,), "bias_hh": (width,)}).items():
                    shapes[f"rnn.{name}_l{layer}{direction}"] = shape
                if self.cell in ("peephole", "normed", "smooth"):
                    shapes |= {f"rnn.{name}_l{layer}{direction}": (H,) for name in "abc"}
        return shapes | {"output.weight": (V, len(directions) * H), "output.bias": (V,)}

    def make_weights(self) -> dict[str, Any]:
        generator, bound = np.random.default_rng(0), self.hidden_size**-0.5
        return {
            name: generator.uniform(-1, 1, shape).astype("float32")
            * (1 if name == "embedding.weight" else bound)
            for name, shape in self.get_weight_shapes().items()
        }

    def make_batch(self, generator: np.random.Generator) -> tuple[Any, Any, Any]:
        """Ids [T, B], targets [T × B] with -100 in the padding, and lengths or None."""
        # The ids have a skewed distribution, as in text. So the loss can decrease, and an
        # incorrect gradient changes the next step's loss.
        ids = (generator.random((self.T + 1, self.B)) ** 3 * self.vocabulary_size).astype(np.int64)
        if not self.has_lengths:
            return ids[:-1], ids[1:].reshape(-1), None
        lengths = generator.integers(self.T // 2, self.T + 1, self.B)
        targets = np.where(np.arange(self.T)[:, None] < lengths, ids[1:], -100)
        return ids[:-1], targets.reshape(-1), lengths

    def count_flops(self) -> float:
        """One step's FLOPs: one forward and two backward multiplications per weight matrix."""
        shapes = [s for name, s in self.get_weight_shapes().items() if name != "embedding.weight"]
        return 6.0 * self.T * self.B * sum(s[0] * s[1] for s in shapes if len(s) == 2)


MIN_CHAR = Workload("min-char", "rnn", 1, 100, 25, 1, 65, 65)
CHAR_RNN = Workload("char-rnn", "lstm", 2, 128, 50, 50, 65, 65)
BATCHED = [
    Workload("rnn-256", "rnn", 1, 256, 50, 32, 65, 65),
    Workload("lstm-small", "lstm", 1, 32, 200, 16, 16, 16),
    CHAR_RNN,
    Workload("gru-128", "gru", 2, 128, 50, 50, 65, 65),
    Workload("gru-256", "gru", 1, 256, 100, 32, 65, 65),
    Workload("lstm-512", "lstm", 2, 512, 100, 64, 65, 65),
]
SAMPLING = Workload("sampling", "lstm", 2, 128, 2000, 1, 65, 64)


def make_random_workloads(seed: int, count: int) -> list[Workload]:
    """Shapes that no kernel was tuned for. Hidden sizes are log-uniform from 17 to 700."""
    generator, workloads = np.random.default_rng(seed), []
    sizes = 17 * (700 / 17) ** ((generator.permutation(count) + generator.random(count)) / count)
    for i, hidden_size in enumerate(sizes):
        workloads.append(
            Workload(
                f"random-{i + 1}",
                cell=("lstm", "gru", "rnn")[i % 3],
                layer_count=int(generator.integers(1, 4)),
                hidden_size=int(hidden_size),
                T=int(generator.integers(10, 150)),
                B=(1, 3)[i // 4 % 2] if i % 4 == 0 else int(generator.integers(5, 80)),
                vocabulary_size=int(
                    generator.integers(*((1000, 6000) if i % 5 == 1 else (10, 200)))
                ),
                embedding_size=int(generator.integers(8, 130)),
                bidirectional=bool(generator.random() < 0.3),
                has_lengths=bool(generator.random() < 0.3),
            )
        )
    return workloads


def make_custom_workloads(cell: str) -> tuple[Workload, Workload]:
    """A user-defined cell of hidden size 64, and the built-in cell with as many gates."""
    workload = Workload(cell, cell, 1, 64, 100, 32, 65, 65)
    return workload, replace(workload, cell="lstm" if GATE_COUNTS[cell] == 4 else "gru")
