"""Look inside a recurrent layer: its states, its gates, and the gradient at every step."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tinyrnn.arrays import Array
from tinyrnn.engine import primitives
from tinyrnn.engine.functions import tensor
from tinyrnn.engine.support.mode import Observer, add_observer, mode
from tinyrnn.engine.tape import Edge, Node
from tinyrnn.engine.tensor import Tensor, apply, wrap
from tinyrnn.nn.cell_checks import State
from tinyrnn.nn.cells import Cell
from tinyrnn.nn.module import Parameter
from tinyrnn.nn.recurrent import Recurrent
from tinyrnn.nn.substitution import substitute_parameters


@contextmanager
def probe(layer: Recurrent) -> Iterator[Probe]:
    """Record what a layer does in this block. It runs unrolled meanwhile.

    >>> import tinyrnn as tr
    >>> layer = tr.nn.LSTM(3, 5)
    >>> with tr.probe(layer) as p:
    ...     output, _ = layer(tr.randn(7, 2, 3))
    ...     output[-1].sum().backward()
    >>> p.gates["f"].shape, p.state_grads["c"].shape, p.weight_grad_by_step("weight_hh_l0").shape
    ((1, 7, 2, 5), (1, 7, 2, 5), (7, 20, 5))

    Several calls of the layer join along T. Each backward pass replaces the gradients.
    """
    if not isinstance(layer, Recurrent):
        raise TypeError(
            f"probe takes a recurrent layer such as model.rnn, not {type(layer).__name__}"
        )
    if any(isinstance(other, Probe) and other.layer is layer for other in mode.observers):
        raise RuntimeError("this layer already has a probe")
    with add_observer(observer := Probe(layer)):
        yield observer


@dataclass
class TimeStep:
    mask: Array  # [B, 1]: whether the step is within each sequence
    weights: dict[Parameter, Tensor]  # this step's own view of each, which keeps its own gradient
    states: State = ()
    gates: dict[str, Tensor] = field(default_factory=dict)


class Probe(Observer):
    """`states`, `state_grads` and `gates` are dicts of NumPy arrays [layers × directions, T, B, H],
    with zeros past each sequence's length. `activations` says "sigmoid" or "tanh" for each gate."""

    def __init__(self, layer: Recurrent) -> None:
        self.layer = layer
        self.activations: dict[str, str] = {}
        self._calls: list[list[dict[int, TimeStep]]] = [[] for _ in layer.cells]
        self._grads: dict[Edge, Array] | None = None
        self._source_gates: dict[
            int, tuple[Array, set[str]]
        ] = {}  # the gates that each array comes from
        self._current_step: TimeStep | None = None
        self._arrays: dict[str, dict[str, Any]] = {}

    # ---- Recording

    def wrap_step(self, step: Any, layer: Any, index: int, T: int, lengths: Array | None) -> Any:
        if layer is not self.layer:
            return step
        steps: dict[int, TimeStep] = {}
        self._calls[index].append(steps)
        self._arrays.clear()
        host_lengths: Any = np.inf
        if lengths is not None:
            weight = layer.cells[index].weight_hh
            host_lengths = weight.array_backend.to_host(lengths)
            # The layer skips the time steps that are padding in every sequence.
            zeros = tensor(np.zeros((len(lengths), layer.hidden_size), weight.dtype))
            states = (zeros,) * len(layer.cells[index].states)
            gates = dict.fromkeys(layer.cells[index].gates, zeros)
            skipped_step = TimeStep(np.zeros((len(lengths), 1), bool), {}, states, gates)
            steps.update(dict.fromkeys(range(T), skipped_step))

        def run_probed_step(cell: Cell, t: int, x: Tensor, state: State) -> Any:
            trainable_parameters = (
                [p for p in cell.parameters() if p.requires_grad] if mode.recording else []
            )
            views = {p: apply(primitives.reshape, p, shape=p.shape) for p in trainable_parameters}
            copy, record = (
                substitute_parameters(cell, views),
                TimeStep(np.reshape(t < host_lengths, (-1, 1)), views),
            )
            vars(copy)["split"] = lambda projection: self._mark_gates(cell, cell.split(projection))
            self._current_step = record
            try:
                record.states = step(copy, t, x, state)
            finally:
                self._current_step, self._source_gates = None, {}
            for value in (*record.states, *views.values()):
                if value.requires_grad:
                    value.retain_grad()
            steps[t] = record
            return record.states

        return run_probed_step

    def _mark_gates(self, cell: Cell, gate_tensors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        for name, gate in zip(cell.gates, gate_tensors):
            self._source_gates[id(gate.array)] = gate.array, {name}
        return gate_tensors

    def on_forward(self, node: Node) -> None:
        """A gate's value is the first sigmoid or tanh that depends on its parts."""
        if self._current_step is None:
            return
        sources = [self._source_gates[id(a)][1] for a in node.arrays if id(a) in self._source_gates]
        self._source_gates[id(node.output)] = node.output, (names := set[str]().union(*sources))
        if node.name in ("sigmoid", "tanh"):
            for name in names:
                self.activations.setdefault(name, node.name)
                self._current_step.gates.setdefault(name, wrap(node.output, node.backend))

    def on_backward_end(self, grads: dict[Edge, Array]) -> None:
        self._grads = grads
        self._arrays.pop("state_grads", None)

    # ---- Reading

    @property
    def states(self) -> dict[str, Any]:
        """Each state after each step."""
        names = self.layer.cells[0].states
        return self._join_steps(
            "states", names, lambda s, name: s.states[names.index(name)].numpy()
        )

    @property
    def state_grads(self) -> dict[str, Any]:
        """All that flowed into each state in the latest backward pass, as `retain_grad` gives."""
        names = self.layer.cells[0].states
        for i, row in enumerate(self._get_steps() if self._grads is not None else ()):
            if not any(state.requires_grad for step in row for state in step.states):
                raise RuntimeError(  # zeros would look like a gradient that has vanished
                    f"the states of cells[{i}] require no gradient: it ran under no_grad, or its "
                    "weights are frozen. For a frozen layer, give the input requires_grad=True"
                )
        return self._join_steps(
            "state_grads", names, lambda s, n: self._get_gradient(s.states[names.index(n)])
        )

    @property
    def gates(self) -> dict[str, Any]:
        """Each gate's value. One with no sigmoid or tanh, as in a ReLU RNN, is omitted."""
        steps = [step for row in self._get_steps() for step in row]
        names = [n for n in self.layer.cells[0].gates if all(n in step.gates for step in steps)]
        return self._join_steps("gates", names, lambda step, name: step.gates[name].numpy())

    @property
    def inside(self) -> Any:
        """[layers × directions, T, B]: whether each step is within its sequence."""
        return (
            self._join_steps("inside", [""], lambda s, _: np.ones((len(s.states[0]), 1)))[""][
                ..., 0
            ]
            > 0
        )

    def weight_grad_by_step(self, name: str) -> Any:
        """[T, *shape]: each time step's term of the gradient of, say, "weight_ih_l0"."""
        parameters = dict(self.layer.iterate_parameters())
        if name not in parameters:
            raise KeyError(f"the layer has no {name!r}: it has {', '.join(parameters)}")
        p = parameters[name]
        if not p.requires_grad:
            raise ValueError(f"{name} has requires_grad=False, so it has no gradient")
        rows = self._get_steps()
        terms = np.zeros((len(rows[0]), *p.shape), self._get_gradient(p).dtype)
        for row in rows:  # more than one cell has a term only if they are tied
            for t, step in enumerate(row):
                if p in step.weights:
                    terms[t] += self._get_gradient(step.weights[p])
        return terms

    def _get_steps(self) -> list[list[TimeStep]]:
        rows = [[call[t] for call in calls for t in sorted(call)] for calls in self._calls]
        if not rows[0]:
            raise RuntimeError("the probe recorded nothing: call the layer inside the `with` block")
        return rows

    def _get_gradient(self, tensor: Tensor) -> Any:
        if self._grads is None:
            raise RuntimeError(
                "the probe recorded no gradients: call backward inside the `with` block"
            )
        if tensor.edge is None or tensor.edge not in self._grads:
            return np.zeros(tensor.shape, tensor.dtype)
        return tensor.array_backend.to_host(self._grads[tensor.edge])

    def _join_steps(
        self, cache_key: str, names: Any, value: Callable[[TimeStep, str], Any]
    ) -> dict[str, Any]:
        if cache_key not in self._arrays:
            rows = self._get_steps()
            if len(sizes := {len(step.states[0]) for step in rows[0]}) > 1:
                raise ValueError(f"calls with batch sizes {sorted(sizes)} can't be joined along T")
            self._arrays[cache_key] = {
                name: np.array([[np.where(s.mask, value(s, name), 0) for s in row] for row in rows])
                for name in names
            }
        return self._arrays[cache_key]
