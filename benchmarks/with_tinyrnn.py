"""The workloads in tinyrnn."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from cells import CUSTOM_CELLS
from workloads import GATE_COUNTS, LEARNING_RATE, Workload

import tinyrnn as tr
from tinyrnn import nn, optim


def make_custom_cell(name: str) -> type[nn.Cell]:
    update_state, state_count = CUSTOM_CELLS[name]

    class CustomCell(nn.Cell):
        gates, states = tuple("wxyz"[: GATE_COUNTS[name]]), ("h", "c")[:state_count]

        def __init__(self, input_size: int, hidden_size: int) -> None:
            super().__init__(input_size, hidden_size)
            self.a, self.b, self.c = (nn.Parameter(tr.zeros(hidden_size)) for _ in range(3))

        def update(self, x: Any, h: Any, state: Any) -> Any:
            return update_state(tr, (self.a, self.b, self.c), x, h, state)

    return CustomCell


class Model(nn.Module):
    def __init__(self, workload: Workload) -> None:
        built_in_cells = {"rnn": nn.RNNCell, "lstm": nn.LSTMCell, "gru": nn.GRUCell}
        cell = built_in_cells.get(workload.cell) or make_custom_cell(workload.cell)
        self.embedding = nn.Embedding(workload.vocabulary_size, workload.embedding_size)
        self.rnn = nn.Recurrent(
            cell,
            workload.embedding_size,
            workload.hidden_size,
            workload.layer_count,
            bidirectional=workload.bidirectional,
        )
        self.output = nn.Linear(
            (1 + workload.bidirectional) * workload.hidden_size, workload.vocabulary_size
        )
        self.load_state_dict(workload.make_weights())


def make_training_step(workload: Workload, device: str, thread_count: int) -> Callable[..., float]:
    tr.set_num_threads(thread_count)
    model = Model(workload).to(device)
    optimizer = optim.SGD(model.parameters(), LEARNING_RATE)

    def train_step(ids: Any, targets: Any, lengths: Any) -> float:
        output, _ = model.rnn(model.embedding(tr.tensor(ids)), lengths=lengths)
        logits = model.output(output).reshape(-1, workload.vocabulary_size)
        loss = nn.functional.cross_entropy(logits, tr.tensor(targets))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return float(loss)

    return train_step


def make_sampler(workload: Workload, device: str, thread_count: int) -> Callable[[], Any]:
    from tinyrnn import lm

    tr.set_num_threads(thread_count)
    text = "".join(map(chr, range(40, 40 + workload.vocabulary_size))) * 50
    model = lm.train(text=text, steps=1, backend=device, progress=False)
    model.load_state_dict(workload.make_weights())
    return lambda: lm.sample(model, length=workload.T, backend=device)
