"""The workloads in PyTorch, each in its fastest idiomatic form."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from cells import CUSTOM_CELLS
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from workloads import GATE_COUNTS, LEARNING_RATE, Workload


class CustomCellLoop(nn.Module):  # type: ignore[misc]
    """A user-defined cell: one input projection for all time steps, then a Python loop."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self.workload = workload
        for name, shape in workload.get_weight_shapes().items():
            if name.startswith("rnn."):
                self.register_parameter(name.removeprefix("rnn."), nn.Parameter(torch.empty(shape)))

    def forward(self, x: Any) -> Any:
        W_ih, W_hh, b_ih, b_hh, *extra_parameters = self.parameters()
        update_state, state_count = CUSTOM_CELLS[self.workload.cell]
        gate_count, outputs = GATE_COUNTS[self.workload.cell], []
        state = (x.new_zeros(self.workload.B, self.workload.hidden_size),) * state_count
        for x_projection in nn.functional.linear(x, W_ih, b_ih):
            h_projection = nn.functional.linear(state[0], W_hh, b_hh)
            x_gates, h_gates = x_projection.chunk(gate_count, 1), h_projection.chunk(gate_count, 1)
            state = update_state(torch, extra_parameters, x_gates, h_gates, state)
            outputs.append(state[0])
        return torch.stack(outputs), state


def build_model(workload: Workload, device: str, thread_count: int) -> Any:
    torch.set_num_threads(thread_count)
    torch.backends.cudnn.allow_tf32 = False  # float32, as in the other libraries
    layer = None if workload.cell in CUSTOM_CELLS else getattr(nn, workload.cell.upper())
    model = nn.ModuleDict(
        {
            "embedding": nn.Embedding(workload.vocabulary_size, workload.embedding_size),
            "rnn": layer(
                workload.embedding_size,
                workload.hidden_size,
                workload.layer_count,
                bidirectional=workload.bidirectional,
            )
            if layer
            else CustomCellLoop(workload),
            "output": nn.Linear(
                (1 + workload.bidirectional) * workload.hidden_size, workload.vocabulary_size
            ),
        }
    )
    model.load_state_dict(
        {name: torch.tensor(array) for name, array in workload.make_weights().items()}
    )
    return model.to(device)


def make_training_step(workload: Workload, device: str, thread_count: int) -> Callable[..., float]:
    model = build_model(workload, device, thread_count)
    optimizer = torch.optim.SGD(model.parameters(), LEARNING_RATE)

    def train_step(ids: Any, targets: Any, lengths: Any) -> float:
        x = model.embedding(torch.from_numpy(ids).to(device))
        if workload.has_lengths and workload.bidirectional:  # otherwise packing has no effect
            packed = pack_padded_sequence(x, torch.from_numpy(lengths), enforce_sorted=False)
            output, _ = pad_packed_sequence(model.rnn(packed)[0], total_length=workload.T)
        else:
            output, _ = model.rnn(x)
        logits = model.output(output).reshape(-1, workload.vocabulary_size)
        loss = nn.functional.cross_entropy(logits, torch.from_numpy(targets).to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return float(loss.item())

    return train_step


def make_sampler(workload: Workload, device: str, thread_count: int) -> Callable[[], Any]:
    model = build_model(workload, device, thread_count)

    def sample_tokens() -> list[int]:
        token, state, tokens = torch.zeros(1, 1, dtype=torch.int64, device=device), None, []
        with torch.inference_mode():
            for _ in range(workload.T):
                output, state = model.rnn(model.embedding(token), state)
                token = torch.multinomial(model.output(output[0]).softmax(1), 1)
                tokens.append(int(token))
        return tokens

    return sample_tokens
