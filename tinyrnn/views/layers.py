"""The boxes of a fused recurrent layer: one with a loop, or x_t, h_t and y_t for each time step."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from tinyrnn.arrays import Array
from tinyrnn.engine.tape import Node
from tinyrnn.nn.bptt import Recurrence
from tinyrnn.nn.cell_checks import WEIGHT_NAMES
from tinyrnn.nn.cell_step import CellStep
from tinyrnn.views.boxes import Box, format_values, make_box
from tinyrnn.views.graph import Graph
from tinyrnn.views.output_layer import STAGE_SYMBOLS, Output, Stage, find_stages
from tinyrnn.views.time_steps import Segment, compute_segments, get_recurrence

MAX_TIME_STEPS = 6  # of a longer sequence, the first 3 and the last 2 are drawn
WEIGHT_SYMBOLS = ("W_ih", "W_hh", "b_ih", "b_hh")  # for the weights that the user didn't name
STATE_DESCRIPTIONS = {"h": "hidden state", "c": "cell state"}
Row = dict[range, Box]  # a box for each time step, and one for the omitted time steps


def build_boxes(graph: Graph, unrolled: bool) -> list[Box]:
    """Add every node of `graph`, and return its boxes."""
    state_rows: dict[Output, Row] = {}
    owners: dict[Node, LayerBoxes] = {}  # of the nodes that are drawn as part of an unrolled layer
    layer_count = 0
    for node in graph.nodes:
        if recurrence := get_recurrence(node):
            layer = LayerBoxes(graph, node, recurrence, layer_count)
            layer_count += 1
            if unrolled:
                layer.add_unrolled(state_rows)
                owners |= {n: layer for s in layer.stages for n in (*s.shape_nodes, s.node)}
            else:
                layer.add_rolled()
        elif node in owners:
            owners[node].add_stage(node)
        else:
            graph.add_operation(node)
    return graph.boxes


class LayerBoxes:
    """Adds one layer's node to a graph. Its inputs are x, four weights, the initial states and the
    cell's extra parameters. An embedding table after those is drawn with its lookup instead."""

    def __init__(self, graph: Graph, node: Node, recurrence: Recurrence, layer_index: int) -> None:
        self.graph, self.node, self.recurrence = graph, node, recurrence
        self.inputs, self.to_host = recurrence.scan_inputs, node.backend.to_host
        assert isinstance(self.inputs.step, CellStep)
        self.cell = self.inputs.step.cell
        self.suffix = "'" * layer_index if layer_index < 4 else f"({layer_index + 1})"
        self.direction = -1 if self.inputs.reverse else 1
        self.initial_time = self.inputs.T + 1 if self.inputs.reverse else 0
        self.stages: list[Stage] = []
        self.row: Row = {}  # the latest row that was added

    def add_rolled(self) -> None:
        inputs = [self.graph.get_input_box(self.node, 0), *self._make_initial_states()]
        self.graph.boxes += inputs[1:]
        box = self.graph.add_output_box(self.node, 0, self.node.name, inputs + self._get_weights())
        box.kind = "layer"
        box.loop_label = f"{self.inputs.T:,} time steps{', in reverse' * self.inputs.reverse}"
        self._add_final_states(box)

    def add_unrolled(self, state_rows: dict[Output, Row]) -> None:
        """`state_rows` has the hidden states that feed a later layer, and may gain this layer's."""
        graph, node, T, x_edge = self.graph, self.node, self.inputs.T, self.node.inputs[0]
        bounds = list(range(T + 1)) if T <= MAX_TIME_STEPS else [0, 1, 2, 3, T - 2, T - 1, T]
        ranges, weights = list(map(range, bounds, bounds[1:])), self._get_weights()
        x_row = state_rows.get((x_edge.node, x_edge.index)) if x_edge and x_edge.node else None
        self._add_final_states(self._add_steps(x_row or self._add_inputs(ranges), weights))

        uses = graph.uses.get((node, 0), [])
        if uses and all(get_recurrence(consumer) and index == 0 for consumer, index in uses):
            state_rows[node, 0] = self.row
        elif (node, 0) in graph.edges:
            self.stages = find_stages(node, graph.uses)
            if not self.stages:
                self._add_outputs()

    def add_stage(self, node: Node) -> None:
        """Add the row y_t or L_t if `node` is a stage. A shape operation gets no box."""
        stage = next((stage for stage in self.stages if stage.node is node), None)
        if stage is None:
            return
        graph, is_first, symbol = self.graph, stage is self.stages[0], STAGE_SYMBOLS[node.name]
        names = ("W_hy", "b_y")[: len(node.inputs) - 1]
        weights = [graph.get_input_box(node, k, n + self.suffix) for k, n in enumerate(names, 1)]
        values = self.to_host(node.output)
        grad = graph.get_gradient(graph.edges[node, 0], node.backend)
        state_grad = graph.get_gradient(graph.edges[self.node, 0], node.backend)
        sources, self.row = self.row, {}
        for times, source in sources.items():
            if (mask := (stage.times >= times.start) & (stage.times < times.stop)).any():
                box = make_box("", "operation", values[mask], None if grad is None else grad[mask])
                box.operation, box.inputs, box.parameters = node.name, [source], weights
                box.definition = f"{node.name}({source.name})"
                if is_first and state_grad is not None and len(times) == 1:
                    box.backward_labels[source] = self._label_state_grads([state_grad[times[0]]])
                self.row[times] = self._add_to_row(box, symbol + self.suffix, times)
        if stage is self.stages[-1]:
            graph.add_output_box(node, 0, "stack", list(self.row.values()))

    def _add_inputs(self, ranges: list[range]) -> Row:
        graph, edge, array = self.graph, self.node.inputs[0], self.node.arrays[0]
        source = [graph.get_input_box(self.node, 0)] if edge else []
        name = source[0].name if source else graph.get_name(edge, array)
        values, grad = self.to_host(array), graph.get_gradient(edge, self.node.backend)
        row = {}
        for times in ranges:
            t, box_type = times[0], "operation" if edge else "constant"
            box = make_box("", box_type, values[t], None if grad is None else grad[t])
            box.definition, box.note, box.inputs = f"{name}[{t}]" if name else "", "input", source
            row[times] = self._add_to_row(box, "x" + self.suffix, times)
        return row

    def _add_outputs(self) -> None:
        """With no output layer to draw, y_t is the recurrent layer's own output."""
        values, row = self.to_host(self.node.output[0]), []
        grad = self.graph.get_gradient(self.graph.edges[self.node, 0], self.node.backend)
        for times, source in self.row.items():
            t = times[0]
            box = make_box("", "operation", values[t], None if grad is None else grad[t])
            box.definition, box.inputs = source.name, [source]
            box.note = "output" + ", 0 in the padding" * bool(self._count_padding(t))
            if grad is not None and len(times) == 1:
                unpadded = grad[t] * (t < self._get_lengths())[:, None]
                box.backward_labels[source] = self._label_state_grads([unpadded])
            row.append(self._add_to_row(box, "y" + self.suffix, times))
        self.graph.add_output_box(self.node, 0, "stack", row)

    def _add_to_row(self, box: Box, symbol: str, times: range) -> Box:
        """Name `box` after its time step, and add it. Several time steps get a summary instead."""
        first_label, last_label = f"{symbol}_{times[0] + 1}", f"{symbol}_{times[-1] + 1}"
        if len(times) > 1:
            box = Box(
                "…", "summary", inputs=box.inputs, definition=f"{first_label} to {last_label}"
            )
        else:
            box.name = first_label
        box.row, box.column = symbol, times[0] + 1
        self.graph.boxes.append(box)
        return box

    def _add_steps(self, x_row: Row, weights: list[Box]) -> Box:
        """Add the initial state and the row h_t. Returns the box that is computed last."""
        ranges, direction = list(x_row)[:: self.direction], self.direction
        edges = [self.graph.edges.get((self.node, k)) for k in range(len(self.node.output))]
        output_grads = [self.graph.grads.get(edge) if edge else None for edge in edges]
        segments = compute_segments(self.recurrence, [r[::direction] for r in ranges], output_grads)
        previous_labels, *extra_states = self._make_initial_states(segments[0])
        previous_labels.extra_states, previous_labels.column = extra_states, self.initial_time
        previous_labels.row = self.cell.states[0] + self.suffix
        self.graph.boxes.append(previous_labels)
        steps = {}
        for times, segment in zip(ranges, segments):
            x = x_row[times]
            box = self._add_to_row(self._make_step(segment, x), previous_labels.row, times)
            box.inputs, box.parameters = [x, previous_labels], weights
            if grads := segment.previous_state_grads:
                box.backward_labels[previous_labels] = self._label_state_grads(
                    map(self.to_host, grads)
                )
            if x.gradient and segment.x_grad is not None:
                box.backward_labels[x] = [format_values(self.to_host(segment.x_grad))]
            steps[times] = previous_labels = box
        self.row = {times: steps[times] for times in x_row}
        return previous_labels

    def _make_step(self, segment: Segment, x: Box) -> Box:
        t, boxes = segment.times[-1], []
        for index, (name, value) in enumerate(zip(self.cell.states, segment.state)):
            grad = self.to_host(segment.state_grads[index]) if segment.state_grads else None
            boxes.append(
                make_box(f"{name}{self.suffix}_{t + 1}", "layer", self.to_host(value), grad)
            )
            boxes[-1].note = _describe_state(name)
        box, box.extra_states = boxes[0], boxes[1:]
        previous_labels = [
            f"{name}{self.suffix}_{t + 1 - self.direction}" for name in self.cell.states
        ]
        box.operation = self.node.name
        box.definition = f"{box.operation}({', '.join([x.name, *previous_labels])})"
        if count := self._count_padding(t):
            box.note += f", kept in {count} padded sequence{'s' * (count > 1)}"
        return box

    def _make_initial_states(self, segment: Segment | None = None) -> list[Box]:
        t, boxes = self.initial_time, []
        for index, (name, value) in enumerate(zip(self.cell.states, self.inputs.state)):
            edge = self.node.inputs[5 + index]
            grad = self.graph.get_gradient(edge, self.node.backend)
            if segment and segment.previous_state_grads:
                grad = self.to_host(segment.previous_state_grads[index])
            box_type = "operation" if edge else "constant"
            box = make_box(f"{name}{self.suffix}_{t}", box_type, self.to_host(value), grad)
            box.note = f"initial {_describe_state(name)}"
            if edge:
                box.inputs = [self.graph.get_input_box(self.node, 5 + index)]
                box.definition = box.inputs[0].name
            boxes.append(box)
        return boxes

    def _add_final_states(self, source: Box) -> None:
        for index, name in enumerate(self.cell.states, 1):
            if (self.node, index) in self.graph.edges:
                box = self.graph.add_output_box(self.node, index, "", [source])
                box.note = f"final {_describe_state(name)}"
                if source.row and box.gradient:
                    box.definition = [source, *source.extra_states][index - 1].name
                    prefix = f"{name}: " * (len(self.cell.states) > 1)
                    box.backward_labels[source] = [prefix + box.gradient]

    def _get_weights(self) -> list[Box]:
        boxes = [
            self.graph.get_input_box(self.node, index, symbol + self.suffix)
            for index, (name, symbol) in enumerate(zip(WEIGHT_NAMES, WEIGHT_SYMBOLS), 1)
            if getattr(self.cell, name) is not None
        ]
        start = 5 + len(self.inputs.state)
        extra_indices = range(start, start + len(self.inputs.parameters))
        return boxes + [self.graph.get_input_box(self.node, index) for index in extra_indices]

    def _get_lengths(self) -> Array:
        if self.inputs.lengths is None:
            return np.full(len(self.inputs.state[0]), self.inputs.T)
        return self.to_host(self.inputs.lengths)

    def _count_padding(self, t: int) -> int:
        return int((t >= self._get_lengths()).sum())

    def _label_state_grads(self, grads: Iterable[Array]) -> list[str]:
        has_prefix = len(self.cell.states) > 1
        return [
            f"{name}: " * has_prefix + format_values(grad)
            for name, grad in zip(self.cell.states, grads)
        ]


def _describe_state(name: str) -> str:
    return STATE_DESCRIPTIONS.get(name, f"state {name}")
